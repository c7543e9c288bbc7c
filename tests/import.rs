//! Reading modules: `check`, `opt`, and the forms whose meaning is settled on import.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs;

#[test]
fn check_goes_on_after_a_faulty_module() {
    let (good, bad) = (testdata("hlo/import/operations.pb"), testdata("hlo/errors/unknown_type.hlo"));
    let sandbox = Sandbox::with(&[("binary", "\0\x01\x02")]);
    assert_eq!(sandbox.xla_aot(&["check", &good, &good]).succeeds(), "");
    for message in ["missing.hlo", "f31", "neither HLO text nor", "3 of 4 modules"] {
        sandbox.xla_aot(&["check", "missing.hlo", &bad, &good, "binary"]).fails(2, message);
    }
}

#[test]
fn opt_writes_a_proto_that_reads_back_from_standard_input() {
    let (sandbox, module) = (Sandbox::with(&[]), testdata("hlo/import/operations.hlo"));
    sandbox.xla_aot(&["opt", &module, "--format=pb", "-o", "out.pb"]).succeeds();
    let mut piped = sandbox.command(env!("CARGO_BIN_EXE_xla-aot"));
    piped.args(["opt", "-", "--num_replicas=1"]).stdin(fs::File::open(sandbox.path("out.pb")).unwrap());
    assert_eq!(Outcome::of(&mut piped).succeeds(), sandbox.xla_aot(&["opt", &module]).succeeds());
}

#[test]
fn graphs_are_counted_once_each() {
    let (sandbox, file) = (Sandbox::with(&[]), testdata("hlo/errors/several_graphs.hlo"));
    assert!(sandbox.xla_aot(&["opt", &file, "--graph=0"]).succeeds().contains("f32[1] parameter"));
    assert!(sandbox.xla_aot(&["opt", &file, "--graph=1"]).succeeds().contains("f32[2] parameter"));
    sandbox.xla_aot(&["opt", &file, "--graph=2"]).fails(2, "must be below 2");
}

#[test]
fn elided_constants_can_be_filled_the_same_way_each_time() {
    let file = testdata("hlo/errors/elided_constant.hlo");
    let [first, second] = [(); 2].map(|()| Sandbox::with(&[]).xla_aot(&["opt", &file, "--elided-constants=random"]));
    assert!(first.status == Some(0) && first.stderr.starts_with("warning"), "{first:#?}");
    assert!(!first.stdout.contains("...") && first.stdout == second.stdout);
}

#[track_caller]
fn evaluates_to(body: &str, expected: &str) {
    let sandbox = Sandbox::with(&[("m.hlo", &format!("ENTRY main {{ {body} }}"))]);
    let outcome = sandbox.xla_aot(&["run", "m.hlo", "--interpret", "--expect", expected]);
    assert_eq!(outcome.status, Some(0), "{body}: {outcome:#?}");
}

#[test]
fn a_bitcast_keeps_memory_as_it_is() {
    // Column-major, so that memory holds 1 4 2 5 3 6.
    let x = "x = u8[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})";
    evaluates_to(&format!("{x} y = u8[6] bitcast(x)"), "u8[6] {1, 4, 2, 5, 3, 6}");
    evaluates_to(&format!("{x} y = u8[3,2]{{0,1}} bitcast(x)"), "u8[3,2] {{1, 5}, {4, 3}, {2, 6}}");
    evaluates_to(&format!("{x} y = u8[1,2,3]{{1,2,0}} bitcast(x)"), "u8[1,2,3] {{{1, 2, 3}, {4, 5, 6}}}");
    evaluates_to(&format!("{x} y = u16[3] bitcast(x)"), "u16[3] {1025, 1282, 1539}");
    evaluates_to(&format!("{x} t = (u8[2,3]{{0,1}}) tuple(x) y = s8[6] bitcast(t#0)"), "s8[6] {1, 4, 2, 5, 3, 6}");
    evaluates_to("x = s4[4]{0:E(4)} constant({1, 2, -1, 0}) y = u8[2] bitcast(x)", "u8[2] {33, 15}");
    evaluates_to("x = pred[2] constant({true, false}) y = u16[] bitcast(x)", "u16[] 1");
    evaluates_to("x = c64[2] constant({(1, 2), (3, 4)}) y = f32[4] bitcast(x)", "f32[4] {1, 2, 3, 4}");
    evaluates_to("x = f32[4] constant({1, 2, 3, 4}) y = c64[2] bitcast(x)", "c64[2] {(1, 2), (3, 4)}");
}

#[test]
fn a_shuffle_rotates_towards_the_start() {
    evaluates_to(
        "x = s32[2,3] constant({{0, 1, 2}, {3, 4, 5}}) y = s32[2,3] shuffle(x), dimensions={1,0}, mode=rotate, shifts={4,-1}",
        "s32[2,3] {{4, 5, 3}, {1, 2, 0}}",
    );
}

/// The answers are XLA's.
#[test]
fn the_weak_order_merges_the_zeros_and_puts_nan_last() {
    let operands =
        "a = f32[6] constant({-0, nan, -nan, inf, -nan, 1}) b = f32[6] constant({0, -nan, 1, -nan, -inf, 2})";
    for (direction, expected) in [("LT", "pred[6] {0, 0, 0, 1, 0, 1}"), ("EQ", "pred[6] {1, 1, 0, 0, 0, 0}")] {
        evaluates_to(&format!("{operands} y = compare(a, b), direction={direction}, order=WEAK"), expected);
    }
}

#[test]
fn a_custom_call_sees_the_layouts_that_it_asks_for() {
    let module = r#"ENTRY main {
      x = f32[2,3] parameter(0)
      y = f32[4,5]{0,1} custom-call(x), custom_call_target="f", operand_layout_constraints={f32[2,3]{0,1}}
    }"#;
    let printed = Sandbox::with(&[("m.hlo", module)]).xla_aot(&["opt", "m.hlo"]).succeeds();
    for part in ["f32[3,2] transpose(", "f32[4,5] custom-call(", "f32[5,4] reshape(", "f32[4,5] transpose("] {
        assert!(printed.contains(part), "{printed}");
    }
}

/// The expected results are XLA's.
#[test]
fn stablehlo_means_the_same_in_both_of_its_forms() {
    let expected = testdata("stablehlo/operations.out.npz");
    for (file, how) in [("operations.mlir", "--target=cpu"), ("operations.generic.mlir", "--interpret")] {
        let module = testdata(&format!("stablehlo/{file}"));
        let outcome = Sandbox::with(&[]).xla_aot(&["run", &module, how, "--expect", &expected, "--atol=1e-6"]);
        assert_eq!(outcome.status, Some(0), "{file}: {outcome:#?}");
    }
}

#[test]
fn a_layout_that_callers_would_get_wrong_draws_a_warning() {
    let check = |module: &str| Sandbox::with(&[("m", module)]).xla_aot(&["check", "m"]);
    let body = "ENTRY main { x = f32[2,3] parameter(0)  ROOT y = negate(x) }";
    let header = |layout: &str| format!("HloModule m, entry_computation_layout={{{layout}}}\n{body}");
    check(&header("(f32[2,3]{0,1})->f32[2,3]{1,0}")).fails(0, "parameter 0 is declared as f32[2,3]{0,1}");
    check(&header("(f32[2,3]{1,0})->f32[2,3]{0,1}")).fails(0, "result 0 is declared as f32[2,3]{0,1}");
    check(
        "HloModule m, is_scheduled=true
        ENTRY main { x = f32[3,2]{1,0} parameter(0)  ROOT y = f32[2,3]{0,1} transpose(x), dimensions={1,0} }",
    )
    .fails(0, "result 0 is declared as f32[2,3]{0,1}");
    check("ENTRY main { x = (s32[], f32[2,3]{0,1}) parameter(0)  ROOT y = s32[] get-tuple-element(x), index=0 }")
        .fails(0, "parameter 1 is declared as f32[2,3]{0,1}");
    for noun in ["parameter", "result"] {
        let ty = r#"tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}"#;
        check(&format!("func.func @main(%x: {ty}) -> ({ty}) {{ return %x : tensor<2x3xf32> }}"))
            .fails(0, &format!("{noun} 0 is declared as f32[2,3]{{0,1}}"));
    }

    check("ENTRY main { ROOT x = f32[1,3]{0,1} parameter(0) }").succeeds();
    // What JAX exports for `x.T`, whose result it makes row-major too.
    check(
        "HloModule jit_f, entry_computation_layout={(f32[2,3]{1,0})->f32[3,2]{0,1}}
        ENTRY main { x = f32[2,3]{1,0} parameter(0)  ROOT y = f32[3,2]{0,1} transpose(x), dimensions={1,0} }",
    )
    .succeeds();
}

#[test]
fn pytorchs_layout_attributes_change_no_value() {
    let (module, inputs) =
        (testdata("stablehlo/torch_xla.mlir"), ["-if32[3,2] {{1, 2}, {3, 4}, {5, 6}}", "-if32[1,2] {{1, 10}}"]);
    for how in ["--target=cpu", "--interpret"] {
        let outcome = Sandbox::with(&[]).xla_aot(&[&["run", &module, how], &inputs[..]].concat());
        assert_eq!(outcome.succeeds(), "f32[1,3] {{21, 43, 65}}\n");
    }
}

#[test]
fn a_proto_with_collectives_needs_its_device_count() {
    let module = "HloModule m, replica_count=4
        add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
        ENTRY main { x = f32[] constant(1)  ROOT y = f32[] all-reduce(x), replica_groups={}, to_apply=add }";
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    sandbox.xla_aot(&["opt", "m.hlo", "--format=pb", "-o", "m.pb"]).fails(0, "read it with --num_replicas=4");
    for command in [&["compile"][..], &["opt"], &["run"], &["run", "--interpret"]] {
        sandbox.xla_aot(&[command, &["m.pb"]].concat()).fails(2, "give --num_replicas");
    }
    sandbox.xla_aot(&["check", "m.pb"]).succeeds();
    sandbox.xla_aot(&["run", "m.pb", "--num_partitions=1"]).fails(2, "give --num_replicas");
    assert_eq!(sandbox.xla_aot(&["run", "m.pb", "--num_replicas=4"]).succeeds(), "f32[4] {4, 4, 4, 4}\n");
    assert_eq!(sandbox.xla_aot(&["run", "m.pb", "--num_replicas=1"]).succeeds(), "f32[] 1\n");

    let proto = fs::read(sandbox.path("m.pb")).unwrap();
    assert!(xla_aot::Module::parse(proto.clone()).is_err());
    assert!(xla_aot::Module::parse_for_devices(proto, 4, 1).unwrap().to_string().contains("replica_count=4"));
}
