//! Builds the instructions of one block of an attention.

use super::region::{Cut, Part, Region};
use crate::array::{ArrayShape, ElementType, row_major_strides};
use crate::hlo::{BinaryOp, Builder, Computation, InstId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The parts of a region's values for one block, as they are built.
pub struct Block<'a> {
    pub old: &'a Computation,
    pub region: &'a Region,
    pub trip: InstId,
    pub inputs: Vec<InstId>,
    /// The start and length of the chunk of keys that is being worked on.
    pub chunk: Option<(InstId, i64)>,
    pub parts: BTreeMap<&'a Part, InstId>,
    wholes: FxHashMap<InstId, InstId>,
    offsets: Vec<InstId>,
    zero: InstId,
}

impl<'a> Block<'a> {
    pub fn new(b: &mut Builder, old: &'a Computation, region: &'a Region, trip: InstId, inputs: &[InstId]) -> Self {
        let mut wholes: FxHashMap<InstId, InstId> = region.inputs.iter().copied().zip(inputs.to_vec()).collect();
        for &id in &region.remade {
            let operands: Vec<InstId> = old[id].operands.iter().map(|operand| wholes[operand]).collect();
            wholes.insert(id, b.push(old[id].op.clone(), &operands, old[id].shape.clone()));
        }
        let strides = row_major_strides(&Vec::from_iter(region.cuts.iter().map(|cut| cut.count)));
        let number = b.convert(trip, ElementType::S64);
        let offset = |(cut, stride): (&Cut, i64)| {
            let steps = [(BinaryOp::Divide, stride), (BinaryOp::Remainder, cut.count), (BinaryOp::Multiply, cut.block)];
            b.integer_steps(number, &steps)
        };
        let offsets = region.cuts.iter().zip(strides).map(offset).collect();
        let zero = b.int(ElementType::S64, 0);
        Self { old, region, trip, inputs: inputs.to_vec(), chunk: None, parts: BTreeMap::new(), wholes, offsets, zero }
    }

    pub fn shape(&self, part: &Part) -> ArrayShape {
        let mut shape = self.old.array(part.id).clone();
        for (dim, cut) in part.dims.iter().zip(&self.region.cuts) {
            dim.iter().for_each(|&dim| shape.dims[dim] = cut.block);
        }
        part.key_dim.zip(self.chunk).into_iter().for_each(|(dim, (_, length))| shape.dims[dim] = length);
        shape
    }

    pub fn starts(&self, part: &Part) -> Vec<InstId> {
        let mut starts = vec![self.zero; self.old.array(part.id).rank()];
        for (dim, &offset) in part.dims.iter().zip(&self.offsets) {
            dim.iter().for_each(|&dim| starts[dim] = offset);
        }
        part.key_dim.zip(self.chunk).into_iter().for_each(|(dim, (start, _))| starts[dim] = start);
        starts
    }

    /// Builds all that comes before `wanted` and is not in `parts` yet, and gives its operands.
    pub fn operands_of(&mut self, b: &mut Builder, wanted: &Part) -> Vec<InstId> {
        for (part, operands) in self.region.inside.range(..wanted) {
            if !self.parts.contains_key(part) {
                b.origin = Arc::clone(&self.old[part.id].origin);
                let operands: Vec<InstId> = operands.iter().map(|operand| self.read(b, operand)).collect();
                self.parts.insert(part, b.push(self.old[part.id].op.clone(), &operands, self.shape(part)));
            }
        }
        b.origin = Arc::clone(&self.old[wanted.id].origin);
        self.region.inside[wanted].iter().map(|operand| self.read(b, operand)).collect()
    }

    /// A part that has been built, or a slice of a value from outside the region.
    pub fn read(&mut self, b: &mut Builder, part: &'a Part) -> InstId {
        let (shape, starts) = (self.shape(part), self.starts(part));
        *self.parts.entry(part).or_insert_with(|| match self.wholes[&part.id] {
            whole if shape == *b.array(whole) => whole,
            whole => b.dynamic_slice(whole, &starts, &shape.dims),
        })
    }
}
