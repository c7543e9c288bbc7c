//! `xla-aot test`: this project's own golden files, and the runner itself.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs;
use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

const DOUBLE: &str = "HloModule double
ENTRY main {
  x = f32[2] parameter(0)
  ROOT y = f32[2] add(x, x)
}";

const BROKEN: &str = "HloModule broken\nENTRY main { ROOT y = f32[] negate(missing) }";

const SUITE: &str = r#"
[defaults]
module = "double.hlo"
inputs = ["f32[2] {1, 3}"]

[[case]]
name = "results"
pin = "results"
golden = "out/double.npz"
rtol = 0.01

[[case]]
name = "header"
pin = "header"
golden = "out/double.h"

[[case]]
name = "manifest"
pin = "manifest"
golden = "out/manifest.json"

[[case]]
name = "refused"
module = "broken*.hlo"
pin = "error"
golden = "out/{module}.txt"
"#;

/// With BLESS=1, rewrites them instead.
#[test]
fn the_projects_goldens_hold() {
    let mut command = Command::new(BINARY);
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "test",
        "golden",
        "examples/embed/mlp.test.toml",
        "--emulate",
    ]);
    command.args(std::env::var_os("BLESS").filter(|value| value == "1").map(|_| "--bless"));
    let outcome = Outcome::of(&mut command);
    assert!(outcome.status == Some(0), "{}{}", outcome.stdout, outcome.stderr);
}

fn with_suite(suite: &str) -> Sandbox {
    Sandbox::with(&[("double.hlo", DOUBLE), ("broken.hlo", BROKEN), ("a.test.toml", suite)])
}

fn blessed() -> Sandbox {
    let sandbox = with_suite(SUITE);
    assert!(sandbox.xla_aot(&["test", ".", "--bless"]).succeeds().ends_with("0 passed, 0 failed, 4 blessed\n"));
    sandbox
}

#[track_caller]
fn reports(outcome: Outcome, status: i32, parts: &[&str]) {
    assert!(outcome.status == Some(status) && parts.iter().all(|part| outcome.stdout.contains(part)), "{outcome:#?}");
}

#[test]
fn a_missing_golden_fails_until_it_is_blessed() {
    let missing = ["out/double.npz is missing", "out/broken.txt is missing", "0 passed, 4 failed"];
    reports(with_suite(SUITE).xla_aot(&["test", "a.test.toml"]), 1, &missing);
    let sandbox = blessed();
    assert_eq!(sandbox.xla_aot(&["test", "a.test.toml", ".", "-j1"]).succeeds(), "4 passed, 0 failed\n");
    sandbox.xla_aot(&["run", "double.hlo", "--interpret", "-i", "f32[2] {1, 3}", "--expect=out/double.npz"]).succeeds();
}

#[test]
fn a_difference_is_shown() {
    let sandbox = blessed();
    sandbox.edit("double.hlo", "add", "multiply");
    sandbox.edit("broken.hlo", "missing", "<lost>");
    let parts = [
        "FAILED ./a.test.toml::results\n$ (cd . && xla-aot run double.hlo",
        "at [1], is 9, expected 6",
        "FAILED ./a.test.toml::refused/broken\n--- ./out/broken.txt\n+++ actual\n@@",
        "\n+2 | ENTRY main { ROOT y = f32[] negate(<lost>) }\n",
        "1 passed, 3 failed",
    ];
    reports(sandbox.xla_aot(&["test", ".", "--junit=report.xml"]), 1, &parts);
    let script = "import xml.etree.ElementTree as tree
root = tree.parse('report.xml').getroot()
print(root.get('tests'), root.get('failures'), root.get('errors'))
print(*[case.get('name') for case in root.iter('testcase') if '<lost>' in ''.join(case.itertext())])";
    assert_eq!(Outcome::of(sandbox.command("python3").args(["-c", script])).succeeds(), "4 3 0\nrefused/broken\n");
}

#[test]
fn results_within_their_tolerance_are_not_blessed_again() {
    let sandbox = blessed();
    sandbox.edit("a.test.toml", "{1, 3}", "{1, 3.02}");
    assert_eq!(sandbox.xla_aot(&["test", ".", "--bless", "-k", "results"]).succeeds(), "1 passed, 0 failed\n");
    sandbox.edit("a.test.toml", "3.02", "3.04");
    reports(sandbox.xla_aot(&["test", ".", "-k", "results"]), 1, &["is 6.08, expected 6"]);
}

#[test]
fn blessing_hides_no_failure() {
    let sandbox = blessed();
    fs::write(sandbox.path("broken.hlo"), DOUBLE).unwrap();
    fs::write(sandbox.path("double.hlo"), BROKEN).unwrap();
    let parts = ["broken.hlo compiles, but an error is expected", "0 passed, 4 failed\n"];
    reports(sandbox.xla_aot(&["test", ".", "--bless"]), 1, &parts);
}

#[test]
fn only_the_first_case_blesses_a_golden_that_is_shared() {
    let second = "[[case]]\nname = 'other'\npin = 'results'\ngolden = 'out/double.npz'\ninputs = ['f32[2] {1, 4}']";
    let sandbox = with_suite(&format!("{SUITE}\n{second}"));
    reports(sandbox.xla_aot(&["test", ".", "--bless"]), 1, &["::other\n", "is 8, expected 6", "1 failed, 4 blessed"]);
}

#[test]
fn goldens_depend_on_neither_the_environment_nor_the_host() {
    let sandbox = blessed();
    let mut command = sandbox.command(BINARY);
    command.args(["test", "."]).env("PJRT_DEVICE", "CUDA").env("XLA_FLAGS", "--xla_no_such_flag");
    Outcome::of(&mut command).succeeds();
    let header = fs::read_to_string(sandbox.path("out/double.h")).unwrap();
    assert!(header.contains("x86_64-unknown-linux-gnu (x86-64-v3)"), "{header}");
}

#[test]
fn untidy_files_read_like_clean_ones() {
    for line_end in ["\r\n", "  \r"] {
        let sandbox = blessed();
        for file in ["a.test.toml", "out/double.h"] {
            let text = fs::read_to_string(sandbox.path(file)).unwrap();
            fs::write(sandbox.path(file), format!("\u{feff}{}", text.trim_end().replace('\n', line_end))).unwrap();
        }
        assert_eq!(sandbox.xla_aot(&["test", "."]).succeeds(), "4 passed, 0 failed\n");
    }
}

#[test]
fn filters_select_and_an_empty_selection_fails() {
    let sandbox = with_suite(SUITE);
    let listed = sandbox.xla_aot(&["test", "a.test.toml", "--list", "-k::re", "-kheader", "--skip=results"]).succeeds();
    assert_eq!(listed, "a.test.toml::header\na.test.toml::refused/broken\n");
    sandbox.xla_aot(&["test", ".", "-k", "nothing"]).fails(1, "the filters select none of the 4 cases");
    Sandbox::with(&[]).xla_aot(&["test", "."]).fails(1, "there is no *.test.toml");
    sandbox.xla_aot(&["test", "double.hlo"]).fails(2, "neither a folder nor a *.test.toml");
    sandbox.xla_aot(&["test", "absent"]).fails(2, "cannot search absent");
}

#[test]
fn a_faulty_suite_is_refused() {
    for (from, to, message) in [
        ("pin = \"header\"", "pin = \"heading\"", "not results, error or a stage: input, "),
        ("rtol", "rtoll", "unknown field `rtoll`"),
        ("[defaults]", "format_version = 2\n[later]", "format_version is 2"),
        ("name = \"header\"", "name = \"results\"", "two cases named \"results\""),
        ("out/double.h", "./double.hlo", "both a module and a golden file"),
        ("broken*", "absent*", "no file matches absent*.hlo"),
        ("pin = \"header\"", "pin = \"header\"\ncpu = \"native\"", "would differ between machines"),
        ("pin = \"header\"", "pin = \"header\"\nflags = [\"--cpu=znver3\"]", "as the key `cpu`"),
        ("pin = \"header\"", "pin = \"header\"\natol = 1.0", "need pin = \"results\""),
    ] {
        with_suite(&SUITE.replace(from, to)).xla_aot(&["test", ".", "--bless"]).fails(2, message);
    }
}

#[test]
fn a_cuda_case_runs_in_the_emulator_when_asked() {
    let [module, inputs, golden] = ["hlo", "in.npz", "out.npz"].map(|end| testdata(&format!("hlo/encoder.{end}")));
    let suite = format!(
        "[[case]]\nname = 'gpu'\ntarget = 'cuda'\npin = 'results'\nflags = ['--matmul-precision=highest']
        module = '{module}'\ninputs = ['{inputs}']\ngolden = '{golden}'"
    );
    assert_eq!(with_suite(&suite).xla_aot(&["test", ".", "--emulate"]).succeeds(), "1 passed, 0 failed\n");
    let without_ptxas = with_suite(&suite.replace("flags = [", "flags = ['--emit=cubin', '--xla_ptxas_path=absent', "));
    reports(without_ptxas.xla_aot(&["test", ".", "--emulate"]), 3, &["cannot run ptxas"]);
}

#[test]
fn neither_blessing_nor_a_report_replaces_what_a_case_reads() {
    let sandbox = blessed();
    let files = ["double.hlo", "out/double.npz", "a.test.toml"];
    let contents = || files.map(|name| fs::read(sandbox.path(name)).unwrap());
    let before = contents();
    for file in files {
        sandbox.xla_aot(&["test", ".", "-k", "header", "--junit", file]).fails(2, "would overwrite");
    }
    for keys in ["pin = 'hlo'\nflags = ['--bind=out/double.npz']", "pin = 'results'\ninputs = ['out/double.npz']"] {
        let suite = format!("[[case]]\nname = 'b'\nmodule = 'double.hlo'\ngolden = 'out/double.npz'\n{keys}");
        fs::write(sandbox.path("b.test.toml"), suite).unwrap();
        reports(sandbox.xla_aot(&["test", "b.test.toml", "--bless"]), 1, &["would overwrite", "1 failed\n"]);
    }
    assert!(contents() == before);
}

#[test]
fn a_reference_is_never_blessed() {
    // The mark is on the second of two cases that share the file, and holds for the first too.
    let marked = "[[case]]\nname = 'jax'\npin = 'results'\ngolden = './out/double.npz'\nreference = true";
    let sandbox = blessed();
    fs::write(sandbox.path("a.test.toml"), format!("{SUITE}\n{marked}")).unwrap();
    assert_eq!(sandbox.xla_aot(&["test", ".", "--bless"]).succeeds(), "5 passed, 0 failed\n");
    let reference = fs::read(sandbox.path("out/double.npz")).unwrap();
    sandbox.edit("double.hlo", "add", "multiply");
    let parts = ["is 9, expected 6", "out/double.npz is a reference", "2 failed, 1 blessed"];
    reports(sandbox.xla_aot(&["test", ".", "--bless"]), 1, &parts);
    assert_eq!(fs::read(sandbox.path("out/double.npz")).unwrap(), reference);

    let sandbox = with_suite(&SUITE.replace("[defaults]", "[defaults]\nreference = true"));
    reports(sandbox.xla_aot(&["test", ".", "--bless"]), 1, &["out/double.h is missing\n", "0 passed, 4 failed\n"]);
    assert!(!sandbox.path("out").exists());
}
