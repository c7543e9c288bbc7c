//! Python callbacks, from the command line, C and Rust. `checks` and `sharded` in testdata/callbacks are JAX's exports:
//! `checks.py` calls Equinox's `error_if` on line 4 for a negative sum, and on line 5 for one above 10.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs;
use std::sync::{Arc, Mutex};
use xla_aot::{Array, Callback, CompileOptions, Executable, Host, HostError, LoadOptions, Module};

const BACKENDS: [&[&str]; 3] = [&[], &["--interpret"], &["--target=cuda", "--emulate"]];

fn module(name: &str) -> String {
    testdata(&format!("callbacks/{name}"))
}

fn run(sandbox: &Sandbox, backend: &[&str], arguments: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["run"], backend, arguments].concat())
}

#[test]
fn a_failed_check_names_the_users_line() {
    let sandbox = Sandbox::with(&[]);
    for (backend, name) in BACKENDS.iter().flat_map(|backend| [(backend, "checks.hlo"), (backend, "checks.mlir")]) {
        let run = |x: &str| run(&sandbox, backend, &[&module(name), "--input", x]);
        assert_eq!(run("f32[3] {1, 2, 3}").succeeds(), "f32[3] {2, 4, 6}\n");
        run("f32[3] {1, 2, -9}").fails(2, "error: the model reached the pure_callback at checks.py:4,");
        run("f32[3] {1, 2, 9}").fails(2, "error: the model reached the pure_callback at checks.py:5,");
    }
    sandbox.xla_aot(&["compile", &module("checks.hlo"), "--emit=obj,exe"]).succeeds();
    sandbox.xla_aot(&["run", &module("checks.hlo"), "--input=f32[3] {1, 2, 3}", "--output=x.npy"]).succeeds();
    sandbox.shell("checks.aot/checks --input x.npy --output y.npz").fails(2, "the pure_callback at checks.py:5,");
}

#[test]
fn the_header_and_the_manifest_list_each_callback() {
    let sandbox = Sandbox::with(&[]);
    for target in ["cpu", "cuda"] {
        let emit = if target == "cpu" { "--emit=obj" } else { "--emit=ptx" };
        sandbox.xla_aot(&["compile", &module("effects.hlo"), "--target", target, emit, "-o", target]).succeeds();
        let text = fs::read_to_string(sandbox.path(target).join("manifest.json")).unwrap();
        let listed = &serde_json::from_str::<serde_json::Value>(&text).unwrap()["callbacks"];
        let expected = serde_json::json!({
            "index": 1, "kind": "io_callback", "location": {"file": "effects.py", "line": 8},
            "operands": [{"type": "c64", "dims": [2]}],
            "results": [{"type": "f32", "dims": [2]}, {"type": "s32", "dims": []}],
        });
        assert_eq!((listed.as_array().unwrap().len(), &listed[1]), (2, &expected));
        assert!(!text.contains("/home/user"));
    }
    let header = fs::read_to_string(sandbox.path("cpu/effects.h")).unwrap();
    assert!(header.contains("index 0: debug_print at effects.py:5, (s32[], f32[2]) -> ()"), "{header}");
}

#[test]
fn a_c_program_serves_them_or_hears_which_was_reached() {
    let sandbox = Sandbox::with(&[]);
    sandbox.xla_aot(&["compile", &module("effects.hlo")]).succeeds();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/callbacks.c");
    let flags = "-std=c11 -Wall -Wextra -Werror -Ieffects.aot effects.aot/effects.o -lm -lpthread -o main";
    Outcome::of(sandbox.command("cc").arg(source).args(flags.split(' '))).succeeds();
    let expected = "9
io_callback: the model reached the io_callback at effects.py:8, which calls Python, and no hook serves it
9
6
1 effects.py:8 c64[2] in 16 bytes
1 effects.py:8 c64[2] in 16 bytes
0: 5 10 2
";
    assert_eq!(sandbox.shell("./main").succeeds(), expected);
}

#[test]
fn run_shows_prints_unless_they_are_dropped() {
    let effects = fs::read_to_string(module("effects.hlo")).unwrap();
    let prints = format!("{}}}", effects.split("  z = ").next().unwrap());
    let unnamed = prints.replace("debug_print", "");
    let sandbox = Sandbox::with(&[("prints.hlo", &prints), ("unnamed.hlo", &unnamed)]);
    let (x, result) = ("--input=f32[2] {1, 2}", "f32[2] {4, 8}\n");
    let shown = "effects.py:5: s32[] 0, f32[2] {1, 2}\neffects.py:5: s32[] 1, f32[2] {2, 4}\n";
    for backend in BACKENDS {
        assert_eq!(run(&sandbox, backend, &["prints.hlo", x]).succeeds(), format!("{shown}{result}"));
        assert_eq!(run(&sandbox, backend, &["prints.hlo", x, "--drop-prints"]).succeeds(), result);
        run(&sandbox, backend, &["unnamed.hlo", x]).fails(2, "--drop-prints leaves it out");
        assert_eq!(run(&sandbox, backend, &["unnamed.hlo", x, "--drop-prints"]).succeeds(), result);
        run(&sandbox, backend, &[&module("effects.hlo"), x, "--drop-prints"]).fails(2, "io_callback at effects.py:8");
    }
    assert_eq!(run(&sandbox, &[], &["prints.hlo", x, "--bench"]).succeeds().matches("effects.py").count(), 2);
    sandbox.xla_aot(&["compile", "prints.hlo"]).succeeds();
    assert_eq!(run(&sandbox, &[], &["prints.aot", x, "--drop-prints"]).succeeds(), result);
    sandbox.xla_aot(&["compile", "prints.hlo", "--drop-prints"]).succeeds();
    assert!(!fs::read_to_string(sandbox.path("prints.aot/manifest.json")).unwrap().contains("callbacks"));
}

#[test]
fn a_check_is_not_hoisted_out_of_a_loop_that_has_no_trip() {
    let text = r#"HloModule m
passes { ROOT x = f32[64] parameter(0) }
fails {
  x = f32[64] parameter(0)
  ROOT pure_callback.1 = f32[64] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", api_version=API_VERSION_TYPED_FFI, backend_config={index = 3 : ui64}
}
body {
  s = (s32[], s32[], f32[64], f32[64]) parameter(0)
  n = s32[] get-tuple-element(s), index=0
  branch = s32[] get-tuple-element(s), index=1
  x = f32[64] get-tuple-element(s), index=2
  sum = f32[64] get-tuple-element(s), index=3
  checked = f32[64] conditional(branch, x, x), branch_computations={passes, fails}
  grown = f32[64] exponential(checked)
  one = s32[] constant(1)
  ROOT t = (s32[], s32[], f32[64], f32[64]) tuple(subtract(n, one), branch, x, add(sum, grown))
}
condition {
  s = (s32[], s32[], f32[64], f32[64]) parameter(0)
  zero = s32[] constant(0)
  n = s32[] get-tuple-element(s), index=0
  ROOT more = pred[] compare(n, zero), direction=GT
}
ENTRY main {
  n = s32[] parameter(0)
  branch = s32[] parameter(1)
  x = f32[64] parameter(2)
  last = (s32[], s32[], f32[64], f32[64]) while(tuple(n, branch, x, x)), condition=condition, body=body
  ROOT sum = f32[64] get-tuple-element(last), index=3
}"#;
    let sandbox = Sandbox::with(&[("m.hlo", text)]);
    for backend in BACKENDS {
        let run = |trips| run(&sandbox, backend, &["m.hlo", "-i", trips, "-i", "s32[] 1", "--random-inputs"]);
        run("s32[] 0").succeeds();
        run("s32[] 1").fails(2, "the pure_callback with index 3");
    }
}

type Answer = fn(&Callback, &[Array]) -> Result<Option<Vec<Array>>, HostError>;

/// Notes each callback that is reached.
struct Recorder(Arc<Mutex<Vec<String>>>, Answer);

impl Host for Recorder {
    fn callback(&self, callback: &Callback, operands: &[Array]) -> Result<Option<Vec<Array>>, HostError> {
        let values = Vec::from_iter(operands.iter().map(Array::to_string)).join(", ");
        self.0.lock().unwrap().push(format!("{} {callback}: {values}", callback.device()));
        self.1(callback, operands)
    }
}

/// On the CPU and on emulated CUDA, which must agree: the results or the error, and the callbacks of each device.
fn served(text: &str, arguments: &[Array], answer: Answer) -> (String, Vec<String>) {
    let module = Module::parse(text).unwrap();
    let targets = [(CompileOptions::cpu(), false), (CompileOptions::cuda().with_emulator(), true)];
    let [cpu, cuda] = targets.map(|(options, emulates)| {
        let log = Arc::default();
        let load = LoadOptions::default().host(Recorder(Arc::clone(&log), answer));
        let load = if emulates { load.emulate() } else { load };
        let outcome = match Executable::load(&module.compile(&options).unwrap(), &load).unwrap().run(arguments) {
            Ok(results) => Vec::from_iter(results.iter().map(Array::to_string)).join(", "),
            Err(error) => error.to_string(),
        };
        let mut log = log.lock().unwrap().clone();
        log.sort_by_key(|line| line.as_bytes()[0]);
        (outcome, log)
    });
    assert_eq!(cpu, cuda);
    cpu
}

fn floats(dims: &[i64], values: &[f32]) -> Array {
    Array::new(dims, values).unwrap()
}

#[test]
fn a_rust_host_serves_every_effect_in_order() {
    let (text, x) = (fs::read_to_string(module("effects.hlo")).unwrap(), [floats(&[2], &[1.0, 2.0])]);
    let (results, log) = served(&text, &x, |callback, _| {
        let is_mine = callback.kind() == "io_callback" && callback.source_line() == Some(("effects.py", 8));
        Ok(is_mine.then(|| vec![floats(&[2], &[7.0, 8.0]), Array::scalar(callback.index() as i32)]))
    });
    assert_eq!(results, "f32[2] {7, 8}, s32[] 1");
    let called = "0 the io_callback at effects.py:8: c64[2] {(4, 1), (8, 2)}";
    let printed =
        ["s32[] 0, f32[2] {1, 2}", "s32[] 1, f32[2] {2, 4}"].map(|x| format!("0 the debug_print at effects.py:5: {x}"));
    assert_eq!(log, [&printed[0], &printed[1], called, called]);

    let error = |answer| served(&text, &x, answer).0;
    assert!(error(|_, _| Ok(None)).contains("reached the io_callback at effects.py:8"));
    assert!(error(|_, _| Ok(Some(Vec::new()))).contains("must give (f32[2], s32[]), but the host gave ()"));
    assert!(error(|_, _| Err("no paper".into())).contains("the debug_print at effects.py:5 failed: no paper"));
}

#[test]
fn older_callbacks_lose_the_address_of_their_function() {
    let text = r#"HloModule m
ENTRY main {
  x = f32[2] parameter(0)
  address = s64[] constant(94371)
  ROOT y = (f32[2]) custom-call(address, x), custom_call_target="xla_python_cpu_callback", api_version=API_VERSION_STATUS_RETURNING, backend_config="94371", metadata={op_name="jit(f)/jit(main)/pure_callback[callback=<function f at 0x7f>]"}
}"#;
    let (results, log) = served(text, &[floats(&[2], &[1.0, 2.0])], |_, operands| Ok(Some(operands.to_vec())));
    assert_eq!((&*results, &*log[0]), ("f32[2] {1, 2}", "0 the pure_callback with index 0: f32[2] {1, 2}"));
}

#[test]
fn an_effect_outside_a_shard_map_happens_on_one_device() {
    for name in ["sharded.hlo", "sharded.mlir"] {
        let text = fs::read_to_string(module(name)).unwrap();
        let (results, log) = served(&text, &[floats(&[4], &[1.0, 2.0, 3.0, 4.0])], |callback, operands| {
            let doubled = Vec::from_iter(operands[0].to_vec::<f32>()?.iter().map(|x| 2.0 * x));
            Ok((!callback.results().is_empty()).then(|| vec![floats(&[doubled.len() as i64], &doubled)]))
        });
        assert_eq!(results, "f32[4] {4, 8, 12, 16}");
        let seen = Vec::from_iter(log.iter().map(|line| (&line[..1], line.rsplit(": ").next().unwrap())));
        let (whole, first, second) = (("0", "f32[4] {1, 2, 3, 4}"), ("0", "f32[2] {2, 4}"), ("1", "f32[2] {6, 8}"));
        assert_eq!(seen, [whole, whole, first, first, second, second]);
    }
}

#[test]
fn dynamic_arrays_are_dense_at_their_real_sizes() {
    let text = r#"HloModule m
ENTRY main {
  x = f32[<=3,<=4] parameter(0)
  sizes = s32[2] parameter(1)
  y = f32[<=4,<=5] custom-call(x, sizes), custom_call_target="xla_ffi_python_cpu_callback", api_version=API_VERSION_TYPED_FFI, backend_config={index = 0 : ui64}, shape_operands=1
  ROOT t = f32[<=5,<=4] transpose(y), dimensions={1,0}
}"#;
    let arguments = [floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Array::new(&[2], &[3, 2]).unwrap()];
    let reshape: Answer = |callback, x| Ok(Some(vec![floats(callback.results()[0].dims(), &x[0].to_vec::<f32>()?)]));
    let (results, log) = served(text, &arguments, reshape);
    assert_eq!(results, "f32[2,3] {{1, 3, 5}, {2, 4, 6}}");
    assert_eq!(log, ["0 the pure_callback with index 0: f32[2,3] {{1, 2, 3}, {4, 5, 6}}"]);
}
