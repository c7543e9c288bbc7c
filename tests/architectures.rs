//! What a CUDA artifact holds for each architecture: its build, its cubins, and its overlapping launches.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

/// A product, the sums of its columns, and arithmetic on those with a constant.
const LAYERS: &str = "add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
ENTRY e {
  x = f32[1536,64] parameter(0)
  w = f32[64,1408] parameter(1)
  v = f32[1408,4] parameter(2)
  h = f32[1536,1408] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  zero = f32[] constant(0)
  sums = f32[1408] reduce(h, zero), dimensions={0}, to_apply=add
  spread = f32[1408,4] broadcast(sums), dimensions={0}
  scales = f32[4] constant({1, 2, 3, 5})
  all_scales = f32[1408,4] broadcast(scales), dimensions={1}
  scaled = f32[1408,4] multiply(v, all_scales)
  ROOT y = f32[1408,4] add(spread, scaled)
}";

/// Compiles `m.hlo` into that folder, and gives the manifest.
fn compile(sandbox: &Sandbox, folder: &str, options: &[&str]) -> Value {
    sandbox.xla_aot(&[&["compile", "m.hlo", "--target=cuda", "-o", folder], options].concat()).succeeds();
    serde_json::from_str(&read(sandbox, &format!("{folder}/manifest.json"))).unwrap()
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.path(file)).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn each_model_gets_the_build_that_it_would_get_alone() {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS)]);
    let all = compile(&sandbox, "all", &["--arch=sm_90a,sm_87,sm_80", "--emit=ptx"]);
    let alone = ["sm_80", "sm_90a"].map(|arch| compile(&sandbox, arch, &[&format!("--arch={arch}"), "--emit=ptx"]));
    let [later] = list(&all["later_builds"]) else { panic!("{all:#}") };
    assert_eq!([&all["architectures"], &later["architectures"]], [&json!(["sm_80", "sm_87"]), &json!(["sm_90a"])]);
    for ((build, alone), ptx) in [&all, later].into_iter().zip(&alone).zip(["m.sm_80.ptx", "m.sm_90a.ptx"]) {
        assert_eq!([&build["kernels"], &build["program"]], [&alone["kernels"], &alone["program"]]);
        assert_eq!((&all["files"][ptx], &build["constants"]), (&alone["files"][ptx], &json!("m.constants.bin")));
        assert!(all["scratch_bytes"].as_u64() >= alone["scratch_bytes"].as_u64());
    }
    assert_eq!([&all["format_version"], &alone[0]["format_version"]], [3, 1]);
    let report = sandbox.xla_aot(&["inspect", "all"]).succeeds();
    assert!(report.contains("sm_80,sm_87 and sm_90a; kernels are those for sm_80,sm_87"), "{report}");
}

/// Kernels that differ in their sizes, each of which needs all that the one before gives.
fn distinct_kernels(count: usize) -> String {
    let mut text = LAYERS.split("ENTRY").next().unwrap().to_owned();
    text += "ENTRY e {\n zero = f32[] constant(0)\n y0 = f32[500,500] parameter(0)\n";
    for i in 0..count {
        let (n, next) = (499 - i, i + 1);
        let matrix = format!("f32[{n},{n}]");
        text += &format!(
            "s{i} = {matrix} slice(y{i}), slice={{[0:{n}], [0:{n}]}}
            t{i} = {matrix} tanh(s{i})
            r{i} = f32[{n}] reduce(t{i}, zero), dimensions={{{}}}, to_apply=add
            b{i} = {matrix} broadcast(r{i}), dimensions={{{}}}
            y{next} = {matrix} divide(t{i}, b{i})\n",
            i % 2,
            1 - i % 2
        );
    }
    text + "}"
}

#[test]
fn a_large_program_is_assembled_in_parts_and_the_driver_loads_them_all() {
    let sandbox = Sandbox::with(&[("m.hlo", &distinct_kernels(72))]);
    let manifest = compile(&sandbox, "a", &[]);
    let count = manifest["files"].as_object().unwrap().keys().filter(|file| file.ends_with(".cubin")).count();
    assert!(count > 1 && manifest["format_version"] == 3, "{:#}", manifest["files"]);
    let cubins = Vec::from_iter((0..count).map(|part| {
        let file = if part == 0 { "a/m.sm_80.cubin".into() } else { format!("a/m.sm_80.{part}.cubin") };
        String::from_utf8_lossy(&fs::read(sandbox.path(&file)).unwrap()).into_owned()
    }));
    let ptx = read(&sandbox, "a/m.sm_80.ptx");
    for kernel in list(&manifest["kernels"]) {
        let (symbol, part) = (kernel["symbol"].as_str().unwrap(), kernel["part"].as_u64().unwrap_or(0));
        let holders = (0..count).filter(|&part| cubins[part].contains(&format!(".text.{symbol}\0")));
        assert_eq!(Vec::from_iter(holders), [part as usize], "{symbol}");
        assert!(ptx.contains(&format!(".entry {symbol}(")), "{symbol}");
    }

    // Every kernel is found before the first launch, which fails so that none has to be emulated.
    sandbox.install_mock_driver();
    for (capability, loaded) in [("80", "cubin 80\n".repeat(count)), ("90", "ptx 80\n".into())] {
        let mut run = sandbox.command(env!("CARGO_BIN_EXE_xla-aot"));
        run.args(["run", "a", "--random-inputs"]);
        run.envs([("MOCK_CAPABILITY", capability), ("MOCK_FAIL", "cuLaunchKernelEx=701")]);
        let run = sandbox.on_mock_driver(&mut run, "a");
        run.outcome.fails(2, "cannot launch kernel");
        assert_eq!(run.log, loaded + "leaked 0\n");
    }
}

/// The manifest, and the PTX of each kernel.
fn hopper_kernels(sandbox: &Sandbox, options: &[&str]) -> (Value, Vec<String>) {
    let manifest = compile(sandbox, "a", &[&["--arch=sm_90", "--emit=ptx"], options].concat());
    (manifest, read(sandbox, "a/m.sm_90.ptx").split(".entry ").skip(1).map(str::to_owned).collect())
}

#[test]
fn a_kernel_that_starts_early_waits_before_it_touches_memory() {
    let sandbox = Sandbox::with(&[("m.hlo", &fs::read_to_string(testdata("hlo/encoder.hlo")).unwrap())]);
    let (manifest, ptx) = hopper_kernels(&sandbox, &[]);
    let first = list(&manifest["program"]).iter().find_map(|step| step["launch"]["kernel"].as_u64()).unwrap();
    for ((kernel, ptx), number) in list(&manifest["kernels"]).iter().zip(&ptx).zip(0..) {
        // What comes before the first is the caller's.
        assert_eq!(kernel["overlaps_previous"] == true, number != first, "{kernel}");
        let before = ptx.split_once("griddepcontrol.wait;").map(|(before, _)| before.replace("cvta.to.global", ""));
        assert_eq!(before.is_some(), number != first, "{ptx}");
        for forbidden in ["ld.global", "st.global", "cp.async", "bra", "ret;", "launch_dependents"] {
            assert!(!before.as_ref().is_some_and(|before| before.contains(forbidden)), "{forbidden} in {ptx}");
        }
    }
    let (manifest, ptx) = hopper_kernels(&sandbox, &["--xla_gpu_enable_pdl=false"]);
    assert!(!manifest.to_string().contains("overlaps_previous") && !ptx.concat().contains("griddepcontrol"));
    let manifest = compile(&sandbox, "a", &["--arch=sm_89", "--emit=ptx"]);
    assert!(!manifest.to_string().contains("overlaps_previous"));
}

/// ptxas may move a load of what it takes to be constant, so this reads the machine code.
#[test]
fn ptxas_leaves_every_global_access_after_the_wait() {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS)]);
    let options = ["compile", "m.hlo", "--target=cuda", "--arch=sm_90a", "-v"];
    let log = sandbox.xla_aot(&options).stderr;
    let ptxas = log.split_once("using ").unwrap().1.split_once(", from CUDA").unwrap().0;
    let mut nvdisasm = sandbox.command(Path::new(ptxas).with_file_name("nvdisasm").to_str().unwrap());
    let listing = Outcome::of(nvdisasm.args(["-c", "m.aot/m.sm_90a.cubin"])).succeeds();
    let waiting = Vec::from_iter(listing.split("\n.text.").filter_map(|kernel| kernel.split_once("ACQBULK")));
    assert!(waiting.iter().any(|(_, after)| after.contains(".CONSTANT")), "{listing}");
    for (before, _) in waiting {
        assert!(!["LDG", "STG", "EXIT"].iter().any(|opcode| before.contains(opcode)), "{before}");
    }
}

#[test]
fn a_product_lets_the_next_kernel_start_unless_it_is_the_last() {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS)]);
    let (_, ptx) = hopper_kernels(&sandbox, &[]);
    let (products, epilogue) = ptx[0].split_once("griddepcontrol.launch_dependents;").unwrap();
    assert!(products.contains("mma.sync") && !epilogue.contains("mma.sync") && epilogue.contains("st.global"));
    let (_, ptx) = hopper_kernels(&sandbox, &["--xla_gpu_enable_pdl_launch=false"]);
    assert!(ptx[1].contains("griddepcontrol.wait") && !ptx.concat().contains("launch_dependents"));

    let (head, _) = LAYERS.split_once("  zero =").unwrap();
    fs::write(sandbox.path("m.hlo"), head.replace("  h =", "  ROOT h =") + "}").unwrap();
    assert!(!hopper_kernels(&sandbox, &[]).1.concat().contains("griddepcontrol"));
}

/// `ld.global.nc` is undefined on memory that is written while the kernel runs.
#[test]
fn only_what_the_kernel_before_does_not_write_is_loaded_as_constant() {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS)]);
    let (_, ptx) = hopper_kernels(&sandbox, &[]);
    let loads = |ptx: &str| {
        let constant = ptx.matches("ld.global.nc").count();
        [ptx.matches("ld.global").count() > constant, constant > 0]
    };
    // The first sums what the product wrote, and the last also reads a parameter and a constant.
    assert_eq!([&ptx[1], ptx.last().unwrap()].map(|ptx| loads(ptx)), [[true, false], [true, true]]);
    let (_, ptx) = hopper_kernels(&sandbox, &["--xla_gpu_enable_pdl=false"]);
    assert_eq!(loads(&ptx[1]), [false, true]);
}
