use super::{check, check_close};

#[test]
fn integer_division_never_traps() {
    let operands = ["s32[4] {7, -7, -2147483648, -7}", "s32[4] {0, 0, -1, 2}"];
    check("s32[4] divide(a, b)", &operands, &["s32[4] {-1, -1, -2147483648, -3}"]);
    check("s32[4] remainder(a, b)", &operands, &["s32[4] {7, -7, 0, -1}"]);
    check("u8[1] divide(a, b)", &["u8[1] {7}", "u8[1] {0}"], &["u8[1] {255}"]);
}

#[test]
fn integer_powers() {
    check(
        "s32[8] power(a, b)",
        &["s32[8] {3, 2, -1, -1, 1, 0, 3, 0}", "s32[8] {100, 64, -1, -2, -5, -1, 65, 0}"],
        &["s32[8] {-1953380655, 0, -1, 1, 1, 0, 3, 1}"],
    );
}

#[test]
fn narrow_integers_use_their_own_width() {
    let operands = ["s4[4] {-3, -3, -3, 1}", "s4[4] {1, 4, -1, 3}"];
    check("s4[4] shift-left(a, b)", &operands, &["s4[4] {-6, 0, 0, -8}"]);
    check("s4[4] shift-right-logical(a, b)", &operands, &["s4[4] {6, 0, 0, 0}"]);
    check("s4[4] shift-right-arithmetic(a, b)", &operands, &["s4[4] {-2, -1, -1, 0}"]);
    check("s4[3] popcnt(a)", &["s4[3] {-3, 1, 0}"], &["s4[3] {3, 1, 0}"]);
    check("s4[3] count-leading-zeros(a)", &["s4[3] {-3, 1, 0}"], &["s4[3] {0, 3, 4}"]);
}

#[test]
fn mulhi_gives_the_upper_half() {
    check("s8[3] mulhi(a, b)", &["s8[3] {-128, -1, 100}", "s8[3] {-128, 1, 100}"], &["s8[3] {64, -1, 39}"]);
    check("u64[] mulhi(a, a)", &["u64[] 18446744073709551615"], &["u64[] 18446744073709551614"]);
}

#[test]
fn pred_adds_as_or() {
    let operands = ["pred[3] {false, true, true}", "pred[3] {false, false, true}"];
    check("pred[3] add(a, b)", &operands, &["pred[3] {false, true, true}"]);
    check("pred[3] not(b)", &operands, &["pred[3] {true, true, false}"]);
}

#[test]
fn arithmetic_flushes_denormals_and_movement_keeps_them() {
    let tiny = "f32[2] {1e-39, -1e-39}";
    check("f32[2] add(a, a)", &[tiny], &["f32[2] {0, -0}"]);
    check("f32[2] sign(a)", &[tiny], &["f32[2] {0, -0}"]);
    check("f64[2] convert(a)", &[tiny], &["f64[2] {0, -0}"]);
    check("pred[2] convert(a)", &[tiny], &["pred[2] {false, false}"]);
    check("f32[2] negate(a)", &[tiny], &["f32[2] {-1e-39, 1e-39}"]);
    check("bf16[2] convert(a)", &[tiny], &["bf16[2] {1.01e-39, -1.01e-39}"]);
    check("f32[] multiply(a, a)", &["f32[] 1e-20"], &["f32[] 0"]);
    check("f16[] add(a, a)", &["f16[] 6e-8"], &["f16[] 1.2e-7"]);
}

#[test]
fn extremes_propagate_nan_and_order_zeros() {
    let operands = ["f32[4] {nan, 1, 0, -0}", "f32[4] {1, nan, -0, 0}"];
    check("f32[4] maximum(a, b)", &operands, &["f32[4] {nan, nan, 0, 0}"]);
    check("f32[4] minimum(a, b)", &operands, &["f32[4] {nan, nan, -0, -0}"]);
    check("pred[4] compare(a, b), direction=GT, type=TOTALORDER", &operands, &["pred[4] {true, false, true, false}"]);
    check("pred[4] compare(a, b), direction=NE", &operands, &["pred[4] {true, true, false, false}"]);
}

#[test]
fn fma_rounds_once() {
    // (1 + 2^-12)^2 = 1 + 2^-11 + 2^-24, whose last term a product alone would lose.
    check("f32[] fma(a, a, b)", &["f32[] 1.000244140625", "f32[] -1.00048828125"], &["f32[] 5.9604644775390625e-8"]);
}

#[test]
fn conversions_saturate_and_pass_through_f32() {
    check("s4[5] convert(a)", &["f32[5] {nan, inf, -inf, -1.9, 20}"], &["s4[5] {0, 7, -8, -1, 7}"]);
    check("bf16[] convert(a)", &["f64[] 1.0039062500009095"], &["bf16[] 1"]);
    check("bf16[] convert(a)", &["s32[] 16842753"], &["bf16[] 16777216"]);
    check("f8e4m3fn[] convert(a)", &["f64[] 1.0625000000009095"], &["f8e4m3fn[] 1.125"]);
}

#[test]
fn arithmetic_on_eight_bit_floats_passes_through_f16() {
    // The root is just below a tie of f8e3m4, and in f16 it is that tie.
    check("f8e3m4[] sqrt(a)", &["f8e3m4[] 0.96875"], &["f8e3m4[] 1"]);
}

#[test]
fn stochastic_convert_compares_the_fraction_with_the_random_number() {
    let random = "u32[6] {1073741823, 1073741824, 0, 0, 0, 0}";
    let operands = ["f32[6] {1.25, 1.25, -1.25, 2, 1000, nan}", random];
    check("s8[6] stochastic-convert(a, b)", &operands, &["s8[6] {2, 1, -2, 2, 127, 0}"]);
    let operands = ["f32[6] {1.0625, 1.0625, -1.0625, 2, inf, 0}", random];
    check("f8e5m2[6] stochastic-convert(a, b)", &operands, &["f8e5m2[6] {1.25, 1, -1.25, 2, inf, 0}"]);
}

#[test]
fn reduce_precision_rounds_then_clamps() {
    check(
        "f32[6] reduce-precision(a), exponent_bits=5, mantissa_bits=2",
        &["f32[6] {1.125, 1.375, 61440, -3e-5, nan, 57344}"],
        &["f32[6] {1, 1.5, inf, -0, nan, 57344}"],
    );
    check(
        "f8e4m3fn[3] reduce-precision(a), exponent_bits=4, mantissa_bits=1",
        &["f8e4m3fn[3] {448, 1.375, 0.00390625}"],
        &["f8e4m3fn[3] {nan, 1.5, 0}"],
    );
}

#[test]
fn bitcasts_between_widths_are_little_endian() {
    check("u8[4] bitcast-convert(a)", &["f32[] 1"], &["u8[4] {0, 0, 128, 63}"]);
    check("s4[2,2] bitcast-convert(a)", &["u8[2] {241, 35}"], &["s4[2,2] {{1, -1}, {3, 2}}"]);
    check("u16[] bitcast-convert(a)", &["s4[4] {1, -1, 3, 2}"], &["u16[] 9201"]);
}

#[test]
fn complex_functions_at_their_edges() {
    let edges = ["c64[5] {(0, 0), (inf, 1), (-inf, 1), (1, inf), (-4, -0)}"];
    check("c64[5] sqrt(a)", &edges, &["c64[5] {(0, 0), (inf, 0), (0, inf), (inf, inf), (0, -2)}"]);
    check("f32[2] abs(a)", &["c64[2] {(inf, nan), (3e38, 1e30)}"], &["f32[2] {inf, 3e38}"]);
    check("c64[2] tanh(a)", &["c64[2] {(-inf, 1), (100, 0)}"], &["c64[2] {(-1, 0), (1, 0)}"]);
    check("c64[2] exponential(a)", &["c64[2] {(100, 0), (inf, 1)}"], &["c64[2] {(inf, 0), (inf, inf)}"]);
    check(
        "c128[3] divide(a, b)",
        &["c128[3] {(100, 0), (1, 1), (1e300, 1e300)}", "c128[3] {(0, 0), (inf, inf), (1e300, 1e300)}"],
        &["c128[3] {(inf, nan), (0, 0), (1, 0)}"],
    );
    check("c64[2] power(a, b)", &["c64[2] {(0, 0), (0, 0)}", "c64[2] {(0, 0), (2, 0)}"], &["c64[2] {(1, 0), (0, 0)}"]);
}

#[test]
fn inverse_complex_functions_take_the_principal_branch() {
    // From C's casin, cacos, casinh, cacosh and catanh.
    let z = ["c128[] (-2, 0.5)"];
    check_close("c128[] asin(a)", &z, &["c128[] (-1.293042070, 1.361800901)"]);
    check_close("c128[] acos(a)", &z, &["c128[] (2.863838397, -1.361800901)"]);
    check_close("c128[] asinh(a)", &z, &["c128[] (-1.465715352, 0.221018636)"]);
    check_close("c128[] acosh(a)", &z, &["c128[] (1.361800901, 2.863838397)"]);
    check_close("c128[] atanh(a)", &z, &["c128[] (-0.500370000, 1.421546861)"]);
}

#[test]
fn gamma_functions() {
    // lgamma(1/2) = log(pi) / 2, digamma(1) = -gamma, and digamma(-1/2) = 2 - gamma - 2 log 2.
    check_close(r#"f64[] custom-call(a), custom_call_target="cpu_lgamma_ffi""#, &["f64[] 0.5"], &["f64[] 0.57236494"]);
    check_close(
        r#"f64[3] custom-call(a), custom_call_target="cpu_digamma_ffi""#,
        &["f64[3] {1, -0.5, -2}"],
        &["f64[3] {-0.57721566, 0.036489974, nan}"],
    );
}
