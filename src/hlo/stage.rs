//! What a module may hold at each stage of the pipeline, and the part of the verifier that checks it.

use super::custom_call::{CustomCallKind, classify};
use super::*;
use rustc_hash::FxHashSet;

/// Each stage keeps the promises of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HloStage {
    /// Any valid module.
    Imported,
    /// Every array is real and of static size, and no operation is left that needs inlining or expanding.
    Core,
    /// All computing is done in fusions. Round them are only control flow, calls to the host, constants, tuples and
    /// reshapes.
    Fused,
}

/// [`verify`], and then that the module keeps the promises of `stage`.
pub fn verify_stage(module: &Module, stage: HloStage) -> Result<(), Diagnostics> {
    verify(module)?;
    let mut checker = Checker { module, faults: Vec::new() };
    if stage >= HloStage::Core {
        module.post_order().into_iter().for_each(|id| checker.each(id, check_core));
    }
    if stage >= HloStage::Fused {
        checker.host_program();
    }
    Diagnostics::check(checker.faults)
}

type Verdict = Result<(), &'static str>;

fn require(condition: bool, fault: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(fault) }
}

struct Checker<'a> {
    module: &'a Module,
    faults: Vec<Diagnostic>,
}

impl Checker<'_> {
    fn each(&mut self, id: ComputationId, check: impl Fn(&Computation, InstId) -> Verdict) {
        let computation = &self.module[id];
        for (id, inst) in computation.iter() {
            let about = |fault| Diagnostic::about(inst.op.name(), &inst.origin, &computation.name, fault);
            self.faults.extend(check(computation, id).err().map(about));
        }
    }

    /// The entry, the loops and branches that it reaches, and their fusions.
    fn host_program(&mut self) {
        let module = self.module;
        let (mut pending, mut seen) = (vec![module.entry], FxHashSet::default());
        while let Some(caller) = pending.pop() {
            self.each(caller, |computation, id| check_outside_kernels(module, &computation[id].op));
            for inst in &module[caller].insts {
                match &inst.op {
                    Op::Fusion(spec) if !seen.insert(spec) => {}
                    Op::Fusion(spec) if spec.kind == FusionKind::BlockLoop => {
                        pending.extend(BlockLoop::of(module, spec).map(|looped| looped.body));
                    }
                    Op::Fusion(spec) => self.each(spec.body, check_in_kernel),
                    ops!(ControlFlow) => pending.extend(inst.op.callees()),
                    _ => {}
                }
            }
        }
    }
}

fn check_core(computation: &Computation, id: InstId) -> Verdict {
    let inst = &computation[id];
    for array in inst.shape.arrays() {
        require(!array.ty.is_complex(), "complex numbers should have been split")?;
        require(array.dynamic_dims.is_empty(), "dynamic dimensions should have been removed")?;
    }
    let is_expanded = match &inst.op {
        Op::Unary(UnaryOp::Real | UnaryOp::Imag) => false,
        Op::BitcastConvert => computation.array(inst.operands[0]).ty.bits() == inst.shape.array().ty.bits(),
        Op::CustomCall(spec) => {
            matches!(classify(spec), Ok(CustomCallKind::Seed | CustomCallKind::User | CustomCallKind::PythonCallback))
        }
        Op::Dot(spec) => spec.algorithm.is_none(),
        op => !matches!(op.class(), OpClass::Call | OpClass::DynamicSize | OpClass::Expanded),
    };
    require(is_expanded, "it should have been inlined or expanded")
}

fn check_outside_kernels(module: &Module, op: &Op) -> Verdict {
    match op {
        Op::Fusion(spec) => require(has_its_kind(module, spec), "its body is not of its kind"),
        Op::Reshape | ops!(Plumbing | ControlFlow | HostCall) => Ok(()),
        _ => Err("it should have been fused or removed"),
    }
}

fn check_in_kernel(body: &Computation, id: InstId) -> Verdict {
    match &body[id].op {
        Op::Parameter(_) | ops!(Elementwise | View | Indexing | Reduction | Contraction) => Ok(()),
        Op::Constant(array) => require(array.element_count() == 1, "a fusion holds only constants of one element"),
        Op::Tuple | ops!(Root) => require(id == body.root, "it can only be a fusion's root"),
        _ => Err("no kernel can compute it"),
    }
}

fn has_its_kind(module: &Module, spec: &FusionSpec) -> bool {
    let body = &module[spec.body];
    let root = &body[body.root].op;
    let is_nest = !matches!(root, Op::Sort { .. } | Op::TopK { .. } | Op::Dft(_) | Op::Linalg(_));
    match spec.kind {
        FusionKind::Loop => is_nest,
        FusionKind::Contraction(_) => {
            let mut contractions = body.insts.iter().filter(|inst| inst.op.class() == OpClass::Contraction).rev();
            is_nest && contractions.next().is_some() && contractions.all(|inst| matches!(inst.op, Op::Convolution(_)))
        }
        FusionKind::Attention(_) => Sweep::of_fusion(module, body).is_some(),
        FusionKind::BlockLoop => BlockLoop::of(module, spec).is_some(),
        FusionKind::Sort => matches!(root, Op::Sort { .. }),
        FusionKind::TopK => matches!(root, Op::TopK { .. }),
        FusionKind::Scan => Cumulative::scanned(body, body.root).is_some(),
        FusionKind::Fourier => matches!(root, Op::Dft(_)),
        FusionKind::Linalg => matches!(root, Op::Linalg(_)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::parse_text;

    /// Its entry is `entry`, which has the parameter `x` and may call `negated`.
    fn module(entry: &str) -> Module {
        let callee = "negated { a = f32[4] parameter(0)  ROOT b = f32[4] negate(a) }";
        parse_text(&format!("{callee} ENTRY main {{ x = f32[4] parameter(0)  {entry} }}")).unwrap()
    }

    #[test]
    fn each_stage_refuses_what_its_passes_remove() {
        use HloStage::{Core, Fused, Imported};
        for (entry, last_allowed, first_refused, fault) in [
            ("ROOT y = f32[4] call(x), to_apply=negated", Imported, Core, "inlined or expanded"),
            ("ROOT y = f32[4] copy(x)", Imported, Core, "inlined or expanded"),
            ("ROOT y = u8[4,4] bitcast-convert(x)", Imported, Core, "inlined or expanded"),
            ("ROOT y = c64[4] complex(x, x)", Imported, Core, "complex numbers"),
            ("ROOT y = f32[<=4] parameter(1)", Imported, Core, "dynamic dimensions"),
            ("ROOT y = f32[4] negate(x)", Core, Fused, "fused or removed"),
            ("ROOT y = f32[4] opt-barrier(x)", Core, Fused, "fused or removed"),
        ] {
            let module = module(entry);
            verify_stage(&module, last_allowed).unwrap();
            let message = verify_stage(&module, first_refused).unwrap_err().to_string();
            assert!(message.contains(fault), "{entry}: {message}");
        }
    }

    #[test]
    fn a_fusion_must_be_of_its_kind() {
        let mut module = module("ROOT y = f32[4] fusion(x), kind=kLoop, calls=negated");
        verify_stage(&module, HloStage::Fused).unwrap();
        let (entry, body) = (module.entry, module.entry().insts[1].op.callees()[0]);
        for kind in [FusionKind::Sort, FusionKind::Contraction(Default::default()), FusionKind::BlockLoop] {
            module[entry].insts[1].op = Op::fusion(kind, body);
            let message = verify_stage(&module, HloStage::Fused).unwrap_err().to_string();
            assert!(message.contains("not of its kind"), "{message}");
        }
    }
}
