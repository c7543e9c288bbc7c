//! Attention over many keys: its results against sums taken here in f64, and the memory that it needs.

use super::differential::{BASELINE, on_cpu};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Tolerance};
use crate::artifact::Step;
use crate::driver::stage::machine;
use crate::driver::{compile, program};
use crate::hlo::Module;
use crate::import::parse_text;
use crate::options::{CompileOptions, Target};
use crate::plan::Program;
use crate::runtime::{Executable, HostIo};
use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
struct Sizes {
    heads: usize,
    rows: usize,
    keys: usize,
    width: usize,
}

/// From `masked` to `weights`. `ALL` stands for the sizes of the scores.
const SOFTMAX: &str = "
    largest = reduce(masked, lowest), dimensions={2}, to_apply=max  shift = f32[ALL] broadcast(largest), dimensions={0,1}
    shifted = subtract(masked, shift)  powers = exponential(shifted)
    sum = reduce(powers, zero), dimensions={2}, to_apply=add  sums = f32[ALL] broadcast(sum), dimensions={0,1}
    weights = divide(powers, sums)";

/// The same, with the maximum's dimensions in another order than the sum's.
const TRANSPOSED_SOFTMAX: &str = "
    turned = transpose(masked), dimensions={1,0,2}
    largest = reduce(turned, lowest), dimensions={2}, to_apply=max  shift = f32[ALL] broadcast(largest), dimensions={1,0}
    shifted = subtract(masked, shift)  powers = exponential(shifted)
    sum = reduce(powers, zero), dimensions={2}, to_apply=add  sums = f32[ALL] broadcast(sum), dimensions={0,1}
    weights = divide(powers, sums)";

/// No softmax: the sum starts from 100.
const DAMPED: &str = "
    largest = reduce(masked, lowest), dimensions={2}, to_apply=max  shift = f32[ALL] broadcast(largest), dimensions={0,1}
    shifted = subtract(masked, shift)  powers = exponential(shifted)  start = f32[] constant(100)
    sum = reduce(powers, start), dimensions={2}, to_apply=add  sums = f32[ALL] broadcast(sum), dimensions={0,1}
    weights = divide(powers, sums)";

/// Each row sees the keys from `first[row]` on, and scores `floor` for the others.
fn attention(Sizes { heads, rows, keys, width }: Sizes, floor: f64, weights: &str) -> Module {
    let text = format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
        max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
        ENTRY main {{
            q = f32[{heads},{rows},{width}] parameter(0)  k = f32[{heads},{keys},{width}] parameter(1)
            v = f32[{heads},{keys},{width}] parameter(2)  first = s32[{rows}] parameter(3)
            zero = f32[] constant(0)  lowest = f32[] constant(-inf)  floor = f32[] constant({floor:e})
            scores = dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
            firsts = s32[{rows},{keys}] broadcast(first), dimensions={{0}}  key = s32[{rows},{keys}] iota(), iota_dimension=1
            sees = compare(key, firsts), direction=GE  mask = pred[ALL] broadcast(sees), dimensions={{1,2}}
            floors = f32[ALL] broadcast(floor), dimensions={{}}  masked = select(mask, scores, floors)
            {weights}
            ROOT r = dot(weights, v), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
        }}"
    );
    parse_text(&text.replace("ALL", &format!("{heads},{rows},{keys}"))).unwrap_or_else(|faults| panic!("{faults}"))
}

pub fn planned(module: Module, target: Target) -> Program {
    let options = CompileOptions { target: Some(target), ..Default::default() };
    program(vec![module], machine(&options).unwrap(), &options, None, &|_| {}).unwrap()
}

fn workspace_bytes(program: &Program) -> u64 {
    program.kernels.iter().map(|(_, kernel)| kernel.workspace_bytes).max().unwrap()
}

fn check(keys: usize, floor: f64, weights: &str, start_of_sum: f64) {
    let sizes @ Sizes { heads, rows, width, .. } = Sizes { heads: 6, rows: 31, keys, width: 4 };
    let module = attention(sizes, floor, weights);
    let mut rng = Rng::with_seed(5);
    let [q, k, v] = [rows, keys, keys]
        .map(|count| Vec::from_iter((0..heads * count * width).map(|_| f64::from(rng.f32() * 4.0 - 2.0))));
    // From rows that see every key, through those whose first chunks are masked, to one that sees none.
    let first = Vec::from_iter((0..rows).map(|row| keys * row / (rows - 1)));

    let mut expected = Vec::new();
    for (number, query) in q.chunks(width).enumerate() {
        let [k, v] = [&k, &v].map(|all| &all[number / rows * keys * width..][..keys * width]);
        let score = |(key, k): (usize, &[f64])| {
            if key < first[number % rows] { floor } else { (0..width).map(|at| query[at] * k[at]).sum() }
        };
        let scores = Vec::from_iter(k.chunks(width).enumerate().map(score));
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let powers = Vec::from_iter(scores.iter().map(|score| (score - largest).exp()));
        let sum = start_of_sum + powers.iter().sum::<f64>();
        expected.extend((0..width).map(|at| (0..keys).map(|key| powers[key] * v[key * width + at]).sum::<f64>() / sum));
    }
    let floats = |values: &[f64]| {
        let dims = [heads, values.len() / (heads * width), width].map(|size| size as i64);
        Array::from_values(ArrayShape::new(ElementType::F32, dims), values.iter().copied().map(Scalar::Float))
    };
    let first = first.iter().map(|&key| Scalar::Int(key as i128));
    let first = Array::from_values(ArrayShape::new(ElementType::S32, [rows as i64]), first);
    let arguments = [floats(&q), floats(&k), floats(&v), first];

    for (name, options, loads) in [on_cpu("native"), on_cpu(BASELINE)] {
        let artifact = compile(module.clone(), &options, "model", &|_| {}).unwrap();
        assert!(artifact.manifest.scratch_bytes < (rows * keys * 4) as u64, "{name}: the scores are stored");
        for load in loads {
            let results = Executable::load(&artifact, &load).unwrap().run(&arguments, &mut HostIo::default()).unwrap();
            let mismatch = Tolerance { rtol: 1e-5, atol: 2e-6 }.mismatch(&results[0], &floats(&expected));
            mismatch.inspect(|mismatch| panic!("{name}, {keys} keys: {mismatch}"));
        }
    }
}

#[test]
fn a_softmax_in_chunks_of_keys_gives_nan_only_for_a_wholly_masked_row() {
    check(9001, f64::NEG_INFINITY, SOFTMAX, 0.0);
}

#[test]
fn a_softmax_in_chunks_of_keys_averages_a_row_that_is_masked_with_a_finite_score() {
    check(9216, -1e30, TRANSPOSED_SOFTMAX, 0.0);
}

#[test]
fn other_reductions_over_the_keys_take_a_pass_each() {
    check(9001, f64::NEG_INFINITY, DAMPED, 100.0);
}

#[test]
fn memory_on_the_cpu_does_not_grow_with_the_keys() {
    for (heads, rows, keys, width, weights) in [
        (1, 32768, 131072, 64, SOFTMAX),
        (2, 4096, (1 << 24) + 1, 64, SOFTMAX),
        (2, 4096, 1_000_003, 64, DAMPED),
        (2, 4096, 8000, 64, DAMPED),
        (1, 100, 1 << 22, 64, SOFTMAX),
        (32, 1, 1 << 22, 64, SOFTMAX),
        (1, 32768, 32768, 512, SOFTMAX),
    ] {
        let sizes = Sizes { heads, rows, keys, width };
        let program = planned(attention(sizes, f64::NEG_INFINITY, weights), Target::Cpu);
        assert!(workspace_bytes(&program) <= 4 << 20, "{sizes:?}: {} a thread", workspace_bytes(&program));
        assert!(program.routines[0].scratch_bytes <= 4 << 20, "{sizes:?}: {}", program.routines[0].scratch_bytes);
    }
}

#[test]
fn a_softmax_takes_one_pass_over_the_keys() {
    for weights in [SOFTMAX, TRANSPOSED_SOFTMAX] {
        let module = attention(Sizes { heads: 2, rows: 1024, keys: 1 << 16, width: 64 }, f64::NEG_INFINITY, weights);
        let artifact = compile(module, &on_cpu(BASELINE).1, "model", &|_| {}).unwrap();
        let flops: u64 = artifact.manifest.entries[0].work.iter().map(|kernel| kernel.site.flops * kernel.runs).sum();
        let of_dots = (2 * 1024) << 16 << 8;
        assert!((of_dots..of_dots * 11 / 10).contains(&flops), "{flops}");
    }
}

#[test]
fn a_gpu_never_stores_huge_scores_whole() {
    let narrow = Sizes { heads: 2, rows: 32768, keys: 1 << 20, width: 64 };
    let fused = planned(attention(narrow, f64::NEG_INFINITY, SOFTMAX), Target::Cuda);
    assert!(
        matches!(fused.routines[0].steps[..], [Step::Launch { .. }]) && fused.routines[0].scratch_bytes == 0,
        "{:#?}",
        fused.routines[0].steps
    );
    // These scores would take 32 GiB.
    let wide = Sizes { keys: 1 << 17, width: 256, ..narrow };
    let in_blocks = planned(attention(wide, f64::NEG_INFINITY, SOFTMAX), Target::Cuda);
    assert!(in_blocks.routines[0].scratch_bytes <= 1 << 30, "{}", in_blocks.routines[0].scratch_bytes);
}

#[test]
fn the_weights_may_be_on_the_right_and_the_division_last() {
    // Whole numbers make every order of the sums exact. `exponential` gives 1 or 0 here.
    let text = |keys: i64| {
        format!(
            "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
            ENTRY main {{
                q = f32[6,31,4] parameter(0)  k = f32[6,{keys},4] parameter(1)  v = f32[6,{keys},4] parameter(2)
                scores = dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
                steep = f32[] constant(-1000)  slopes = f32[6,31,{keys}] broadcast(steep), dimensions={{}}
                sizes = abs(scores)  exponents = multiply(sizes, slopes)  powers = exponential(exponents)
                one = f32[] constant(1)  sum = reduce(powers, one), dimensions={{2}}, to_apply=add
                mixed = dot(v, powers), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{1}}, rhs_contracting_dims={{2}}
                sums = f32[6,4,31] broadcast(sum), dimensions={{0,2}}  ROOT r = divide(mixed, sums)
            }}"
        )
    };
    for keys in [1700, 9001, 1 << 24] {
        let program = planned(parse_text(&text(keys)).unwrap(), Target::Cpu);
        assert!(program.routines[0].scratch_bytes < 1 << 16 && workspace_bytes(&program) < 4 << 20, "{keys} keys");
    }
    for keys in [1700, 9001] {
        super::differential::compare(&parse_text(&text(keys)).unwrap(), &Default::default()).unwrap();
    }
}
