//! Kernels built by hand, through ptxas and the emulator.

use super::{Build, emit_cuda};
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::artifact::*;
use crate::index::Expr;
use crate::kernel::{Access, BufferId, Builder, Cast, Kernel, Predicate, Prim, Unary, Value};
use crate::machine::Machine;
use crate::options::{CompileOptions, EmitKind};
use crate::plan::Program;
use crate::plan::Routine;
use crate::runtime::{Executable, HostIo, LoadOptions};
use anyhow::Result;
use regex_lite::Regex;

const READ: Access = Access { written: false, may_alias: false };
const WRITE: Access = Access { written: true, may_alias: false };

fn shape(len: usize) -> ArrayShape {
    ArrayShape::new(ElementType::F32, [len as i64])
}

fn array(values: &[f32]) -> Array {
    Array::from_bytes(shape(values.len()), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn floats(array: &Array) -> Vec<f32> {
    array.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn count_to(len: usize) -> Vec<f32> {
    (0..len).map(|number| number as f32).collect()
}

fn slice(space: Space, offset: u64, bytes: u64) -> Slice {
    Slice { space, offset, bytes }
}

/// A kernel from one f32 array to another, each with an element for every thread.
fn kernel(blocks: i64, threads: i64, body: impl FnOnce(&mut Builder, [BufferId; 2], Expr, Expr)) -> Kernel {
    let mut b = Builder::new(Machine::for_gpu(Architecture::DEFAULT, true));
    let buffers = [READ, WRITE].map(|access| b.argument(Prim::F32, blocks * threads, access));
    let (block, thread) = (b.tasks(blocks), b.threads(threads));
    body(&mut b, buffers, block * threads + &thread, thread);
    b.finish()
}

fn map(len: i64, function: impl FnOnce(&mut Builder, Value) -> Value) -> Kernel {
    kernel(1, len, |b, [input, output], position, _| {
        let value = b.load(input, &position);
        let value = function(b, value);
        b.store(output, &position, value);
    })
}

fn launching(kernel: Kernel) -> Program {
    let bytes = kernel.tasks * u64::from(kernel.threads) * 4;
    let args = vec![slice(Space::Parameter(0), 0, bytes), slice(Space::Result(0), 0, bytes)];
    let steps = vec![Step::Launch { kernel: 0, args }];
    let routines = vec![Routine { steps, scratch_bytes: 0, work: Vec::new(), exchanges: Vec::new() }];
    Program { kernels: vec![("test".into(), kernel)], constants: Vec::new(), routines, devices: 1 }
}

fn compile(program: &Program, len: usize, arch: &[&str]) -> Result<Artifact> {
    let arch = arch.iter().map(|name| name.to_string()).collect();
    let options = CompileOptions { emit: vec![EmitKind::Emulator], arch, ..Default::default() };
    let build = Build { architectures: &super::architectures(&options)?, program };
    let (cuda, files) = emit_cuda(&[build], &options, "m", &|_| {})?;
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        name: "m".into(),
        target: TargetManifest::Cuda(cuda),
        libraries: Vec::new(),
        scratch_bytes: program.routines[0].scratch_bytes,
        entries: vec![
            Signature {
                parameters: vec![Parameter { name: "x".into(), shape: shape(len) }],
                results: vec![Output { name: None, shape: shape(len), alias: None }],
            }
            .into(),
        ],
        options: Default::default(),
        files: Default::default(),
    };
    Ok(Artifact::new(manifest, files))
}

fn emulate(artifact: &Artifact, input: &[f32], host: &mut HostIo) -> Result<Vec<f32>> {
    let executable = Executable::load(artifact, &LoadOptions { emulate: true, ..Default::default() })?;
    Ok(floats(&executable.run(&[array(input)], host)?[0]))
}

fn run(kernel: Kernel, input: &[f32]) -> Result<Vec<f32>> {
    emulate(&compile(&launching(kernel), input.len(), &[])?, input, &mut HostIo::default())
}

/// With `N` for the number of each line of PTX.
fn fault(kernel: Kernel) -> String {
    let input = count_to(kernel.tasks as usize * kernel.threads as usize);
    let error = format!("{:#}", run(kernel, &input).unwrap_err());
    Regex::new(r"line \d+").unwrap().replace_all(&error, "line N").into()
}

fn ptx(program: &Program) -> String {
    String::from_utf8(compile(program, 1, &[]).unwrap().files["m.sm_80.ptx"].clone()).unwrap()
}

fn when_below(b: &mut Builder, thread: &Expr, limit: i64, body: impl FnOnce(&mut Builder)) {
    let number = b.index_value(thread);
    let is_below = b.compare(Predicate::Lt, number, limit);
    b.when(is_below, body);
}

#[test]
fn arithmetic_is_rounded_correctly_flushed_and_never_contracted() {
    let ptx = ptx(&launching(map(64, |b, x| {
        let square = b.mul(x, x);
        let sum = b.add(square, x);
        let quotient = b.div(sum, square);
        b.unary(Unary::Sqrt, quotient)
    })));
    for wanted in [".entry k0_test(", ".reqntid 64", "mul.rn.ftz.f32", "add.rn.ftz.f32", "div.rn.ftz", "sqrt.rn.ftz"] {
        assert!(ptx.contains(wanted), "no {wanted} in {ptx}");
    }
    assert!(!ptx.contains("fma") && !ptx.contains("approx"), "{ptx}");
}

#[test]
fn a_test_of_a_floats_bits_stays_an_integer_operation() {
    let ptx = ptx(&launching(map(1, |b, x| {
        let square = b.mul(x, x);
        let bits = b.cast(Cast::Bits, square, Prim::I32);
        let magnitude = b.and(bits, 0x7fff_ffff);
        b.cast(Cast::Signed, magnitude, Prim::F32)
    })));
    assert!(ptx.contains("and.b32") && !ptx.contains("abs."), "{ptx}");
}

#[test]
fn denormals_are_flushed_in_kernels_and_only_there() {
    let halve = map(2, |b, x| b.mul(x, 0.5));
    assert_eq!(run(halve, &[f32::MIN_POSITIVE, 3.0]).unwrap(), [0.0, 1.5]);
    assert!((std::hint::black_box(f32::MIN_POSITIVE) * 0.5).to_bits() != 0);
}

#[test]
fn every_architecture_assembles() {
    let names: Vec<String> = Architecture::all().map(|architecture| architecture.to_string()).collect();
    let program = launching(map(32, |b, x| b.warp_exchange(x, 1)));
    let artifact = compile(&program, 32, &names.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    for name in names {
        assert!(artifact.files[&format!("m.{name}.cubin")].starts_with(b"\x7fELF"));
        let ptx = String::from_utf8_lossy(&artifact.files[&format!("m.{name}.ptx")]);
        assert!(ptx.contains(&format!(".target {name}\n")), "{ptx}");
    }
}

#[test]
fn shards_that_each_use_libdevice_join_into_the_same_bytes_every_time() {
    let sine = map(1, |b, x| {
        let wide = b.cast(Cast::Signed, x, Prim::F64);
        let sine = b.library("sin", &[wide]);
        // Values that nothing uses, so that each kernel fills a shard.
        (0..super::SHARD_VALUES).for_each(|number| _ = b.bits(Prim::I64, number as u64));
        b.cast(Cast::Signed, sine, Prim::F32)
    });
    let mut program = launching(sine);
    program.kernels = vec![program.kernels[0].clone(); 3];
    let artifact = compile(&program, 1, &[]).unwrap();
    assert_eq!(artifact.files, compile(&program, 1, &[]).unwrap().files);
    let ptx = String::from_utf8_lossy(&artifact.files["m.sm_80.ptx"]);
    assert_eq!((ptx.matches(".entry").count(), ptx.matches(".version").count()), (3, 1));
    assert!(ptx.contains("slowpathd_2") && !ptx.contains(".extern") && !ptx.contains("__nv_cos"), "{ptx}");
    assert_eq!(emulate(&artifact, &[0.5], &mut HostIo::default()).unwrap(), [0.5f64.sin() as f32]);
}

#[test]
fn a_kernel_may_have_more_arguments_than_fit_in_4_kb() {
    let mut b = Builder::new(Machine::for_gpu(Architecture::DEFAULT, true));
    let mut sum = b.float(Prim::F32, 0.0);
    for _ in 0..600 {
        let input = b.argument(Prim::F32, 1, READ);
        let value = b.load(input, &0.into());
        sum = b.add(sum, value);
    }
    let output = b.argument(Prim::F32, 1, WRITE);
    b.store(output, &0.into(), sum);
    let mut program = launching(b.finish());
    let args = [vec![slice(Space::Parameter(0), 0, 4); 600], vec![slice(Space::Result(0), 0, 4)]].concat();
    program.routines[0].steps = vec![Step::Launch { kernel: 0, args }];
    assert_eq!(emulate(&compile(&program, 1, &[]).unwrap(), &[2.0], &mut HostIo::default()).unwrap(), [1200.0]);
}

#[test]
fn shuffles_sum_each_warp() {
    let sums = kernel(3, 64, |b, [input, output], position, _| {
        let mut sum = b.load(input, &position);
        for distance in [16, 8, 4, 2, 1] {
            let other = b.warp_exchange(sum, distance);
            sum = b.add(sum, other);
        }
        b.store(output, &position, sum);
    });
    let input = count_to(192);
    let expected: Vec<f32> = input.chunks(32).flat_map(|warp| [warp.iter().sum(); 32]).collect();
    assert_eq!(run(sums, &input).unwrap(), expected);
}

/// Every thread of a block gets the element of thread `source`, through shared memory.
fn broadcast(source: i64, with_barrier: bool) -> Kernel {
    kernel(2, 96, |b, [input, output], position, thread| {
        let shared = b.local(Prim::F32, 96);
        let value = b.load(input, &position);
        b.store(shared, &thread, value);
        if with_barrier {
            b.barrier();
        }
        let value = b.load(shared, &source.into());
        b.store(output, &position, value);
        b.barrier();
    })
}

#[test]
fn a_missing_barrier_shows_whichever_warp_writes() {
    for source in [0, 95] {
        let expected = [[source as f32; 96], [source as f32 + 96.0; 96]].concat();
        assert_eq!(run(broadcast(source, true), &count_to(192)).unwrap(), expected);
        let error = fault(broadcast(source, false));
        assert!(
            error.contains("race: ") && error.contains(&format!("byte {} of shared memory", 4 * source)),
            "{error}"
        );
    }
}

#[test]
fn blocks_that_write_the_same_element_are_a_race() {
    let clash = kernel(2, 8, |b, [input, output], position, thread| {
        let value = b.load(input, &position);
        b.store(output, &thread, value);
    });
    assert_eq!(
        fault(clash),
        "kernel k0_test, block 1, line N (st.global.b32): \
        race: thread 0 writes byte 0 of argument 1, which thread 0 of block 0 wrote, in the same launch"
    );
}

/// LLVM gives `.ftz` to the f16 arithmetic of a function that flushes f32.
#[test]
fn flushing_that_is_planted_in_the_ptx_loses_an_f16_denormal() {
    let through_f16 = map(1, |b, x| {
        let half = b.cast(Cast::Signed, x, Prim::F16);
        b.cast(Cast::Signed, half, Prim::F32)
    });
    let (shipped, denormal) = (compile(&launching(through_f16), 1, &[]).unwrap(), 2f32.powi(-20));
    let widening = Regex::new(r"cvt\.f32\.f16 (\S+), (\S+);").unwrap();
    for (planted, expected) in [("mul.rn.f16", denormal), ("mul.rn.ftz.f16", 0.0)] {
        let mut files = shipped.files.clone();
        let ptx = files.get_mut("m.sm_80.ptx").unwrap();
        let times_one = format!("{{ .reg .b16 one; mov.b16 one, 0x3c00; {planted} $2, $2, one; }} $0");
        *ptx = widening.replace(str::from_utf8(ptx).unwrap(), times_one).into_owned().into();
        let artifact = Artifact::new(shipped.manifest.clone(), files);
        assert_eq!(emulate(&artifact, &[denormal], &mut HostIo::default()).unwrap(), [expected]);
    }
}

#[test]
fn a_load_of_global_memory_stays_after_a_barrier() {
    let reread = kernel(1, 64, |b, [input, output], position, thread| {
        let (first, value) = (b.load(output, &0.into()), b.load(input, &position));
        b.barrier();
        when_below(b, &thread, 1, |b| b.store(output, &thread, value));
        b.barrier();
        let second = b.load(output, &0.into());
        b.barrier();
        let is_poison = b.compare(Predicate::Ne, first, first);
        let value = b.select(is_poison, second, first);
        b.store(output, &position, value);
    });
    assert_eq!(run(reread, &[7.0; 64]).unwrap(), [7.0; 64]);
}

#[test]
fn threads_that_miss_a_barrier_or_shuffle_are_an_error() {
    let barrier_for = |limit| kernel(1, 64, |b, _, _, thread| when_below(b, &thread, limit, Builder::barrier));
    assert_eq!(
        fault(barrier_for(32)),
        "kernel k0_test, block 0: deadlock: thread 0 waits at line N (bar.sync), but thread 32 has finished"
    );
    assert!(fault(barrier_for(5)).ends_with("thread 0 waits at line N (bar.sync), but thread 5 has finished"));
    let shuffle_for = |threads, limit| {
        kernel(1, threads, |b, [input, output], position, thread| {
            let value = b.load(input, &position);
            when_below(b, &thread, limit, |b| {
                let value = b.warp_exchange(value, 1);
                b.store(output, &position, value);
            })
        })
    };
    assert!(
        fault(shuffle_for(32, 16))
            .ends_with("thread 0 waits at line N (shfl.sync.bfly.b32), but thread 16 has finished")
    );
    assert!(
        fault(shuffle_for(40, 40)).ends_with("(shfl.sync.bfly.b32): it needs a whole warp, but warp 1 has 8 threads")
    );
}

#[test]
fn an_access_out_of_bounds_is_an_error() {
    let shifted = kernel(2, 8, |b, [input, output], position, _| {
        let value = b.load(input, &position);
        b.store(output, &(position + 1), value);
    });
    assert_eq!(
        fault(shifted),
        "kernel k0_test, block 1, line N (st.global.b32): thread 7 goes outside the bounds of argument 1"
    );
    let shifted = kernel(1, 8, |b, [_, output], position, thread| {
        let shared = b.local(Prim::F32, 8);
        b.barrier();
        let value = b.load(shared, &(thread - 1));
        b.store(output, &position, value);
    });
    assert_eq!(
        fault(shifted),
        "kernel k0_test, block 0, line N (ld.shared.b32): thread 0 goes outside the bounds of shared memory"
    );
}

#[test]
fn memory_that_no_kernel_wrote_is_poisoned() {
    assert!(run(kernel(1, 2, |_, _, _, _| {}), &[1.0, 2.0]).unwrap().iter().all(|value| value.is_nan()));
}

#[test]
fn kernels_past_cudas_limits_are_refused() {
    assert!(fault(kernel(1, 1025, |_, _, _, _| {})).ends_with("1025 threads in a block, but CUDA allows 1 to 1024"));
    let greedy = kernel(1, 1, |b, _, _, _| _ = b.local(Prim::F32, 26_000));
    assert!(fault(greedy).ends_with("needs 104000 bytes of shared memory, but may have 101376 on sm_80"));
    let error = compile(&launching(kernel(1 << 32, 1, |_, _, _, _| {})), 1, &[]).unwrap_err();
    assert!(error.to_string().ends_with("limit of 2147483647 blocks"));
}

/// Doubles an f32 in scratch: twice, then while the infeed says so, then once more if the infeed picks branch 0.
fn doubling_program() -> Program {
    let [value, doubled, flag, seed] =
        [(0, 4), (4, 4), (8, 4), (16, 8)].map(|(at, len)| slice(Space::Scratch, at, len));
    let double = vec![Step::Launch { kernel: 0, args: vec![value, doubled] }, Step::Copy { from: doubled, to: value }];
    let scalar = |ty, slice| vec![Transfer { shape: ArrayShape::scalar(ty), slice }];
    let receive = Step::Receive { channel: None, arrays: scalar(ElementType::S32, flag) };
    let steps = vec![
        Step::Copy { from: slice(Space::Parameter(0), 0, 4), to: value },
        Step::Repeat { count: 2, body: double.clone() },
        Step::While { condition: vec![receive.clone()], predicate: flag, body: double.clone() },
        receive,
        Step::Branch {
            selector: flag,
            branches: vec![double, vec![Step::Copy { from: slice(Space::Constants, 0, 4), to: value }]],
        },
        Step::Copy { from: value, to: slice(Space::Result(0), 0, 4) },
        Step::Seed { to: seed },
        Step::Send { channel: Some(3), arrays: scalar(ElementType::U64, seed) },
    ];
    let kernels = vec![("double".into(), map(1, |b, x| b.add(x, x)))];
    Program {
        kernels,
        constants: 0.25f32.to_le_bytes().into(),
        routines: vec![Routine { steps, scratch_bytes: 64, work: Vec::new(), exchanges: Vec::new() }],
        devices: 1,
    }
}

#[test]
fn the_host_program_loops_branches_and_talks_to_the_host() {
    let artifact = compile(&doubling_program(), 1, &[]).unwrap();
    for (infeed, expected) in [(&[1, 1, 1, 0, 0][..], 192.0), (&[0, 0], 24.0), (&[0, -1], 0.25), (&[0, 7], 0.25)] {
        let mut host = HostIo::default();
        host.seed = 1 << 40;
        infeed.iter().for_each(|&flag| host.feed(None, Array::scalar(ElementType::S32, Scalar::Int(flag))));
        assert_eq!(emulate(&artifact, &[3.0], &mut host).unwrap(), [expected]);
        assert_eq!(host.sent()[&Some(3)], [Array::scalar(ElementType::U64, Scalar::Int(1 << 40))]);
    }
}

#[test]
fn a_damaged_host_program_is_refused_before_it_runs() {
    let mut artifact = compile(&doubling_program(), 1, &[]).unwrap();
    let scratch = |offset, bytes| slice(Space::Scratch, offset, bytes);
    let launch = |kernel, args: &[Slice]| Step::Launch { kernel, args: args.to_vec() };
    let matrix =
        Matrix { ty: ElementType::F32, transposed: false, leading: 2, batch_stride: 0, offset: 0, trip_stride: 0 };
    let product = |a: Matrix, result_offset| {
        let gemm = Gemm { batches: 1, m: 2, n: 2, k: 2, compute: Compute::F32, a, b: matrix, d: matrix };
        let slices = [scratch(0, 20), scratch(0, 16), scratch(result_offset, 16)];
        Step::Repeat { count: 3, body: vec![Step::Matmul(Box::new(Matmul { gemm, slices }))] }
    };
    for (step, expected) in [
        (product(Matrix { leading: 1, ..matrix }, 32), "cuBLASLt does not take these sizes, types and layouts"),
        (product(Matrix { trip_stride: 1, ..matrix }, 32), "matrix A: a slice has 20 bytes where 24 are needed"),
        (product(Matrix { offset: 1, trip_stride: -1, ..matrix }, 32), "matrix A starts before its slice"),
        (product(matrix, 34), "matrix D is not aligned"),
        (product(matrix, 16), "a product overlaps one of its factors"),
        (launch(1, &[]), "there is no kernel 1"),
        (launch(0, &[scratch(0, 4)]), "takes 2 arguments, but is given 1"),
        (launch(0, &[scratch(0, 2), scratch(4, 4)]), "a slice has 2 bytes where 4 are needed"),
        (launch(0, &[scratch(0, 4), scratch(6, 4)]), "argument 1 of kernel k0_double is not aligned to 4 bytes"),
        (launch(0, &[scratch(0, 4), slice(Space::Parameter(0), 0, 4)]), "Parameter(0) may not be written"),
        (Step::Seed { to: scratch(u64::MAX - 7, 8) }, "are outside Scratch, which has 64"),
        (Step::Seed { to: slice(Space::Result(1), 0, 8) }, "there is no Result(1)"),
        (Step::Copy { from: scratch(0, 8), to: scratch(4, 8) }, "a copy overlaps its source"),
        (Step::Branch { selector: scratch(0, 4), branches: Vec::new() }, "a branch has nothing to choose from"),
    ] {
        let TargetManifest::Cuda(cuda) = &mut artifact.manifest.target else { unreachable!() };
        cuda.builds[0].routines[0] = vec![Step::Repeat { count: 0, body: vec![step] }];
        let error = format!("{:#}", emulate(&artifact, &[0.0], &mut HostIo::default()).unwrap_err());
        assert!(error.starts_with("the manifest's host program is damaged") && error.ends_with(expected), "{error}");
    }
}
