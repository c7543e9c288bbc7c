use super::{assert_arrays, check, check_module, literal, module, run_with};
use crate::array::{Array, ArrayShape, ElementType};
use crate::artifact::Callback;
use crate::hlo::{BinaryOp, Module, Op, RngDistribution};
use crate::interpreter::{evaluate, run};
use crate::runtime::{Callbacks, HostIo};
use anyhow::{Result, bail};
use std::sync::Arc;

fn failure(text: &str, arguments: &[&str]) -> String {
    run_with(text, arguments, &mut HostIo::default()).unwrap_err().to_string()
}

#[test]
fn arrays_come_from_and_go_to_the_host() {
    let text = "start = token[] after-all()
        fed = ((f32[2], s32[]), token[]) infeed(start)
        pair = (f32[2], s32[]) get-tuple-element(fed), index=0
        out = token[] outfeed(pair, start), outfeed_shape=(f32[2], s32[])
        receiving = (f32[], u32[], token[]) recv(out), channel_id=1, is_host_transfer=true
        received = (f32[], token[]) recv-done(receiving), channel_id=1, is_host_transfer=true
        x = f32[] get-tuple-element(received), index=0
        y = f32[] negate(x)
        sending = (f32[], u32[], token[]) send(y, out), channel_id=2, is_host_transfer=true
        sent = token[] send-done(sending), channel_id=2, is_host_transfer=true
        ROOT r = f32[] add-dependency(x, sent)";
    let mut host = HostIo::default();
    for (channel, array) in [(None, "f32[2] {1, 2}"), (None, "s32[] 3"), (Some(1), "f32[] 4")] {
        host.feed(channel, literal(array));
    }
    assert_arrays(&run_with(text, &[], &mut host).unwrap(), &["f32[] 4"]);
    assert_arrays(&host.sent()[&None], &["f32[2] {1, 2}", "s32[] 3"]);
    assert_arrays(&host.sent()[&Some(2)], &["f32[] -4"]);
    assert!(failure(text, &[]).starts_with("cannot interpret infeed `fed`: the module reads f32[2] from the infeed"));
}

#[test]
fn wrappers_and_annotations_change_nothing() {
    check_module(
        r#"x = f32[2] parameter(0)
           start = (f32[2], f32[2], u32[]) copy-start(x)
           done = f32[2] copy-done(start)
           inside = f32[2] domain(done), domain={kind="sharding", entry={maximal device=0}, exit={maximal device=0}}
           ROOT r = f32[2] custom-call(inside), custom_call_target="Sharding", sharding={replicated}"#,
        &["f32[2] {1, 2}"],
        &["f32[2] {1, 2}"],
    );
}

#[test]
fn a_lone_device_talks_to_itself() {
    let x = ["f32[2] {1, 2}"];
    check("f32[2] all-reduce(a), replica_groups={}, to_apply=add", &x, &x);
    check("f32[2] all-gather(a), replica_groups={{0}}, dimensions={0}", &x, &x);
    check("f32[2] collective-permute(a), source_target_pairs={{0,0}}", &x, &x);
    check("f32[2] collective-permute(a), source_target_pairs={}", &x, &["f32[2] {0, 0}"]);
    check("u32[] replica-id()", &[], &["u32[] 0"]);
    check(
        "f32[4] ragged-all-to-all(a, b, c, d, e, d), replica_groups={{0}}",
        &["f32[3] {1, 2, 3}", "f32[4] {9, 9, 9, 9}", "s32[2] {0, 1}", "s32[2] {1, 2}", "s32[2] {3, 0}"],
        &["f32[4] {2, 3, 9, 1}"],
    );
}

#[test]
fn foreign_and_malformed_custom_calls_are_refused_by_name() {
    for target in ["lapack_sggev_ffi", "my_kernel", "TopK", "cpu_lgamma_ffi", "PadToStatic"] {
        let mut module = module(r#"ROOT r = f32[] custom-call(), custom_call_target="my_kernel""#);
        let entry = module.entry;
        let Op::CustomCall(spec) = &mut module[entry].insts[0].op else { unreachable!() };
        spec.target = target.into();
        assert!(run(&module, &[], &mut HostIo::default()).unwrap_err().to_string().contains(target));
    }
}

#[test]
fn wrong_arguments_are_named() {
    assert_eq!(failure("ROOT x = f32[2] parameter(0)", &[]), "the module takes 1 arrays, not 0");
    assert_eq!(
        failure("ROOT x = f32[<=1] parameter(0)", &["f32[2] {1, 2}"]),
        "argument 0 should be f32[<=1], not f32[2]"
    );
}

#[test]
fn evaluate_folds_what_needs_no_host() {
    let (module, shape) = (Module::new("empty"), ArrayShape::scalar(ElementType::F32).into());
    let operands = [literal("f32[] 1"), literal("f32[] 2")];
    assert_arrays(&evaluate(&module, &Op::Binary(BinaryOp::Add), &operands, &shape).unwrap(), &["f32[] 3"]);
    assert!(evaluate(&module, &Op::Rng(RngDistribution::Uniform), &operands, &shape).is_err());
}

fn draw_twice(ty: &str, count: usize, distribution: &str, bounds: [i32; 2], seed: u64) -> Vec<Array> {
    let text = format!(
        "a = {ty}[] constant({})
         b = {ty}[] constant({})
         first = {ty}[{count}] rng(a, b), distribution=rng_{distribution}
         second = {ty}[{count}] rng(a, b), distribution=rng_{distribution}
         ROOT r = ({ty}[{count}], {ty}[{count}]) tuple(first, second)",
        bounds[0], bounds[1]
    );
    let mut host = HostIo::default();
    host.seed = seed;
    run_with(&text, &[], &mut host).unwrap()
}

#[test]
fn rng_continues_the_threefry_stream_of_its_seed() {
    // With key 1, XLA's Threefry gives 43444564, 2150618427, 3979645651 and 3745730563 for counters 2 and 3.
    assert_arrays(&draw_twice("s32", 4, "uniform", [-1000, 0], 1)[1..], &["s32[4] {-436, -573, -349, -437}"]);
}

#[test]
fn rng_has_the_right_moments() {
    for (ty, distribution, mean, variance) in
        [("f32", "uniform", 3.5, 0.75), ("f64", "uniform", 3.5, 0.75), ("f32", "normal", 2.0, 25.0)]
    {
        let samples: Vec<f64> = draw_twice(ty, 4000, distribution, [2, 5], 0)[0].values().map(|x| x.to_f64()).collect();
        let average = |term: &dyn Fn(f64) -> f64| samples.iter().map(|&x| term(x)).sum::<f64>() / 4000.0;
        assert!((average(&|x| x) - mean).abs() < 0.06 * f64::sqrt(variance), "{ty} {distribution}");
        assert!((average(&|x| (x - mean).powi(2)) / variance - 1.0).abs() < 0.1, "{ty} {distribution}");
    }
    assert!(draw_twice("bf16", 4000, "uniform", [2, 5], 0)[0].values().all(|x| (2.0..5.0).contains(&x.to_f64())));
}

/// Serves each callback with its operand's elements.
#[derive(Debug)]
struct Reshaper;

impl Callbacks for Reshaper {
    fn receive(&self, _: usize, _: Option<i64>, _: &ArrayShape) -> Result<Array> {
        bail!("no transfer")
    }

    fn send(&self, _: usize, _: Option<i64>, _: Array) -> Result<()> {
        bail!("no transfer")
    }

    fn call_back(&self, _: usize, _: &Callback, x: &[Array], results: &[ArrayShape]) -> Result<Option<Vec<Array>>> {
        assert_arrays(x, &["f32[2,3] {{1, 2, 3}, {4, 5, 6}}"]);
        Ok(Some(vec![x[0].viewed_as(results[0].clone())]))
    }
}

#[test]
fn a_callback_takes_and_gives_dynamic_arrays_at_their_real_sizes() {
    let text = r#"x = f32[<=3,<=4] parameter(0)  sizes = s32[2] constant({3, 2})
        ROOT y = f32[<=4,<=5] custom-call(x, sizes), custom_call_target="xla_ffi_python_cpu_callback",
            api_version=API_VERSION_TYPED_FFI, backend_config={index = 0 : ui64}, shape_operands=1"#;
    let given = run_with(text, &["f32[2,3] {{1, 2, 3}, {4, 5, 6}}"], &mut HostIo::served_by(Arc::new(Reshaper)));
    assert_arrays(&given.unwrap(), &["f32[3,2] {{1, 2}, {3, 4}, {5, 6}}"]);
}
