//! Versions of a contraction's fusion that take an operand in panels, and the choice among them.

use super::layout::Layout;
use crate::array::{Array, ArrayShape};
use crate::hlo::{Builder, ContractionFusion, FusionKind, FusionSpec, Inst, InstId, Module, Op, Operand, Panels};
use crate::lower::{Fusion, contraction_cycles, panel_width};
use crate::machine::Machine;
use crate::options::Flags;
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;
use std::ops::Index;

pub fn unreshaped(insts: &impl Index<InstId, Output = Inst>, id: InstId) -> InstId {
    if insts[id].op == Op::Reshape { insts[id].operands[0] } else { id }
}

/// The elements of a value that is a constant, or a reshape of one.
pub fn constant(b: &Builder, id: InstId) -> Option<Array> {
    if let Op::Constant(array) = &b[unreshaped(b, id)].op { Some(array.clone()) } else { None }
}

/// A copy of a fusion that takes one of its parameters in panels.
#[derive(Clone)]
pub struct Version {
    pub spec: FusionSpec,
    pub parameter: usize,
    pub layout: Layout,
}

/// Makes each version, and packs each constant, once.
pub struct Versions<'a> {
    machine: Machine,
    flags: &'a Flags,
    best: FxHashMap<(FusionSpec, Vec<bool>), Option<Version>>,
    packed: FxHashMap<(Array, Layout), Array>,
}

impl<'a> Versions<'a> {
    pub fn new(machine: Machine, flags: &'a Flags) -> Self {
        Self { machine, flags, best: FxHashMap::default(), packed: FxHashMap::default() }
    }

    /// The version with the fewest cycles, unless the fusion is faster as it is. `is_fixed` says which of its
    /// parameters could be packed ahead.
    pub fn best(&mut self, module: &mut Module, spec: &FusionSpec, is_fixed: Vec<bool>) -> Option<Version> {
        let is_unpacked = matches!(spec.kind, FusionKind::Contraction(ContractionFusion { panels: None, .. }));
        if !is_unpacked || !is_fixed.contains(&true) {
            return None;
        }
        let key = (spec.clone(), is_fixed);
        if !self.best.contains_key(&key) {
            let best = self.choose(module, spec, &key.1);
            self.best.insert(key.clone(), best);
        }
        self.best[&key].clone()
    }

    pub fn pack_constant(&mut self, b: &mut Builder, id: InstId, layout: &Layout) -> Option<InstId> {
        let panels = self
            .packed
            .entry((constant(b, id)?, layout.clone()))
            .or_insert_with_key(|(array, layout)| layout.pack(array));
        Some(b.constant(panels.clone()))
    }

    fn choose(&self, module: &mut Module, spec: &FusionSpec, is_fixed: &[bool]) -> Option<Version> {
        let versions = Operand::BOTH.map(|operand| self.version(module, spec, operand, is_fixed));
        let cycles = |spec: &FusionSpec| contraction_cycles(Fusion::new(module, spec, self.machine, self.flags));
        let costs = versions.into_iter().flatten().map(|version| (cycles(&version.spec), version));
        let (least, best) = costs.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let (unpacked, Layout { dims, width, .. }) = (cycles(spec), &best.layout);
        log::debug!("{dims:?}: {least:.0} cycles in panels of {width}, {unpacked:.0} without");
        (least <= unpacked).then_some(best)
    }

    /// The version that takes `operand` in panels, if that is made of a fixed parameter.
    fn version(&self, module: &mut Module, spec: &FusionSpec, operand: Operand, is_fixed: &[bool]) -> Option<Version> {
        let (fusion, body) = (Fusion::new(module, spec, self.machine, self.flags), &module[spec.body]);
        let contraction = fusion.contraction().contraction;
        let matrix = contraction.matrix_dims(operand)?;

        // Reshapes and elementwise operations keep the order of elements, so the parameter has the operand's.
        let mut is_in_order = vec![false; body.insts.len()];
        is_in_order[contraction.operands[operand].index()] = true;
        for (id, inst) in body.iter().rev() {
            if is_in_order[id.index()] && (inst.op == Op::Reshape || inst.op.is_elementwise()) {
                inst.operands.iter().for_each(|operand| is_in_order[operand.index()] = true);
            }
        }
        let parameter =
            body.parameters.iter().zip(is_fixed).position(|(id, &is_fixed)| is_fixed && is_in_order[id.index()])?;

        let width = panel_width(fusion, operand);
        // Padding must not multiply the size of a constant.
        if 2 * contraction.sizes().free(operand) <= width {
            return None;
        }
        let layout = Layout { dims: contraction.shapes[operand].dims.clone(), matrix, width };
        let body = module.add(body.clone());
        rewrite_computation(module, body, |b, inst, _| {
            (inst.op == Op::Parameter(parameter)).then(|| {
                let shape = inst.shape.array();
                let panels = b.push(inst.op.clone(), &[], ArrayShape::new(shape.ty, layout.packed_dims()));
                let operand = layout.view(b, panels);
                b.reshape(operand, &shape.dims)
            })
        });
        let kind =
            FusionKind::Contraction(ContractionFusion { panels: Some(Panels { operand, width }), counters: None });
        Some(Version { spec: FusionSpec { body, kind }, parameter, layout })
    }
}
