//! A process for each device, under `mpirun`.

use super::*;

/// Each of `programs` is a number of processes, and their arguments.
fn mpirun(sandbox: &Sandbox, programs: &[(usize, &[&str])]) -> Outcome {
    let mut command = sandbox.command(&format!("{}/scripts/mpirun-local", env!("CARGO_MANIFEST_DIR")));
    for (position, (count, arguments)) in programs.iter().enumerate() {
        command.args((position > 0).then_some(":")).args(["-n", &count.to_string(), BINARY]).args(*arguments);
    }
    Outcome::of(&mut command)
}

/// Runs `m.aot` on four processes, and gives the collectives that they ask of MPI.
fn spy_on(sandbox: &Sandbox) -> Vec<String> {
    let arguments = ["-shared", "-fPIC", "-Wall", "-o", "spy.so", &testdata("mpi_spy.c")];
    Outcome::of(sandbox.command("mpicc").args(arguments)).succeeds();
    let mut command = sandbox.command(&format!("{}/scripts/mpirun-local", env!("CARGO_MANIFEST_DIR")));
    command.args(["-n", "4", "env", "LD_PRELOAD=./spy.so", "MPI_SPY_LOG=operations", BINARY]).args(RUN_EXACTLY);
    Outcome::of(&mut command).succeeds();
    operations(sandbox)
}

#[test]
fn mpi_does_the_collectives_that_it_has() {
    let sandbox = every_kind_of_collective();
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    // Small arrays are packed. The large sum is one all-reduce, and the large maximum ends in an all-gather.
    let expected = [
        "all-gather MPI_UINT8_T[11] among 4",
        "all-gather MPI_UINT8_T[20004] among 4",
        "all-gather MPI_UINT8_T[40000] among 2",
        "all-reduce MPI_FLOAT[11] among 4",
        "all-reduce MPI_FLOAT[20004] among 4",
        "all-reduce MPI_UINT32_T[7] among 3",
        "all-reduce MPI_UINT64_T[9000] among 2",
        "reduce-scatter MPI_DOUBLE[10000] among 2",
        "reduce-scatter MPI_UINT32_T[5] among 4",
    ];
    assert_eq!(spy_on(&sandbox), expected);
}

#[test]
fn mpi_reduces_only_where_it_gives_the_results_of_hlo() {
    let sandbox = every_kind_of_reduction();
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    let types = [
        "DOUBLE[67]",
        "FLOAT[134]",
        "FLOAT[67]",
        "INT32_T[67]",
        "INT64_T[67]",
        "INT8_T[67]",
        "UINT16_T[67]",
        "UINT32_T[67]",
        "UINT64_T[67]",
        "UINT8_T[67]",
    ];
    assert_eq!(reductions(&spy_on(&sandbox)), types.map(|ty| format!("all-reduce MPI_{ty} among 4")));
}

#[test]
fn a_flag_keeps_sums_in_the_order_of_the_group() {
    let sandbox = sum_that_depends_on_its_order();
    sandbox.xla_aot(&["compile", "m.hlo", ORDERED]).succeeds();
    assert_eq!(reductions(&spy_on(&sandbox)), [""; 0]);
}

#[test]
fn processes_with_different_groups_do_not_start() {
    let sandbox = diverging(SUM, SUM);
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    sandbox.edit("m.hlo", "replica_groups={}", "replica_groups={{2,1,0}}");
    sandbox.xla_aot(&["compile", "m.hlo", "-o", "other.aot"]).succeeds();
    let outcome = mpirun(&sandbox, &[(2, &["run", "m.aot", INPUT]), (1, &["run", "other.aot", INPUT])]);
    outcome.fails(2, "the forming of groups, with other shapes or groups");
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
    sandbox.xla_aot(&["compile", "m.hlo", "--xla_gpu_enable_latency_hiding_scheduler", ORDERED]).succeeds();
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

#[test]
fn a_process_reads_only_its_own_file_of_shards() {
    let sandbox = shards::scale_rows(safetensors::Dtype::BF16);
    for target in TARGETS {
        let run = [&["run", "m.hlo", shards::BIND, shards::X], target].concat();
        assert_eq!(mpirun(&sandbox, &[(4, &run)]).succeeds(), shards::Y);
    }
    for (folder, unread) in [("upper.aot", "m.shards.2.bin"), ("lower.aot", "m.shards.0.bin")] {
        sandbox.xla_aot(&["compile", "m.hlo", shards::BIND, "--name=m", "-o", folder]).succeeds();
        std::fs::remove_file(sandbox.path(folder).join(unread)).unwrap();
    }
    let [upper, lower] = ["upper.aot", "lower.aot"].map(|folder| ["run", folder, shards::X]);
    assert_eq!(mpirun(&sandbox, &[(2, &upper), (2, &lower)]).succeeds(), shards::Y);
    mpirun(&sandbox, &[(3, &upper), (1, &lower)]).fails(2, "cannot read upper.aot/m.shards.2.bin");
}

#[test]
fn processes_cut_their_shards_from_files_of_every_kind() {
    let sandbox = shards::scale_rows(safetensors::Dtype::BF16);
    let index = r#"{"weight_map": {"scale": "FILE", "shift": "FILE", "bias": "FILE"}}"#;
    std::fs::write(sandbox.path("all.index.json"), index.replace("FILE", "weights.safetensors")).unwrap();
    std::fs::write(sandbox.path("same.hlo"), "ENTRY main { ROOT x = f32[4,6] parameter(0) }").unwrap();
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    for (weights, x) in [("weights.safetensors", "x.npy"), ("all.index.json", "x.npz")] {
        sandbox.xla_aot(&["run", "same.hlo", "--interpret", shards::X, "-o", x]).succeeds();
        assert_eq!(mpirun(&sandbox, &[(4, &["run", "m.aot", "-i", weights, "-i", x])]).succeeds(), shards::Y);
    }
    // The results replace a file that every process has mapped. Only the first reads what is expected.
    let run = ["run", "m.aot", "-i", "weights.safetensors", "-i", "x.npz", "-o", "x.npz"];
    let expect = format!("--expect={}", shards::Y.trim());
    mpirun(&sandbox, &[(1, &[&run[..], &[&expect]].concat()), (3, &[&run[..], &["--expect=absent.npz"]].concat())])
        .succeeds();
    assert_eq!(sandbox.xla_aot(&["run", "same.hlo", "--interpret", "-i", "x.npz"]).succeeds(), shards::Y);
}

#[test]
fn annotated_modules_run_as_processes() {
    let sandbox = Sandbox::with(&[]);
    for name in ["fully_sharded", "partly_manual", "torch_uneven"] {
        mpirun(&sandbox, &[(4, &sharded(name).each_ref().map(String::as_str))]).succeeds();
    }
}
