//! The arrays of one call of an entry. With ranges, they depend on the shapes of its arguments.

use super::backend::Selection;
use super::sharding::{Sharding, Shardings};
use crate::array::ArrayShape;
use crate::artifact::{Entry, Ranges, Signature, is_symbolic};
use anyhow::Result;
use std::sync::Arc;

pub struct Prototype {
    pub selection: Selection,
    /// With the global shapes.
    pub signature: Signature,
    pub shardings: Shardings,
}

impl Prototype {
    /// Of the entry at that position. With ranges, it has the greatest shapes and no sizes.
    pub fn of(position: usize, entry: &Entry) -> Self {
        let selection = Selection { entry: position, sizes: Vec::new() };
        Self { selection, signature: entry.global_signature(), shardings: Shardings::of(entry) }
    }

    /// For an entry with these `ranges`, that of a call with arguments of these shapes, one for each parameter.
    pub fn sized<'a>(&self, ranges: &Ranges, shapes: impl Iterator<Item = &'a ArrayShape>) -> Result<Self> {
        let sizes = ranges.sizes_for(&self.signature, shapes)?;
        let (signature, mut shardings) = (ranges.signature_at(&self.signature, &sizes), self.shardings.clone());
        let all = shardings.parameters.iter_mut().chain(&mut shardings.results);
        for (sharding, array) in all.zip(signature.spaces()).filter(|&(_, array)| is_symbolic(ranges.sizes_of(array))) {
            *sharding = Arc::new(Sharding::replicated(signature.shape_of(array).expect("one of its arrays").clone()));
        }
        Ok(Self { selection: Selection { entry: self.selection.entry, sizes }, signature, shardings })
    }
}
