//! Taking nested tuples apart and putting them together.

use super::Builder;
use crate::array::{ArrayShape, Shape};
use crate::hlo::{InstId, Op};

impl Builder<'_> {
    /// The arrays and tokens within a value, depth first.
    pub fn leaves(&mut self, value: InstId) -> Vec<InstId> {
        match self[value].shape {
            Shape::Tuple(_) => self.elements(value).into_iter().flat_map(|element| self.leaves(element)).collect(),
            Shape::Array(_) | Shape::Token => vec![value],
        }
    }

    /// The inverse of `leaves`: tuples nested as in `shape`, around as many of `leaves` as it needs.
    pub fn nest(&mut self, shape: &Shape, leaves: &mut impl Iterator<Item = InstId>) -> InstId {
        match shape {
            Shape::Tuple(shapes) => {
                let elements: Vec<InstId> = shapes.iter().map(|shape| self.nest(shape, leaves)).collect();
                self.tuple(&elements)
            }
            Shape::Array(_) | Shape::Token => leaves.next().expect("a value for each leaf"),
        }
    }

    /// The arrays within a value, depth first.
    pub fn arrays(&mut self, value: InstId) -> Vec<InstId> {
        self.leaves(value).into_iter().filter(|&leaf| self[leaf].shape != Shape::Token).collect()
    }

    /// The inverse of `arrays`. Tokens carry nothing, so they are made afresh.
    pub fn nest_arrays(&mut self, shape: &Shape, arrays: &mut impl Iterator<Item = InstId>) -> InstId {
        let leaf = |shape: &Shape| match shape {
            Shape::Token => self.push(Op::AfterAll, &[], Shape::Token),
            _ => arrays.next().expect("a value for each array"),
        };
        let leaves = Vec::from_iter(shape.leaves().into_iter().map(leaf));
        self.nest(shape, &mut leaves.into_iter())
    }

    /// A value of this shape whose every array is zero.
    pub fn zeros(&mut self, shape: &Shape) -> InstId {
        let arrays = Vec::from_iter(shape.arrays().into_iter().map(|array| self.full(array, 0.0)));
        self.nest_arrays(shape, &mut arrays.into_iter())
    }

    /// Replaces whatever `value` holds in the place of each array of `shape`.
    pub fn map_arrays(
        &mut self,
        value: InstId,
        shape: &Shape,
        replace: &mut impl FnMut(&mut Self, InstId, &ArrayShape) -> InstId,
    ) -> InstId {
        match shape {
            Shape::Tuple(shapes) => {
                let elements: Vec<InstId> = std::iter::zip(self.elements(value), shapes)
                    .map(|(element, shape)| self.map_arrays(element, shape, replace))
                    .collect();
                self.tuple(&elements)
            }
            Shape::Array(array) => replace(self, value, array),
            Shape::Token => value,
        }
    }
}
