//! Elements that are an operand's memory as it is, which a kernel can copy without computing them.

use super::Elements;
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{Computation, InstId, Op, ops};
use crate::index::{Expr, linearize};
use crate::kernel::{BufferId, Builder};

/// Whether a value is an operand of the fusion, seen through views and dynamic slices.
pub fn is_in_memory(computation: &Computation, id: InstId) -> bool {
    match computation[id].op {
        Op::Parameter(_) => true,
        Op::DynamicSlice | ops!(View) => is_in_memory(computation, computation[id].operands[0]),
        _ => false,
    }
}

impl Elements<'_> {
    /// The buffer and offset of an element of a value that [`is_in_memory`]. Only scalars are loaded to find them, so `index` may be out of bounds.
    pub fn location(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Option<(BufferId, Expr)> {
        let (computation, inst) = (self.fusion.computation, &self.fusion.computation[id]);
        let dims = &inst.shape.array().dims;
        if let Op::Parameter(number) = inst.op {
            return Some((self.arguments.read(number, None), linearize(index, dims)));
        }
        let (&operand, starts) = inst.operands.split_first()?;
        let whole = &computation[operand].shape.as_array()?.dims;
        let source = match inst.op {
            Op::DynamicSlice => self.offset_by_starts(b, starts, whole, dims, index),
            _ => rearranged_index(inst, whole, index)?,
        };
        self.location(b, operand, &source)
    }
}
