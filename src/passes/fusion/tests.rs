use crate::hlo::{FusionKind, Op, Reason};
use crate::options::Flags;
use crate::passes::optimize;
use crate::passes::tests::{CPU, module};

const DOT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

/// The name, kind and reasons of each fusion of an entry that has the parameters `x` and `w`.
fn fusions(entry: &str) -> Vec<(String, FusionKind, Vec<Reason>)> {
    let parameters = "x = f32[256,256] parameter(0)  w = f32[256,256] parameter(1)  zero = f32[] constant(0)";
    let mut module = module("", &format!("{parameters}  {}", entry.replace("DOT", DOT)));
    optimize(&mut module, &CPU, &Flags::default(), None, &|_| {}).unwrap();
    let fusions = module.entry().insts.iter().filter_map(|inst| match &inst.op {
        Op::Fusion(spec) => Some((inst.origin.name.clone(), spec.kind.clone(), inst.origin.stored_because.clone())),
        _ => None,
    });
    fusions.collect()
}

#[test]
fn each_stored_array_has_its_reason() {
    for (entry, reason) in [
        ("ROOT stored = f32[256,256] add(x, w)", Reason::Result),
        ("stored = f32[256,256] tanh(x)  ROOT y = f32[256,256] dot(stored, w), DOT", Reason::TooCostlyToPack),
        (
            "stored = f32[256,256] dot(x, w), DOT  ROOT y = f32[256,256] dot(stored, w), DOT",
            Reason::ContractionDoesNotFit,
        ),
        (
            "d = f32[256,256] dot(x, w), DOT  stored = f32[256,256] negate(d)  ROOT y = f32[256,256] dot(stored, w), DOT",
            Reason::ContractionEpilogue,
        ),
        (
            "stored = f32[256] reduce(x, zero), dimensions={0}, to_apply=add
             all = f32[256,256] broadcast(stored), dimensions={1}  ROOT y = f32[256,256] subtract(x, all)",
            Reason::ReductionReadTwice,
        ),
        (
            "stored = f32[256,256] sort(x), dimensions={1}, to_apply=ge  ROOT y = f32[256,256] add(stored, w)",
            Reason::OwnSkeleton,
        ),
        (
            r#"stored = f32[256,256] add(x, w)  ROOT y = f32[] custom-call(stored), custom_call_target="mine""#,
            Reason::HostCallOperand,
        ),
    ] {
        let found = fusions(entry).into_iter().find(|(name, ..)| name == "stored");
        assert_eq!(found.map(|(.., reasons)| reasons), Some(vec![reason]), "{entry}");
    }
}

#[test]
fn each_fusion_has_the_kind_of_the_instruction_that_shapes_it() {
    for (entry, kind) in [
        ("ROOT y = f32[256] reduce(x, zero), dimensions={1}, to_apply=add", FusionKind::Loop),
        ("d = f32[256,256] dot(x, w), DOT  ROOT y = f32[256,256] tanh(d)", FusionKind::Contraction(Default::default())),
        ("n = f32[256,256] negate(x)  ROOT y = f32[256,256] sort(n), dimensions={1}, to_apply=ge", FusionKind::Sort),
        ("ROOT y = (f32[256,4], s32[256,4]) topk(x), k=4", FusionKind::TopK),
        (
            "ROOT y = f32[256,256] reduce-window(x, zero), window={size=1x256 pad=0_0x255_0}, to_apply=add",
            FusionKind::Scan,
        ),
    ] {
        assert_eq!(Vec::from_iter(fusions(entry).into_iter().map(|(_, kind, _)| kind)), [kind], "{entry}");
    }
}

#[test]
fn short_rows_are_stored_transposed_for_the_sums_that_would_gather_them_many_times() {
    let distances = |points: i64, length: i64, other_use: &str| {
        let all = format!("f32[{points},256,{length}]");
        format!(
            "a = slice(x), slice={{[0:{points}], [0:{length}]}}  b = slice(w), slice={{[0:256], [0:{length}]}}
             rows = {all} broadcast(a), dimensions={{0,2}}  columns = {all} broadcast(b), dimensions={{1,2}}
             d = subtract(rows, columns)  s = multiply(d, d)
             y = f32[{points},256] reduce(s, zero), dimensions={{2}}, to_apply=add  ROOT t = tuple(y{other_use})"
        )
    };
    let dot = |depth: i64| {
        format!(
            "a = slice(x), slice={{[0:256], [0:{depth}]}}  b = slice(w), slice={{[0:256], [0:{depth}]}}
             ROOT y = f32[256,256] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
        )
    };
    for (entry, is_stored) in [
        (distances(100, 7, ""), true),
        (distances(100, 64, ""), false),
        (distances(8, 20, ""), false),
        (distances(100, 7, ", d"), false),
        (dot(3), true),
        (dot(5), false),
    ] {
        let reasons = Vec::from_iter(fusions(&entry).into_iter().flat_map(|(.., reasons)| reasons));
        assert_eq!(reasons.contains(&Reason::TooCostlyToGather), is_stored, "{entry}");
    }
}
