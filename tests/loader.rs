//! The header's table of arguments, and `--emit=loader`, which fills them from `.safetensors` files.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use safetensors::{Dtype, tensor::TensorView};
use std::fs;

const ONE: &str = r#"HloModule one
ENTRY main {
  w = f32[2] parameter(0), metadata={op_name="p['h'][0]['w']"}
  x = f32[2] parameter(1)
  b = f32[2] parameter(2), metadata={op_name="p['é😀\"??/']"}
  mask.3 = pred[2] parameter(3)
  tiny = f4e2m1fn[2] parameter(4)
  product = f32[2] multiply(w, x)
  y = f32[2] add(product, b)
  ROOT results = (f32[2], pred[2], f4e2m1fn[2]) tuple(y, mask.3, tiny)
}"#;

const TWO: &str = r#"HloModule two, input_output_alias={ {}: (2, {}, may-alias) }
ENTRY main {
  b = f32[2] parameter(0), metadata={op_name="q['é😀\"??/']"}
  x = f32[2] parameter(1)
  w = f32[2] parameter(2), metadata={op_name="q['h'][0]['w']"}
  product = f32[2] multiply(w, x)
  ROOT y = f32[2] add(product, b)
}"#;

const WARNINGS: [&str; 7] = ["-O1", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"];
const B: &str = "é😀\"??/";
/// What tests/c/load_weights.c prints for [`tensors`].
const RESULTS: &str = "2.5 -26, 0 1, 1 10";

type Tensor = (&'static str, Dtype, Vec<usize>, Vec<u8>);

fn floats(name: &'static str, values: &[f32]) -> Tensor {
    (name, Dtype::F32, vec![values.len()], values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn tensors() -> Vec<Tensor> {
    vec![
        floats("h.0.w", &[2.0, -3.0]),
        floats(B, &[0.5, 4.0]),
        ("mask", Dtype::BOOL, vec![2], vec![0, 7]),
        ("tiny", Dtype::F4, vec![2], vec![0xa1]),
        floats("spare", &[]),
    ]
}

fn serialize(tensors: &[Tensor]) -> Vec<u8> {
    let views = tensors.iter().map(|(name, ty, dims, data)| (*name, TensorView::new(*ty, dims.clone(), data).unwrap()));
    safetensors::serialize(views, Some([("note".into(), "} \" ] \\".into())].into())).unwrap()
}

/// The file of [`tensors`], with that in place of the first.
fn with_w(w: Tensor) -> Vec<u8> {
    serialize(&[&[w], &tensors()[1..]].concat())
}

/// The file of [`tensors`], with a change to its header.
fn edited(from: &str, to: &str) -> Vec<u8> {
    let file = serialize(&tensors());
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let header = std::str::from_utf8(header).unwrap();
    assert!(header.contains(from), "{header}");
    let header = header.replacen(from, to, 1);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn build(compiler: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&[("one.hlo", ONE), ("two.hlo", TWO)]);
    for module in ["one.hlo", "two.hlo"] {
        sandbox.xla_aot(&["compile", module, "--emit=loader"]).succeeds();
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/load_weights.c");
    let rest =
        "-x none -Ione.aot -Itwo.aot -include two.aot/xla_aot_weights.h one.aot/one.o two.aot/two.o -lm -lpthread";
    Outcome::of(sandbox.command(compiler).args(WARNINGS).args(flags).arg(source).args(rest.split(' '))).succeeds();
    sandbox
}

fn build_checked() -> Sandbox {
    build("cc", &["-std=c99", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
}

/// The line that the program prints for each file.
fn load_each(sandbox: &Sandbox, files: &[Vec<u8>]) -> Vec<String> {
    let mut command = sandbox.command("./a.out");
    for (number, bytes) in files.iter().enumerate() {
        fs::write(sandbox.path(&format!("{number}.safetensors")), bytes).unwrap();
        command.args([&format!("{number}.safetensors"), "-"]);
    }
    let lines: Vec<String> = Outcome::of(&mut command).succeeds().lines().map(Into::into).collect();
    assert_eq!(lines.len(), files.len());
    lines
}

#[test]
fn two_models_share_a_file_in_c_and_cpp() {
    for sandbox in [build_checked(), build("c++", &["-std=c++11", "-x", "c++"])] {
        let files = [
            serialize(&tensors()),
            edited("h.0.w", r"h.0.\u0077"),
            edited("é😀", r"\u00e9\uD83D\ude00"),
            // One byte more misaligns every tensor.
            edited("[2]", "[ 2]"),
            edited(r#""dtype""#, r#""later": [{"a": null}], "dtype""#),
            with_w(("h.0.w", Dtype::BF16, vec![2], vec![0, 0x40, 0x40, 0xc0])),
            with_w(("h.0.w", Dtype::F16, vec![2], vec![0, 0x40, 0, 0xc2])),
        ];
        assert_eq!(load_each(&sandbox, &files), [RESULTS; 7]);
        assert_eq!(fs::read(sandbox.path("0.safetensors")).unwrap(), files[0], "an update in place reached the file");

        load_each(&sandbox, &[serialize(&tensors()[..2]), serialize(&tensors()[2..])]);
        let shards = Outcome::of(sandbox.command("./a.out").args(["1.safetensors", "0.safetensors"])).succeeds();
        assert_eq!(shards.trim_end(), RESULTS);
    }
}

#[test]
fn wrong_files_get_errors_that_name_the_cause() {
    let (sandbox, whole) = (build_checked(), serialize(&tensors()));
    let w = "the argument p['h'][0]['w'] (f32[2])";
    let cases = [
        (serialize(&tensors()[1..]), &*format!("no tensor has the name of {w}")),
        (with_w(floats("h.0.w", &[1.0; 3])), &format!(r#"{w} cannot take the tensor "h.0.w" (f32[3]) from 1."#)),
        (with_w(("h.0.w", Dtype::I32, vec![2], vec![0; 8])), "(s32[2])"),
        (with_w(("h.0.w", Dtype::F32, vec![2, 1], vec![0; 8])), "(f32[2,1])"),
        (edited("BOOL", r"NEW\n"), r#""mask" (NEW?[2])"#),
        (edited("spare", "p['h'][0]['w']"), r#"both "h.0.w" and "p['h'][0]['w']" give"#),
        (edited("spare", "mask"), r#"gives the tensor "mask" a second time"#),
        (whole[..whole.len() - 1].to_vec(), "may have been cut short"),
        ([&whole[..], &[0]].concat(), "bytes follow its last tensor"),
        (edited("[0,8]", "[1,9]"), "leave a gap or overlap"),
        (edited("[2]", "[2,4294967296,4294967296]"), "does not suit its dtype and shape"),
        (edited("[2]", "[99999999999999999999999]"), "its header is wrong at byte"),
        (b"version https://git-lfs".to_vec(), "the length of its header is too great"),
        (Vec::new(), "too short"),
    ];
    let lines = load_each(&sandbox, &cases.clone().map(|case| case.0));
    for (line, (_, message)) in lines.iter().zip(cases) {
        assert!(line.starts_with("error: ") && line.contains(message), "wanted {message:?}: {line}");
    }
    let printed = Outcome::of(sandbox.command("./a.out").args(["absent", "-", "."])).succeeds();
    assert!(printed.contains("cannot map absent: No such file") && printed.contains("not a regular file"), "{printed}");
}

#[test]
fn no_damage_makes_the_loader_misuse_memory() {
    let (whole, mut rng) = (edited("é😀", r"\u00e9\uD83D\ude00"), fastrand::Rng::with_seed(0));
    let header_bytes = u64::from_le_bytes(whole[..8].try_into().unwrap());
    let mut files = Vec::new();
    for length in 0..header_bytes {
        files.push([&length.to_le_bytes(), &whole[8..][..length as usize]].concat());
    }
    let cut = files.len();
    for _ in 0..2000 {
        let mut file = whole.clone();
        for _ in 0..rng.u8(1..3) {
            file[rng.usize(..whole.len())] = *rng.choice(b"\0\"\\{}[],:0189u ").unwrap();
        }
        files.push(file);
    }
    let lines = load_each(&build_checked(), &files);
    assert!(lines[..cut].iter().all(|line| line.contains("is damaged")));
}

#[test]
fn every_f16_widens_to_the_f32_that_a_convert_gives() {
    let module = "ENTRY main { h = f16[65536] parameter(0)  w = f32[65536] parameter(1)
        c = f32[65536] convert(h)  ROOT same = pred[65536] compare(c, w), direction=EQ }";
    let main = r#"#include "m.h"
        #include "xla_aot_weights.h"
        static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[1 << 22];
        int main(void) {
          xla_aot_weights weights = XLA_AOT_NO_WEIGHTS;
          const void *args[2] = {0};
          static char same[65536];
          if (xla_aot_weights_map(&weights, "w.safetensors") || xla_aot_weights_bind(&weights, m_arguments(), args)) return 1;
          xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
          options.threads = 1;
          if (m_run(args, (void *[]){same}, scratch, &options)) return 2;
          const float *w = args[1];
          for (int bits = 0; bits < 65536; bits++) {
            if ((bits & 0x7fff) > 0x7c00 ? w[bits] == w[bits] : !same[bits]) return 3;
          }
        }"#;
    let sandbox = Sandbox::with(&[("m.hlo", module), ("main.c", main)]);
    let all = |name| (name, Dtype::F16, vec![65536], (0..=u16::MAX).flat_map(u16::to_le_bytes).collect());
    fs::write(sandbox.path("w.safetensors"), serialize(&[all("h"), all("w")])).unwrap();
    sandbox.xla_aot(&["compile", "m.hlo", "--emit=loader"]).succeeds();
    Outcome::of(sandbox.command("cc").args("main.c -Im.aot m.aot/m.o -lm -lpthread".split(' '))).succeeds();
    Outcome::of(&mut sandbox.command("./a.out")).succeeds();
}

#[test]
fn entries_share_a_file_but_get_no_array_with_ranges_or_an_ambiguous_name_from_it() {
    let main = r#"#include "m.h"
        #include "xla_aot_weights.h"
        int main(int, char **argv) {
          xla_aot_weights weights = XLA_AOT_NO_WEIGHTS;
          const void *prefill[m_prefill_ARG_COUNT] = {}, *decode[m_decode_ARG_COUNT] = {}, *twins[2] = {};
          if (xla_aot_weights_map(&weights, argv[1])) return 1;
          if (xla_aot_weights_bind(&weights, m_prefill_arguments(), prefill)) puts(weights.error);
          if (xla_aot_weights_bind(&weights, m_twins_arguments(), twins)) puts(weights.error);
          for (int at = m_decode_INDEX_OF_token; at < m_decode_ARG_COUNT; at++) decode[at] = &weights;
          if (xla_aot_weights_bind(&weights, m_decode_arguments(), decode)) return 2;
          return memcmp(prefill, decode, m_decode_INDEX_OF_token * sizeof *decode) != 0;
        }"#;
    let twins = r#"ENTRY main {
        a = f32[16] parameter(0), metadata={op_name="model.ln_f.bias.value"}
        b = f32[16] parameter(1), metadata={op_name="other.ln_f.bias.value"}
        ROOT sum = f32[16] add(a, b) }"#;
    let sandbox = Sandbox::with(&[("main.cc", main), ("twins.hlo", twins)]);
    let [prefill, decode, weights] =
        ["prefill.jax", "decode.jax", "model.safetensors"].map(|file| testdata(&format!("gpt2/{file}")));
    sandbox
        .xla_aot(&["compile", &prefill, &decode, "twins.hlo", "--name=m", "--dim=n=1..2", "--emit=loader"])
        .succeeds();
    Outcome::of(sandbox.command("c++").args(["main.cc", "-Im.aot"])).succeeds();
    assert_eq!(
        Outcome::of(sandbox.command("./a.out").arg(weights)).succeeds(),
        "the argument tokens (s32[2]) has sizes that vary, so set it first\n\
        the tensor \"ln_f.bias\" could be the argument other.ln_f.bias.value (f32[16]) or model.ln_f.bias.value\n"
    );
}

#[test]
fn an_unused_table_or_loader_gives_no_warning() {
    let main = "#include \"none.aot/none.h\"\n#include \"one.aot/one.h\"\n#include \"one.aot/xla_aot_weights.h\"\n";
    let none = "ENTRY main { ROOT x = f32[] constant(1) }";
    let sandbox = Sandbox::with(&[("one.hlo", ONE), ("none.hlo", none), ("main.c", main)]);
    sandbox.xla_aot(&["compile", "one.hlo", "--emit=loader"]).succeeds();
    sandbox.xla_aot(&["compile", "none.hlo"]).succeeds();
    for compiler in ["cc", "c++"] {
        Outcome::of(sandbox.command(compiler).args(WARNINGS).args(["-Wunused-const-variable=2", "-c", "main.c"]))
            .succeeds();
    }
}
