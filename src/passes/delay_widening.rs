//! Rearranges a narrow weight before widening it, and not after, so that `fold-weights` can store the result narrow.

use super::rewrite::rewrite_computation;
use super::weights::{is_weight, widens};
use crate::hlo::{InstId, Module, Op};
use rustc_hash::FxHashSet;

pub fn delay_widening(module: &mut Module) {
    let mut rearranged_weights = FxHashSet::default();
    rewrite_computation(module, module.entry, |b, inst, operands| {
        let (Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) | Op::Concatenate { .. }) = inst.op
        else {
            return None;
        };
        let narrow_weight = |&id: &InstId| {
            let source = widens(b, id).then(|| b[id].operands[0])?;
            (is_weight(&b[source].op) || rearranged_weights.contains(&source)).then_some(source)
        };
        let sources: Vec<InstId> = operands.iter().map(narrow_weight).collect::<Option<_>>()?;
        let (narrow, shape) = (b.ty(sources[0]), inst.shape.array());
        if sources.iter().any(|&source| b.ty(source) != narrow) {
            return None;
        }
        let rearranged = b.push(inst.op.clone(), &sources, shape.with_type(narrow));
        rearranged_weights.insert(rearranged);
        Some(b.convert(rearranged, shape.ty))
    });
}
