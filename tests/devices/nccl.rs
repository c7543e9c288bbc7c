//! Several GPUs, on the stand-ins for the driver and for NCCL.

use super::*;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use xla_aot::{Array, Artifact, Executable, LoadOptions};

/// Compiles `m.hlo`, and installs NCCL under the one name that pip's wheel has.
fn prepare(sandbox: &Sandbox, flags: &[&str]) {
    sandbox.xla_aot(&[&["compile", "m.hlo", "--target=cuda", "--arch=sm_80"], flags].concat()).succeeds();
    sandbox.install_mock_driver();
    let source = testdata("cuda/mock_nccl.c");
    let arguments = ["-shared", "-fPIC", "-Wall", "-o", "libnccl.so.2", &source, "-L.", "-lcuda", "-lm"];
    Outcome::of(sandbox.command("cc").args(arguments)).succeeds();
}

/// Also checks that nothing has leaked when the last GPU is closed.
fn on_gpus(sandbox: &Sandbox, command: &mut Command) -> Outcome {
    let run = sandbox.on_mock_driver(command.env("MOCK_GPUS", "4").env("MOCK_NCCL_LOG", "operations"), "m.aot:one.aot");
    assert!(run.log.ends_with("leaked 0\n"), "{}\n{:#?}", run.log, run.outcome);
    run.outcome
}

/// Runs `m.aot`, and gives what it asks of NCCL.
fn run_exactly(sandbox: &Sandbox) -> Vec<String> {
    on_gpus(sandbox, sandbox.command(BINARY).args(RUN_EXACTLY)).succeeds();
    operations(sandbox)
}

#[test]
fn nccl_does_the_collectives_that_it_has() {
    for flags in [&[][..], &["--xla_gpu_enable_latency_hiding_scheduler"]] {
        let sandbox = every_kind_of_collective();
        prepare(&sandbox, flags);
        let expected = [
            // The large maximum is scattered by sends, and then gathered.
            "all-gather u8[20004] among 4",
            "all-gather u8[40000] among 2",
            "all-gather u8[5] among 4",
            "all-gather u8[6] among 4",
            "all-reduce f32[20004] sum among 4",
            "all-reduce f32[5] sum among 4",
            "all-reduce f32[6] sum among 4",
            "all-reduce s32[7] sum among 3",
            "all-reduce s64[9000] sum among 2",
            "reduce-scatter f64[10000] sum among 2",
            "reduce-scatter s32[2] sum among 4",
            "reduce-scatter s32[3] sum among 4",
            "send u8[20004] among 4",
            // The device that is alone in its group, the permute and the all-to-all.
            "send u8[28] among 4",
            "send u8[36] among 4",
            "send u8[8] among 4",
        ];
        assert_eq!(run_exactly(&sandbox), expected);
    }
}

#[test]
fn each_gpu_is_given_its_bound_shards() {
    let sandbox = shards::scale_rows(safetensors::Dtype::BF16);
    prepare(&sandbox, &[shards::BIND]);
    assert_eq!(on_gpus(&sandbox, sandbox.command(BINARY).args(["run", "m.aot", shards::X])).succeeds(), shards::Y);
}

#[test]
fn nccl_reduces_only_where_it_gives_the_results_of_hlo() {
    let sandbox = every_kind_of_reduction();
    prepare(&sandbox, &[]);
    let expected = [
        "bf16[67] prod",
        "bf16[67] sum",
        "f16[67] sum",
        "f32[134] sum",
        "f32[67] prod",
        "f32[67] sum",
        "f64[67] sum",
        "s32[67] max",
        "s32[67] prod",
        "s32[67] sum",
        "s64[67] min",
        "s64[67] prod",
        "s8[67] min",
        "s8[67] sum",
        "u32[67] min",
        "u64[67] max",
        "u64[67] sum",
        "u8[67] max",
        "u8[67] min",
        "u8[67] prod",
    ];
    assert_eq!(reductions(&run_exactly(&sandbox)), expected.map(|it| format!("all-reduce {it} among 4")));
}

#[test]
fn a_flag_keeps_sums_in_the_order_of_the_group() {
    let sandbox = sum_that_depends_on_its_order();
    prepare(&sandbox, &[ORDERED]);
    assert_eq!(reductions(&run_exactly(&sandbox)), [""; 0]);
    sandbox.xla_aot(&["compile", "m.hlo", "--target=cuda", "--arch=sm_80"]).succeeds();
    assert_eq!(on_gpus(&sandbox, sandbox.command(BINARY).args(RUN_EXACTLY)).status, Some(1));
}

/// The permutes become sends and receives, which are staged through the host.
#[test]
fn pipelined_loops_match_the_interpreter() {
    let flags = [
        "--xla_gpu_enable_latency_hiding_scheduler",
        "--xla_gpu_enable_pipelined_all_reduce",
        "--xla_gpu_enable_pipelined_all_gather",
        "--xla_gpu_enable_pipelined_p2p",
        "--xla_gpu_collective_permute_decomposer_threshold=0",
        "--matmul-precision=highest",
    ];
    for name in ["all_reduce", "all_gather", "reduce_scatter", "permutes"] {
        let module = std::fs::read_to_string(testdata(&format!("hlo/devices/loop_{name}.hlo"))).unwrap();
        let sandbox = Sandbox::with(&[("m.hlo", &module)]);
        sandbox.xla_aot(&["run", "m.hlo", "--random-inputs", "--interpret", "-o", "expected.npz"]).succeeds();
        prepare(&sandbox, &flags);
        let run = ["run", "m.aot", "--random-inputs", "--expect=expected.npz"];
        on_gpus(&sandbox, sandbox.command(BINARY).args(run)).succeeds();
    }
}

#[test]
fn a_failure_ends_every_gpu_and_names_the_instruction() {
    for (sandbox, messages) in failures() {
        prepare(&sandbox, &[]);
        let outcome = on_gpus(&sandbox, sandbox.command(BINARY).args(["run", "m.aot", INPUT, "-o", "out.npz"]));
        ends_with_nothing_written(&sandbox, outcome, messages);
    }
}

#[test]
fn a_missing_or_failing_nccl_is_reported() {
    let sandbox = diverging(SUM, SUM);
    prepare(&sandbox, &[]);
    let run =
        |variable, value| on_gpus(&sandbox, sandbox.command(BINARY).args(["run", "m.aot", INPUT]).env(variable, value));
    assert_eq!(run("MOCK_FAIL", "").succeeds(), SUMS);
    run("MOCK_FAIL", "ncclGetUniqueId=2").fails(2, "NCCL cannot start: as planned");
    run("MOCK_FAIL", "ncclCommInitRank=2").fails(2, "NCCL cannot start: as planned");
    run("MOCK_FAIL", "ncclAllReduce=1").fails(2, "all-reduce `total`: NCCL cannot exchange data: as planned");
    run("MOCK_NCCL_VERSION", "22105").fails(3, "NCCL 2.22 or later, but its version code is 22105");
    // The driver has none of NCCL's functions.
    sandbox.shell("ln -sf libcuda.so.1 libnccl.so.2").succeeds();
    run("MOCK_FAIL", "").fails(3, "several GPUs need libnccl.so.2");
}

/// Sums within pairs, and adds what comes round a ring.
const PAIRS_AND_RING: &str = "HloModule m, replica_count=4
    sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = add(a, b) }
    ENTRY main { x = s32[1] parameter(0)
        paired = s32[1] all-reduce(x), replica_groups={{0,1},{3,2}}, to_apply=sum
        passed = s32[1] collective-permute(x), source_target_pairs={{0,1},{1,2},{2,3},{3,0}}
        ROOT r = add(paired, passed) }";

/// Two models run on all GPUs, while another thread loads code, allocates and frees on one.
fn share_the_gpus() {
    let load = |folder, options| Executable::load(&Artifact::read(folder).unwrap(), &options).unwrap();
    let x = Array::new(&[4, 1], &[1, 10, 100, 1000]).unwrap();
    let run_often = || {
        let model = load("m.aot", LoadOptions::default());
        for _ in 0..8 {
            let results = model.run(std::slice::from_ref(&x)).unwrap();
            assert_eq!(results[0].to_vec::<i32>().unwrap(), [1011, 12, 1110, 1200]);
        }
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let model = load("one.aot", LoadOptions::default().gpu(1));
                // More than the allocator keeps.
                let buffers = Vec::from_iter((0..40).map(|_| model.upload(0, &x).unwrap()));
                model.execute(&[&buffers[0]], &Default::default()).unwrap();
            }
        });
        let outcomes = [scope.spawn(run_often), scope.spawn(run_often)].map(|thread| thread.join());
        is_over.store(true, Ordering::Relaxed);
        outcomes.into_iter().for_each(|outcome| outcome.unwrap());
    });
}

#[test]
fn other_work_on_the_gpus_does_not_deadlock_a_collective() {
    // The loader reads its path when a process starts, so this test runs itself again.
    if std::env::var_os("MOCK_NCCL_PAUSE").is_some() {
        return share_the_gpus();
    }
    let one = "ENTRY main { x = s32[4,1] parameter(0)  ROOT r = negate(x) }";
    let sandbox = Sandbox::with(&[("m.hlo", PAIRS_AND_RING), ("one.hlo", one)]);
    prepare(&sandbox, &["--xla_gpu_enable_latency_hiding_scheduler"]);
    sandbox.xla_aot(&["compile", "one.hlo", "--target=cuda", "--arch=sm_80"]).succeeds();
    let mut again = sandbox.command(std::env::current_exe().unwrap().to_str().unwrap());
    again.args(["--exact", "nccl::other_work_on_the_gpus_does_not_deadlock_a_collective"]);
    assert!(on_gpus(&sandbox, again.env("MOCK_NCCL_PAUSE", "3000")).succeeds().contains("1 passed"));
}
