//! Programs built by hand, compiled, loaded and run.

use super::batches::{Batch, Batcher};
use super::*;
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::artifact::*;
use crate::index::Expr;
use crate::kernel::{Access, Builder, Kernel, Prim};
use crate::options::CompileOptions;
use crate::plan::Routine;
use crate::runtime::loader::{Image, system_symbol};
use crate::runtime::tests::GuardPages;
use crate::runtime::{Executable, HostIo, LoadOptions};
use object::{Object, ObjectSection, ObjectSymbol};

fn host() -> CpuTarget {
    CpuTarget::new(None, None).unwrap()
}

fn shape(len: u64) -> ArrayShape {
    ArrayShape::new(ElementType::S32, [len as i64])
}

fn array(values: impl IntoIterator<Item = i32>) -> Array {
    let values: Vec<_> = values.into_iter().map(|value| Scalar::Int(value.into())).collect();
    Array::from_values(shape(values.len() as u64), values)
}

/// Elements of s32.
fn slice(space: Space, start: u64, len: u64) -> Slice {
    Slice { space, offset: start * 4, bytes: len * 4 }
}

/// Adds its other arguments to its first, an element a task, by way of the workspace.
fn accumulate(len: i64, addends: usize) -> (String, Kernel) {
    let mut b = Builder::new(host().machine);
    let sum = b.argument(Prim::I32, len, Access { written: true, may_alias: false });
    let (task, staged, zero) = (b.tasks(len), b.local(Prim::I32, 1), Expr::from(0));
    for _ in 0..addends {
        let addend = b.argument(Prim::I32, len, Access { written: false, may_alias: false });
        let (lhs, rhs) = (b.load(sum, &task), b.load(addend, &task));
        let total = b.add(lhs, rhs);
        b.store(staged, &zero, total);
        let total = b.load(staged, &zero);
        b.store(sum, &task, total);
    }
    ("accumulate".into(), b.finish())
}

fn program(kernels: Vec<(String, Kernel)>, steps: Vec<Step>, constants: &[i32]) -> Program {
    let routines = vec![Routine { steps, scratch_bytes: 64, work: Vec::new(), exchanges: Vec::new() }];
    Program { kernels, constants: array(constants.iter().copied()).bytes().to_vec(), routines, devices: 1 }
}

/// A model from `len` elements to as many.
fn compile(program: &Program, target: &CpuTarget, len: u64) -> Artifact {
    let signature = Signature {
        parameters: vec![Parameter { name: "x".into(), shape: shape(len) }],
        results: vec![Output { name: None, shape: shape(len), alias: None }],
    };
    let (entries, scratch_bytes) = (vec![signature.into()], program.routines[0].scratch_bytes);
    let (cpu, files) =
        emit_cpu(program, std::slice::from_ref(target), "model", &entries, scratch_bytes, false, &|_| {}).unwrap();
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        name: "model".into(),
        target: TargetManifest::Cpu(cpu),
        libraries: Vec::new(),
        scratch_bytes,
        entries,
        options: BTreeMap::new(),
        files: BTreeMap::new(),
    };
    Artifact::new(manifest, files)
}

fn run(artifact: &Artifact, threads: usize, input: Array, io: &mut HostIo) -> Result<Array> {
    let options = LoadOptions { threads: threads.try_into().ok(), ..GuardPages::AtStart.load_options() };
    Ok(Executable::load(artifact, &options)?.run(&[input], io)?.remove(0))
}

/// Multiplies `len` elements by `1 + launches`, with a task for each.
fn multiply(len: u64, launches: u64) -> Program {
    let (x, y) = (slice(Space::Parameter(0), 0, len), slice(Space::Result(0), 0, len));
    let body = vec![Step::Launch { kernel: 0, args: vec![y, x] }];
    program(
        vec![accumulate(len as i64, 1)],
        vec![Step::Copy { from: x, to: y }, Step::Repeat { count: launches, body }],
        &[],
    )
}

#[test]
fn each_task_runs_once_on_any_number_of_threads() {
    for (len, launches) in [(1, 0), (1, 3), (2, 500), (37, 500), (37, 5000), (200_000, 2)] {
        let artifact = compile(&multiply(len, launches), &host(), len);
        let expected = array((0..len as i32).map(|x| x * (1 + launches as i32)));
        for threads in [0, 1, 2, 7] {
            let result = run(&artifact, threads, array(0..len as i32), &mut HostIo::default()).unwrap();
            assert!(result == expected, "{len} tasks on {threads} threads");
        }
    }
}

#[test]
fn independent_steps_share_a_launch_and_others_keep_their_order() {
    const LEN: u64 = 300_000;
    let (x, y) =
        (|start, len| slice(Space::Parameter(0), start, len), |start, len| slice(Space::Result(0), start, len));
    // Three copies rotate x into y, and a fourth must wait for them.
    let mut steps = Vec::from(
        [(0, 7, 100_001), (100_001, 100_008, LEN - 100_008), (LEN - 7, 0, 7)]
            .map(|(from, to, len)| Step::Copy { from: x(from, len), to: y(to, len) }),
    );
    steps.push(Step::Copy { from: y(200_000, 5), to: y(2, 5) });
    let mut expected = Vec::from_iter(0..LEN as i32);
    expected.rotate_right(7);
    expected.copy_within(200_000..200_005, 2);
    // Each adds a part of y to another. The fourth reads what the second writes, and the last writes what the fifth reads.
    let additions = [(0, 1000, 2), (100, 1000, 37), (200, 1100, 3), (300, 120, 37), (400, 500, 3), (501, 600, 2)];
    let kernels = Vec::from(additions.map(|(.., len)| accumulate(len as i64, 1)));
    for (kernel, (to, from, len)) in additions.into_iter().enumerate() {
        steps.push(Step::Launch { kernel, args: vec![y(to, len), y(from, len)] });
        (0..len).for_each(|at| expected[(to + at) as usize] += expected[(from + at) as usize]);
    }
    let program = program(kernels, steps, &[]);
    let size = |batch| match batch {
        Batch::Alone(_) => 1,
        Batch::Copies(steps) | Batch::Launches(steps) => steps.len(),
    };
    let batches = Batcher::new(&program, &host().machine).batches(&program.routines[0].steps);
    assert_eq!(Vec::from_iter(batches.into_iter().map(size)), [3, 1, 3, 2, 1]);
    let (artifact, expected) = (compile(&program, &host(), LEN), array(expected));
    for threads in [1, 2, 3, 7, 64] {
        let result = run(&artifact, threads, array(0..LEN as i32), &mut HostIo::default()).unwrap();
        assert!(result == expected, "on {threads} threads");
    }
}

#[test]
fn only_short_steps_that_use_the_pool_and_always_do_the_same_are_paced() {
    let (x, y) = (slice(Space::Parameter(0), 0, 1), slice(Space::Result(0), 0, 1));
    let [serial, short, long, varying] = [0, 1, 2, 3].map(|kernel| Step::Launch { kernel, args: vec![y, x] });
    let mut program = program(Vec::from([1, 100, 100_000_000, 100].map(|len| accumulate(len, 1))), Vec::new(), &[]);
    program.kernels[3].1.work_varies = true;
    let repeat = |count, step: &Step| Step::Repeat { count, body: vec![step.clone()] };
    let search = Step::While { condition: Vec::new(), predicate: y, body: vec![serial.clone()] };
    let batcher = Batcher::new(&program, &host().machine);
    assert_eq!(batcher.paced_cycles(std::slice::from_ref(&serial)), None);
    for (other, is_paced) in [
        (repeat(10, &serial), true),
        (repeat(1 << 30, &serial), false),
        (repeat(10, &short), false),
        (search, false),
        (long, false),
        (varying, false),
    ] {
        assert_eq!(batcher.paced_cycles(&[short.clone(), other.clone()]).is_some(), is_paced, "{other:?}");
    }
}

#[test]
fn a_while_loop_tests_before_each_trip() {
    let (x, y, left) = (slice(Space::Parameter(0), 0, 1), slice(Space::Result(0), 0, 1), slice(Space::Scratch, 3, 1));
    let add = |to, constant| Step::Launch { kernel: 0, args: vec![to, slice(Space::Constants, constant, 1)] };
    let looped = Step::While { condition: vec![add(left, 0)], predicate: left, body: vec![add(y, 1)] };
    let steps = vec![Step::Copy { from: x, to: left }, Step::Copy { from: x, to: y }, looped];
    let artifact = compile(&program(vec![accumulate(1, 1)], steps, &[-1, 100]), &host(), 1);
    for (x, y) in [(1, 1), (4, 304)] {
        assert_eq!(run(&artifact, 1, array([x]), &mut HostIo::default()).unwrap(), array([y]));
    }
}

#[test]
fn a_selector_out_of_range_takes_the_last_branch() {
    let give =
        |constant| vec![Step::Copy { from: slice(Space::Constants, constant, 1), to: slice(Space::Result(0), 0, 1) }];
    let branch = Step::Branch { selector: slice(Space::Parameter(0), 0, 1), branches: (0..3).map(give).collect() };
    let artifact = compile(&program(Vec::new(), vec![branch], &[10, 20, 30]), &host(), 1);
    for (x, y) in [(0, 10), (1, 20), (2, 30), (3, 30), (-1, 30)] {
        assert_eq!(run(&artifact, 1, array([x]), &mut HostIo::default()).unwrap(), array([y]));
    }
}

#[test]
fn a_long_program_of_wide_launches_needs_little_stack() {
    let (x, y) = (slice(Space::Parameter(0), 0, 1), slice(Space::Result(0), 0, 1));
    let body = vec![Step::Launch { kernel: 0, args: [vec![y], vec![x; 40]].concat() }; 400];
    let steps = vec![Step::Copy { from: x, to: y }, Step::Repeat { count: 2, body }];
    let artifact = compile(&program(vec![accumulate(1, 40)], steps, &[]), &host(), 1);
    let thread = std::thread::Builder::new().stack_size(64 << 10);
    let result = thread.spawn(move || run(&artifact, 1, array([1]), &mut HostIo::default()).unwrap());
    assert_eq!(result.unwrap().join().unwrap(), array([1 + 2 * 400 * 40]));
}

#[test]
fn the_host_gives_the_seed_and_exchanges_arrays() {
    let staged = vec![Transfer { shape: shape(3), slice: slice(Space::Scratch, 1, 3) }];
    let steps = vec![
        Step::Seed { to: slice(Space::Result(0), 0, 2) },
        Step::Receive { channel: None, arrays: staged.clone() },
        Step::Send { channel: Some(0), arrays: staged.clone() },
        Step::Receive { channel: Some(5), arrays: staged.clone() },
        Step::Send { channel: None, arrays: staged },
    ];
    let artifact = compile(&program(Vec::new(), steps, &[]), &host(), 2);
    let mut io = HostIo::default();
    io.seed = 9 << 32 | 7;
    io.feed(None, array([1, 2, 3]));
    io.feed(Some(5), array([4, 5, 6]));
    assert_eq!(run(&artifact, 1, array([0, 0]), &mut io).unwrap(), array([7, 9]));
    assert_eq!(*io.sent(), BTreeMap::from([(Some(0), vec![array([1, 2, 3])]), (None, vec![array([4, 5, 6])])]));

    let error = run(&artifact, 1, array([0, 0]), &mut io).unwrap_err();
    assert_eq!(error.to_string(), "the module reads s32[3] from the infeed, which has no array left");
    assert_eq!(io.sent()[&Some(0)].len(), 1, "a failed step ends the call");
}

#[test]
fn only_the_entry_points_and_the_pool_are_global() {
    for triple in ["x86_64-linux-gnu", "aarch64-linux-gnu"] {
        let artifact = compile(&multiply(8, 1), &CpuTarget::new(Some(triple), None).unwrap(), 8);
        let file = object::File::parse(artifact.file("model.o").unwrap()).unwrap();
        let defined = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
        let mut globals: Vec<_> = defined.map(|symbol| (symbol.name().unwrap(), symbol.is_weak())).collect();
        globals.sort();
        assert_eq!(globals, [("model_run", false), ("model_scratch_bytes", false), ("xla_aot_pool_v1", true)]);
        assert_eq!(file.section_by_name(".note.GNU-stack").unwrap().kind(), object::SectionKind::Other);
    }
}

#[test]
fn a_damaged_object_is_refused() {
    let artifact = compile(&multiply(1, 1), &host(), 1);
    let object = artifact.file("model.o").unwrap();
    assert!(Image::load(object, system_symbol).is_ok());
    for length in (0..object.len()).step_by(61) {
        assert!(Image::load(&object[..length], system_symbol).is_err(), "{length} bytes");
    }
    // Some of these changes are harmless; none may cause a panic.
    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..2000).filter(|_| {
        let mut damaged = object.to_vec();
        damaged[random.usize(..object.len())] = random.u8(..);
        Image::load(&damaged, system_symbol).is_err()
    });
    assert!(refused.count() > 0);
}

#[test]
fn targets_are_resolved_or_refused() {
    let resolve = |triple, cpu| {
        let CpuTarget { triple, machine, .. } = CpuTarget::new(Some(triple), Some(cpu)).unwrap();
        (triple.name.to_owned(), machine.vector_bytes, machine.cpu().vector_registers, machine.instructions.has_fma)
    };
    assert_eq!(resolve("x86_64-linux-gnu", "x86-64"), ("x86_64-unknown-linux-gnu".into(), 16, 16, false));
    assert_eq!(resolve("x86_64-pc-linux", "znver3"), ("x86_64-unknown-linux-gnu".into(), 32, 16, true));
    assert_eq!(resolve("x86_64-alpine-linux-musl", "x86-64-v4"), ("x86_64-unknown-linux-musl".into(), 64, 32, true));
    assert_eq!(resolve("aarch64-linux-gnu", "neoverse-n1"), ("aarch64-unknown-linux-gnu".into(), 16, 32, true));

    let refusal = |triple, cpu| CpuTarget::new(Some(triple), cpu).unwrap_err().to_string();
    for triple in ["arm-linux-gnueabi", "arm64-apple-ios", "x86_64-linux-gnux32", "thumbv7em-none-eabi", "x86_64", ""] {
        assert!(refusal(triple, None).contains("is not supported"));
    }
    assert!(refusal("x86_64-linux-gnu", Some("neoverse-n1")).contains("not a known x86_64 processor"));
}

#[test]
fn a_feature_brings_its_level_only_where_the_code_would_use_it() {
    let dots = |cpu: &str, features: &[&str]| {
        let (triple, features) = (Some("x86_64-linux-gnu".into()), features.iter().map(ToString::to_string).collect());
        let options = CompileOptions { triple, cpu: Some(cpu.into()), features, ..CompileOptions::default() };
        CpuTarget::of(&options).unwrap().machine.dots.len()
    };
    assert_eq!(dots("znver3", &["+avx512bf16"]), dots("znver4", &[]));
    assert_eq!(dots("znver4", &["-avx512bf16"]) + 1, dots("znver4", &[]));
    // The code for other processors than AMD's uses it only if asked to.
    assert_eq!(dots("sapphirerapids", &[]) + 1, dots("znver4", &[]));
    assert_eq!(dots("x86-64-v3", &["+avx512bf16"]), dots("znver4", &[]));
    // Vectors of 512 bits have no use for it.
    assert_eq!(dots("x86-64-v4", &["+avxvnni"]), dots("x86-64-v4", &[]));
}

#[test]
fn an_object_asks_for_what_its_features_build_on_and_no_more() {
    let bits = |triple: &str, cpu: &str, features: &[&str]| {
        let (triple, features) = (Some(triple.into()), features.iter().map(ToString::to_string).collect());
        let options = CompileOptions { triple, cpu: Some(cpu.into()), features, ..CompileOptions::default() };
        CpuTarget::of(&options).unwrap().extensions.required_bits()
    };
    let x86 = |cpu, features| bits("x86_64-linux-gnu", cpu, features);
    assert_eq!(x86("generic", &["+avxvnni"]), x86("alderlake", &[]));
    assert_eq!(x86("alderlake", &["-avxvnni"]), x86("x86-64-v3", &[]));
    assert_eq!(x86("alderlake", &["-avx2"]), x86("sandybridge", &[]));
    assert_eq!(x86("znver5", &[]), x86("znver4", &[]));
    assert_eq!(x86("znver5", &["-avx512f"]), x86("alderlake", &[]));
    assert_eq!(x86("znver4", &["-avx512f"]), x86("x86-64-v3", &[]));
    // Cooper Lake has BF16 without VPOPCNTDQ.
    assert_eq!(x86("cooperlake", &["+avx512bf16"]), x86("znver4", &["-avx512vpopcntdq"]));

    // As in Linux's asm/hwcap.h.
    let (asimddp, i8mm, bf16) = (1 << 20, 1 << 13, 1 << 14);
    let arm = |cpu, features| bits("aarch64-linux-gnu", cpu, features);
    assert_eq!(arm("cortex-a72", &[]), [0; 6]);
    assert_eq!(arm("generic", &["+i8mm"]), [asimddp, i8mm, 0, 0, 0, 0]);
    assert_eq!(arm("neoverse-v2", &["-dotprod"]), [0, bf16, 0, 0, 0, 0]);
}
