//! Nothing here depends on how long a candidate takes.

use super::bench::{Bench, Verdict, difference, winner};
use super::problem::{Candidate, Problem};
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::driver::stage::machine;
use crate::driver::{artifact_of_lowered, fusions, optimize};
use crate::hlo::BlockLoop;
use crate::import::parse_text;
use crate::lower::Schedule;
use crate::options::{CompileOptions, MatmulPrecision, Target};
use crate::runtime::LoadOptions;
use crate::runtime::tests::GuardPages;
use std::time::Duration;

/// A layer whose weights are contracted along `dim`, with a step in its epilogue.
fn layer(dim: usize) -> String {
    format!(
        "ENTRY main {{ x = f32[37,53] parameter(0)  w = f32[53,53] parameter(1)  bias = f32[53] parameter(2)
        d = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{dim}}}
        b = f32[37,53] broadcast(bias), dimensions={{1}}  on = compare(d, b), direction=GT  ROOT y = select(on, d, b) }}"
    )
}

fn options(target: Target) -> CompileOptions {
    CompileOptions { target: Some(target), ..CompileOptions::default() }
}

fn problem(text: &str, options: &CompileOptions) -> Problem {
    let (mut module, machine) = (parse_text(text).unwrap(), machine(options).unwrap());
    optimize(std::slice::from_mut(&mut module), machine, options, &|_| {}).unwrap();
    fusions(&module).into_iter().find_map(|id| Problem::of(&module, id, machine, &options.flags)).unwrap()
}

fn bench(options: &CompileOptions, level: i32) -> Bench {
    let load = LoadOptions { emulate: options.target == Some(Target::Cuda), ..GuardPages::AtStart.load_options() };
    let mut options = options.clone();
    options.flags.xla_gpu_autotune_level.level = level;
    Bench::open(&options, machine(&options).unwrap(), load).unwrap()
}

fn candidates_of(problem: &Problem, options: &CompileOptions) -> Vec<Candidate> {
    problem.candidates(machine(options).unwrap(), &options.flags)
}

fn kinds(verdicts: &[Verdict]) -> Vec<&'static str> {
    let kind = |verdict: &Verdict| match verdict {
        Verdict::Took(_) => "timed",
        Verdict::Wrong(_) => "wrong",
        Verdict::Spills(_) => "spills",
        Verdict::Unavailable(_) => "unavailable",
    };
    verdicts.iter().map(kind).collect()
}

#[test]
fn a_wrong_candidate_never_wins_once_results_are_checked() {
    let options = options(Target::Cpu);
    let (problem, other) = (problem(&layer(0), &options), problem(&layer(1), &options));
    let transposed = other.lower(machine(&options).unwrap(), &options.flags, None);
    let mut candidates = candidates_of(&problem, &options);
    candidates.truncate(1);
    // One computes another product, and one is unbeatably quick because it computes nothing.
    let mut idle = candidates[0].lowered.clone();
    idle.launches.iter_mut().for_each(|launch| launch.kernel.body = Default::default());
    for lowered in [transposed, idle] {
        candidates.insert(0, Candidate { schedule: problem.schedules[0], lowered });
    }
    for level in [4, 5] {
        let verdicts = bench(&options, level).judge(&problem, &candidates).unwrap();
        assert_eq!((kinds(&verdicts), winner(&verdicts)), (vec!["wrong", "wrong", "timed"], Some(2)));
    }
    assert_eq!(kinds(&bench(&options, 3).judge(&problem, &candidates).unwrap()), ["timed"; 3]);
}

#[test]
fn the_first_candidate_stays_unless_another_is_clearly_faster() {
    let took = |nanos| Verdict::Took(Duration::from_nanos(nanos));
    assert_eq!(winner(&[took(1000), took(990), Verdict::Spills(8)]), Some(0));
    assert_eq!(winner(&[took(1000), took(970), took(960)]), Some(2));
    assert_eq!(winner(&[Verdict::Wrong(String::new()), Verdict::Spills(8)]), None);
}

#[test]
fn the_first_schedule_is_the_one_that_an_untuned_compilation_takes() {
    let narrow = "ENTRY main { x = f32[64,300] parameter(0)  w = f32[64,5] parameter(1)
        ROOT y = dot(x, w), lhs_contracting_dims={0}, rhs_contracting_dims={0} }";
    for (text, target) in [(&layer(0)[..], Target::Cpu), (narrow, Target::Cpu), (&layer(0), Target::Cuda)] {
        let options = options(target);
        let (problem, machine) = (problem(text, &options), machine(&options).unwrap());
        let [first, untuned] =
            [Some(problem.schedules[0]), None].map(|schedule| problem.lower(machine, &options.flags, schedule));
        assert!(first.launches[0].kernel == untuned.launches[0].kernel, "{text}");
    }
}

/// For all of them: `EVERY=1 cargo test --lib every_kind_of_cpu_schedule`.
#[test]
fn every_kind_of_cpu_schedule_gives_exactly_what_plain_loops_give() {
    let mut options = options(Target::Cpu);
    (options.flags.xla_gpu_exhaustive_tiling_search, options.flags.xla_gpu_autotune_gemm_rtol) = (true, 0.0);
    let every = std::env::var("EVERY").map_or(41, |every| every.parse().unwrap());
    let dot = |dim| format!("dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{dim}}}");
    for (x, w, operation) in [
        ("f32[37,531]", "f32[531,45]", dot(0)),
        ("f32[3,70]", "f32[70,301]", dot(0)),
        ("s8[19,67]", "s8[35,67]", format!("s32[19,35] {}", dot(1))),
        ("f32[1,9,9,70]", "f32[3,3,70,19]", "convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f".into()),
    ] {
        let text = format!("ENTRY main {{ x = {x} parameter(0)  w = {w} parameter(1)  ROOT y = {operation} }}");
        let (mut problem, bench) = (problem(&text, &options), bench(&options, 4));
        problem.schedules = problem.schedules.into_iter().step_by(every).collect();
        let candidates = candidates_of(&problem, &options);
        assert!(candidates.len() > 3, "{text}");
        for (verdict, Candidate { schedule, .. }) in bench.judge(&problem, &candidates).unwrap().iter().zip(&candidates)
        {
            assert!(verdict.time().is_some(), "{schedule} {verdict}\n{text}");
        }
    }
}

#[test]
fn tilings_and_the_library_compete_on_cuda_unless_the_fallback_is_off() {
    let mut options = options(Target::Cuda);
    let (mut problem_with, bench) = (problem(&layer(0), &options), bench(&options, 4));
    problem_with.schedules.truncate(3);
    assert_eq!(problem_with.schedules[1], Schedule::Cublas);
    assert_eq!(kinds(&bench.judge(&problem_with, &candidates_of(&problem_with, &options)).unwrap()), ["timed"; 3]);
    options.flags.xla_gpu_cublas_fallback = false;
    assert!(!problem(&layer(0), &options).schedules.contains(&Schedule::Cublas));
}

#[test]
fn a_candidate_that_spills_is_left_out_unless_all_do() {
    let text = "ENTRY main { x = bf16[128,128] parameter(0)  w = bf16[128,128] parameter(1)
        ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    let mut options = options(Target::Cuda);
    let mut problem = problem(text, &options);
    let Schedule::Cuda(mut wide) = problem.schedules[0] else { panic!("no tiling") };
    // Each thread has 512 sums, and at most 255 registers.
    (wide.block_m, wide.block_n, wide.block_k, wide.warps, wide.slices, wide.stages) = (128, 128, 32, 1, 1, 2);
    problem.schedules = vec![Schedule::Cuda(wide), problem.schedules[0]];
    let candidates = candidates_of(&problem, &options);
    let judge =
        |options: &CompileOptions, count| kinds(&bench(options, 4).judge(&problem, &candidates[..count]).unwrap());
    assert_eq!(judge(&options, 2), ["spills", "timed"]);
    assert_eq!(judge(&options, 1), ["timed"]);
    options.flags.xla_gpu_filter_kernels_spilling_registers_on_autotuning = false;
    assert_eq!(judge(&options, 2), ["timed", "timed"]);

    options.flags.xla_gpu_fail_ptx_compilation_on_register_spilling = true;
    let [spilling, usual] = [0, 1].map(|position| {
        let lowered = FromIterator::from_iter([(problem.fusion.clone(), candidates[position].lowered.clone())]);
        artifact_of_lowered(problem.module.clone(), lowered, &options, &options.flags, |_| {})
    });
    assert!(usual.is_ok() && spilling.unwrap_err().to_string().contains("bytes of registers, which --xla_gpu_fail"));
}

#[test]
fn a_contraction_within_blocks_of_attention_is_no_problem_of_its_own() {
    let options = options(Target::Cpu);
    let text = include_str!("../../../testdata/hlo/exact/attention_of_grouped_heads.hlo");
    let mut module = parse_text(text).unwrap();
    optimize(std::slice::from_mut(&mut module), machine(&options).unwrap(), &options, &|_| {}).unwrap();
    let outer = fusions(&module);
    let looped = outer.iter().find_map(|spec| BlockLoop::of(&module, spec)).unwrap();
    assert!(looped.kernels(&module).all(|nested| outer.iter().all(|spec| module[spec.body].name != nested.name)));
}

#[test]
fn a_fingerprint_depends_on_the_work_and_on_no_name() {
    let fingerprint = |text: &str, options: &CompileOptions| problem(text, options).key.fusion;
    let cuda = options(Target::Cuda);
    let usual = fingerprint(&layer(0), &cuda);
    assert_eq!(fingerprint(&layer(0).replace("bias", "shift").replace("main", "other"), &cuda), usual);
    assert_ne!(fingerprint(&layer(1), &cuda), usual);
    assert_ne!(fingerprint(&layer(0).replace("GT", "LT"), &cuda), usual);
    assert_ne!(
        fingerprint(&layer(0), &CompileOptions { matmul_precision: Some(MatmulPrecision::Highest), ..cuda }),
        usual
    );
}

#[test]
fn results_are_compared_by_xlas_rule() {
    let array = |value| Array::from_values(ArrayShape::new(ElementType::F32, [1]), [Scalar::Float(value)]);
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    for (x, y, agree) in [
        (0.0, 0.11, true),
        (0.0, 0.12, false),
        (90.0, 100.0, true),
        (89.0, 100.0, false),
        (nan, -nan, true),
        (nan, 0.0, false),
        (infinity, infinity, true),
        (infinity, -infinity, false),
        (infinity, 1e38, false),
    ] {
        assert_eq!(difference(&array(x), &array(y), 0.1).is_none(), agree, "{x} and {y}");
    }
}

#[test]
fn hoppers_kernels_are_checked_candidates_and_not_the_default() {
    let attention = |scale: f64| {
        format!(
            "most {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
            sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
            ENTRY main {{ q = f32[96,32] parameter(0)  k = f32[512,32] parameter(1)  v = f32[512,32] parameter(2)
                zero = f32[] constant(0)  least = f32[] constant(-inf)  scale = f32[] constant({scale})
                products = dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
                scales = f32[96,512] broadcast(scale), dimensions={{}}  scores = multiply(products, scales)
                largest = reduce(scores, least), dimensions={{1}}, to_apply=most
                offsets = f32[96,512] broadcast(largest), dimensions={{0}}  exponents = subtract(scores, offsets)
                powers = exponential(exponents)  total = reduce(powers, zero), dimensions={{1}}, to_apply=sum
                totals = f32[96,512] broadcast(total), dimensions={{0}}  weights = divide(powers, totals)
                ROOT means = dot(weights, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"
        )
    };
    let options = CompileOptions { arch: vec!["sm_90a".into()], ..options(Target::Cuda) };
    let is_hopper = |candidate: &Candidate| matches!(candidate.schedule, Schedule::Hopper(_));
    for texts in [[layer(0), layer(1)], [attention(0.125), attention(0.25)]] {
        let [problem, other] = texts.map(|text| problem(&text, &options));
        let candidates = candidates_of(&problem, &options);
        assert!(!is_hopper(&candidates[0]));
        let wrong = candidates_of(&other, &options).into_iter().find(is_hopper);
        let chosen = Vec::from_iter(candidates.into_iter().find(is_hopper).into_iter().chain(wrong));
        assert_eq!(kinds(&bench(&options, 4).judge(&problem, &chosen).unwrap()), ["timed", "wrong"]);
    }
}
