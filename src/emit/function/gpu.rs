//! Translates what only GPUs do, mostly to NVVM's intrinsics.

use super::Translator;
use crate::error::Internal;
use crate::kernel::{
    AsyncCopy, Binary, BufferId, Cast, Kernel, Node, Prim, SWIZZLE_ALIGNMENT, Storage, TensorType, Type, Value,
};
use anyhow::{Result, ensure};
use inkwell::AddressSpace;
use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicValueEnum, CallSiteValue, PointerValue};

/// NVPTX's address spaces.
const GLOBAL_MEMORY: u16 = 1;
const SHARED_MEMORY: u16 = 3;

/// The longest access of a thread.
const MOST_ALIGNMENT: u32 = 16;

/// The conversions that are written as PTX, to keep LLVM from computing in the narrow types. It would turn f32
/// operations between f16 conversions into f16 ones, and give those f32's flushing of denormals, which f16 must not
/// have.
#[derive(Clone, Copy)]
pub enum Conversion {
    /// Of two f32, with the first in the low half.
    ToBf16Pair,
    ToF16,
    FromF16,
}

impl Conversion {
    fn ptx(self) -> &'static str {
        match self {
            Self::ToBf16Pair => "cvt.rn.bf16x2.f32 $0, $2, $1;",
            Self::ToF16 => "cvt.rn.f16.f32 $0, $1;",
            Self::FromF16 => "cvt.f32.f16 $0, $1;",
        }
    }
}

/// The name of the array of no declared size that stands for the shared memory which a kernel is launched with.
fn shared_memory_symbol(kernel: &str) -> String {
    format!("{kernel}_shared")
}

/// For each value, how many of its low bits are surely zero. LLVM gives up on this a few operations deep.
pub fn trailing_zeros(kernel: &Kernel) -> Vec<u32> {
    let mut zeros: Vec<u32> = Vec::with_capacity(kernel.values.len());
    for (node, _) in &kernel.values {
        let of = |value: &Value| zeros[value.index()];
        zeros.push(match node {
            Node::Constant(bits) => bits.trailing_zeros().min(MOST_ALIGNMENT.ilog2()),
            Node::Binary(Binary::Add | Binary::Sub | Binary::Min, lhs, rhs) => of(lhs).min(of(rhs)),
            Node::Binary(Binary::Mul, lhs, rhs) => (of(lhs) + of(rhs)).min(MOST_ALIGNMENT.ilog2()),
            Node::Cast(Cast::Signed, operand) if !kernel.values[operand.index()].1.prim.is_float() => of(operand),
            _ => 0,
        });
    }
    zeros
}

impl<'c> Translator<'c, '_> {
    pub(super) fn shared_memory(&self) -> PointerValue<'c> {
        if let Some(caller) = &self.caller {
            return caller.workspace;
        }
        let name = shared_memory_symbol(&self.function.get_name().to_string_lossy());
        let declare = || {
            let space = Some(AddressSpace::from(SHARED_MEMORY));
            let global = self.module.add_global(self.context.i8_type().array_type(0), space, &name);
            global.set_alignment(if self.kernel.tensor_maps.is_empty() { MOST_ALIGNMENT } else { SWIZZLE_ALIGNMENT });
            global
        };
        self.module.get_global(&name).unwrap_or_else(declare).as_pointer_value()
    }

    /// In bytes. A GPU loads or stores a vector whole only if it is aligned, and a CPU does not care.
    pub(super) fn alignment(&self, buffer: BufferId, offset: Value) -> u32 {
        let element_bytes = self.kernel.buffers[buffer.0 as usize].prim.bytes();
        self.start_alignment(buffer).min(element_bytes << self.trailing_zeros[offset.index()])
    }

    pub(super) fn start_alignment(&self, buffer: BufferId) -> u32 {
        let buffer = self.kernel.buffers[buffer.0 as usize];
        match (self.convention, buffer.storage) {
            (super::Convention::Cpu, _) => buffer.prim.bytes(),
            (super::Convention::Gpu { alignments }, Storage::Argument(number)) => alignments[number],
            (_, Storage::Workspace(_) | Storage::Variable) => MOST_ALIGNMENT,
        }
    }

    pub(super) fn barrier(&self) -> Result<()> {
        let threads = self.kernel.threads;
        if self.caller.as_ref().is_some_and(|caller| caller.threads > threads) {
            // The block's other threads may be waiting at the first barrier meanwhile.
            let arguments = [1, threads].map(|word| self.word(word).into());
            return self.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.count", &[], &arguments).map(drop);
        }
        self.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[self.word(0).into()]).map(drop)
    }

    pub(super) fn warp_exchange(&self, word: BasicValueEnum<'c>, distance: u32) -> Result<BasicValueEnum<'c>> {
        let [whole_warp, distance, last_lane] = [u32::MAX, distance, 31].map(|word| self.word(word).into());
        self.intrinsic_value("llvm.nvvm.shfl.sync.bfly.i32", &[], &[whole_warp, word, distance, last_lane])
    }

    pub(super) fn load_matrices(
        &self,
        row: PointerValue<'c>,
        transposed: bool,
        ty: Type,
    ) -> Result<BasicValueEnum<'c>> {
        let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", if transposed { ".trans" } else { "" });
        self.registers_as_vector(self.intrinsic(&name, &[row.get_type().into()], &[row.into()])?, ty)
    }

    pub(super) fn matrix_product(
        &self,
        factors: TensorType,
        operands: &[BasicValueEnum<'c>],
        ty: Type,
    ) -> Result<BasicValueEnum<'c>> {
        let word = self.scalar_type(Prim::I32);
        let (name, register): (_, BasicTypeEnum) = match factors {
            TensorType::F16 => ("m16n8k16.row.col.f32.f32", self.llvm_type(Type { prim: Prim::F16, lanes: 2 })),
            TensorType::Bf16 => ("m16n8k16.row.col.bf16", word),
            TensorType::Tf32 => ("m16n8k8.row.col.tf32", word),
            TensorType::S8 => ("m16n8k32.row.col.s8", word),
        };
        let mut arguments = Vec::new();
        for (operand, register) in operands.iter().zip([register, register, self.scalar_type(ty.prim)]) {
            let vector = operand.into_vector_value();
            for lane in 0..vector.get_type().get_size() {
                let scalar = self.builder.build_extract_element(vector, self.word(lane), "")?;
                arguments.push(self.builder.build_bit_cast(scalar, register, "")?);
            }
        }
        let call = self.intrinsic(&format!("llvm.nvvm.mma.{name}"), &[], &arguments)?;
        // LLVM does not declare it so, and would sink it into a branch that only some of the warp take.
        call.add_attribute(AttributeLoc::Function, self.attribute("convergent", 0));
        self.registers_as_vector(call, ty)
    }

    pub(super) fn registers_as_vector(&self, call: CallSiteValue<'c>, ty: Type) -> Result<BasicValueEnum<'c>> {
        let (b, registers) = (&self.builder, call.try_as_basic_value().unwrap_basic().into_struct_value());
        let insert = |vector, lane| {
            b.build_insert_element(vector, b.build_extract_value(registers, lane, "")?, self.word(lane), "")
        };
        Ok((0..ty.lanes).try_fold(self.llvm_type(ty).into_vector_type().get_poison(), insert)?.into())
    }

    pub(super) fn conversion(
        &self,
        conversion: Conversion,
        operands: &[BasicValueEnum<'c>],
    ) -> Result<BasicValueEnum<'c>> {
        let (result, registers) = match conversion {
            Conversion::ToBf16Pair => (Prim::I32, "=r,f,f"),
            Conversion::ToF16 => (Prim::I16, "=h,f"),
            Conversion::FromF16 => (Prim::F32, "=f,h"),
        };
        let types = Vec::from_iter(operands.iter().map(|operand| operand.get_type().into()));
        let ty = self.scalar_type(result).fn_type(&types, false);
        let assembly =
            self.context.create_inline_asm(ty, conversion.ptx().into(), registers.into(), false, false, None, false);
        let operands = Vec::from_iter(operands.iter().map(|&operand| operand.into()));
        let call = self.builder.build_indirect_call(ty, assembly, &operands, "")?;
        for name in ["memory", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, self.attribute(name, 0));
        }
        Ok(call.try_as_basic_value().unwrap_basic())
    }

    /// From f32 to f16, or back, in each lane.
    pub(super) fn f16_cast(&self, operand: BasicValueEnum<'c>, to: Type) -> Result<BasicValueEnum<'c>> {
        let b = &self.builder;
        let convert = |scalar: BasicValueEnum<'c>| match to.prim {
            Prim::F16 => {
                Ok(b.build_bit_cast(self.conversion(Conversion::ToF16, &[scalar])?, self.context.f16_type(), "")?)
            }
            _ => self.conversion(Conversion::FromF16, &[b.build_bit_cast(scalar, self.context.i16_type(), "")?]),
        };
        let BasicValueEnum::VectorValue(vector) = operand else { return convert(operand) };
        let mut result = self.llvm_type(to).into_vector_type().get_poison();
        for lane in (0..to.lanes).map(|lane| self.word(lane)) {
            result = b.build_insert_element(result, convert(b.build_extract_element(vector, lane, "")?)?, lane, "")?;
        }
        Ok(result.into())
    }

    pub(super) fn async_copy(&self, copy: AsyncCopy) -> Result<()> {
        let (name, arguments) = match copy {
            AsyncCopy::Commit => ("commit.group".into(), Vec::new()),
            AsyncCopy::Await { left } => ("wait.group".into(), vec![self.word(left).into()]),
            AsyncCopy::Start { from, to, bytes, exists } => {
                let is_aligned = self.alignment(from.0, from.1).min(self.alignment(to.0, to.1)) >= bytes;
                ensure!(is_aligned, Internal(format!("an asynchronous copy of {bytes} bytes is not aligned")));
                let (b, global) = (&self.builder, self.context.ptr_type(AddressSpace::from(GLOBAL_MEMORY)));
                let from = b.build_address_space_cast(self.address(from.0, from.1)?, global, "")?;
                let read = b.build_select(self.get(exists).into_int_value(), self.word(bytes), self.word(0), "")?;
                // Only the longest copy can pass by the L1 cache.
                let name = format!("{}.shared.global.{bytes}.s", if bytes == 16 { "cg" } else { "ca" });
                (name, vec![self.address(to.0, to.1)?.into(), from.into(), read])
            }
        };
        self.intrinsic(&format!("llvm.nvvm.cp.async.{name}"), &[], &arguments).map(drop)
    }
}
