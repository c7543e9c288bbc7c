//! Artifacts with several entries, and entries that take sizes in ranges. `testdata/entries/export_entries.py` has the models.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use serde_json::Value;
use std::fs;
use xla_aot::{Array, CompileOptions, Executable, LoadOptions, Module};

const TOTAL: &str = "HloModule total
add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }
ENTRY main { terms = s32[3] parameter(0)  zero = s32[] constant(0)
  ROOT sum = s32[] reduce(terms, zero), dimensions={0}, to_apply=add }";

/// Takes the `w` of dense.mlir, and a `bias` of its own.
const BIASED: &str = "HloModule biased
ENTRY main { x = f32[1,1024] parameter(0)  w = f32[1024,1024] parameter(1)  bias = f32[1,1024] parameter(2)
  y = f32[1,1024] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT z = add(y, bias) }";

const RANGES: &str = "--dim b=1..5 --dim n=1..9 --dim m=1..3";
const INPUTS: &str = "-i 's32[2,3,1] {{{1},{2},{3}},{{4},{5},{6}}}' -i 's32[2,2] {{1,1},{1,1}}'";
const RESULTS: &str =
    "s32[2,2] {{7, -5}, {16, -14}}\ns32[2,3,1] {{{3}, {5}, {7}}, {{9}, {11}, {13}}}\ns32[2,1,1] {{{2}}, {{5}}}\n";

fn symbolic(name: &str) -> String {
    fs::read_to_string(testdata(&format!("entries/{name}.mlir"))).unwrap()
}

fn sandbox() -> Sandbox {
    let [step, dense] = ["step", "dense"].map(symbolic);
    Sandbox::with(&[("total.hlo", TOTAL), ("biased.hlo", BIASED), ("step.mlir", &step), ("dense.mlir", &dense)])
}

fn xla_aot(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox.shell(&format!("$0 {arguments}"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Writes f32 matrices of small whole numbers, whose products are exact.
fn write_weights(sandbox: &Sandbox, file: &str, matrices: &[(&str, [usize; 2])]) {
    let (mut header, mut data) = (serde_json::Map::new(), Vec::new());
    for (name, shape) in matrices {
        let start = data.len();
        data.extend((0..shape[0] * shape[1]).flat_map(|at| ((at % 11) as f32 - 5.0).to_le_bytes()));
        let entry = serde_json::json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
        header.insert(name.to_string(), entry);
    }
    let header = Value::from(header).to_string();
    fs::write(sandbox.path(file), [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()).unwrap();
}

#[test]
fn c_and_cpp_call_each_entry_and_touch_only_real_elements() {
    let sandbox = sandbox();
    let ranges = "--dim b=1..5 --dim n=1..40000 --dim m=1..3";
    xla_aot(&sandbox, &format!("compile step.mlir total.hlo --name both {ranges} --emit static-lib")).succeeds();
    let source = format!("{}/tests/c/entries.c", env!("CARGO_MANIFEST_DIR"));
    for (compiler, language) in [("cc", ["-std=c99", "-xc"]), ("c++", ["-std=c++11", "-xc++"])] {
        let mut command = sandbox.command(compiler);
        command.args(["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Iboth.aot"]).args(language);
        Outcome::of(command.args([&source, "-Lboth.aot", "-lboth", "-lm", "-lpthread"])).succeeds();
        assert_eq!(Outcome::of(&mut sandbox.command("./a.out")).succeeds(), "passed\n");
    }
}

#[test]
fn any_name_of_a_dimension_makes_a_member() {
    let sandbox = Sandbox::with(&[(
        "main.cc",
        "#include \"m.aot/m.h\"\nint main() { m_sizes sizes = {2}; \
        return m_ARG1_BYTES(&sizes) != 8192; }",
    )]);
    for name in ["class", "sizes_", "NULL", "_"] {
        fs::write(sandbox.path("m.mlir"), symbolic("dense").replace("rows", name)).unwrap();
        xla_aot(&sandbox, &format!("compile m.mlir --dim {name}=2..3")).succeeds();
        sandbox.shell("c++ -Wall -Werror main.cc && ./a.out").succeeds();
    }
}

#[test]
fn rust_takes_sizes_from_the_arguments_on_both_targets() {
    let step = Module::parse_with_sizes(symbolic("step"), &[("b", 1..=3), ("n", 1..=7), ("m", 1..=3)]).unwrap();
    let entries = [("total", &Module::parse(TOTAL).unwrap()), ("step", &step)];
    let counting = |dims: &[i64]| Array::new(dims, &Vec::from_iter(1..=dims.iter().product::<i64>() as i32)).unwrap();
    let emulated = (CompileOptions::cuda().with_emulator(), LoadOptions::default().emulate());
    for (options, load) in [(CompileOptions::cpu(), LoadOptions::default()), emulated] {
        let artifact = Module::compile_entries(&entries, &options).unwrap();
        let described = artifact.entry("step").unwrap();
        assert_eq!((artifact.entries(), &described.dimensions()[1]), (vec!["total", "step"], &("n".into(), 1..=7)));
        let total = Executable::load(&artifact, &load).unwrap();
        let executable = total.entry("step").unwrap();
        for [b, n, m] in (0..63).map(|at| [1 + at % 3, 1 + at / 9, 1 + at / 3 % 3]) {
            let arguments = [counting(&[b, n, m]), counting(&[b, 2 * m])];
            let results = executable.run(&arguments).unwrap();
            assert_eq!(results, step.evaluate(&arguments).unwrap(), "b={b}, n={n}, m={m}");
            assert_eq!(Vec::from_iter(results.iter().map(Array::shape)), described.shapes_at(&[b, n, m]).unwrap().1);
        }
        assert_eq!(total.run(&[counting(&[3])]).unwrap(), [Array::scalar(6)]);

        let [x, state, long] = [(0, &[2, 3, 1][..]), (1, &[2, 2]), (0, &[2, 8, 1])]
            .map(|(parameter, dims)| executable.upload(parameter, &counting(dims)).unwrap());
        let refusal = executable.execute(&[&long, &state], &Default::default()).unwrap_err().to_string();
        assert!(refusal.contains("the dimension n is 8") && !state.is_donated(), "{refusal}");
        let next = executable.execute(&[&x, &state], &Default::default()).unwrap().results.remove(0);
        assert!(state.is_donated());
        assert_eq!(next.download().unwrap(), Array::new(&[2, 2], &[7, -4, 18, -11]).unwrap());
    }
}

#[test]
fn run_takes_sizes_from_the_inputs() {
    let sandbox = sandbox();
    xla_aot(&sandbox, &format!("compile step.mlir {RANGES}")).succeeds();
    xla_aot(&sandbox, &format!("compile total.hlo step.mlir {RANGES} --target cuda --emit emulator")).succeeds();
    for model in [
        "step.aot",
        "model.aot --entry step --emulate",
        "step.mlir",
        "step.mlir --interpret",
        "step.mlir --dim n=2..4",
        &format!("step.mlir --interpret {RANGES}"),
    ] {
        assert_eq!(xla_aot(&sandbox, &format!("run {model} {INPUTS}")).succeeds(), RESULTS, "{model}");
        let repeated = xla_aot(&sandbox, &format!("run {model} {INPUTS} --repeat 3")).succeeds();
        assert!(repeated.starts_with("s32[2,2] {{19, -17}, {46, -44}}\n"), "{model}: {repeated}");
    }
    let profile = xla_aot(&sandbox, &format!("run step.mlir {RANGES} {INPUTS} --profile")).succeeds();
    assert_eq!(profile.matches("reduce_sum").count(), 1, "{profile}");
}

#[test]
fn random_inputs_have_the_given_sizes_or_the_greatest() {
    let sandbox = sandbox();
    xla_aot(&sandbox, &format!("compile step.mlir {RANGES}")).succeeds();
    for (arguments, shape) in [
        ("step.aot", "s32[5,9,3]"),
        // The constraint is b <= n + 2.
        ("step.aot --dim n=2", "s32[4,2,3]"),
        ("step.aot --dim m=2 --dim b=1", "s32[1,9,2]"),
        ("step.aot -i 's32[1,2,1] {{{1},{2}}}'", "s32[1,2,1]"),
        ("step.mlir --interpret --dim b=1..5 --dim n=1..2 --dim m=2", "s32[4,2,2]"),
    ] {
        let results = xla_aot(&sandbox, &format!("run {arguments} --random-inputs")).succeeds();
        assert!(results.lines().nth(1).unwrap().starts_with(shape), "{arguments}: {results}");
    }
}

#[test]
fn wrong_sizes_and_entries_are_named() {
    let sandbox = sandbox();
    xla_aot(&sandbox, &format!("compile step.mlir total.hlo {RANGES}")).succeeds();
    let (step, x) = ("run model.aot --entry step --random-inputs", "-i 's32[1,1,1] {{{1}}}'");
    for (arguments, message) in [
        ("run model.aot", "the artifact has several entries; choose one of step, total with --entry"),
        ("inspect model.aot --html", "choose one of step, total"),
        ("run model.aot --entry sum", "no entry \"sum\"; it has step, total"),
        ("run total.hlo --entry total", "--entry takes an artifact"),
        ("run model.aot --entry total --dim b=1", "--dim names \"b\", but the artifact has no ranges"),
        (&format!("{step} --dim n=10"), "the dimension n is 10, but the model is compiled for n=1..9"),
        (&format!("{step} --dim n=1..2"), "--dim takes one size"),
        (&format!("{step} --dim n=1 --dim b=5"), "b <= n + 2"),
        (&format!("{step} {x} --dim b=2"), "(x: s32[b,n,m]) cannot take an array of the sizes [1, 1, 1], as b is 2"),
        (
            &format!("{step} {x} -i 's32[1,3] {{{{1,2,3}}}}'"),
            "(state: s32[b,2*m]) cannot take an array of the sizes [1, 3]",
        ),
        (&format!("run step.mlir {INPUTS} --dim n=4..8"), "the dimension n is 3"),
        (&format!("run step.mlir {INPUTS} --dim n=4..8 --interpret"), "the dimension n is 3"),
        ("run step.mlir --random-inputs", "--dim b="),
        ("compile step.mlir total.hlo --dim batch=2", "--dim names \"batch\", but the modules have only b, m, n"),
        ("compile total.hlo --dim b=2", "--dim names \"b\", but the module has no symbolic dimension"),
        ("check total.hlo biased.hlo --dim b=2", "--dim names \"b\""),
        ("compile total.hlo ./total.hlo", "two entries would be called total"),
    ] {
        xla_aot(&sandbox, arguments).fails(2, message);
    }
}

#[test]
fn a_fault_is_shown_in_the_module_that_has_it() {
    let sandbox = sandbox();
    let call = "HloModule m\nENTRY e {\n ROOT mine = f32[] custom-call(), custom_call_target=\"f\"\n}";
    fs::write(sandbox.path("call.hlo"), call).unwrap();
    xla_aot(&sandbox, &format!("compile step.mlir call.hlo total.hlo {RANGES} --target cuda")).fails(2, "call.hlo:3:");
}

#[test]
fn entries_and_variants_share_their_weights() {
    let sandbox = sandbox();
    write_weights(&sandbox, "w.safetensors", &[("w", [1024, 1024]), ("bias", [1, 1024])]);
    let compile = "compile dense.mlir biased.hlo --bind w.safetensors --dim rows=1..40 --depfile model.d";
    for (target, load, weights) in
        [("", "", "model.o"), ("--target cuda --emit emulator", "--emulate", "model.constants.bin")]
    {
        xla_aot(&sandbox, &format!("{compile} {target}")).succeeds();
        let bytes = fs::metadata(sandbox.path("model.aot").join(weights)).unwrap().len();
        assert!((4 << 20..(44 << 20) / 10).contains(&bytes), "{target}: {bytes}");
        for (entry, file, rows) in [("dense", "dense.mlir", 1), ("dense", "dense.mlir", 3), ("biased", "biased.hlo", 1)]
        {
            write_weights(&sandbox, "x.safetensors", &[("x", [rows, 1024])]);
            let own = [("w", [1024, 1024]), ("bias", [1, 1024])];
            write_weights(&sandbox, "own.safetensors", &own[..if entry == "dense" { 1 } else { 2 }]);
            xla_aot(&sandbox, &format!("run {file} --bind own.safetensors -i x.safetensors -o y.npy")).succeeds();
            xla_aot(&sandbox, &format!("run model.aot --entry {entry} {load} -i x.safetensors --expect y.npy"))
                .succeeds();
        }
    }
    let depfile = fs::read_to_string(sandbox.path("model.d")).unwrap();
    assert!(["dense.mlir:", "biased.hlo:", "w.safetensors:"].iter().all(|input| depfile.contains(input)), "{depfile}");
    xla_aot(&sandbox, "compile dense.mlir --dim rows=1..4 --bind x.safetensors")
        .fails(2, "(x: f32[rows,1024]) cannot be bound");
    xla_aot(&sandbox, &format!("compile step.mlir total.hlo {RANGES} --bind w.safetensors"))
        .fails(2, "name no parameter");
}

#[test]
fn inspect_and_the_manifest_describe_each_entry() {
    let sandbox = sandbox();
    xla_aot(&sandbox, &format!("compile step.mlir total.hlo {RANGES} --xla_dump_to=dumps")).succeeds();
    let text = xla_aot(&sandbox, "inspect model.aot").succeeds();
    for part in ["model, entry step", "b=1..5, n=1..9, m=1..3", "s32[b,floordiv(n, 2),m]", "model, entry total"] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let all = json(&xla_aot(&sandbox, "inspect model.aot --json").succeeds());
    let total = json(&xla_aot(&sandbox, "inspect model.aot --json --entry total").succeeds());
    assert_eq!(
        (&all["entries"][1]["parameters"], &all["scratch_bytes"]),
        (&total["parameters"], &total["scratch_bytes"])
    );
    let dumps = fs::read_dir(sandbox.path("dumps")).unwrap().map(|file| file.unwrap().file_name());
    let modules = dumps.filter(|name| name.to_string_lossy().ends_with("cpu_after_optimizations.txt")).count();
    assert_eq!(modules, all["entries"][0]["variants"].as_array().unwrap().len() + 1);

    // Only what a runtime of version 1 would misread has version 2.
    for (arguments, version) in [
        ("total.hlo", 1),
        ("dense.mlir --dim rows=2", 1),
        ("dense.mlir --dim rows=2..3", 2),
        ("total.hlo biased.hlo", 2),
    ] {
        let written = format!("$0 compile {arguments} --name m && cat m.aot/manifest.json");
        assert_eq!(json(&sandbox.shell(&written).succeeds())["format_version"], version, "{arguments}");
    }
    let header = xla_aot(&sandbox, &format!("opt step.mlir {RANGES} --stage header")).succeeds();
    assert_eq!(header, sandbox.shell(&format!("$0 compile step.mlir {RANGES} && cat step.aot/step.h")).succeeds());
}

#[test]
fn entries_for_several_devices_share_them() {
    let sandbox = sandbox();
    let collective = |opcode: &str| {
        format!(
            "HloModule m, replica_count=2\nf {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = {opcode}(a, b) }}
            ENTRY e {{ x = s32[] parameter(0)  ROOT y = s32[] all-reduce(x), replica_groups={{}}, to_apply=f }}"
        )
    };
    ["add", "multiply"].iter().for_each(|name| fs::write(sandbox.path(name), collective(name)).unwrap());
    xla_aot(&sandbox, "compile add multiply").succeeds();
    for (entry, result) in [("add", "s32[2] {8, 8}\n"), ("multiply", "s32[2] {15, 15}\n")] {
        assert_eq!(
            xla_aot(&sandbox, &format!("run model.aot --entry {entry} -i 's32[2] {{3, 5}}'")).succeeds(),
            result
        );
    }
    xla_aot(&sandbox, "compile add total.hlo").fails(2, "add is for 2 and total for 1");
}

#[test]
fn an_executable_has_each_entry_and_takes_sizes_from_its_inputs() {
    let sandbox = sandbox();
    xla_aot(&sandbox, &format!("compile total.hlo step.mlir {RANGES} --emit exe")).succeeds();
    // Saves an input.
    let save = |file: &str, shape: &str| {
        let identity = format!("HloModule m\nENTRY e {{ ROOT x = s32{shape} parameter(0) }}");
        fs::write(sandbox.path("identity.hlo"), identity).unwrap();
        xla_aot(&sandbox, &format!("run identity.hlo --interpret --random-inputs -o {file}")).succeeds();
    };
    let run = |entry: &str, inputs: &str| sandbox.shell(&format!("model.aot/model {entry} {inputs} -o y.npz"));
    let inputs = "-i x.npy -i state.npy";
    for (x, state, refusal) in [
        ("[5,9,3]", "[5,6]", None),
        ("[2,5,2]", "[2,4]", None),
        ("[1,1,1]", "[1,2]", None),
        ("[1,10,1]", "[1,2]", Some("the dimension n is 10, but the model is compiled for n=1..9")),
        ("[4,1,1]", "[4,2]", Some("b <= n + 2")),
        ("[2,5,2]", "[2,2]", Some("(state: s32[b,2*m], NumPy's <i4) cannot take <i4[2,2]")),
        ("[2]", "[2,2]", Some("(x: s32[b,n,m], NumPy's <i4) cannot take <i4[2]")),
    ] {
        save("x.npy", x);
        save("state.npy", state);
        let outcome = run("--entry step", inputs);
        if let Some(message) = refusal {
            outcome.fails(2, message);
            continue;
        }
        outcome.succeeds();
        xla_aot(&sandbox, &format!("run step.mlir --interpret {inputs} --expect y.npz")).succeeds();
    }
    save("x.npy", "[3]");
    run("--entry total", "-i x.npy").succeeds();
    xla_aot(&sandbox, "run total.hlo --interpret -i x.npy --expect y.npz").succeeds();
    run("", inputs).fails(2, "choose one with --entry");
    run("--entry sum", inputs).fails(2, "no entry \"sum\"");
    assert!(run("--help", "").succeeds().contains("entry step\nparameter 0 (x: s32[b,n,m])"));
}
