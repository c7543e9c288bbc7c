//! Objects for other platforms, and for several processors at once. `c_link.rs` has their C programs.
#![cfg(feature = "compiler")]

mod common;

use common::platform::Platform;
use common::{Outcome, Sandbox, lacks, testdata};
use serde_json::Value;
use std::fs;

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

fn xla_aot(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.xla_aot(&Vec::from_iter(shlex::split(line).unwrap().iter().map(String::as_str)))
}

#[test]
fn each_platform_gives_xlas_results_and_the_same_bits_on_any_threads() {
    let sandbox = Sandbox::with(&[]);
    for platform in Platform::all() {
        let run = |name: &str, more: &[&str]| {
            let [module, input] = ["hlo", "in.npz"].map(|end| testdata(&format!("hlo/{name}.{end}")));
            platform.xla_aot(&sandbox, &[&["run", &module, "-i", &input], more].concat())
        };
        run("encoder", &["--expect", &testdata("hlo/encoder.out.npz"), "--threads=1", "-o", "one.npz"]).succeeds();
        if platform.has_threads() {
            run("encoder", &["--expect=one.npz", "--threads=3", "--rtol=0", "--atol=0"]).succeeds();
        }
        // The first three results tell whether denormals are flushed, which RISC-V and WebAssembly cannot do.
        let exact = run("exact_arithmetic", &["--expect", &testdata("hlo/exact_arithmetic.out.npz")]);
        let differing = Vec::from_iter(exact.stderr.split("  result ").skip(1).map(|line| &line[..2]));
        let expected = match ["riscv", "wasm"].iter().any(|start| platform.triple.starts_with(start)) {
            true => (Some(1), vec!["0 ", "1 ", "2 "]),
            false => (Some(0), vec![]),
        };
        assert_eq!((exact.status, differing), expected, "{}: {exact:#?}", platform.triple);
    }
}

/// These take a denormal for zero even where the processor does not, as XLA:CPU does.
#[test]
fn functions_that_read_an_exponent_flush_their_arguments() {
    for (ty, denormal) in [("f32", "1e-40"), ("f64", "1e-310")] {
        let text = format!(
            "ENTRY main {{ x = {ty}[2] parameter(0)  l = log(x)  c = cbrt(x)  p = power(x, x)  ROOT all = tuple(l, c, p) }}"
        );
        let (sandbox, input) = (Sandbox::with(&[("m.hlo", &text)]), format!("--input={ty}[2] {{{denormal}, 1}}"));
        for platform in Platform::all() {
            let printed = platform.xla_aot(&sandbox, &["run", "m.hlo", &input]).succeeds();
            assert_eq!(
                printed,
                format!("{ty}[2] {{-inf, 0}}\n{ty}[2] {{0, 1}}\n{ty}[2] {{1, 1}}\n"),
                "{}",
                platform.triple
            );
        }
    }
}

const COUNTER: &str = "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main { x = s32[2] parameter(0)  ROOT twice = add(x, x) }";

#[test]
fn a_runner_takes_a_module_or_an_artifact_and_its_failures_are_told() {
    let sandbox = Sandbox::with(&[("m.hlo", COUNTER), ("note.sh", "echo \"$@\" >>\"$0.log\"; exec \"$@\"")]);
    let run = |more: &str| xla_aot(&sandbox, &format!("run -i 's32[2] {{1, 3}}' {more}"));
    assert_eq!(run("m.hlo --runner 'sh note.sh' --repeat 3 --seed 7").succeeds(), "s32[2] {8, 24}\n");
    let log = fs::read_to_string(sandbox.path("note.sh.log")).unwrap();
    assert_eq!(log, String::from_iter([7, 8, 9].map(|seed| format!("./m -i in.npz -o out.npz --seed {seed}\n"))));
    xla_aot(&sandbox, "compile m.hlo").succeeds();
    assert_eq!(run("m.aot --runner \"sh -c '{program} {arguments}'\"").succeeds(), "s32[2] {2, 6}\n");
    assert!(run("m.aot --runner env --bench").succeeds().starts_with("median "));

    run("m.aot --runner no-such-emulator").fails(3, "cannot start the runner no-such-emulator");
    run("m.aot --runner \"sh -c 'echo no board >&2; exit 9'\"").fails(2, "(exit status: 9): no board");
    run("m.aot --runner true").fails(2, "left no out.npz");
    run("m.aot --runner \"'\"").fails(2, "lacks a closing quote");
    run("m.hlo --runner env --target cuda --emit ptx").fails(2, "--runner applies to the cpu target");
    run("m.hlo --runner env --triple aarch64-apple-darwin").fails(2, "name a C compiler that links for");
    run("m.hlo --triple x86_64-windows-gnu").fails(3, "cannot run without a --runner");
}

#[test]
fn a_suite_is_pinned_under_its_own_runner_or_the_command_lines() {
    let Some(platform) = Platform::all().into_iter().find(|it| it.triple.starts_with("riscv")) else { return };
    // RISC-V keeps a denormal that this machine flushes, which tells where a case ran.
    let module = "ENTRY main { x = f32[] parameter(0)  ROOT y = add(x, x) }";
    let case = |name, keys| format!("[[case]]\nname = '{name}'\ngolden = '{name}.npy'\n{keys}\n");
    let own = format!("triple = '{}'\nrunner = '{}'", platform.triple, platform.runner);
    let suite = "[defaults]\nmodule = 'm.hlo'\npin = 'results'\ninputs = ['f32[] 1e-40']\natol = 0\n".to_owned()
        + &case("own", &own[..])
        + &case("open", "")
        + &case("here", "cpu = 'generic'");
    let sandbox = Sandbox::with(&[("m.hlo", module), ("m.test.toml", &suite)]);
    let blessed = platform.xla_aot(&sandbox, &["test", ".", "--bless"]);
    let warning = "warning: the case here is for another platform, so it does not get the runner\n";
    assert_eq!((blessed.status, &blessed.stderr[..]), (Some(0), warning));
    let sum = |name| last_floats(&sandbox, name, 1)[0];
    assert_eq!(["own.npy", "open.npy", "here.npy"].map(sum), [2.0 * 1e-40, 2.0 * 1e-40, 0.0]);
    let outcome = sandbox.xla_aot(&["test", "."]);
    assert!(outcome.status == Some(1) && outcome.stdout.contains("2 passed"), "{outcome:#?}");
}

/// With no tool on `PATH`.
#[test]
fn every_platforms_object_is_written_without_its_tools_and_has_the_same_interface() {
    let (sandbox, module) = (Sandbox::with(&[]), testdata("hlo/encoder.hlo"));
    let interface = |triple: &str, magic: &[u8]| {
        Outcome::of(sandbox.command(BINARY).env("PATH", "").args(["compile", &module, "--triple", triple])).succeeds();
        assert!(fs::read(sandbox.path("encoder.aot/encoder.o")).unwrap().starts_with(magic), "{triple}");
        let header = fs::read_to_string(sandbox.path("encoder.aot/encoder.h")).unwrap();
        // Only the opening comment and the scratch's size tell them apart.
        let lines = header.split_once("*/").unwrap().1.lines().filter(|line| !line.contains("_SCRATCH_BYTES_FOR("));
        Vec::from_iter(lines.map(String::from))
    };
    let linux = interface("x86_64-linux-gnu", b"\x7fELF\x02");
    for (triples, magic) in [
        ("aarch64-linux-android x86_64-linux-android21 riscv64gc-unknown-linux-gnu", &b"\x7fELF\x02"[..]),
        ("armv7-linux-gnueabihf arm-linux-gnueabihf thumbv7em-none-eabihf", b"\x7fELF\x01"),
        ("aarch64-apple-darwin arm64-apple-macosx14.0 x86_64-apple-darwin", b"\xcf\xfa\xed\xfe"),
        ("x86_64-windows-gnu x86_64-w64-mingw32 x86_64-pc-windows-msvc19.38", b"\x64\x86"),
        ("wasm32-wasi wasm32-unknown-wasip1", b"\0asm"),
    ] {
        triples.split(' ').for_each(|triple| assert!(interface(triple, magic) == linux, "{triple}"));
    }
}

#[test]
fn what_a_platform_cannot_hold_is_refused() {
    let of_bytes = |bytes: u64| format!("ENTRY main {{ x = u8[{bytes}] parameter(0)  ROOT y = not(x) }}");
    let handler =
        r#"ENTRY main { ROOT y = f32[] custom-call(), custom_call_target="f", api_version=API_VERSION_TYPED_FFI }"#;
    let sandbox =
        Sandbox::with(&[("fits.hlo", &of_bytes(1 << 29)), ("large.hlo", &of_bytes(1 << 30)), ("ffi.hlo", handler)]);
    for triple in ["armv7-linux-gnueabihf", "wasm32-wasi", "thumbv7em-none-eabihf"] {
        xla_aot(&sandbox, &format!("compile fits.hlo --triple {triple}")).succeeds();
        xla_aot(&sandbox, &format!("compile large.hlo --triple {triple}")).fails(2, "cannot fit in the 2 GiB");
    }
    xla_aot(&sandbox, "compile large.hlo --triple x86_64-windows-msvc").succeeds();
    xla_aot(&sandbox, "compile ffi.hlo --triple thumbv7em-none-eabihf").fails(2, "needs a heap");
    xla_aot(&sandbox, "compile fits.hlo --triple thumbv7em-none-eabihf --emit shared-lib")
        .fails(2, "no shared libraries");
    xla_aot(&sandbox, "compile fits.hlo --triple x86_64-windows-gnu --emit loader").fails(2, "needs POSIX's mmap");
    xla_aot(&sandbox, "compile fits.hlo --triple x86_64-windows-gnu --target cuda --emit obj,ptx")
        .fails(2, "is for Linux");
}

/// Each is linked against a stand-in for the system's libraries, which has only what the system documents.
#[test]
fn objects_for_android_macos_and_msvc_link_with_lld() {
    if lacks(&["clang-22", "ld.lld-22", "ld64.lld-22", "lld-link-22"]) {
        return;
    }
    // Between them they use the pool, ranges, the C library's arithmetic, and handlers with their heap.
    let odd = r#"ENTRY main { x = f32[100000] parameter(0)  f = floor(x)  r = remainder(f, x)  s = fma(r, f, x)
        ROOT y = f32[] custom-call(s), custom_call_target="handler", api_version=API_VERSION_TYPED_FFI }"#;
    let main = r#"#include "a/a.h"
        #include "b/b.h"
        void *handler(void *frame) { return frame; }
        int main(void) { return a_run(NULL, NULL, NULL, NULL) + b_run(NULL, NULL, NULL, NULL); }"#;
    let sandbox = Sandbox::with(&[("odd.hlo", odd), ("main.c", main)]);
    let (table, encoder) =
        (fs::read_to_string(testdata("platforms/symbols.txt")).unwrap(), testdata("hlo/encoder.hlo"));
    let elf = "ld.lld-22 --fatal-warnings -shared -z defs -z text";
    let mach_o =
        |arch| format!("ld64.lld-22 -fatal_warnings -arch {arch} -platform_version macos 13 13 -fixup_chains -dylib");
    for (triple, cpus, linker) in [
        ("aarch64-linux-android", "generic,cortex-a76,cortex-x2", elf.into()),
        ("x86_64-linux-android", "x86-64,x86-64-v3", elf.into()),
        ("aarch64-apple-darwin", "apple-m1,apple-m2", mach_o("arm64")),
        ("x86_64-apple-darwin", "x86-64,x86-64-v3", mach_o("x86_64")),
        (
            "x86_64-windows-msvc",
            "x86-64,x86-64-v4",
            "lld-link-22 /wx /nodefaultlib /entry:main /subsystem:console".into(),
        ),
    ] {
        let lines = table.lines().filter(|line| triple.ends_with(line.split(' ').next().unwrap()));
        let symbols = Vec::from_iter(lines.flat_map(|line| line.split_once(": ").unwrap().1.split(' ')));
        let stubs = String::from_iter(symbols.iter().map(|symbol| format!("void {symbol}(void) {{}}\n")));
        fs::write(sandbox.path("system.c"), stubs).unwrap();
        fs::write(sandbox.path("system.def"), format!("LIBRARY system\nEXPORTS\n{}\n", symbols.join("\n"))).unwrap();
        let link = match triple.ends_with("msvc") {
            true => {
                format!("lld-link-22 /machine:x64 /def:system.def /out:system.lib && {linker} system.lib /out:main.exe")
            }
            false => format!("{linker} system.o -o system.so && {linker} system.so -o main.so"),
        };
        let script = format!(
            r#"set -e
            "$0" compile '{encoder}' --name a -o a --triple {triple} --cpu {cpus}
            "$0" compile odd.hlo --name b -o b --triple {triple} --cpu {cpus} 2>notes
            clang-22 --target={triple} -ffreestanding -fno-stack-protector -Wall -Werror -c main.c
            clang-22 --target={triple} -ffreestanding -w -c system.c
            {link} main.o a/a.o b/b.o"#
        );
        sandbox.shell(&script).succeeds();
    }
}

/// One weight is narrow, and the other serves both a matrix and a vector.
const LAYERS: &str = "ENTRY main {
  w = f32[512,768] parameter(0)  v = bf16[768,512] parameter(1)  x = f32[9,512] parameter(2)
  h = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  wide = f32[768,512] convert(v)
  y = dot(h, wide), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  first = f32[1,512] slice(y), slice={[0:1], [0:512]}
  again = dot(first, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT all = tuple(y, again)
}";
const WEIGHTS: &str =
    "ENTRY main { w = f32[512,768] parameter(0)  v = bf16[768,512] parameter(1)  ROOT all = tuple(w, v) }";
const WEIGHT_BYTES: u64 = 512 * 768 * 6;

/// Compiles `m.aot` for the levels, each of which has QEMU's processor for it, and checks its size and its results.
fn check_levels(platform: &str, emulator: &str, levels: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS), ("weights.hlo", WEIGHTS)]);
    let succeeds = |line: String| xla_aot(&sandbox, &line).succeeds();
    succeeds("run weights.hlo --interpret --random-inputs -o w.npz".into());
    succeeds("run m.hlo --bind w.npz --interpret --random-inputs -o expected.npz".into());
    let all = Vec::from_iter(levels.iter().map(|level| level.0)).join(",");
    succeeds(format!("compile m.hlo --bind w.npz --triple {platform} --cpu {all} --emit exe"));
    let bytes = fs::metadata(sandbox.path("m.aot/m.o")).unwrap().len();
    assert!((WEIGHT_BYTES..WEIGHT_BYTES * 11 / 10).contains(&bytes), "{bytes}");
    for (_, processor) in levels.iter().filter(|level| !level.1.is_empty()) {
        succeeds(format!("run m.aot --random-inputs --expect expected.npz --runner '{emulator} -cpu {processor}'"));
    }
    sandbox
}

/// The levels whose kernels ran on that processor, by their symbols in QEMU's log. The best is 0.
fn levels_that_run(sandbox: &Sandbox, emulator: &str, processor: &str) -> Vec<usize> {
    let log = sandbox.path("qemu.log").display().to_string();
    xla_aot(
        sandbox,
        &format!("run m.aot --random-inputs -o y.npz --runner '{emulator} -cpu {processor} -d in_asm -D {log}'"),
    )
    .succeeds();
    let text = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    let kernels = text.lines().filter(|line| line.starts_with("IN: dot."));
    let mut levels =
        Vec::from_iter(kernels.map(|line| line.split_once(".level").map_or(0, |it| it.1[..1].parse().unwrap())));
    levels.dedup();
    levels
}

#[test]
#[cfg(target_arch = "x86_64")]
fn one_object_takes_the_best_x86_level_and_has_its_weights_once() {
    if lacks(&["qemu-x86_64"]) {
        return;
    }
    // QEMU has no AVX-512. The order of the list does not matter.
    let levels = [("x86-64-v3", "Haswell"), ("x86-64-v4", ""), ("x86-64-v2", "Nehalem")];
    let sandbox = check_levels("x86_64-linux-gnu", "qemu-x86_64", &levels);
    xla_aot(&sandbox, "run m.aot --random-inputs --expect expected.npz").succeeds();
    for (processor, level) in [("Haswell", 1), ("SandyBridge", 2), ("Nehalem", 2)] {
        assert_eq!(levels_that_run(&sandbox, "qemu-x86_64", processor), [level], "{processor}");
    }
    xla_aot(&sandbox, "run m.aot --random-inputs --runner 'qemu-x86_64 -cpu core2duo'").fails(3, "lacks instructions");
    xla_aot(&sandbox, "compile m.hlo --cpu x86-64-v2,,x86-64-v3").fails(2, "\"\" is not a known x86_64 processor");
    xla_aot(&sandbox, "compile m.hlo --cpu x86-64-v2,x86-64-v3 --emit profile").fails(2, "for one processor");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn wider_vectors_make_the_better_level() {
    let sandbox = Sandbox::with(&[("m.hlo", COUNTER)]);
    for list in ["alderlake,x86-64-v4", "x86-64-v4,alderlake"] {
        xla_aot(&sandbox, &format!("compile m.hlo --cpu {list}")).succeeds();
        let manifest: Value = serde_json::from_slice(&fs::read(sandbox.path("m.aot/manifest.json")).unwrap()).unwrap();
        assert_eq!(manifest["cpu"], "alderlake,x86-64-v4");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_level_is_tuned_as_it_is_compiled() {
    let module = "ENTRY main { w = f32[64,96] parameter(0)  x = f32[24,64] parameter(1)
        ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    let sandbox = Sandbox::with(&[("m.hlo", module), ("w.hlo", "ENTRY main { ROOT w = f32[64,96] parameter(0) }")]);
    xla_aot(&sandbox, "run w.hlo --interpret --random-inputs -o w.npz").succeeds();
    let model = "m.hlo --bind w.npz --cpu x86-64-v2,x86-64-v3";
    let compile = format!("compile {model} --xla_gpu_require_complete_aot_autotune_results");
    xla_aot(&sandbox, &compile).fails(2, "lack 1 of the module's contractions");
    assert_eq!(xla_aot(&sandbox, &format!("tune {model}")).succeeds().lines().count(), 2);
    xla_aot(&sandbox, &format!("{compile} --xla_gpu_load_autotune_results_from=tuning.jsonl")).succeeds();
}

#[test]
fn a_dll_for_msvc_exports_the_models_functions() {
    if lacks(&["clang-22", "lld-link-22", "llvm-readobj-22"]) {
        return;
    }
    // There is no SDK to link with.
    let cc = "#!/bin/sh\nexec clang-22 --target=x86_64-windows-msvc -fuse-ld=lld -nostdlib -Wl,-noentry,-force:unresolved \"$@\"";
    let sandbox = Sandbox::with(&[("m.hlo", COUNTER), ("cc", cc)]);
    let script = r#"chmod +x cc && "$0" compile m.hlo --triple x86_64-windows-msvc --emit shared-lib --cc ./cc 2>notes &&
        llvm-readobj-22 --coff-exports m.aot/m.dll"#;
    let exports = sandbox.shell(script).succeeds();
    assert!(exports.contains("Name: m_run") && exports.contains("Name: m_scratch_bytes"), "{exports}");
}

#[test]
fn one_object_takes_the_best_arm_level() {
    if lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64", "arm-linux-gnueabihf-gcc", "qemu-arm"]) {
        return;
    }
    let aarch64 = [("neoverse-v1", "max"), ("neoverse-n1", "neoverse-n1"), ("generic", "cortex-a53")];
    let armv7 = [("cortex-a7", "cortex-a7"), ("generic", "cortex-a9")];
    for (triple, emulator, levels) in [
        ("aarch64-linux-gnu", "qemu-aarch64 -L /usr/aarch64-linux-gnu", &aarch64[..]),
        ("armv7-linux-gnueabihf", "qemu-arm -L /usr/arm-linux-gnueabihf", &armv7),
    ] {
        let sandbox = check_levels(triple, emulator, levels);
        for (level, (_, processor)) in levels.iter().enumerate() {
            assert_eq!(levels_that_run(&sandbox, emulator, processor), [level], "{processor}");
        }
    }
}

/// Runs a script in a copy of an example, with xla-aot on `PATH`.
fn in_example(example: &str, script: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::with(&[]);
    sandbox.copy_from_repository(&["rules", "examples", "tests/js"]);
    let printed = sandbox.shell(&format!("PATH=$(dirname \"$0\"):$PATH; cd examples/{example} && {script}")).succeeds();
    (sandbox, printed)
}

/// The f32s at the end of a .npy.
fn last_floats(sandbox: &Sandbox, file: &str, count: usize) -> Vec<f32> {
    let bytes = fs::read(sandbox.path(file)).unwrap();
    bytes[bytes.len() - 4 * count..].as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

#[test]
fn the_page_gives_jaxs_results_in_chromium() {
    if lacks(&["clang-22", "node", "chromium"]) {
        return;
    }
    let (sandbox, printed) = in_example("browser", "make -s WASM_CC=clang-22 && node ../../tests/js/browser.mjs .");
    let shown: Vec<f32> = printed.split_whitespace().map(|number| number.parse().expect(&printed)).collect();
    let expected = last_floats(&sandbox, "examples/embed/golden/results.npy", 6);
    assert!(
        shown.len() == 6 && shown.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2e-6),
        "{shown:?} {expected:?}"
    );
}

#[test]
fn the_controller_balances_and_needs_little_flash_beyond_its_weights() {
    if lacks(&["cmake", "arm-none-eabi-gcc", "qemu-system-arm"]) {
        return;
    }
    const WEIGHT_BYTES: u64 = 4 * (3 * 64 + 65 * 64 + 65);
    let build =
        "cmake -B build -DCMAKE_TOOLCHAIN_FILE=toolchain.cmake && cmake --build build && ctest --test-dir build -V";
    let (sandbox, printed) =
        in_example("cortex-m4", &format!("{build} && arm-none-eabi-size build/*.aot/*.o build/pendulum"));
    assert!(printed.contains("The pendulum is upright.") && printed.contains("0 tests failed out of 2"), "{printed}");
    let sizes = |file| {
        let line = printed.lines().rfind(|line| line.ends_with(file)).unwrap();
        let [text, data, bss] =
            std::array::from_fn(|at| line.split_whitespace().nth(at).unwrap().parse::<u64>().unwrap());
        (text + data, data + bss)
    };
    let ((flash, _), (program_flash, program_ram)) = (sizes("controller.o"), sizes("build/pendulum"));
    assert!((WEIGHT_BYTES..WEIGHT_BYTES + 16_000).contains(&program_flash), "{program_flash}");
    let facts = xla_aot(&sandbox, "inspect examples/cortex-m4/build/controller.aot --json").succeeds();
    let facts: Value = serde_json::from_str(&facts).unwrap();
    assert_eq!(facts["flash_bytes"], flash);
    // The program has no variable but the scratch, which it aligns.
    assert!(program_ram.abs_diff(facts["ram_bytes"].as_u64().unwrap()) < 64, "{program_ram}: {facts}");
}
