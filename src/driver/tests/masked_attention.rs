//! The CPU's attention under masks that are known only at run time: its results, and the keys that it leaves unread.

use super::attention::planned;
use super::differential::{BASELINE, on_cpu};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Tolerance};
use crate::driver::compile;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::options::Target;
use crate::runtime::{Executable, HostIo};
use fastrand::Rng;

const KEYS: i64 = 410;
const WIDTH: i64 = 20;

const SELECTS: &str = "masked = select(mask, scaled, floors)";
const ADDS: &str = "zeros = f32[ALL] broadcast(zero), dimensions={}  bias = select(mask, zeros, floors)
    masked = add(scaled, bias)";

const SUBTRACTS: &str = "zeros = f32[ALL] broadcast(zero), dimensions={}  large = negate(floors)
    penalty = select(mask, zeros, large)  masked = subtract(scaled, penalty)";

/// Two groups of three heads, over a cache in f16. Row `i` is at position `at + i`, and sees `window` keys up to that.
fn attention(rows: i64, window: i64, floor: f64, masking: &str) -> Module {
    parsed(&text(rows, window, floor, masking), rows)
}

fn text(rows: i64, window: i64, floor: f64, masking: &str) -> String {
    format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
        max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
        ENTRY main {{
            q = f32[2,3,{rows},{WIDTH}] parameter(0)  k = f16[KEYS,2,{WIDTH}] parameter(1)
            v = f16[KEYS,2,{WIDTH}] parameter(2)  at = s32[] parameter(3)
            keys = f32[KEYS,2,{WIDTH}] convert(k)  values = f32[KEYS,2,{WIDTH}] convert(v)
            scores = dot(q, keys), lhs_batch_dims={{0}}, rhs_batch_dims={{1}}, lhs_contracting_dims={{3}}, rhs_contracting_dims={{2}}
            zero = f32[] constant(0)  lowest = f32[] constant(-inf)  floor = f32[] constant({floor:e})  scale = f32[] constant(1.5)
            scales = f32[ALL] broadcast(scale), dimensions={{}}  scaled = multiply(scores, scales)
            row = s32[{rows},KEYS] iota(), iota_dimension=0  key = s32[{rows},KEYS] iota(), iota_dimension=1
            ats = s32[{rows},KEYS] broadcast(at), dimensions={{}}  position = add(ats, row)  age = subtract(position, key)
            unsigned = u32[{rows},KEYS] convert(age)  window = u32[] constant({window})
            windows = u32[{rows},KEYS] broadcast(window), dimensions={{}}  sees = compare(unsigned, windows), direction=LT
            mask = pred[ALL] broadcast(sees), dimensions={{2,3}}  floors = f32[ALL] broadcast(floor), dimensions={{}}
            {masking}
            largest = reduce(masked, lowest), dimensions={{3}}, to_apply=max
            shift = f32[ALL] broadcast(largest), dimensions={{0,1,2}}  shifted = subtract(masked, shift)
            powers = exponential(shifted)  sum = reduce(powers, zero), dimensions={{3}}, to_apply=add
            sums = f32[ALL] broadcast(sum), dimensions={{0,1,2}}  weights = divide(powers, sums)
            mixed = dot(weights, values), lhs_batch_dims={{0}}, rhs_batch_dims={{1}}, lhs_contracting_dims={{3}}, rhs_contracting_dims={{0}}
            ROOT r = transpose(mixed), dimensions={{2,0,1,3}}
        }}"
    )
}

fn parsed(text: &str, rows: i64) -> Module {
    parsed_with_keys(text, rows, KEYS)
}

fn parsed_with_keys(text: &str, rows: i64, keys: i64) -> Module {
    let text = text.replace("ALL", &format!("2,3,{rows},KEYS")).replace("KEYS", &keys.to_string());
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}"))
}

/// Compares with the interpreter at each position. The compiled code's values are NaN at the keys that `is_unread` gives.
fn check(module: &Module, positions: &[i64], is_unread: impl Fn(i64, i64) -> bool) {
    let mut rng = Rng::with_seed(6);
    let random = |shape: &ArrayShape| {
        let values = (0..shape.element_count()).map(|_| Scalar::Float(f64::from(rng.f32() * 4.0 - 2.0)));
        Array::from_values(shape.clone(), values)
    };
    let arrays = Vec::from_iter(module.entry().parameter_shapes().take(3).map(|shape| shape.array()).map(random));
    let artifacts = [on_cpu("native"), on_cpu(BASELINE)]
        .map(|(name, options, loads)| (name, compile(module.clone(), &options, "model", &|_| {}).unwrap(), loads));
    for &at in positions {
        let mut arguments = [&arrays[..], &[Array::scalar(ElementType::S32, Scalar::Int(at.into()))]].concat();
        let expected = interpreter::run(module, &arguments, &mut HostIo::default()).unwrap();
        let poisoned =
            |(value, position)| if is_unread(at, position / (2 * WIDTH)) { Scalar::Float(f64::NAN) } else { value };
        arguments[2] = Array::from_values(arrays[2].shape().clone(), arrays[2].values().zip(0..).map(poisoned));
        for (name, artifact, loads) in &artifacts {
            let run = |load| Executable::load(artifact, load).unwrap().run(&arguments, &mut HostIo::default()).unwrap();
            let runs = Vec::from_iter(loads.iter().map(run));
            let mismatch = Tolerance { rtol: 1e-5, atol: 2e-5 }.mismatch(&runs[0][0], &expected[0]);
            mismatch.inspect(|mismatch| panic!("{name}, at {at}: {mismatch}"));
            assert!(runs[0] == runs[1], "{name}, at {at}: the results depend on the number of threads");
        }
    }
}

#[test]
fn a_decoding_step_reads_its_cache_only_near_its_window() {
    for (floor, masking) in [(f64::NEG_INFINITY, SELECTS), (-1e4, SELECTS), (f32::MIN.into(), ADDS), (-1e9, SUBTRACTS)]
    {
        for window in [50, KEYS] {
            let is_far = |at: i64, key: i64| key > at + 80 || key < at - window - 80;
            check(&attention(1, window, floor, masking), &[0, 64, 200, KEYS - 1], is_far);
        }
    }
}

#[test]
fn a_prefill_reads_no_keys_far_past_its_last_row() {
    check(&attention(13, KEYS, f64::NEG_INFINITY, SELECTS), &[0, 120], |at, key| key > at + 13 + 80);
}

#[test]
fn wholly_masked_rows_get_what_the_module_gives_them() {
    // The first rows come before any key. A finite floor gives them equal weights, and an infinite one NaN.
    for (floor, masking) in [(f64::NEG_INFINITY, SELECTS), (-1e4, SELECTS), (-1e30, ADDS)] {
        check(&attention(7, 30, floor, masking), &[-3, KEYS + 26], |_, _| false);
    }
}

#[test]
fn a_long_cache_is_split_among_tasks() {
    const LONG: i64 = 1700;
    for (rows, window, floor) in [(1, LONG, f64::NEG_INFINITY), (3, 300, -1e4)] {
        let [short, module] =
            [KEYS, LONG].map(|keys| parsed_with_keys(&text(rows, window, floor, SELECTS), rows, keys));
        let kernels = |module: &Module| planned(module.clone(), Target::Cpu).kernels.len();
        assert_eq!(kernels(&module), kernels(&short) + 1);
        check(&module, &[-2, 100, 700, LONG - 3], |at, key| at > 0 && (key > at + 83 || key < at - window - 80));
    }
}

/// Rounds the powers and the weights to bf16.
fn with_roundings(text: &str) -> String {
    ["exponential(shifted)", "divide(powers, sums)"].iter().zip(0..).fold(text.into(), |text: String, (value, step)| {
        let name = text.split(&format!(" = {value}")).next().unwrap().rsplit(' ').next().unwrap();
        let rounded = format!(
            "exact{step} = {value}  narrow{step} = bf16[ALL] convert(exact{step})  {name} = f32[ALL] convert(narrow{step})"
        );
        text.replace(&format!("{name} = {value}"), &rounded)
    })
}

#[test]
fn narrow_weights_are_rounded_as_the_module_says() {
    // Without the roundings, the results would be a hundred times further off than `check` allows.
    for (rows, floor) in [(1, f64::NEG_INFINITY), (7, -1e4)] {
        let text = with_roundings(&text(rows, 90, floor, SELECTS));
        check(&parsed(&text, rows), &[-3, 200, KEYS - 1], |at, key| at > 0 && key > at + rows + 80);
    }
}

/// As PyTorch does, gives a row of -inf alone zeros for its weights.
fn with_row_guard(text: &str) -> String {
    let guard = "are_least = compare(masked, floors), direction=EQ  yes = pred[] constant(true)
        is_empty = reduce(are_least, yes), dimensions={3}, to_apply=all  empties = pred[ALL] broadcast(is_empty), dimensions={0,1,2}
        noughts = f32[ALL] broadcast(zero), dimensions={}  shares = divide(powers, sums)  weights = select(empties, noughts, shares)";
    let all = "all { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT r = and(a, b) }";
    format!("{all}  {}", text.replace("weights = divide(powers, sums)", guard))
}

/// As `jax.nn.softmax(where=...)` does, masks the terms of the sum and the weights too.
fn with_mask_guard(text: &str) -> String {
    let terms =
        "noughts = f32[ALL] broadcast(zero), dimensions={}  terms = select(mask, powers, noughts)  sum = reduce(terms,";
    let weights = "shares = divide(powers, sums)  weights = select(mask, shares, noughts)";
    text.replace("sum = reduce(powers,", terms).replace("weights = divide(powers, sums)", weights)
}

#[test]
fn a_guarded_softmax_skips_keys_and_gives_zeros_for_masked_rows_alone() {
    // The scores that are not masked may be NaN, or all -inf.
    let spoilt = |value: &str| {
        format!(
            "bad = f32[] constant({value})  bads = f32[ALL] broadcast(bad), dimensions={{}}
            spoilt = add(scaled, bads)  masked = select(mask, spoilt, floors)"
        )
    };
    for guarded in [with_row_guard, with_mask_guard] {
        let plain = guarded(&text(7, 30, f64::NEG_INFINITY, SELECTS));
        let faulty = ["nan", "-inf"].map(|value| guarded(&text(7, 30, f64::NEG_INFINITY, &spoilt(value))));
        for text in [with_roundings(&plain), plain] {
            check(&parsed(&text, 7), &[-3, 200], |at, key| at > 0 && key > at + 7 + 80);
        }
        for text in faulty.into_iter().flat_map(|text| [with_roundings(&text), text]) {
            for keys in [KEYS, 1100] {
                check(&parsed_with_keys(&text, 7, keys), &[-3], |_, _| false);
            }
        }
    }
}

#[test]
fn repeated_and_scaled_heads_are_skipped_too() {
    let (heads, dot) =
        (format!("f32[KEYS,6,{WIDTH}]"), "lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={2}");
    let repeated = |name: &str| {
        format!(
            "{name}_copies = f32[KEYS,2,3,{WIDTH}] broadcast({name}), dimensions={{0,1,3}}
            all_{name} = {heads} reshape({name}_copies)"
        )
    };
    let scores = format!(
        "{}  {}  factor = f32[] constant(0.3)  factors = {heads} broadcast(factor), dimensions={{}}
        scaled_keys = multiply(all_keys, factors)  queries = f32[6,2,{WIDTH}] reshape(q)
        products = dot(queries, scaled_keys), {dot}, rhs_contracting_dims={{2}}  scores = f32[ALL] reshape(products)",
        repeated("keys"),
        repeated("values")
    );
    let mixed = format!(
        "by_head = f32[6,2,KEYS] reshape(weights)  means = dot(by_head, all_values), {dot}, rhs_contracting_dims={{0}}
        mixed = f32[2,3,2,{WIDTH}] reshape(means)"
    );
    let text = text(2, KEYS, f64::NEG_INFINITY, SELECTS);
    let lines = text.lines().map(|line| match line.split_whitespace().next() {
        Some("scores") => &scores,
        Some("mixed") => &mixed,
        _ => line,
    });
    check(&parsed(&Vec::from_iter(lines).join("\n"), 2), &[100], |at, key| key > at + 80);
}

#[test]
fn huge_values_do_not_overflow_before_the_division() {
    let huge = format!(
        "wide = f32[KEYS,2,{WIDTH}] convert(v)  sizes = abs(wide)  huge = f32[] constant(1e38)
        huges = f32[KEYS,2,{WIDTH}] broadcast(huge), dimensions={{}}  values = multiply(sizes, huges)"
    );
    let text =
        text(2, KEYS, f64::NEG_INFINITY, SELECTS).replace(&format!("values = f32[KEYS,2,{WIDTH}] convert(v)"), &huge);
    check(&parsed(&text, 2), &[300], |_, _| false);
}
