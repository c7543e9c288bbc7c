//! Puts the channels last in the arrays between convolutions, so that vectors run along them.
//!
//! Every array is row-major, so a layout is an order of dimensions. A convolution that gains is given its operands
//! transposed, and its result is transposed back. Each operation after it then takes the array from before that
//! transpose, if it can, and moves the transpose on to its own result:
//!
//! ```text
//! conv(relu(conv(x)))   ->   back(conv(relu(conv(transpose(x)))))
//! ```
//!
//! So transposes are left only at the ends of a chain, and before what cannot follow, such as a reshape that mixes
//! channels with pixels.

mod convolution;
mod following;
#[cfg(test)]
mod tests;

use super::rewrite::rewrite_computation;
use crate::array::ArrayShape;
use crate::hlo::indexing::{inverse, other_dims, pick};
use crate::hlo::{Builder, InstId, Module, Op};
use crate::machine::Machine;
use rustc_hash::FxHashMap;

pub fn assign_layouts(module: &mut Module, machine: &Machine) {
    for id in module.post_order() {
        let chosen = convolution::worth_changing(&module[id], machine);
        if chosen.is_empty() {
            continue;
        }
        let (mut layouts, mut ids) = (Layouts::default(), module[id].ids());
        rewrite_computation(module, id, |b, inst, operands| match (&inst.op, chosen.contains(&ids.next()?)) {
            (Op::Convolution(spec), true) => Some(layouts.convolve(b, spec, inst.shape.array(), operands)),
            _ => layouts.follow(b, inst, operands),
        });
    }
}

/// An array with its dimensions in another order: dimension `i` of `value` is the array's `order[i]`.
#[derive(Clone)]
struct Reordered {
    value: InstId,
    order: Vec<usize>,
}

/// The arrays that are at hand in another order.
#[derive(Default)]
struct Layouts(FxHashMap<InstId, Reordered>);

impl Layouts {
    /// An array with its dimensions in `order`.
    fn in_order(&self, b: &mut Builder, array: InstId, order: &[usize]) -> InstId {
        let (source, permutation) = match self.0.get(&array) {
            Some(known) => (known.value, pick(&inverse(&known.order), order)),
            None => (array, order.to_vec()),
        };
        if permutation.is_sorted() {
            return source;
        }
        let Op::Broadcast { dims } = &b[source].op else { return b.transpose(source, &permutation) };
        let (operand, dims) = (b[source].operands[0], pick(&inverse(&permutation), dims));
        b.push(Op::Broadcast { dims }, &[operand], reordered_shape(b.array(source), &permutation))
    }

    /// The array that `value` is a reordering of.
    fn restore(&mut self, b: &mut Builder, value: InstId, order: Vec<usize>) -> InstId {
        if order.is_sorted() {
            return value;
        }
        let array = b.push(
            Op::Transpose { permutation: inverse(&order) },
            &[value],
            reordered_shape(b.array(value), &inverse(&order)),
        );
        self.0.insert(array, Reordered { value, order });
        array
    }
}

/// The order that puts some dimensions last, and keeps the others as they are.
fn with_last(rank: usize, last: &[usize]) -> Vec<usize> {
    [&other_dims(rank, last)[..], last].concat()
}

fn reordered_shape(shape: &ArrayShape, order: &[usize]) -> ArrayShape {
    ArrayShape::new(shape.ty, pick(&shape.dims, order))
}
