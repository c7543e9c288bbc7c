//! Fused attention on a GPU: the keys that it skips, its exponentials, and its gradients.

use super::{hopper, in_repository};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Tolerance};
use crate::artifact::Artifact;
use crate::driver::{EntryModules, compile, compile_entries, fusions, optimize, signature};
use crate::emit::cuda::gpu_machine;
use crate::hlo::{Band, FusionKind, Module};
use crate::import::{self, ImportOptions, Source, parse_text};
use crate::interpreter;
use crate::options::{CompileOptions, EmitKind, Target};
use crate::runtime::{Executable, HostIo, LoadOptions};
use std::ops::Range;

/// PTX alone needs no ptxas.
fn options() -> CompileOptions {
    CompileOptions { target: Some(Target::Cuda), emit: vec![EmitKind::Ptx], ..Default::default() }
}

/// No kernel may spill.
fn assembled(module: Module) -> Artifact {
    let mut options = CompileOptions { target: Some(Target::Cuda), ..Default::default() };
    options.flags.xla_gpu_fail_ptx_compilation_on_register_spilling = true;
    compile(module, &options, "m", &|_| {}).unwrap()
}

/// The keys that each fused attention needs.
fn bands(module: &Module) -> Vec<Band> {
    let mut module = module.clone();
    optimize(std::slice::from_mut(&mut module), gpu_machine(&options()).unwrap(), &options(), &|_| {}).unwrap();
    let band = |kind: &FusionKind| if let FusionKind::Attention(band) = kind { Some(band.clone()) } else { None };
    fusions(&module).into_iter().filter_map(|fusion| band(&fusion.kind)).collect()
}

/// Multiples of `step`, up to eight of them. With a power of two, the first dots are exact.
fn arguments(module: &Module, step: f64) -> Vec<Array> {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut array = |shape: &ArrayShape| {
        let values = (0..shape.element_count()).map(|_| Scalar::Float(f64::from(rng.i8(-8..=8)) * step));
        Array::from_values(shape.clone(), values)
    };
    signature(module).parameters.iter().map(|parameter| array(&parameter.shape)).collect()
}

#[track_caller]
fn check_artifact(artifact: &Artifact, module: &Module, arguments: &[Array], tolerance: f64) {
    let expected = interpreter::run(module, arguments, &mut HostIo::default()).unwrap();
    let executable = Executable::load(artifact, &LoadOptions { emulate: true, ..Default::default() }).unwrap();
    let results = executable.run(arguments, &mut HostIo::default()).unwrap();
    for (number, (actual, expected)) in results.iter().zip(&expected).enumerate() {
        let mismatch = Tolerance { rtol: tolerance, atol: tolerance }.mismatch(actual, expected);
        assert!(mismatch.is_none(), "result {number}: {}", mismatch.unwrap());
    }
}

#[track_caller]
fn check(module: &Module, arguments: &[Array], tolerance: f64) {
    for options in [options(), hopper::options()] {
        let artifact = compile(module.clone(), &options, "m", &|_| {}).unwrap();
        assert_eq!(hopper::uses_tma(&artifact), options.flags.xla_gpu_experimental_enable_hopper_kernels);
        check_artifact(&artifact, module, arguments, tolerance);
    }
}

const SELECTED: &str = "masked = select(seen, scaled, floors)";
const BIASED: &str = "bias = select(seen, zeros, floors)  masked = add(scaled, bias)";
const CAUSAL: &str = "sees = compare(key, row), direction=LE";
/// The 40 keys up to the row's own.
const WINDOW: &str = "c = s32[] constant(40)  cs = s32[RK] broadcast(c), dimensions={}  back = subtract(row, key)
    early = compare(key, row), direction=LE  near = compare(back, cs), direction=LT  sees = and(early, near)";
/// Blocks of 48.
const BLOCKS: &str = "c = s32[] constant(48)  cs = s32[RK] broadcast(c), dimensions={}
    of_row = divide(row, cs)  of_key = divide(key, cs)  sees = compare(of_row, of_key), direction=EQ";
/// The first 70 rows see nothing.
const DELAYED: &str = "c = s32[] constant(70)  cs = s32[RK] broadcast(c), dimensions={}  late = add(key, cs)
    sees = compare(late, row), direction=LE";
/// Causal, less the keys of an input. Some rows may see nothing.
const PADDED: &str = "padding = f32[KEYS] parameter(3)  paddings = f32[RK] broadcast(padding), dimensions={1}
    nil = f32[RK] broadcast(zero), dimensions={}  is_real = compare(paddings, nil), direction=GT
    early = compare(key, row), direction=LE  sees = and(early, is_real)";

/// Two heads. `mask` makes `sees` from `row` and `key`, and `masking` applies it with a `floor`.
fn attention(ty: &str, sizes: [i64; 3], mask: &str, masking: &str, floor: f64, results: &str) -> Module {
    parse_text(&text(ty, sizes, mask, masking, floor, results)).unwrap()
}

fn text(ty: &str, [rows, keys, head]: [i64; 3], mask: &str, masking: &str, floor: f64, results: &str) -> String {
    let text = format!(
        "most {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
        sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
        ENTRY main {{
            q = {ty}[2,{rows},{head}] parameter(0)  k = {ty}[2,{keys},{head}] parameter(1)  v = {ty}[2,{keys},{head}] parameter(2)
            zero = f32[] constant(0)  least = f32[] constant(-inf)  scale = f32[] constant(0.3)  floor = f32[] constant({floor:e})
            zeros = f32[2,RK] broadcast(zero), dimensions={{}}  floors = f32[2,RK] broadcast(floor), dimensions={{}}
            products = f32[2,RK] dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
            scales = f32[2,RK] broadcast(scale), dimensions={{}}  scaled = multiply(products, scales)
            row = s32[RK] iota(), iota_dimension=0  key = s32[RK] iota(), iota_dimension=1
            {mask}  seen = pred[2,RK] broadcast(sees), dimensions={{1,2}}  {masking}
            largest = reduce(masked, least), dimensions={{2}}, to_apply=most
            offsets = f32[2,RK] broadcast(largest), dimensions={{0,1}}  exponents = subtract(masked, offsets)
            powers = exponential(exponents)  total = reduce(powers, zero), dimensions={{2}}, to_apply=sum
            totals = f32[2,RK] broadcast(total), dimensions={{0,1}}  shares = divide(powers, totals)  weights = {ty}[2,RK] convert(shares)
            means = f32[2,{rows},{head}] dot(weights, v), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
            back_again = f32[2,{keys},{head}] dot(weights, q), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
            ROOT results = tuple({results})
        }}"
    );
    text.replace("RK", &format!("{rows},{keys}")).replace("KEYS", &keys.to_string())
}

/// The keys that a sweep visits for the rows from 96 to 112.
fn visited(band: &Band) -> Range<i64> {
    band.of_any(96..112)
}

#[test]
fn only_keys_that_can_have_weight_are_visited() {
    let (lowest, all) = (f64::from(f32::MIN), 0..150);
    for (mask, masking, floor, keys) in [
        (CAUSAL, SELECTED, -1e9, 0..112),
        (CAUSAL, BIASED, lowest, 0..112),
        (WINDOW, SELECTED, lowest, 48..112),
        (WINDOW, BIASED, f64::NEG_INFINITY, 48..112),
        (BLOCKS, SELECTED, -1e30, 96..144),
        // A row of -inf gives NaN, and a row of anything else the mean of all values.
        (DELAYED, SELECTED, f64::NEG_INFINITY, 0..48),
        (DELAYED, SELECTED, -1e9, all.clone()),
        (PADDED, SELECTED, f64::NEG_INFINITY, 0..112),
        (PADDED, SELECTED, lowest, all.clone()),
        // These masked keys have weight.
        (CAUSAL, BIASED, -2.0, all.clone()),
    ] {
        for ty in ["bf16", "f32"] {
            let module = attention(ty, [139, 150, 16], mask, masking, floor, "means");
            assert_eq!(
                Vec::from_iter(bands(&module).iter().map(visited)),
                std::slice::from_ref(&keys),
                "{mask} {floor}"
            );
            check(&module, &arguments(&module, 0.25), if ty == "f32" { 2e-3 } else { 1e-2 });
        }
    }
}

#[test]
fn a_guarded_softmax_is_one_sweep_and_gives_zeros_for_masked_rows() {
    let of_rows = |text: &str| {
        let guard =
            "are_least = compare(masked, floors), direction=EQ  others = not(are_least)  no = pred[] constant(false)
            has_score = reduce(others, no), dimensions={2}, to_apply=any  is_empty = not(has_score)
            empties = pred[2,139,150] broadcast(is_empty), dimensions={0,1}
            ratios = divide(powers, totals)  shares = select(empties, zeros, ratios)";
        let any = "any { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT r = or(a, b) }";
        format!("{any}  {}", text.replace("shares = divide(powers, totals)", guard))
    };
    let of_keys = |text: &str| {
        text.replace("total = reduce(powers,", "terms = select(seen, powers, zeros)  total = reduce(terms,").replace(
            "shares = divide(powers, totals)",
            "ratios = divide(powers, totals)  shares = select(seen, ratios, zeros)",
        )
    };
    for guarded in [of_rows, of_keys] {
        for (results, sweeps) in [("means", 1), ("means, largest, total", 1), ("means, back_again", 2)] {
            let plain = text("f32", [139, 150, 16], DELAYED, SELECTED, f64::NEG_INFINITY, results);
            let module = parse_text(&guarded(&plain)).unwrap();
            let bands = bands(&module);
            assert_eq!((bands.len(), visited(&bands[0])), (sweeps, 0..48), "{results}");
            check(&module, &arguments(&module, 0.25), 4e-3);
        }
    }
}

#[test]
fn a_guard_on_a_rounded_maximum_keeps_its_meaning() {
    let guard = "narrow = f16[2,139] convert(largest)  bottom = f16[] constant(-inf)  bottoms = f16[2,139] broadcast(bottom), dimensions={}
        is_empty = compare(narrow, bottoms), direction=EQ  empties = pred[2,139,150] broadcast(is_empty), dimensions={0,1}
        ratios = divide(powers, totals)  shares = select(empties, zeros, ratios)";
    let plain = text("f32", [139, 150, 16], DELAYED, SELECTED, -1e9, "means");
    let module = parse_text(&plain.replace("shares = divide(powers, totals)", guard)).unwrap();
    check_artifact(
        &compile(module.clone(), &options(), "m", &|_| {}).unwrap(),
        &module,
        &arguments(&module, 0.25),
        4e-3,
    );
}

#[test]
fn rows_may_end_before_the_last_block_of_a_long_sum() {
    let steep = "c = s32[] constant(120)  cs = s32[RK] broadcast(c), dimensions={}  last = multiply(row, cs)
        sees = compare(key, last), direction=LE";
    let module = attention("f32", [70, 8300, 4], steep, SELECTED, -1e9, "means");
    assert_eq!(bands(&module)[0].of_any(0..16), 0..1824);
    check(&module, &arguments(&module, 0.25), 2e-3);
}

#[test]
fn long_sums_of_wide_heads_do_not_spill() {
    let module = attention("bf16", [20_000, 20_000, 128], CAUSAL, SELECTED, -1e9, "means, back_again");
    assert_eq!(bands(&module).len(), 2);
    assembled(module);
}

/// A search of every row's keys would take hours here.
#[test]
fn long_masks_are_analysed_in_bounded_time() {
    const LENGTH: i64 = 1 << 16;
    let periodic = "c = s32[] constant(128)  cs = s32[RK] broadcast(c), dimensions={}  back = subtract(row, key)
        phase = remainder(back, cs)  nil = subtract(cs, cs)  sees = compare(phase, nil), direction=EQ";
    for (mask, keys) in [(periodic, 0..LENGTH), (&WINDOW.replace("(40)", "(32)"), 3840..4096)] {
        let module = attention("bf16", [LENGTH, LENGTH, 16], mask, SELECTED, -1e9, "means");
        assert_eq!(bands(&module)[0].of_any(4080..4096), keys);
    }
}

#[test]
fn a_mask_may_be_a_literal() {
    let row = |row: i64| Vec::from_iter((0..130).map(|key| (row - 20..=row).contains(&key).to_string())).join(",");
    let mask = format!("sees = pred[RK] constant({{ {{{}}} }})", Vec::from_iter((0..130).map(row)).join("},{"));
    let module = attention("f16", [130, 130, 16], &mask, SELECTED, -1e9, "means");
    assert_eq!(visited(&bands(&module)[0]), 64..112);
    check(&module, &arguments(&module, 0.25), 2e-3);
}

#[test]
fn a_sweep_down_the_columns_skips_only_where_no_row_is_all_masked() {
    for (mask, floor, rows) in [(CAUSAL, -1e9, 96..139), (DELAYED, -1e9, 0..139), (DELAYED, f64::NEG_INFINITY, 0..139)]
    {
        let module = attention("f32", [139, 150, 16], mask, SELECTED, floor, "back_again, largest, total");
        assert_eq!(bands(&module).last().map(visited), Some(rows));
        check(&module, &arguments(&module, 0.25), 4e-3);
    }
}

#[test]
fn huge_scores_keep_their_differences() {
    // Each step makes the scores 16 times larger, from where the FMA serves to where it would overflow.
    for step in [1.0, 4.0, 256.0, 2f64.powi(20), 2f64.powi(58)] {
        let module = attention("f32", [70, 70, 16], CAUSAL, SELECTED, f64::NEG_INFINITY, "means, largest, total");
        let mut given = arguments(&module, step);
        given[2] = arguments(&module, 0.25).remove(2);
        assert_eq!(bands(&module).len(), 1);
        check(&module, &given, 2e-3);
    }
}

#[test]
fn scores_that_are_not_finite_give_what_the_interpreter_does() {
    let module = attention("bf16", [70, 70, 16], CAUSAL, SELECTED, -1e9, "means, largest, total");
    for special in [f64::NAN, f64::INFINITY] {
        let mut given = arguments(&module, 0.25);
        let keys =
            given[1].values().enumerate().map(|(at, key)| if at == 40 * 16 { Scalar::Float(special) } else { key });
        given[1] = Array::from_values(ArrayShape::new(ElementType::Bf16, [2, 70, 16]), keys);
        check(&module, &given, 1e-2);
    }
}

#[test]
fn scores_that_are_a_result_are_stored() {
    let module = attention("f32", [70, 70, 16], CAUSAL, SELECTED, -1e9, "means, shares");
    assert!(bands(&module).is_empty());
    check(&module, &arguments(&module, 0.25), 2e-3);
}

/// A program of `testdata/attention/export_attention.py`.
fn exported(name: &str, dims: &str) -> (Source, ImportOptions) {
    let source = Source::read(&in_repository(&format!("testdata/attention/{name}.mlirbc"))).unwrap();
    (source, ImportOptions { dims: dims.split(' ').map(|dim| dim.parse().unwrap()).collect(), ..Default::default() })
}

fn with_sizes(name: &str, dims: &str) -> Module {
    let (source, options) = exported(name, dims);
    import::parse(&source, &options).unwrap()
}

const GRADIENTS: [(&str, f64); 5] = [
    ("plain_f32", 3e-3),
    ("plain_bf16", 3e-2),
    ("grouped_causal_bf16", 2e-2),
    ("grouped_window_f32", 3e-3),
    ("divided_last_f32", 3e-3),
];

#[test]
fn gradients_match_the_interpreter() {
    for (name, tolerance) in GRADIENTS {
        let module = with_sizes(name, "b=1 n=139");
        assert_eq!(bands(&module).len(), 4, "{name}");
        check(&module, &arguments(&module, 0.125), tolerance);
    }
}

#[test]
fn gradients_store_no_scores_and_skip_masked_keys() {
    const LENGTH: i64 = 4096;
    for (name, _) in GRADIENTS {
        let module = with_sizes(name, &format!("b=2 n={LENGTH}"));
        let scratch = assembled(module.clone()).manifest.scratch_bytes;
        assert!(scratch < (LENGTH * LENGTH / 2) as u64, "{name}: {scratch}");
        for band in bands(&module).iter().filter(|_| name != "divided_last_f32") {
            let (first, later) = (band.of_any(0..16), band.of_any(4000..4016));
            assert!(first.end < later.end || first.start < later.start, "{name}: {first:?} and {later:?}");
        }
    }
}

#[test]
fn a_gradient_that_compares_scores_with_their_maximum_stores_them() {
    let module = with_sizes("through_maximum_f32", "b=1 n=70");
    assert!(bands(&module).is_empty());
    check(&module, &arguments(&module, 0.125), 3e-3);
}

#[test]
fn gradients_take_sizes_in_ranges() {
    for ((name, tolerance), options) in
        [0, 2].into_iter().flat_map(|it| [(GRADIENTS[it], options()), (GRADIENTS[it], hopper::options())])
    {
        let (source, ranges) = exported(name, "b=1..2 n=100..160");
        let (module, variants) =
            (import::parse(&source, &ranges).unwrap(), import::variants(&source, &ranges).unwrap());
        assert_eq!(bands(&module).len(), 4, "{name}");
        let entry = EntryModules { name: name.into(), module, variants };
        let artifact = compile_entries(vec![entry], &options, "m", &|_| {}).unwrap();
        for sizes in ["b=1 n=101", "b=2 n=133"] {
            let module = with_sizes(name, sizes);
            check_artifact(&artifact, &module, &arguments(&module, 0.125), tolerance);
        }
    }
}
