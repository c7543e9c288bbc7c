//! Products on a GPU: the kernels that they and their neighbours take, with results from the emulator.

#![cfg(feature = "compiler")]

mod common;

use common::Sandbox;
use serde_json::Value;
use std::fs;

const DOT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

fn module(entry: &str) -> Sandbox {
    let text = format!(
        "HloModule m
         sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }}
         most {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }}
         ENTRY main {{ {} }}",
        entry.replace("DOT", DOT)
    );
    Sandbox::with(&[("m.hlo", &text)])
}

fn fusion_count(sandbox: &Sandbox) -> usize {
    sandbox.xla_aot(&["opt", "m.hlo", "--target=cuda", "--stage=hlo"]).succeeds().matches(" fusion(").count()
}

/// The manifest's description of each kernel.
fn kernels(sandbox: &Sandbox, arch: &str) -> Vec<Value> {
    sandbox.xla_aot(&["compile", "m.hlo", "--target=cuda", "--emit=ptx", "--arch", arch]).succeeds();
    let manifest: Value = serde_json::from_slice(&fs::read(sandbox.path("m.aot/manifest.json")).unwrap()).unwrap();
    manifest["kernels"].as_array().unwrap().clone()
}

#[track_caller]
fn matches_the_interpreter(sandbox: &Sandbox) {
    let run = |options: &[&str]| sandbox.xla_aot(&[&["run", "m.hlo", "--random-inputs"], options].concat()).succeeds();
    run(&["--interpret", "--output=expected.npz"]);
    run(&["--target=cuda", "--emulate", "--matmul-precision=highest", "--expect=expected.npz"]);
}

/// `normed` is `x`, a row of so many elements, over its root mean square.
fn norm(width: i64) -> String {
    format!(
        "zero = f32[] constant(0)  squares = multiply(x, x)
         total = f32[1] reduce(squares, zero), dimensions={{1}}, to_apply=sum
         scale = rsqrt(total)  scales = f32[1,{width}] broadcast(scale), dimensions={{0}}  normed = multiply(x, scales)"
    )
}

#[test]
fn a_second_kernel_is_only_for_few_results_of_very_many_terms() {
    for (m, n, k, count) in [(1024, 1024, 1024, 1), (128, 768, 768, 1), (4, 512, 256, 1), (64, 64, 65536, 2)] {
        let sandbox =
            module(&format!("x = f32[{m},{k}] parameter(0)  w = f32[{k},{n}] parameter(1)  ROOT y = dot(x, w), DOT"));
        for arch in ["sm_80", "sm_90"] {
            assert_eq!(kernels(&sandbox, arch).len(), count, "{m} × {n} × {k} for {arch}");
        }
    }
}

#[test]
fn tf32_factors_are_rounded_to_the_nearest_and_stay_infinite_or_nan() {
    // Each f32, and its TF32. No value is halfway between two, where architectures differ.
    let cases: [(u32, u32); 8] = [
        (0x3f80_0fff, 0x3f80_0000),
        (0x3f80_1001, 0x3f80_2000),
        (0xbfff_ffff, 0xc000_0000),
        (0x0080_1001, 0x0080_2000),
        (0x7f7f_efff, 0x7f7f_e000),
        (0xff80_0000, 0xff80_0000),
        (0x7fff_ffff, 0x7fc0_0000),
        (0xffff_ffff, 0x7fc0_0000),
    ];
    let input = format!("--input=u32[8] {{{}}}", cases.map(|(bits, _)| bits.to_string()).join(", "));
    let expected = cases.map(|(_, bits)| format!("{:e}", f32::from_bits(bits)).to_lowercase());
    let expect = format!("--expect=f32[8] {{{}}}", expected.join(", "));
    // Only the first term of each sum is not zero. A value is in the first row, or the first column, of its operand.
    for (shape, dim, padding) in [("8,1", 1, "0_56x0_63"), ("1,8", 0, "0_63x0_56")] {
        let sandbox = module(&format!(
            "bits = u32[8] parameter(0)  numbers = f32[8] bitcast-convert(bits)  line = f32[{shape}] reshape(numbers)
             zero = f32[] constant(0)  x = f32[64,64] pad(line, zero), padding={padding}
             w = f32[64,64] iota(), iota_dimension=1
             product = f32[64,64] dot(x, w), lhs_contracting_dims={{{dim}}}, rhs_contracting_dims={{0}}
             times_one = f32[8,1] slice(product), slice={{[0:8], [1:2]}}  ROOT y = f32[8] reshape(times_one)"
        ));
        for arch in ["--arch=sm_80", "--arch=sm_90"] {
            let options = ["--target=cuda", "--emulate", arch, &input, &expect, "--rtol=0", "--atol=0"];
            sandbox.xla_aot(&[&["run", "m.hlo"], &options[..]].concat()).succeeds();
        }
    }
}

#[test]
fn a_norm_joins_the_product_of_its_row_with_a_matrix() {
    for (width, columns) in [(96, 256), (77, 45)] {
        for (dims, contracted) in [(format!("{width},{columns}"), 0), (format!("{columns},{width}"), 1)] {
            let sandbox = module(&format!(
                "x = f32[1,{width}] parameter(0)  w = f32[{dims}] parameter(1)  {}
                 ROOT y = dot(normed, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{contracted}}}",
                norm(width)
            ));
            assert_eq!(fusion_count(&sandbox), 1, "{dims}");
            matches_the_interpreter(&sandbox);
        }
    }
}

#[test]
fn a_norm_is_stored_if_too_many_thread_groups_would_repeat_it() {
    let sandbox = module(&format!(
        "x = f32[1,1024] parameter(0)  w = f32[32000,1024] parameter(1)  {}
         ROOT y = dot(normed, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}",
        norm(1024)
    ));
    assert_eq!(fusion_count(&sandbox), 2);
}

#[test]
fn a_softmax_joins_the_product_of_its_rows_with_their_matrices() {
    for (keys, width) in [(128, 64), (75, 6)] {
        let (all, spread) = (format!("f32[3,{keys}]"), "dimensions={0}");
        let sandbox = module(&format!(
            "x = {all} parameter(0)  v = f32[{keys},3,{width}] parameter(1)
             zero = f32[] constant(0)  least = f32[] constant(-inf)
             top = f32[3] reduce(x, least), dimensions={{1}}, to_apply=most  tops = {all} broadcast(top), {spread}
             shifted = subtract(x, tops)  powers = exponential(shifted)
             total = f32[3] reduce(powers, zero), dimensions={{1}}, to_apply=sum
             totals = {all} broadcast(total), {spread}  shares = divide(powers, totals)
             ROOT y = dot(shares, v), lhs_batch_dims={{0}}, rhs_batch_dims={{1}}, DOT"
        ));
        assert_eq!(fusion_count(&sandbox), 1);
        matches_the_interpreter(&sandbox);
    }
}

#[test]
fn a_matrix_decides_the_grid_of_a_product_that_a_norm_scales() {
    let sandbox = module(&format!(
        "x = f32[1,256] parameter(0)  w = f32[256,256] parameter(1)  {}
         d = dot(x, w), DOT  ROOT y = multiply(d, scales)",
        norm(256)
    ));
    let [kernel] = &kernels(&sandbox, "sm_80")[..] else { panic!("several kernels") };
    assert!(kernel["blocks"].as_u64().unwrap() >= 16, "{kernel}");
    matches_the_interpreter(&sandbox);
}

#[test]
fn a_residual_add_is_stored_by_the_product_that_it_follows() {
    let layer = |n: usize| {
        format!("w{n} = f32[64,64] parameter({})  d{n} = dot(x{n}, w{n}), DOT  x{} = add(x{n}, d{n}) ", n + 1, n + 1)
    };
    let sandbox = module(&format!("x0 = f32[1,64] parameter(0) {}", String::from_iter((0..3).map(layer))));
    let fused = sandbox.xla_aot(&["opt", "m.hlo", "--target=cuda", "--stage=hlo"]).succeeds();
    // The three kernels share one body, so none repeats an earlier layer's sum.
    assert_eq!([" fusion(", " dot(", " add("].map(|op| fused.matches(op).count()), [3, 1, 1], "{fused}");
    matches_the_interpreter(&sandbox);
}

#[test]
fn threads_that_store_nothing_do_not_race_for_a_residual_that_is_overwritten() {
    for (dims, contracted, [depth, width]) in
        [("32,33001", 0, [32, 33001]), ("64,1", 0, [64, 1]), ("37,32", 1, [32, 37])]
    {
        let sandbox = module(&format!(
            "r = f32[1,{width}] parameter(0)  x = f32[1,{depth}] parameter(1)  w = f32[{dims}] parameter(2)
             d = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{contracted}}}  ROOT y = add(r, d)"
        ));
        sandbox.edit("m.hlo", "HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }");
        matches_the_interpreter(&sandbox);
    }
}

#[test]
fn threads_past_the_end_of_a_long_row_do_not_race_for_its_last_element() {
    let sandbox = module(&format!(
        "r = f32[1,9001] parameter(0)  x = f32[1,100] parameter(1)  {}
         wide = f32[1,9001] broadcast(scale), dimensions={{0}}  ROOT y = multiply(r, wide)",
        norm(100)
    ));
    sandbox.edit("m.hlo", "HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }");
    matches_the_interpreter(&sandbox);
}

#[test]
fn merged_products_share_their_epilogue() {
    for widths in [[64, 128, 40], [37, 64, 21]] {
        let part = |(n, width): (usize, i64)| {
            format!(
                "w{n} = f32[72,{width}] parameter({})  b{n} = f32[{width}] parameter({})  d{n} = dot(x, w{n}), DOT
                 all{n} = f32[20,{width}] broadcast(b{n}), dimensions={{1}}  s{n} = subtract(all{n}, d{n})
                 y{n} = tanh(s{n})  cut{n} = slice(y{n}), slice={{[0:20], [0:21]}} ",
                2 * n + 1,
                2 * n + 2
            )
        };
        let parts = String::from_iter(widths.into_iter().enumerate().map(part));
        let sandbox = module(&format!(
            "x = f32[20,72] parameter(0) {parts} p = multiply(cut0, cut1)  ROOT z = subtract(p, cut2)"
        ));
        let fused = sandbox.xla_aot(&["opt", "m.hlo", "--target=cuda", "--stage=hlo"]).succeeds();
        assert_eq!([" fusion(", " dot(", " tanh("].map(|op| fused.matches(op).count()), [2, 1, 1], "{fused}");
        matches_the_interpreter(&sandbox);
    }
}
