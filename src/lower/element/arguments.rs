//! A kernel's arguments, and which of them may share memory.

use crate::array::{ArrayShape, ElementType};
use crate::index::Expr;
use crate::kernel::{Access, BufferId, Builder};
use crate::lower::math::memory_prim;
use crate::lower::{Argument, Fusion, Launch, Lowered};

/// The fusion's operands, less those that it updates in place, then its outputs, and then any sizes of symbolic dimensions.
///
/// An output may take the memory of an operand of its size if the kernel reads that only *in step*: at the very
/// position that it is about to write.
pub struct Arguments {
    /// For each operand. One that is updated in place is its output.
    pub operands: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub sizes: Option<BufferId>,
    /// The row-major position that is being written.
    pub position: Option<Expr>,
    /// For each operand, whether it has been read at any other position.
    read_out_of_step: Vec<bool>,
}

impl Arguments {
    pub fn declare(fusion: Fusion, b: &mut Builder) -> Self {
        let mut argument = |shape: &ArrayShape, written| {
            b.argument(memory_prim(shape.ty), shape.element_count(), Access { written, may_alias: false })
        };
        let (computation, updated) = (fusion.computation, fusion.updated_count());
        let read: Vec<BufferId> =
            computation.parameter_shapes().skip(updated).map(|shape| argument(shape.array(), false)).collect();
        let outputs: Vec<BufferId> =
            computation.result_shape().arrays().into_iter().map(|shape| argument(shape, true)).collect();
        let sizes = ArrayShape::new(ElementType::S32, [fusion.dimensions.len() as i64]);
        let sizes = (!fusion.dimensions.is_empty()).then(|| argument(&sizes, false));
        let operands = [&outputs[..updated], &read].concat();
        Self { read_out_of_step: vec![false; operands.len()], operands, outputs, sizes, position: None }
    }

    /// The buffer of an operand, to be read at `offset`, or else anywhere.
    pub fn read(&mut self, operand: usize, offset: Option<&Expr>) -> BufferId {
        self.read_out_of_step[operand] |= offset.is_none() || self.position.as_ref() != offset;
        self.operands[operand]
    }

    pub fn finish(self, fusion: Fusion, b: Builder) -> Lowered {
        let (computation, updated) = (fusion.computation, fusion.updated_count());
        let mut kernel = b.finish();
        let mut may_share = Vec::new();
        for (output, stored) in computation.result_shape().arrays().into_iter().enumerate().skip(updated) {
            for (operand, read) in computation.parameter_shapes().map(|shape| shape.array()).enumerate() {
                if !self.read_out_of_step[operand]
                    && read.ty.bytes() == stored.ty.bytes()
                    && read.byte_size() == stored.byte_size()
                {
                    may_share.push((output, operand));
                    kernel.arguments[operand].may_alias = true;
                    kernel.arguments[self.operands.len() + output].may_alias = true;
                }
            }
        }
        let operands = (updated..self.operands.len()).map(Argument::Operand);
        let outputs = (0..self.outputs.len()).map(Argument::Output);
        let arguments = operands.chain(outputs).chain(self.sizes.map(|_| Argument::Sizes)).collect();
        Lowered { launches: vec![Launch { kernel, arguments }], updated, may_share, ..Lowered::default() }
    }
}
