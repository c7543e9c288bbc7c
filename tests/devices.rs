//! Models for several devices from the command line: as threads, and with the feature `mpi` as processes on loopback.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};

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
fn a_module_with_only_annotations_runs_whole_and_says_so() {
    let outcome = Outcome::of(Sandbox::with(&[]).command(BINARY).args(sharded("annotated")));
    assert!(outcome.status == Some(0) && outcome.stderr.contains("runs whole on one device"), "{outcome:#?}");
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

#[test]
#[cfg(not(feature = "mpi"))]
fn without_mpi_a_launcher_is_refused() {
    let sandbox = diverging(SUM, SUM);
    let mut run = sandbox.command(BINARY);
    Outcome::of(run.env("OMPI_COMM_WORLD_SIZE", "3").args(["run", "m.hlo", INPUT])).fails(3, "--features mpi");
}

#[cfg(feature = "mpi")]
mod mpi {
    use super::*;

    /// Each of `programs` is a number of processes, and their arguments.
    fn mpirun(sandbox: &Sandbox, programs: &[(usize, &[&str])]) -> Outcome {
        let mut command = sandbox.command(&format!("{}/scripts/mpirun-local", env!("CARGO_MANIFEST_DIR")));
        for (position, (count, arguments)) in programs.iter().enumerate() {
            command.args((position > 0).then_some(":")).args(["-n", &count.to_string(), BINARY]).args(*arguments);
        }
        Outcome::of(&mut command)
    }

    #[test]
    fn the_first_process_gives_the_results_of_all() {
        let sandbox = diverging(SUM, SUM);
        sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
        assert_eq!(mpirun(&sandbox, &[(3, &["run", "m.aot", INPUT])]).succeeds(), SUMS);
        assert_eq!(mpirun(&sandbox, &[(3, &[&["run", "m.hlo", INPUT], TARGETS[1]].concat())]).succeeds(), SUMS);
        mpirun(&sandbox, &[(4, &sharded("two_maps").each_ref().map(String::as_str))]).succeeds();
        mpirun(&sandbox, &[(2, &["run", "m.aot", INPUT])]).fails(2, "for 3 devices, but 2 processes");
    }

    #[test]
    fn large_messages_in_the_background_give_the_bits_that_threads_give() {
        let module = std::fs::read_to_string(testdata("hlo/devices/overlap.hlo")).unwrap();
        let module = module.replace("[64]", "[300001]").replace("replica_count=2", "replica_count=3");
        let sandbox = Sandbox::with(&[("m.hlo", &module)]);
        sandbox.xla_aot(&["compile", "m.hlo", "--xla_gpu_enable_latency_hiding_scheduler"]).succeeds();
        sandbox.xla_aot(&["run", "m.aot", "--random-inputs", "-o", "threads.npz"]).succeeds();
        let run = ["run", "m.aot", "--random-inputs", "--expect=threads.npz", "--rtol=0", "--atol=0", "--bench"];
        assert_eq!(mpirun(&sandbox, &[(3, &run)]).succeeds().matches("median").count(), 1);
    }

    #[test]
    fn a_failure_ends_every_process_and_names_the_instruction() {
        let run = ["run", "m.hlo", INPUT, "-o", "out.npz"];
        for (sandbox, messages) in failures() {
            ends_with_nothing_written(&sandbox, mpirun(&sandbox, &[(3, &run)]), messages);
        }
        let sandbox = diverging(SUM, SUM);
        let outcome = mpirun(&sandbox, &[(2, &run), (1, &[&run[..], &["--launch-id=7"]].concat())]);
        ends_with_nothing_written(&sandbox, outcome, &["all-reduce `total` has launch id", "7"]);
    }

    #[test]
    fn a_process_that_never_comes_is_waited_for_until_the_timeout() {
        let sandbox = diverging(SUM, SPIN);
        sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
        let outcome = mpirun(&sandbox, &[(3, &["run", "m.aot", INPUT, "-o", "out.npz", "--collective-timeout=5"])]);
        ends_with_nothing_written(&sandbox, outcome, &["all-reduce `total` waited 5s for device 2"]);
    }
}
