//! Describes each kernel for the manifest, and defines it in LLVM as a CUDA entry point.

use super::dependent_launch::{self, Overlap};
use crate::artifact::{Architecture, CUDA_ALIGNMENT, CudaArgument, CudaKernel, Step};
use crate::emit::function::{Convention, define_kernel_with};
use crate::error::Internal;
use crate::kernel::{Access, Buffer, Kernel, Node, Storage};
use crate::machine::GpuModel;
use crate::options::Flags;
use crate::plan::Program;
use anyhow::{Result, bail, ensure};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::llvm_sys::LLVMCallConv;
use inkwell::module::Module;

pub const FLUSH_DENORMALS: (&str, &str) = ("denormal-fp-math-f32", "preserve-sign,preserve-sign");

/// A kernel and its entry in the manifest.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub kernel: &'a Kernel,
    pub launch: &'a CudaKernel,
    pub overlap: &'a Overlap,
}

/// What is decided about a kernel before its code is made.
pub struct Description {
    pub launch: CudaKernel,
    pub overlap: Overlap,
}

pub fn describe(program: &Program, architectures: &[Architecture], flags: &Flags) -> Result<Vec<Description>> {
    let mut launches = (program.kernels.iter().enumerate())
        .map(|(number, (name, kernel))| describe_kernel(format!("k{number}_{name}"), kernel))
        .collect::<Vec<_>>();
    launches.iter().try_for_each(|launch| launch.check_limits(architectures))?;
    program.routines.iter().try_for_each(|routine| lower_alignments(&routine.steps, &mut launches))?;
    let overlaps = if flags.xla_gpu_enable_pdl && GpuModel::of(architectures[0]).has_dependent_launch {
        dependent_launch::overlaps(program, &launches, flags)
    } else {
        vec![Overlap::default(); launches.len()]
    };
    let describe = |(launch, overlap): (CudaKernel, Overlap)| Description {
        launch: CudaKernel { overlaps_previous: overlap.waits, ..launch },
        overlap,
    };
    Ok(launches.into_iter().zip(overlaps).map(describe).collect())
}

fn describe_kernel(symbol: String, kernel: &Kernel) -> CudaKernel {
    let describe = |access: &Access| CudaArgument { bytes: 0, alignment: CUDA_ALIGNMENT, written: access.written };
    let mut arguments: Vec<CudaArgument> = kernel.arguments.iter().map(describe).collect();
    for &Buffer { storage, prim, len } in &kernel.buffers {
        if let Storage::Argument(number) = storage {
            arguments[number].bytes = arguments[number].bytes.max(len as u64 * u64::from(prim.bytes()));
        }
    }
    let [blocks, shared_bytes] =
        [kernel.tasks, kernel.workspace_bytes].map(|count| count.try_into().unwrap_or(u32::MAX));
    CudaKernel {
        symbol,
        part: 0,
        blocks,
        threads: kernel.threads,
        shared_bytes,
        spilled_bytes: 0,
        arguments,
        tensor_maps: kernel.tensor_maps.clone(),
        overlaps_previous: false,
    }
}

/// Leaves each argument with the alignment that all its launches give it, by which LLVM merges loads and stores.
fn lower_alignments(steps: &[Step], launches: &mut [CudaKernel]) -> Result<()> {
    for step in steps {
        match step {
            Step::Launch { kernel, args } => {
                for (argument, slice) in launches[*kernel].arguments.iter_mut().zip(args) {
                    argument.alignment = 1 << (slice.offset | u64::from(argument.alignment)).trailing_zeros();
                }
            }
            Step::Repeat { count: _, body } => lower_alignments(body, launches)?,
            Step::While { condition, predicate: _, body } => {
                lower_alignments(condition, launches)?;
                lower_alignments(body, launches)?;
            }
            Step::Branch { selector: _, branches } => {
                branches.iter().try_for_each(|branch| lower_alignments(branch, launches))?
            }
            Step::Matmul(_) | Step::Copy { .. } | Step::Seed { .. } | Step::Receive { .. } | Step::Send { .. } => {}
            Step::DeviceNumber { .. } | Step::StartExchange(_) | Step::EndExchange { .. } | Step::HostCall(_) => {}
            Step::CustomCall(call) => {
                bail!("the custom call {:?} is a function of the host, so it needs --target=cpu", call.symbol)
            }
        }
    }
    Ok(())
}

pub fn define(module: &Module, Entry { kernel, launch, overlap }: Entry) -> Result<()> {
    // A GPU faults on a misaligned access.
    for buffer in &kernel.buffers {
        if let Storage::Argument(number) = buffer.storage {
            ensure!(
                launch.arguments[number].alignment >= buffer.prim.bytes(),
                Internal(format!("argument {number} of kernel {} is not aligned for its elements", launch.symbol))
            );
        }
    }
    let context = module.get_context();
    let kind = Attribute::get_named_enum_kind_id;
    let alignments = Vec::from_iter(launch.arguments.iter().map(|argument| argument.alignment));
    let convention = Convention::Gpu { alignments: &alignments };
    let function = define_kernel_with(module, kernel, &launch.symbol, convention, |builder, position| {
        overlap.emit(module, builder, position)
    })?;
    function.set_call_conventions(LLVMCallConv::LLVMPTXKernelCallConv as u32);
    let threads = launch.threads.to_string();
    for (key, value) in [("nvvm.reqntid", threads.as_str()), FLUSH_DENORMALS] {
        function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
    }
    // Otherwise ptxas spills a few registers to fit more blocks, which neither a pipelined tile nor a lone block needs.
    let is_tiled = kernel.values.iter().any(|(node, _)| matches!(node, Node::MatrixProduct(..) | Node::Hopper(_)));
    if is_tiled || kernel.tasks == 1 {
        function.add_attribute(AttributeLoc::Function, context.create_string_attribute("nvvm.minctasm", "1"));
    }
    // Without the second, LLVM turns tests of a float's bits into `abs.ftz`, which loses denormals.
    for name in ["convergent", "noimplicitfloat"] {
        function.add_attribute(AttributeLoc::Function, context.create_enum_attribute(kind(name), 0));
    }
    let has_barrier = kernel.has_barrier();
    for (argument, number) in launch.arguments.iter().zip(0..) {
        let place = AttributeLoc::Param(number);
        function.add_attribute(place, context.create_enum_attribute(kind("align"), argument.alignment.into()));
        // `noalias` would promise that no other thread writes there, and let a load move across a barrier.
        if argument.written && has_barrier {
            function.remove_enum_attribute(place, kind("noalias"));
        }
    }
    // LLVM reads an argument with `ld.global.nc` only if it is `readonly`.
    for &number in &overlap.unsettled {
        function.remove_enum_attribute(AttributeLoc::Param(number as u32), kind("readonly"));
    }
    Ok(())
}
