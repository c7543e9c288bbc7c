//! Rewrites windows over a dilated input as dense ones, so that no work is done on the holes between its elements.
//!
//! Transposed convolutions have such an input, and so do the gradients of strided convolutions and of average pools.

mod convolution;
mod phases;
mod reduce_window;

use super::rewrite::rewrite_module;
use crate::hlo::{Module, Op};

/// Below this many terms, holes included, launching the phases and interleaving them takes what they save.
const FEWEST_TERMS: i64 = 1 << 17;

pub fn split_phases(module: &mut Module) {
    rewrite_module(module, |b, inst, operands| match &inst.op {
        Op::Convolution(spec) if spec.window.iter().any(|dim| dim.base_dilation > 1) => {
            let result = inst.shape.array();
            let terms = b.array(operands[1]).element_count() / result.dims[spec.output.feature].max(1);
            let pays = result.element_count().saturating_mul(terms) >= FEWEST_TERMS;
            pays.then(|| convolution::in_phases(b, spec, operands[0], operands[1], result))
        }
        Op::ReduceWindow { window, combiner } => {
            let result = inst.shape.arrays()[0];
            let terms = window.iter().fold(result.element_count(), |terms, dim| terms.saturating_mul(dim.size));
            (terms >= FEWEST_TERMS).then(|| reduce_window::in_phases(b, window, *combiner, operands, &inst.shape))?
        }
        _ => None,
    });
}

#[cfg(test)]
mod tests;
