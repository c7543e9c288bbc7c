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
fn a_shallow_dot_is_a_loop_and_a_deeper_one_is_tiled() {
    for (depth, is_loop) in [(5, true), (16, false)] {
        let operands =
            format!("a = slice(x), slice={{[0:256], [0:{depth}]}}  b = slice(w), slice={{[0:{depth}], [0:256]}}");
        let kinds = fusions(&format!("{operands}  ROOT y = f32[256,256] dot(a, b), DOT"));
        assert!(matches!(&kinds[..], [(_, kind, _)] if (*kind == FusionKind::Loop) == is_loop), "{kinds:?}");
    }
}
