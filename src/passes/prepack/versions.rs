//! Versions of a fusion that take an operand in panels, and what they cost.

use super::layout::Layout;
use crate::array::ArrayShape;
use crate::hlo::{Computation, ContractionFusion, FusionKind, FusionSpec, InstId, Module, Op, Operand, Panels};
use crate::lower::{Fusion, fusion_cycles, has_tile_of_width, panel_width};
use crate::machine::Machine;
use crate::options::Flags;
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// A copy of a fusion that takes one of its parameters in panels.
#[derive(Clone)]
pub struct Version {
    pub spec: FusionSpec,
    pub parameter: usize,
    pub layout: Layout,
}

/// Makes and costs each version of one module's fusions once.
pub struct Versions<'a> {
    machine: Machine,
    flags: &'a Flags,
    best: FxHashMap<(FusionSpec, Vec<bool>), Option<Version>>,
    made: FxHashMap<(FusionSpec, usize, Layout), FusionSpec>,
    cycles: FxHashMap<FusionSpec, f64>,
}

impl<'a> Versions<'a> {
    pub fn new(machine: Machine, flags: &'a Flags) -> Self {
        Self { machine, flags, best: FxHashMap::default(), made: FxHashMap::default(), cycles: FxHashMap::default() }
    }

    /// The version of a contraction with the fewest cycles, which may still be slower than the fusion as it is.
    /// `is_fixed` says which of its parameters could be packed ahead.
    pub fn best(&mut self, module: &mut Module, spec: &FusionSpec, is_fixed: Vec<bool>) -> Option<Version> {
        if !is_unpacked_contraction(spec) || !is_fixed.contains(&true) {
            return None;
        }
        let key = (spec.clone(), is_fixed);
        if !self.best.contains_key(&key) {
            let versions = Operand::BOTH.map(|operand| self.with_own_panels(module, spec, operand, &key.1));
            let costs = versions.into_iter().flatten().map(|version| (self.cycles(module, &version.spec), version));
            let best = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, version)| version);
            self.best.insert(key.clone(), best);
        }
        self.best[&key].clone()
    }

    pub fn cycles(&mut self, module: &Module, spec: &FusionSpec) -> f64 {
        let estimate = || fusion_cycles(Fusion::new(module, spec, self.machine, self.flags));
        *self.cycles.entry(spec.clone()).or_insert_with(estimate)
    }

    /// The version that takes `parameter` in panels of any layout.
    pub fn reading(&mut self, module: &mut Module, spec: &FusionSpec, parameter: usize, layout: &Layout) -> FusionSpec {
        let key = (spec.clone(), parameter, layout.clone());
        if let Some(known) = self.made.get(&key) {
            return known.clone();
        }
        let kind = self.panels(module, spec, parameter, layout).map_or(spec.kind.clone(), |panels| {
            FusionKind::Contraction(ContractionFusion { panels: Some(panels), counters: None })
        });
        let body = module.add(module[spec.body].clone());
        rewrite_computation(module, body, |b, inst, _| {
            (inst.op == Op::Parameter(parameter)).then(|| {
                let shape = inst.shape.array();
                let panels = b.push(inst.op.clone(), &[], ArrayShape::new(shape.ty, layout.packed_dims()));
                let operand = layout.view(b, panels);
                b.reshape(operand, &shape.dims)
            })
        });
        self.made.entry(key).or_insert(FusionSpec::new(body, kind)).clone()
    }

    /// The operand whose tiles can read `parameter` in place, if it lies in `layout`.
    fn panels(&self, module: &Module, spec: &FusionSpec, parameter: usize, layout: &Layout) -> Option<Panels> {
        let (fusion, width) = (Fusion::new(module, spec, self.machine, self.flags), layout.width);
        if !is_unpacked_contraction(spec) || !has_tile_of_width(fusion, width) {
            return None;
        }
        let contraction = fusion.contraction().contraction;
        let operand = Operand::BOTH.into_iter().rfind(|&operand| {
            let own =
                contraction.matrix_dims(operand).map(|it| Layout::new(&contraction.shapes[operand].dims, &it, width));
            own.as_ref() == Some(layout)
                && parameters_in_order(&module[spec.body], contraction.operands[operand])[parameter]
        })?;
        Some(Panels { operand, width })
    }

    /// The version that takes `operand` in the panels that suit it best, if it is made of a fixed parameter.
    fn with_own_panels(
        &mut self,
        module: &mut Module,
        spec: &FusionSpec,
        operand: Operand,
        is_fixed: &[bool],
    ) -> Option<Version> {
        let fusion = Fusion::new(module, spec, self.machine, self.flags);
        let contraction = fusion.contraction().contraction;
        let matrix = contraction.matrix_dims(operand)?;
        let is_in_order = parameters_in_order(&module[spec.body], contraction.operands[operand]);
        let parameter = (0..is_fixed.len()).find(|&parameter| is_fixed[parameter] && is_in_order[parameter])?;
        let width = panel_width(fusion, operand);
        // Padding must not multiply the size of a constant.
        if 2 * contraction.sizes().free(operand) <= width {
            return None;
        }
        let layout = Layout::new(&contraction.shapes[operand].dims, &matrix, width);
        Some(Version { spec: self.reading(module, spec, parameter, &layout), parameter, layout })
    }
}

fn is_unpacked_contraction(spec: &FusionSpec) -> bool {
    matches!(spec.kind, FusionKind::Contraction(ContractionFusion { panels: None, .. }))
}

/// For each parameter, whether only reshapes and elementwise operations lead from it to `value`. Those keep the order
/// of elements.
fn parameters_in_order(body: &Computation, value: InstId) -> Vec<bool> {
    let mut is_in_order = vec![false; body.insts.len()];
    is_in_order[value.index()] = true;
    for (id, inst) in body.iter().rev() {
        if is_in_order[id.index()] && (inst.op == Op::Reshape || inst.op.is_elementwise()) {
            inst.operands.iter().for_each(|operand| is_in_order[operand.index()] = true);
        }
    }
    body.parameters.iter().map(|id| is_in_order[id.index()]).collect()
}
