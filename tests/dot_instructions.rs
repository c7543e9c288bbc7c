//! Each processor's dot instructions: that the code has them, what they compute, and that a CPU without them refuses it.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, lacks};
use std::fs;

/// A contraction of inputs with weights: their dimensions, the result's, and the instruction with `x` and `w` for them.
type Form = [&'static str; 4];

const DOT: &str = "dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";

/// Odd in every size, and with steps of K left over after the matrix instructions.
const ODD: Form = ["37,91", "91,43", "37,43", DOT];

const FORMS: [Form; 6] = [
    ODD,
    // Both operands are packed the other way.
    ["75,21", "35,75", "21,35", "dot(x, w), lhs_contracting_dims={0}, rhs_contracting_dims={1}"],
    // Several blocks of K.
    ["17,2103", "2103,19", "17,19", DOT],
    // Too few rows for matrix instructions.
    ["5,67", "67,29", "5,29", DOT],
    // The last columns are fewer than a vector's.
    ["23,19", "19,17", "23,17", DOT],
    [
        "1,7,5,11",
        "3,3,11,21",
        "1,7,5,21",
        "convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f",
    ],
];

/// The types of the inputs, the weights and the result.
type Types = [&'static str; 3];

const BYTES: [Types; 4] = [["s8", "s8", "s32"], ["u8", "u8", "s32"], ["u8", "s8", "s32"], ["s8", "u8", "s32"]];
const BF16: Types = ["bf16", "bf16", "f32"];

const OPCODES: [&str; 10] =
    ["vpdpbusd", "vdpbf16ps", "sdot", "udot", "usdot", "bfdot", "smmla", "ummla", "usmmla", "bfmmla"];

fn entry(body: &str, shapes: &[String]) -> String {
    let names = Vec::from_iter((0..shapes.len()).map(|number| format!("y{number}")));
    format!("ENTRY e {{\n{body}ROOT all = ({}) tuple({})\n}}", shapes.join(", "), names.join(", "))
}

/// All the weights come before the inputs.
fn module(cases: &[(Types, Form)]) -> String {
    let (mut body, mut shapes) = (String::new(), Vec::new());
    for (n, ([x_type, w_type, y_type], [x, w, y, instruction])) in cases.iter().enumerate() {
        body += &format!("w{n} = {w_type}[{w}] parameter({n})\nx{n} = {x_type}[{x}] parameter({})\n", cases.len() + n);
        body += &format!("y{n} = {y_type}[{y}] {}\n", instruction.replace("(x, w)", &format!("(x{n}, w{n})")));
        shapes.push(format!("{y_type}[{y}]"));
    }
    entry(&body, &shapes)
}

/// A module that gives one operand of each case. Bytes take every value. Floats are positive, so that no sum cancels.
fn operands(cases: &[(Types, Form)], side: usize) -> String {
    let (mut body, mut shapes) = (String::new(), Vec::new());
    for (n, (types, form)) in cases.iter().enumerate() {
        let (ty, dims) = (types[side], form[side]);
        let (wide, low, high) = match ty {
            "s8" => ("s32", -128, 128),
            "u8" => ("s32", 0, 256),
            _ => ("f32", 1, 2),
        };
        body += &format!(
            "low{n} = {wide}[] constant({low})
            high{n} = {wide}[] constant({high})
            r{n} = {wide}[{dims}] rng(low{n}, high{n}), distribution=rng_uniform
            y{n} = {ty}[{dims}] convert(r{n})\n"
        );
        shapes.push(format!("{ty}[{dims}]"));
    }
    entry(&body, &shapes)
}

/// Has `m.hlo`, its operands in `w.npz` and `x.npz`, and the interpreter's results in `expected.npz`.
fn sandbox(cases: &[(Types, Form)]) -> Sandbox {
    let sandbox =
        Sandbox::with(&[("m.hlo", &module(cases)), ("x.hlo", &operands(cases, 0)), ("w.hlo", &operands(cases, 1))]);
    sandbox.xla_aot(&["run", "x.hlo", "--interpret", "--seed=1", "-o", "x.npz"]).succeeds();
    sandbox.xla_aot(&["run", "w.hlo", "--interpret", "--seed=2", "-o", "w.npz"]).succeeds();
    sandbox.xla_aot(&["run", "m.hlo", "--interpret", "-i", "w.npz", "-i", "x.npz", "-o", "expected.npz"]).succeeds();
    let shapes = Vec::from_iter(cases.iter().map(|(types, form)| format!("{}[{}]", types[2], form[2])));
    let body = String::from_iter(shapes.iter().zip(0..).map(|(shape, n)| format!("y{n} = {shape} parameter({n})\n")));
    fs::write(sandbox.path("same.hlo"), entry(&body, &shapes)).unwrap();
    sandbox
}

fn in_each_form(types: &[Types]) -> Vec<(Types, Form)> {
    types.iter().flat_map(|&types| FORMS.map(|form| (types, form))).collect()
}

/// Compiles `m.hlo`, and gives those of [`OPCODES`] that its code has.
fn compile(sandbox: &Sandbox, options: &[&str]) -> String {
    sandbox.xla_aot(&[&["compile", "m.hlo", "--emit=asm"], options].concat()).succeeds();
    let assembly = fs::read_to_string(sandbox.path("m.aot/m.s")).unwrap();
    let is_there = |opcode: &&str| assembly.split_whitespace().any(|word| word == *opcode);
    Vec::from_iter(OPCODES.into_iter().filter(is_there)).join(" ")
}

/// Checks the results that `run` writes, given the options for that, on one thread and on several.
fn check_results(sandbox: &Sandbox, run: impl Fn(&[&str]) -> Outcome) {
    run(&["--threads=1", "-o", "one.npz"]).succeeds();
    run(&["--threads=7", "-o", "several.npz"]).succeeds();
    let compare = ["run", "same.hlo", "--interpret", "-i", "one.npz", "--atol=0"];
    sandbox.xla_aot(&[&compare[..], &["--expect=expected.npz", "--rtol=1e-5"]].concat()).succeeds();
    sandbox.xla_aot(&[&compare[..], &["--expect=several.npz", "--rtol=0"]].concat()).succeeds();
}

#[test]
fn code_has_the_dot_instructions_of_its_processor_and_no_others() {
    let cases = Vec::from_iter(BYTES.into_iter().chain([BF16]).map(|types| (types, ODD)));
    let sandbox = Sandbox::with(&[("m.hlo", &module(&cases))]);
    for (architecture, options, opcodes) in [
        ("x86_64", "--cpu=x86-64-v3", ""),
        ("x86_64", "--cpu=alderlake", "vpdpbusd"),
        ("x86_64", "--cpu=x86-64-v3 --target_features=+avxvnni", "vpdpbusd"),
        ("x86_64", "--cpu=sierraforest --target_features=-avxvnni", ""),
        ("x86_64", "--cpu=sapphirerapids", "vpdpbusd"),
        ("x86_64", "--cpu=sapphirerapids --target_features=+avx512bf16", "vpdpbusd vdpbf16ps"),
        ("x86_64", "--cpu=znver4", "vpdpbusd vdpbf16ps"),
        ("aarch64", "--cpu=cortex-a72", ""),
        ("aarch64", "--cpu=neoverse-n1", "sdot udot"),
        ("aarch64", "--target_features=+bf16", "bfdot bfmmla"),
        ("aarch64", "--cpu=neoverse-v2 --target_features=-bf16", "sdot udot usdot smmla ummla usmmla"),
    ] {
        let options = format!("--triple={architecture}-linux-gnu {options}");
        assert_eq!(compile(&sandbox, &Vec::from_iter(options.split(' '))), opcodes, "{options}");
    }
}

const FOR_ARM: [&str; 3] = ["--triple=aarch64-linux-gnu", "--emit=exe", "--cc=aarch64-linux-gnu-gcc"];

fn on_arm(sandbox: &Sandbox, cpu: &str, arguments: &[&str]) -> Outcome {
    let mut qemu = sandbox.command("qemu-aarch64");
    Outcome::of(qemu.args(["-L", "/usr/aarch64-linux-gnu", "-cpu", cpu, "m.aot/m"]).args(arguments))
}

/// With the weights as parameters, and then bound.
fn check_on_arm(cases: &[(Types, Form)], cpu: &str, emulated: &str, opcodes: &str) {
    if lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        return;
    }
    let sandbox = sandbox(cases);
    for (binding, weights) in [(&[][..], &["-i", "w.npz"][..]), (&["--bind=w.npz"], &[])] {
        assert_eq!(compile(&sandbox, &[&FOR_ARM[..], &["--cpu", cpu], binding].concat()), opcodes, "{binding:?}");
        check_results(&sandbox, |more| on_arm(&sandbox, emulated, &[weights, &["-i", "x.npz"], more].concat()));
    }
}

#[test]
fn arms_dot_products_of_bytes_are_exact() {
    check_on_arm(&in_each_form(&BYTES), "neoverse-n1", "neoverse-n1", "sdot udot");
}

#[test]
fn arms_matrix_products_of_bytes_are_exact() {
    check_on_arm(&in_each_form(&BYTES), "neoverse-v2", "max", "sdot udot usdot smmla ummla usmmla");
}

#[test]
fn arms_products_of_bf16_match_the_interpreters() {
    // So large that the microkernel prefetches the weights.
    let long = (BF16, ["16,16414", "16414,17", "16,17", DOT]);
    check_on_arm(&[in_each_form(&[BF16]), vec![long]].concat(), "neoverse-v2", "max", "bfdot bfmmla");
}

#[test]
fn bytes_that_are_summed_as_floats_are_not_taken_for_bf16s() {
    let cases = [(["u8", "u8", "f32"], ODD)];
    assert_eq!(compile(&sandbox(&cases), &["--triple=x86_64-linux-gnu", "--cpu=znver4"]), "");
    check_on_arm(&cases, "neoverse-v2", "max", "");
}

#[test]
fn an_arm_cpu_refuses_an_object_for_each_extension_that_it_lacks() {
    if lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        return;
    }
    let sandbox = sandbox(&[(BYTES[0], ODD)]);
    let run = |cpu| on_arm(&sandbox, cpu, &["-i", "w.npz", "-i", "x.npz", "-o", "y.npz"]);
    for (option, too_old, new_enough) in [
        ("--cpu=neoverse-n1", "cortex-a53", "cortex-a76"),
        ("--target_features=+i8mm", "neoverse-n1", "max"),
        ("--target_features=+bf16", "neoverse-n1", "max"),
    ] {
        compile(&sandbox, &[&FOR_ARM[..], &[option]].concat());
        run(too_old).fails(3, "this CPU lacks instructions");
        run(new_enough).succeeds();
    }
    compile(&sandbox, &FOR_ARM);
    run("cortex-a53").succeeds();
}

/// qemu cannot emulate AVX-VNNI, so only a machine that has it checks the results.
#[test]
#[cfg(target_arch = "x86_64")]
fn avx_vnni_is_exact_where_it_exists_and_refused_elsewhere() {
    let sandbox = sandbox(&in_each_form(&BYTES));
    for (binding, weights) in [(&[][..], &["-i", "w.npz"][..]), (&["--bind=w.npz"], &[])] {
        assert_eq!(compile(&sandbox, &[&["--cpu=alderlake"], binding].concat()), "vpdpbusd");
        let run = |more: &[&str]| sandbox.xla_aot(&[&["run", "m.aot"], weights, &["-i", "x.npz"], more].concat());
        if is_x86_feature_detected!("avxvnni") {
            check_results(&sandbox, run);
        } else {
            run(&[]).fails(3, "this CPU lacks instructions");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_cpu_with_avx2_alone_refuses_an_object_for_avx_vnni() {
    if lacks(&["qemu-x86_64"]) {
        return;
    }
    let sandbox = sandbox(&[(BYTES[0], ODD)]);
    let run = |cpu| {
        compile(&sandbox, &["--emit=exe", cpu]);
        sandbox.shell("qemu-x86_64 -cpu max,-avx-vnni m.aot/m -i w.npz -i x.npz -o y.npz")
    };
    run("--cpu=x86-64-v3").succeeds();
    run("--cpu=alderlake").fails(3, "this CPU lacks instructions");
}
