//! Models for several devices from the command line: as threads, and with the feature `mpi` as processes on loopback.

#![cfg(feature = "compiler")]

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "mpi")]
mod mpi;
mod nccl;
mod partitioned;
mod shards;

use common::{Outcome, Sandbox, testdata};
use std::collections::BTreeSet;

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");
const TARGETS: [&[&str]; 2] = [&["--target=cpu"], &["--target=cuda", "--emulate"]];

const INPUT: &str = "--input=s32[3,2] {{1, 2}, {10, 20}, {100, 200}}";
const SUMS: &str = "s32[3,2] {{111, 222}, {111, 222}, {111, 222}}\n";
const SUM: &str = "ROOT total = s32[2] all-reduce(x), replica_groups={}, to_apply=sum";
const SPIN: &str = "ROOT spun = s32[2] while(x), condition=is_positive, body=larger";
const READ_INFEED: &str = "t = token[] after-all()  fed = (s32[2], token[]) infeed(t)
    ROOT data = s32[2] get-tuple-element(fed), index=0";

/// Three replicas, of which the last runs `odd` and the others `usual`.
fn diverging(usual: &str, odd: &str) -> Sandbox {
    let module = format!(
        "HloModule m, replica_count=3
        sum {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = add(a, b) }}
        largest {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = maximum(a, b) }}
        is_positive {{ x = s32[2] parameter(0)  head = slice(x), slice={{[0:1]}}  first = s32[] reshape(head)
            zero = s32[] constant(0)  ROOT r = compare(first, zero), direction=GT }}
        larger {{ x = s32[2] parameter(0)  other = reverse(x), dimensions={{0}}  ROOT r = maximum(x, other) }}
        usual {{ x = s32[2] parameter(0)  {usual} }}
        odd {{ x = s32[2] parameter(0)  {odd} }}
        ENTRY main {{ x = s32[2] parameter(0)  id = u32[] replica-id()  last = u32[] constant(2)
            is_odd = compare(id, last), direction=EQ
            ROOT r = s32[2] conditional(is_odd, x, x), true_computation=odd, false_computation=usual }}"
    );
    Sandbox::with(&[("m.hlo", &module)])
}

/// Modules that go wrong, and what the message must say.
fn failures() -> Vec<(Sandbox, &'static [&'static str])> {
    let maximum = "ROOT most = s32[2] all-reduce(x), replica_groups={}, to_apply=largest";
    let pairs = "channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs={{2,0}}}";
    let receive = format!(
        "t = token[] after-all()  start = (s32[2], u32[], token[]) recv(t), {pairs}
        awaited = (s32[2], token[]) recv-done(start), channel_id=1  ROOT data = get-tuple-element(awaited), index=0"
    );
    let send = format!(
        "t = token[] after-all()  posted = (s32[2], u32[], token[]) send(x, t), {pairs}
        done = token[] send-done(posted), channel_id=1  ROOT same = copy(x)"
    );
    let idle = "ROOT same = copy(x)";
    vec![
        (diverging(SUM, maximum), &["mismatched collectives", "all-reduce `total`", "all-reduce `most`"]),
        (diverging(SUM, idle), &["mismatched collectives", "all-reduce `total`", "the end of the program"]),
        (diverging(SUM, READ_INFEED), &["device 2 failed", "infeed"]),
        (diverging(&receive, idle), &["recv `awaited` waits for device 2, which came to the end"]),
        (diverging(idle, &send), &["nothing received what device 2 sent in send `posted`"]),
    ]
}

#[track_caller]
fn ends_with_nothing_written(sandbox: &Sandbox, outcome: Outcome, messages: &[&str]) {
    assert!(messages.iter().all(|message| outcome.stderr.contains(message)), "wanted {messages:?}: {outcome:#?}");
    outcome.fails(2, "");
    assert!(!sandbox.path("out.npz").exists());
}

#[test]
fn devices_may_meet_in_different_instructions() {
    let sandbox = diverging(SUM, &SUM.replace("total", "other"));
    for target in [TARGETS[0], TARGETS[1], &["--interpret"]] {
        assert_eq!(sandbox.xla_aot(&[&["run", "m.hlo", INPUT], target].concat()).succeeds(), SUMS);
    }
}

#[test]
fn a_failure_ends_every_device_and_names_the_instruction() {
    for (sandbox, messages) in failures() {
        for target in TARGETS {
            let outcome = sandbox.xla_aot(&[&["run", "m.hlo", INPUT, "-o", "out.npz"], target].concat());
            ends_with_nothing_written(&sandbox, outcome, messages);
        }
    }
    diverging(SUM, "ROOT same = copy(x)").xla_aot(&["run", "m.hlo", INPUT, "--interpret"]).fails(2, "never gets there");
}

#[test]
fn a_device_that_never_comes_is_waited_for_until_the_timeout() {
    let sandbox = diverging(SUM, SPIN);
    let outcome = sandbox.xla_aot(&["run", "m.hlo", INPUT, "-o", "out.npz", "--collective-timeout=0.2"]);
    ends_with_nothing_written(&sandbox, outcome, &["all-reduce `total` waited 200ms for device 2"]);
    for timeout in ["0", "-1", "soon", "inf"] {
        sandbox.xla_aot(&["run", "m.hlo", &format!("--collective-timeout={timeout}")]).fails(2, "positive number");
    }
}

#[test]
fn the_environment_says_how_many_devices_there_are() {
    let sandbox = diverging(SUM, SUM);
    for (variable, target) in ["CPU_NUM_DEVICES", "GPU_NUM_DEVICES"].into_iter().zip(TARGETS) {
        let run = |count| {
            Outcome::of(sandbox.command(BINARY).env(variable, count).args(["run", "m.hlo", INPUT]).args(target))
        };
        assert_eq!(run("4").succeeds(), SUMS);
        run("2").fails(3, &format!("the model is for 3 devices, but {variable} is 2"));
        run("many").fails(2, variable);
    }
}

#[test]
fn an_artifact_takes_stacked_arrays_and_can_be_timed() {
    let sandbox = diverging(SUM, SUM);
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    assert_eq!(sandbox.xla_aot(&["run", "m.aot", INPUT]).succeeds(), SUMS);
    sandbox.xla_aot(&["run", "m.aot", "--input=s32[2] {1, 2}"]).fails(2, "s32[3,2]");
    assert!(sandbox.xla_aot(&["run", "m.aot", INPUT, "--bench"]).succeeds().contains("median"));
    let facts = sandbox.xla_aot(&["inspect", "m.aot"]).succeeds();
    assert!(facts.contains("Devices") && facts.contains("s32[3,2]"), "{facts}");
    sandbox.xla_aot(&["compile", "m.hlo", "--emit=exe"]).fails(2, "runs one device");
    sandbox
        .xla_aot(&["compile", &testdata("sharded/two_maps.hlo"), "--num_partitions=2"])
        .fails(2, "mesh has 4 devices");
}

/// JAX wrote the modules and their results, in `testdata/sharded/export_sharded.py`.
fn sharded(name: &str) -> [String; 4] {
    let file = |end: &str| testdata(&format!("sharded/{name}.{end}"));
    ["run".into(), file("hlo"), format!("--input={}", file("in.npz")), format!("--expect={}", file("out.npz"))]
}

#[test]
fn exports_of_shard_map_and_pmap_take_and_give_global_arrays() {
    let sandbox = Sandbox::with(&[]);
    for name in ["two_maps", "gradient_mean", "ring_in_a_scan"] {
        for target in [TARGETS[0], &[TARGETS[1], &["--matmul-precision=highest"]].concat(), &["--interpret"]] {
            Outcome::of(sandbox.command(BINARY).args(sharded(name)).args(target)).succeeds();
        }
    }
}

#[test]
fn each_flag_turns_its_pass_on_or_off() {
    let sandbox = Sandbox::with(&[]);
    let permutes = "--xla_gpu_collective_permute_decomposer_threshold=128";
    // A pipelined collective also stands before or after its loop.
    for (module, flags, opcode, count) in [
        ("loop_all_reduce", &[][..], "exchange-gather", 1),
        ("loop_all_reduce", &["--xla_gpu_enable_pipelined_all_reduce"], "exchange-gather", 2),
        ("loop_all_gather", &[], "exchange-gather", 1),
        ("loop_all_gather", &["--xla_gpu_enable_pipelined_all_gather"], "exchange-gather", 2),
        ("loop_reduce_scatter", &[], "exchange-parts", 2),
        ("loop_reduce_scatter", &["--xla_gpu_enable_pipelined_reduce_scatter=false"], "exchange-parts", 1),
        ("loop_permutes", &[permutes], "exchange-send", 0),
        ("loop_permutes", &["--xla_gpu_enable_pipelined_p2p"], "exchange-send", 0),
        ("loop_permutes", &["--xla_gpu_enable_pipelined_p2p", permutes], "exchange-send", 1),
    ] {
        let file = testdata(&format!("hlo/devices/{module}.hlo"));
        let hlo = sandbox.xla_aot(&[&["opt", &file, "--stage=hlo"], flags].concat()).succeeds();
        assert_eq!(hlo.matches(&format!(" {opcode}(")).count(), count, "{module} {flags:?}\n{hlo}");
    }
}

/// A module for four devices that gives the result of each of `collectives`, and the interpreter's `expected.npz`.
///
/// Each is a type, a size of operand, a size of result, and an instruction in which `X` is the operand and `TYPE_add` a
/// reducer. Integers overflow. Floats are small whole numbers, so any order gives the same, but for a NaN and a -0.
fn collectives(collectives: &[(&str, usize, usize, String)]) -> Sandbox {
    let (mut reducers, mut body, mut results) = (BTreeSet::new(), String::new(), Vec::new());
    for (n, (ty, size, result, instruction)) in collectives.iter().enumerate() {
        let shape = |ty: &str| format!("{ty}[{size}]");
        let (words, floats) = (shape("s64"), shape("f32"));
        body += &format!(
            "i{n} = {words} iota(), iota_dimension=0  d{n} = {words} broadcast(seed), dimensions={{}}
            j{n} = multiply(i{n}, d{n})  k{n} = add(j{n}, d{n})  c{n} = {words} broadcast(far), dimensions={{}}
            h{n} = shift-right-arithmetic(k{n}, c{n})\n"
        );
        body += &match *ty {
            "pred" => format!("z{n} = subtract(i{n}, i{n})  x{n} = compare(h{n}, z{n}), direction=LT\n"),
            _ if ty.starts_with(['s', 'u']) => format!("x{n} = {} convert(k{n})\n", shape(ty)),
            // Every device has a -0 in the last place, and only the second a NaN in the first.
            _ => format!(
                "f{n} = {floats} convert(h{n})  start{n} = f32[{}] slice(f{n}), slice={{[2:{size}]}}
                g{n} = {floats} concatenate(odd, start{n}, negative_zero), dimensions={{0}}
                x{n} = {} convert(g{n})\n",
                size - 2,
                shape(ty)
            ),
        };
        if let Some((_, op)) = instruction.split_once("to_apply=TYPE_") {
            reducers.insert(format!(
                "{ty}_{op} {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT r = {op}(a, b) }}\n"
            ));
        }
        body += &format!("r{n} = {ty}[{result}] {}\n", instruction.replace("TYPE", ty).replace('X', &format!("x{n}")));
        results.push(format!("r{n}"));
        // The two zeros compare equal, but their reciprocals do not.
        if ty.contains('f') && size == result {
            body += &format!(
                "last{n} = slice(r{n}), slice={{[{}:{size}]}}  one{n} = {ty}[1] constant({{1}})
                infinite{n} = divide(one{n}, last{n})\n",
                size - 1
            );
            results.push(format!("infinite{n}"));
        }
    }
    let module = format!(
        "HloModule m, replica_count=4\n{}ENTRY main {{
        id = u32[] replica-id()  wide = s64[] convert(id)  far = s64[] constant(61)
        step = s64[] constant(6364136223846793005)  offset = s64[] constant(1442695040888963407)
        scaled = multiply(wide, step)  seed = add(scaled, offset)
        odds = f32[4] constant({{1, nan, 2, 3}})  odd = f32[1] dynamic-slice(odds, id), dynamic_slice_sizes={{1}}
        negative_zero = f32[1] constant({{-0}})
        {body}ROOT all = tuple({}) }}",
        String::from_iter(reducers),
        results.join(", ")
    );
    let sandbox = Sandbox::with(&[("m.hlo", &module)]);
    sandbox.xla_aot(&["run", "m.hlo", "--interpret", "-o", "expected.npz"]).succeeds();
    sandbox
}

const ORDERED: &str = "--xla_gpu_deterministic_ops";

/// Runs `m.aot`, and demands the bits of `expected.npz`.
const RUN_EXACTLY: [&str; 5] = ["run", "m.aot", "--expect=expected.npz", "--rtol=0", "--atol=0"];

/// An all-reduce for each way in which a library may differ from HLO.
fn every_kind_of_reduction() -> Sandbox {
    let kinds = [
        ("pred", &["and", "or", "xor", "maximum"][..]),
        ("s8", &["add", "minimum"]),
        ("u8", &["multiply", "maximum"]),
        ("s16", &["add", "and"]),
        ("s32", &["add", "multiply", "maximum", "or", "subtract"]),
        ("u32", &["minimum"]),
        ("s64", &["multiply", "minimum"]),
        ("u64", &["add", "maximum"]),
        ("f16", &["add"]),
        ("bf16", &["add", "multiply"]),
        ("f32", &["add", "multiply", "maximum"]),
        ("f64", &["add", "minimum"]),
        ("c64", &["add", "multiply"]),
    ];
    let all_reduce = |ty, op| (ty, 67, 67, format!("all-reduce(X), replica_groups={{}}, to_apply=TYPE_{op}"));
    collectives(&Vec::from_iter(kinds.iter().flat_map(|(ty, ops)| ops.iter().map(|op| all_reduce(*ty, op)))))
}

/// Collectives of each size that is lowered differently, among groups that are in order, out of order and uneven.
fn every_kind_of_collective() -> Sandbox {
    let (sum, pairs, backwards) = ("to_apply=TYPE_add", "replica_groups={{2,0},{1,3}}", "replica_groups={{3,2,1,0}}");
    collectives(&[
        // These three are combined, into a large all-reduce that also has small arrays.
        ("f32", 5, 5, format!("all-reduce(X), replica_groups={{}}, {sum}")),
        ("f32", 20001, 20001, format!("all-reduce(X), replica_groups={{}}, {sum}")),
        ("f32", 6, 6, format!("all-reduce(X), replica_groups={{}}, {sum}")),
        ("f32", 20001, 20001, "all-reduce(X), replica_groups={}, to_apply=TYPE_maximum".into()),
        ("s64", 9000, 9000, format!("all-reduce(X), {pairs}, {sum}")),
        ("s32", 7, 7, format!("all-reduce(X), replica_groups={{{{2}},{{3,0,1}}}}, {sum}")),
        ("s32", 8, 2, format!("reduce-scatter(X), {backwards}, dimensions={{0}}, {sum}")),
        ("s32", 12, 3, format!("reduce-scatter(X), {backwards}, dimensions={{0}}, {sum}")),
        ("f64", 20000, 10000, format!("reduce-scatter(X), {pairs}, dimensions={{0}}, {sum}")),
        ("s16", 3, 12, format!("all-gather(X), {backwards}, dimensions={{0}}")),
        ("u8", 5, 20, format!("all-gather(X), {backwards}, dimensions={{0}}")),
        ("s32", 10000, 20000, format!("all-gather(X), {pairs}, dimensions={{0}}")),
        ("s32", 8, 8, format!("all-to-all(X), {backwards}, dimensions={{0}}")),
        ("s32", 9, 9, "collective-permute(X), source_target_pairs={{0,1},{1,2},{2,3}}".into()),
    ])
}

/// The distinct lines of the file `operations`, in which a library's stand-in or spy has listed its operations.
fn operations(sandbox: &Sandbox) -> Vec<String> {
    let log = std::fs::read_to_string(sandbox.path("operations")).unwrap();
    std::fs::remove_file(sandbox.path("operations")).unwrap();
    Vec::from_iter(BTreeSet::from_iter(log.lines().map(str::to_owned)))
}

/// Its terms are 1, 2^24, 1 and -2^24, whose sum is 0 only from left to right. One array takes two steps.
fn sum_that_depends_on_its_order() -> Sandbox {
    let module = "HloModule m, replica_count=4
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
        ENTRY main { id = u32[] replica-id()  terms = f32[4] constant({1, 16777216, 1, -16777216})
            own = f32[1] dynamic-slice(terms, id), dynamic_slice_sizes={1}  term = f32[] reshape(own)
            large = f32[20000] broadcast(term), dimensions={}
            ROOT sums = (f32[1], f32[20000]) all-reduce(own, large), replica_groups={}, to_apply=sum }";
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    sandbox.xla_aot(&["run", "m.hlo", "-o", "expected.npz", "--interpret"]).succeeds();
    sandbox
}

fn reductions(operations: &[String]) -> Vec<&str> {
    operations.iter().map(String::as_str).filter(|operation| operation.contains("reduce")).collect()
}

#[test]
fn threads_give_the_results_of_collectives_that_a_library_could_do() {
    let sandbox = every_kind_of_collective();
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    sandbox.xla_aot(&RUN_EXACTLY).succeeds();
}

#[test]
fn the_hooks_of_a_c_program_may_move_bytes_or_reduce() {
    let module = "HloModule m, replica_count=3
        sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = add(a, b) }
        ENTRY main { large = s32[20000] parameter(0)  small = s32[5] parameter(1)
            ROOT totals = (s32[20000], s32[5]) all-reduce(large, small), replica_groups={}, to_apply=sum }";
    let sandbox = Sandbox::with(&[("total.hlo", module)]);
    sandbox.xla_aot(&["compile", "total.hlo", "--name=total"]).succeeds();
    let source = format!("{}/tests/c/exchanges.c", env!("CARGO_MANIFEST_DIR"));
    let arguments = ["-Wall", "-Itotal.aot", "-o", "program", &source, "total.aot/total.o", "-lm", "-lpthread"];
    Outcome::of(sandbox.command("cc").args(arguments)).succeeds();
    assert_eq!(sandbox.shell("./program").succeeds(), "passed\n");
}

#[test]
#[cfg(not(feature = "mpi"))]
fn without_mpi_a_launcher_is_refused() {
    let sandbox = diverging(SUM, SUM);
    let mut run = sandbox.command(BINARY);
    Outcome::of(run.env("OMPI_COMM_WORLD_SIZE", "3").args(["run", "m.hlo", INPUT])).fails(3, "--features mpi");
}
