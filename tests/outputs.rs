//! What `compile` writes besides the object: the kinds of `--emit`, and depfiles. Also response files.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs;

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

/// The arrays of testdata/arrays/mixed.npz, and a bounded one.
const MIXED: &str = r#"HloModule mixed
ENTRY main {
  w = bf16[2] parameter(0), metadata={op_name="p['weights']"}
  cube = f32[2,3,4] parameter(1)
  rows = s32[<=3,<=4] parameter(2), metadata={op_name="\"??/\n"}
  negated = bf16[2] negate(w)
  corner = f32[1,2,2] slice(cube), slice={[1:2], [1:3], [2:4]}
  squares = s32[<=3,<=4] multiply(rows, rows)
  ROOT results = (bf16[2], f32[1,2,2], s32[<=3,<=4]) tuple(negated, corner, squares)
}"#;

const COPY: &str = "HloModule copy\nENTRY main { ROOT x = f32[2,3,4] parameter(0) }";

fn sum_of_rows(batch: usize) -> String {
    format!(
        "add {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }}
        ENTRY main {{
          x.7 = f32[{batch},2] parameter(0)  zero = f32[] constant(0)
          ROOT sums = f32[{batch}] reduce(x.7, zero), dimensions={{1}}, to_apply=add
        }}"
    )
}

fn run(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(sandbox.command(program).args(arguments))
}

fn files_in(sandbox: &Sandbox, folder: &str) -> String {
    run(sandbox, "env", &["LC_ALL=C", "ls", folder]).succeeds().replace('\n', " ")
}

#[test]
fn one_model_at_two_batch_sizes_links_as_a_static_and_a_shared_library() {
    let main = r#"#include "one.h"
        #include "three.h"
        static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[1 << 20];
        int main(void) {
          float x[three_ELEMENTS_OF_x] = {1, 2, 3, 4, 5, 6}, y[4];
          const void *args[] = {x};
          if (one_run(args, (void *[]){y}, scratch, 0) || three_run(args, (void *[]){y + 1}, scratch, 0)) return 1;
          return !(y[0] == 3 && y[1] == 3 && y[2] == 7 && y[3] == 11 && one_BYTES_OF_x == 8);
        }"#;
    let sandbox = Sandbox::with(&[("one.hlo", &sum_of_rows(1)), ("three.hlo", &sum_of_rows(3)), ("main.c", main)]);
    sandbox.xla_aot(&["compile", "one.hlo", "--emit=static-lib"]).succeeds();
    sandbox.xla_aot(&["compile", "three.hlo", "--emit=obj,shared-lib"]).succeeds();
    assert_eq!(files_in(&sandbox, "one.aot"), "libone.a manifest.json one.h one.o ");
    let link = "main.c -Ione.aot -Ithree.aot -Lone.aot -Lthree.aot -lone -lthree -lm -lpthread -Wl,-rpath,three.aot";
    run(&sandbox, "cc", &link.split(' ').collect::<Vec<_>>()).succeeds();
    run(&sandbox, "./a.out", &[]).succeeds();
}

#[test]
fn an_executable_reads_and_writes_numpys_files() {
    let rows = "ENTRY main { ROOT x = s32[2,3] constant({{1, 2, 3}, {4, 5, -6}}) }";
    let sandbox = Sandbox::with(&[("mixed.hlo", MIXED), ("rows.hlo", rows)]);
    sandbox.xla_aot(&["run", "rows.hlo", "--interpret", "-o", "rows.npz"]).succeeds();
    let weights = "ENTRY main { ROOT x = bf16[2] constant({1, -2}) }";
    fs::write(sandbox.path("weights.hlo"), weights).unwrap();
    sandbox.xla_aot(&["run", "weights.hlo", "--interpret", "-o", "weights.npy"]).succeeds();
    let zip = "import zipfile\nwith zipfile.ZipFile('named.npz', 'w') as file: file.write('weights.npy')";
    run(&sandbox, "python3", &["-c", zip]).succeeds();
    sandbox.xla_aot(&["compile", "mixed.hlo", "--emit=exe"]).succeeds();
    let exe = |arguments: &[&str]| run(&sandbox, "mixed.aot/mixed", arguments);

    for cube in ["arrays/cube.npy", "arrays/cube_fortran.npy"].map(testdata) {
        let inputs = ["-i", &cube, "--input=rows.npz", "--input", "named.npz"];
        assert_eq!(exe(&[&inputs[..], &["-o", "out.npz", "--threads=2"]].concat()).succeeds(), "");
        sandbox.xla_aot(&[&["run", "mixed.hlo", "--interpret", "--expect=out.npz"], &inputs[..]].concat()).succeeds();
    }
    assert!(exe(&["--help"]).succeeds().contains("parameter 2 (\"??/\n: s32[<=3,<=4])\nresult 0 (bf16[2])"));

    let mut damaged = fs::read(sandbox.path("rows.npz")).unwrap();
    let last_element = damaged.windows(4).position(|bytes| bytes == (-6i32).to_le_bytes()).unwrap();
    damaged[last_element] = 0;
    fs::write(sandbox.path("damaged.npz"), &damaged).unwrap();
    fs::write(sandbox.path("short.npz"), &damaged[..last_element]).unwrap();
    for (input, message) in [
        ("rows.npz", "parameter 0 (p['weights']: bf16[2], NumPy's |V2) cannot take <i4[2,3] from rows.npz"),
        ("named.npz", "too few inputs: give parameter 1 (cube: f32[2,3,4])"),
        ("damaged.npz", "it is damaged"),
        ("short.npz", "it is damaged"),
        ("absent.npy", "cannot read absent.npy"),
        (&testdata("arrays/strings.npy"), "strings.npy"),
    ] {
        exe(&["-i", input, "-o", "unwritten.npz"]).fails(2, message);
    }
    exe(&["-o", "out.npy"]).fails(2, "a .npy holds one array, not 3");
    exe(&["-i", &testdata("arrays/cube.npy"), "-i", "rows.npz", "-i", "named.npz", "-o", "./named.npz"])
        .fails(2, "would overwrite named.npz");
}

#[test]
fn an_executable_reads_float8_e5m2_as_numpy_saves_it() {
    let sandbox = Sandbox::with(&[("m.hlo", "ENTRY main { x = f8e5m2[4] parameter(0)  ROOT y = f32[4] convert(x) }")]);
    sandbox.xla_aot(&["compile", "m.hlo", "--emit=exe"]).succeeds();
    run(&sandbox, "m.aot/m", &["-i", &testdata("arrays/e5m2.npz"), "-o", "y.npy"]).succeeds();
    sandbox.xla_aot(&["run", "m.aot", "-i", "f8e5m2[4] {1, -2, 0.5, 1.5}", "--expect=y.npy"]).succeeds();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_executable_for_another_architecture_needs_its_c_compiler() {
    let sandbox = Sandbox::with(&[("copy.hlo", COPY)]);
    let compile = |more: &[&str]| {
        sandbox
            .xla_aot(&[&["compile", "copy.hlo", "--emit=exe,static-lib", "--triple=aarch64-linux-gnu"], more].concat())
    };
    sandbox.xla_aot(&["compile", "copy.hlo", "--emit=exe", "--triple=aarch64-linux-musl"]).fails(2, "with --cc");
    compile(&["--cc=no-such-compiler"]).fails(3, "cannot run no-such-compiler");
    if common::lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        return;
    }
    compile(&["--cc=aarch64-linux-gnu-gcc"]).succeeds();
    compile(&[]).succeeds();
    let cube = testdata("arrays/cube.npy");
    run(&sandbox, "qemu-aarch64", &["-L", "/usr/aarch64-linux-gnu", "copy.aot/copy", "-i", &cube, "-o", "out.npy"])
        .succeeds();
    sandbox.xla_aot(&["run", "copy.hlo", "--interpret", "-i", &cube, "--expect=out.npy"]).succeeds();
}

#[test]
fn every_kind_has_the_same_bytes_from_any_folder() {
    let [first, second] = [(); 2].map(|()| {
        let sandbox = Sandbox::with(&[("copy.hlo", COPY)]);
        let module = sandbox.path("copy.hlo");
        sandbox.xla_aot(&["compile", module.to_str().unwrap(), "--emit=static-lib,shared-lib,exe"]).succeeds();
        // It has the checksum of each file.
        fs::read_to_string(sandbox.path("copy.aot/manifest.json")).unwrap()
    });
    assert!(first == second && first.contains("libcopy.so"), "{first}{second}");
}

#[test]
fn ptx_and_cubins_can_each_be_had_alone() {
    let sandbox = Sandbox::with(&[("sums.hlo", &sum_of_rows(3))]);
    let compile = |more: &[&str]| sandbox.xla_aot(&[&["compile", "sums.hlo", "--target=cuda"], more].concat());
    compile(&["--emit=ptx", "--xla_ptxas_path=absent"]).succeeds();
    assert_eq!(files_in(&sandbox, "sums.aot"), "manifest.json sums.sm_80.ptx ");
    compile(&["--emit=cubin", "--depfile=sums.d"]).succeeds();
    assert_eq!(files_in(&sandbox, "sums.aot"), "manifest.json sums.sm_80.cubin ");
    assert!(fs::read_to_string(sandbox.path("sums.d")).unwrap().contains("/ptxas:\n"));
    compile(&["--emit=exe"]).fails(2, "--emit=exe needs --target=cpu");
}

#[test]
fn a_response_file_is_quoted_as_in_a_shell() {
    let sandbox = Sandbox::with(&[
        ("two words.hlo", COPY),
        ("outer", "\u{feff}# The module\r\n'two words.hlo' \\\r\n@inner"),
        ("inner", "# The name\r--name net\r-o \"a b\"\n"),
        ("loop", "@loop"),
        ("open", "'two"),
    ]);
    sandbox.xla_aot(&["compile", "@outer"]).succeeds();
    assert_eq!(files_in(&sandbox, "a b"), "manifest.json net.h net.o ");
    sandbox.xla_aot(&["compile", "@loop"]).fails(2, "the response file loop includes itself");
    sandbox.xla_aot(&["compile", "@open"]).fails(2, "ends inside quotes");
    sandbox.xla_aot(&["compile", "@absent"]).fails(2, "cannot read the response file absent");
}

#[test]
fn make_and_ninja_follow_a_depfile() {
    let command = format!("XLA_FLAGS=flags {BINARY} compile @args -o out --depfile out.d");
    let makefile = format!("out/manifest.json:\n\t{command}\n-include out.d\n");
    let ninja = format!("rule r\n  command = {command}\n  depfile = out.d\n  deps = gcc\nbuild out/manifest.json: r\n");
    for tool in ["make", "ninja"].into_iter().filter(|tool| !common::lacks(&[tool])) {
        let (module, weights) = ("a #1 $x.hlo", "run:1 lr=2.npy");
        let sandbox = Sandbox::with(&[
            ("Makefile", &makefile),
            ("build.ninja", &ninja),
            ("args", &format!("'{module}' --bind '{weights}'")),
            ("flags", "--xla_allow_excess_precision=false"),
            (module, COPY),
        ]);
        fs::copy(testdata("arrays/cube.npy"), sandbox.path(weights)).unwrap();
        for changed in [module, weights, "args", "flags"] {
            assert!(run(&sandbox, tool, &[]).succeeds().contains(" compile "), "{tool}, before {changed}");
            assert!(!run(&sandbox, tool, &[]).succeeds().contains(" compile "), "{tool}, before {changed}");
            sandbox.touch(changed);
        }
        assert!(run(&sandbox, tool, &[]).succeeds().contains(" compile "), "{tool}");
    }
    let sandbox = Sandbox::with(&[("copy.hlo", COPY), ("a;b.hlo", COPY)]);
    sandbox.xla_aot(&["compile", "copy.hlo", "--depfile=./copy.hlo"]).fails(2, "would overwrite");
    sandbox.xla_aot(&["compile", "a;b.hlo", "--depfile=out.d"]).fails(2, "a depfile cannot name");
}

#[test]
fn bash_completes_commands_and_options() {
    let script = r#"eval "$("$0" completions bash)"
        function=$(complete -p xla-aot | sed 's/.*-F \([^ ]*\).*/\1/')
        COMP_WORDS=(xla-aot compile --depf) COMP_CWORD=2; $function xla-aot --depf compile; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&Sandbox::with(&[]), "bash", &["-c", script, BINARY]).succeeds(), "--depfile --depfile-target\n");
}

#[test]
fn the_assembly_is_one_valid_file_and_leaves_the_object_as_it_is() {
    let (sandbox, module) = (Sandbox::with(&[]), testdata("hlo/encoder.hlo"));
    sandbox.xla_aot(&["compile", &module, "--emit=asm,llvm-ir", "-o", "listed"]).succeeds();
    sandbox.xla_aot(&["compile", &module, "-o", "plain"]).succeeds();
    assert!(fs::read(sandbox.path("listed/encoder.o")).unwrap() == fs::read(sandbox.path("plain/encoder.o")).unwrap());
    assert!(fs::read_to_string(sandbox.path("listed/encoder.s")).unwrap().contains("\nxla_aot_model:"));
    for file in ["listed/encoder.s", "listed/encoder.ll"] {
        Outcome::of(sandbox.command("clang-22").args(["-c", "-w", file, "-o", "again.o"])).succeeds();
    }
}

#[test]
fn compilations_at_once_or_killed_never_leave_a_wrong_run() {
    let module = |constant: usize| {
        format!("ENTRY main {{ x = s32[] parameter(0)  c = s32[] constant({constant})  ROOT y = add(x, c) }}")
    };
    let sandbox = Sandbox::with(&[("0.hlo", &module(10)), ("1.hlo", &module(20))]);
    let compile = |number: usize| {
        let arguments = ["compile", &format!("{number}.hlo"), "--name=m", "-o", "m.aot"];
        sandbox
            .command(env!("CARGO_BIN_EXE_xla-aot"))
            .args(arguments)
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    assert!(compile(0).wait().unwrap().success());
    for round in 0..12 {
        let mut both = [0, 1].map(compile);
        if round % 2 == 1 {
            std::thread::sleep(std::time::Duration::from_millis(5 * round));
            both[0].kill().unwrap();
        }
        both.iter_mut().for_each(|child| drop(child.wait()));
        let outcome = sandbox.xla_aot(&["run", "m.aot", "--input=s32[] 1"]);
        match outcome.status {
            Some(0) => assert!(["s32[] 11\n", "s32[] 21\n"].contains(&outcome.stdout.as_str()), "{outcome:?}"),
            // Only a kill between two renames leaves a mixture.
            _ if round % 2 == 1 => outcome.fails(2, "does not match its checksum"),
            _ => panic!("{outcome:?}"),
        }
    }
}
