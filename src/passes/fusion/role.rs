//! How each instruction can take part in a kernel.

use crate::hlo::{Computation, Contraction, Cumulative, InstId, Op, OpClass};
use crate::machine::Machine;
use crate::passes::weights::{is_decoded_weight, is_plain_weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is in no kernel, and takes its operands from memory.
    Outside,
    /// It only changes an index, or is a scalar constant, an iota or a step in decoding a weight.
    Free,
    /// Each element takes a fixed, small amount of work.
    Element,
    /// Each element is a loop.
    Reduction,
    /// A contraction that shapes its kernel, with its operands fused into packing and its users into the epilogue.
    Tiled,
    /// It shapes its kernel and ends it.
    Root,
}

impl Role {
    pub fn of(computation: &Computation, id: InstId, machine: &Machine) -> Self {
        let inst = &computation[id];
        match inst.op.class() {
            OpClass::Plumbing if matches!(&inst.op, Op::Constant(array) if array.element_count() == 1) => Self::Free,
            OpClass::View => Self::Free,
            OpClass::Elementwise if is_decoded_weight(computation, id) => Self::Free,
            OpClass::Indexing if matches!(inst.op, Op::Iota { .. } | Op::Size(_) | Op::DynamicSlice) => Self::Free,
            OpClass::Indexing | OpClass::Elementwise => Self::Element,
            OpClass::Reduction if Cumulative::scanned(computation, id).is_some() => Self::Root,
            // A reduction of several arrays gives a tuple, of which no other element can be made.
            OpClass::Reduction if inst.shape.as_array().is_none() => Self::Root,
            OpClass::Reduction => Self::Reduction,
            OpClass::Contraction if is_tiled(computation, id, machine) => Self::Tiled,
            OpClass::Contraction => Self::Reduction,
            OpClass::Root => Self::Root,
            OpClass::Plumbing | OpClass::Fusion | OpClass::ControlFlow | OpClass::HostCall => Self::Outside,
            OpClass::Call | OpClass::DynamicSize | OpClass::Expanded | OpClass::Collective | OpClass::Barrier => {
                unreachable!("{} is removed before fusion", inst.op.name())
            }
        }
    }
}

/// A few vectors times a weight are tiled whichever way the weight lies, since `prepack` will put it in panels. A loop
/// would read it once for each vector, and in several passes over each panel if a larger product shares it.
fn is_tiled(computation: &Computation, id: InstId, machine: &Machine) -> bool {
    /// A smaller weight may stay in the L2 cache, where a loop for one vector measured quicker than tiles.
    const LEAST_STREAMED_BYTES: usize = 2 << 20;
    let Some(it) = Contraction::of(computation, id) else { return false };
    let is_prepacked = |operand: InstId| {
        let is_worth_it =
            it.sizes().m.min(it.sizes().n) > 1 || computation.array(operand).byte_size() >= LEAST_STREAMED_BYTES;
        if is_plain_weight(computation, operand) && computation.array(operand).ty.bits() > 4 {
            is_worth_it
        } else {
            is_decoded_weight(computation, operand)
        }
    };
    // Products of small integers would have to shuffle their panels.
    let prepacks = machine.skeletons.prepacked_operands && it.accumulator().is_float();
    machine.tiles(&it) || (prepacks && it.tiles_given(is_prepacked).is_some())
}
