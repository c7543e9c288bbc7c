//! Finds what reads each constant, in all the modules.

use super::layout::Layout;
use super::versions::Versions;
use crate::array::Array;
use crate::hlo::{ComputationId, FusionKind, FusionSpec, Inst, InstId, Module, Op, updated_operands};
use crate::passes::rewrite::unfused_computations;
use crate::passes::weights::is_weight_array;
use rustc_hash::FxHashMap;
use std::ops::Index;

/// How often a loop is taken to run if its count is not known. A guess.
const UNKNOWN_TRIPS: f64 = 16.0;

pub struct Constant {
    pub array: Array,
    pub uses: Vec<Use>,
    /// Whether something needs it in row-major order: a result, a custom call, or a skeleton that takes whole arrays.
    pub is_needed_whole: bool,
}

impl Constant {
    /// Its form where no panels suit it. `None` is row-major.
    pub fn plain_form(&self) -> Option<Layout> {
        Layout::dense(self.array.shape()).filter(|_| !self.is_needed_whole && is_weight_array(&self.array))
    }
}

/// A constant as the operand of a fusion, which could read it in any layout.
pub struct Use {
    /// The position of its module.
    pub module: usize,
    pub caller: ComputationId,
    pub fusion: InstId,
    pub spec: FusionSpec,
    pub parameter: usize,
    /// How often it runs in a call of the program.
    pub runs: f64,
    /// The panels that suit it best, if it is an operand of tiles.
    pub panels: Option<Layout>,
}

pub fn unreshaped(insts: &impl Index<InstId, Output = Inst>, mut id: InstId) -> InstId {
    while insts[id].op == Op::Reshape {
        id = insts[id].operands[0];
    }
    id
}

/// The distinct constants. `versions` has an entry for each module.
pub fn constants(modules: &mut [Module], versions: &mut [Versions]) -> Vec<Constant> {
    let mut found = Found::default();
    for (position, (module, versions)) in modules.iter_mut().zip(versions).enumerate() {
        let runs = runs(module);
        for caller in unfused_computations(module) {
            let computation = &module[caller];
            let numbers: Vec<Option<usize>> =
                computation.ids().map(|id| found.number(&computation[unreshaped(computation, id)].op)).collect();
            numbers[computation.root.index()].into_iter().for_each(|root| found.all[root].is_needed_whole = true);
            for id in computation.ids().filter(|id| numbers[id.index()].is_none()) {
                let inst = &module[caller][id];
                let operands: Vec<Option<usize>> = inst.operands.iter().map(|id| numbers[id.index()]).collect();
                let reader = reader(module, &inst.op);
                let is_fixed = operands.iter().map(Option::is_some).collect();
                let best = reader.as_ref().and_then(|(spec, _)| versions.best(module, spec, is_fixed));
                for (parameter, number) in operands.into_iter().enumerate() {
                    let Some(constant) = number.map(|number| &mut found.all[number]) else { continue };
                    let Some((spec, _)) = reader.clone().filter(|&(_, updated)| parameter >= updated) else {
                        constant.is_needed_whole = true;
                        continue;
                    };
                    let panels = best.as_ref().filter(|best| best.parameter == parameter).map(|it| it.layout.clone());
                    let runs = runs[caller.index()];
                    constant.uses.push(Use { module: position, caller, fusion: id, spec, parameter, runs, panels });
                }
            }
        }
    }
    found.all
}

#[derive(Default)]
struct Found {
    all: Vec<Constant>,
    numbers: FxHashMap<Array, usize>,
}

impl Found {
    /// The position in `all` of a constant of several elements.
    fn number(&mut self, op: &Op) -> Option<usize> {
        let Op::Constant(array) = op else { return None };
        let add = || {
            self.all.push(Constant { array: array.clone(), uses: Vec::new(), is_needed_whole: false });
            self.all.len() - 1
        };
        (array.element_count() > 1).then(|| *self.numbers.entry(array.clone()).or_insert_with(add))
    }
}

/// A fusion that reads its operands element by element, and how many of them, from the first, it updates instead.
fn reader(module: &Module, op: &Op) -> Option<(FusionSpec, usize)> {
    let Op::Fusion(spec) = op else { return None };
    let body = &module[spec.body];
    matches!(spec.kind, FusionKind::Loop | FusionKind::Contraction(_))
        .then(|| (FusionSpec::clone(spec), updated_operands(&body[body.root]).len()))
}

/// How often each computation runs in a call of the program.
fn runs(module: &Module) -> Vec<f64> {
    let mut runs = vec![1.0; module.computations.len()];
    for caller in module.post_order().into_iter().rev() {
        for inst in &module[caller].insts {
            let trips = match inst.op {
                Op::While { trip_count, .. } => trip_count.map_or(UNKNOWN_TRIPS, |trips| trips.max(1) as f64),
                _ => 1.0,
            };
            inst.op.callees().into_iter().for_each(|callee| runs[callee.index()] = runs[caller.index()] * trips);
        }
    }
    runs
}
