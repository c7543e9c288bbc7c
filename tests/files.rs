//! The user's files: none that a command reads is lost or left out of a depfile, and no write is left half done.
#![cfg(feature = "compiler")]

mod common;

use common::{Sandbox, testdata};
use std::fs::{self, File};
use std::os::unix::fs::symlink;

const NEGATE: &str = "HloModule m\nENTRY main { x = f32[2,3,4] parameter(0)  ROOT y = negate(x) }";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&[("m.hlo", NEGATE), ("args", "m.hlo")]);
    fs::copy(testdata("arrays/cube.npy"), sandbox.path("w.npy")).unwrap();
    sandbox
}

#[test]
fn no_command_writes_over_what_it_reads() {
    let sandbox = sandbox();
    symlink("m.hlo", sandbox.path("link")).unwrap();
    symlink(".", sandbox.path("here")).unwrap();
    fs::hard_link(sandbox.path("m.hlo"), sandbox.path("twin")).unwrap();
    fs::copy(testdata("arrays/cube.npy"), sandbox.path("x.npy")).unwrap();
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    let contents = || ["m.hlo", "w.npy", "args", "m.aot/m.o"].map(|name| fs::read(sandbox.path(name)).unwrap());
    let before = contents();
    for (command, input) in [
        ("opt m.hlo -o m.hlo", "m.hlo"),
        ("opt m.hlo -o link", "m.hlo"),
        ("opt link -o here/m.hlo", "link"),
        ("opt m.hlo -o twin", "m.hlo"),
        ("opt - -o m.hlo <m.hlo", "standard input"),
        ("opt @args -o args", "args"),
        ("opt m.hlo --bind w.npy -o w.npy", "w.npy"),
        ("inspect m.hlo --html m.hlo", "m.hlo"),
        ("inspect m.aot -o m.aot/m.o", "m.aot/m.o"),
        ("compile m.hlo --bind w.npy --depfile m.aot/../w.npy", "w.npy"),
        ("run m.hlo --bind w.npy -o w.npy", "w.npy"),
        ("run m.hlo --interpret -i w.npy -o m.hlo", "m.hlo"),
        ("run m.hlo --interpret -i w.npy --outfeed w.npy", "w.npy"),
        ("run m.hlo --interpret -i w.npy --send 1=w.npy", "w.npy"),
        ("run m.hlo --interpret -i w.npy --expect w.npy -o w.npy", "w.npy"),
        ("run m.aot -i x.npy -o m.aot/m.o", "m.aot/m.o"),
    ] {
        sandbox.shell(&format!("\"$0\" {command}")).fails(2, &format!("would overwrite {input}, which this command"));
    }
    sandbox.shell(r#"XLA_METRICS_FILE=w.npy "$0" compile m.hlo --bind w.npy -o other"#).fails(2, "would overwrite");
    sandbox.shell(r#"XLA_SAVE_TENSORS_FILE=w.npy "$0" compile m.hlo --bind w.npy -o other"#).fails(0, "overwrite");
    sandbox.xla_aot(&["tune", "m.hlo", "-o", "m.hlo"]).fails(2, "it is not JSON");
    sandbox.xla_aot(&["compile", "m.hlo", "--depfile=here/m.aot/m.o"]).fails(2, "a file of the artifact");
    assert!(contents() == before);
}

#[test]
fn a_dump_that_is_compiled_is_not_dumped_over() {
    let dump = "module_0000.m.before_optimizations.txt";
    let sandbox = Sandbox::with(&[(dump, NEGATE)]);
    sandbox.xla_aot(&["compile", dump, "--xla_dump_to=."]).fails(0, "is left as it is");
    assert_eq!(fs::read_to_string(sandbox.path(dump)).unwrap(), NEGATE);
}

#[test]
fn results_replace_a_state_but_not_weights() {
    let sandbox = Sandbox::with(&[
        ("start.hlo", "ENTRY main { ROOT x = s32[2] constant({1, 2}) }"),
        ("step.hlo", "ENTRY main { x = s32[2] parameter(0)  ROOT y = add(x, x) }"),
        ("first.hlo", "ENTRY main { x = s32[2] parameter(0)  ROOT y = s32[1] slice(x), slice={[0:1]} }"),
    ]);
    let run = |arguments: &[&str]| sandbox.xla_aot(&[&["run", "--interpret"], arguments].concat());
    run(&["start.hlo", "-o", "state.npz"]).succeeds();
    run(&["step.hlo", "-i", "state.npz", "-o", "./state.npz"]).succeeds();
    run(&["first.hlo", "-i", "state.npz", "-o", "state.npz"]).fails(2, "would overwrite state.npz");
    assert_eq!(run(&["step.hlo", "-i", "state.npz"]).succeeds(), "s32[2] {4, 8}\n");
}

#[test]
fn a_depfile_lists_the_tuning_file_for_either_target() {
    let sandbox = Sandbox::with(&[("m.hlo", NEGATE), ("tuning.jsonl", "")]);
    let (load, dump) =
        ("--xla_gpu_load_autotune_results_from=tuning.jsonl", "--xla_gpu_dump_autotune_results_to=tuning.jsonl");
    for (options, is_listed) in
        [(&[load][..], true), (&[load, "--target=cuda", "--emit=ptx"], true), (&[load, dump], true), (&[dump], false)]
    {
        sandbox.xla_aot(&[&["compile", "m.hlo", "--depfile=m.d"], options].concat()).succeeds();
        let text = fs::read_to_string(sandbox.path("m.d")).unwrap();
        assert_eq!(text.contains("\ntuning.jsonl:\n"), is_listed, "{options:?}: {text}");
    }
}

#[test]
fn a_compile_removes_what_a_killed_one_left() {
    let sandbox = sandbox();
    let left = ["m.aot/.xla-aot-abcdef.partial", "tmp/.xla-aot-abcdef.partial/m.o"].map(|name| sandbox.path(name));
    for file in &left {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        File::create(file).unwrap();
    }
    sandbox.shell(r#"TMPDIR=$PWD/tmp "$0" compile m.hlo --emit=static-lib"#).succeeds();
    assert_eq!(["m.aot", "tmp"].map(|name| fs::read_dir(sandbox.path(name)).unwrap().count()), [4, 0]);
}

#[test]
fn text_may_be_utf_16() {
    let suite = "[[case]]\nname = 'a'\nmodule = 'm.hlo'\npin = 'input'\ngolden = 'golden.hlo'";
    let printed = sandbox().xla_aot(&["opt", "m.hlo"]).succeeds();
    let texts = [
        ("m.hlo", NEGATE),
        ("args", "m.hlo\n-o 'für uns'\n"),
        ("flags", "--xla_gpu_load_autotune_results_from=tuning.jsonl"),
        ("tuning.jsonl", r#"{"version":1,"target":"","fusion":"","contraction":"","schedule":"","device":""}"#),
        ("a.test.toml", suite),
        ("golden.hlo", &printed),
    ];
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let sandbox = Sandbox::with(&[]);
        let save = |name: &str, text: &str| {
            let bytes: Vec<u8> = text.replace('\n', "\r\n").encode_utf16().flat_map(order).collect();
            fs::write(sandbox.path(name), bytes).unwrap()
        };
        texts.iter().for_each(|(name, text)| save(name, &format!("\u{feff}{text}")));
        sandbox.shell(r#"XLA_FLAGS=flags "$0" compile @args"#).succeeds();
        assert!(sandbox.path("für uns/m.o").is_file());
        assert_eq!(sandbox.xla_aot(&["test", "."]).succeeds(), "1 passed, 0 failed\n");
        save("args", "m.hlo");
        sandbox.xla_aot(&["compile", "@args"]).fails(2, "UTF-16 without a byte order mark");
    }
}
