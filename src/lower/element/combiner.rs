//! How two partial results of a reduction become one.
//!
//! A plain combiner is commutative, so lanes and threads may take its terms in any order. A custom one need only be
//! associative: that of `argmax` prefers its left side when both are NaN. So its terms stay in order.

use super::scalar::call_in_types;
use crate::array::ElementType;
use crate::hlo::{BinaryOp, Computation, Op, PlainCombiner, accumulating_types, computes_floats};
use crate::kernel::{Builder, Value};
use crate::lower::math;

#[derive(Clone, Copy)]
pub enum Combiner<'a> {
    /// In a type that is its own accumulator.
    Plain(BinaryOp, ElementType),
    Custom(&'a Computation),
}

impl<'a> Combiner<'a> {
    pub fn of(callee: &'a Computation) -> Self {
        match PlainCombiner::of(callee) {
            Some(plain) => Self::Plain(plain.0, callee.array(callee.root).ty.accumulator()),
            None => Self::Custom(callee),
        }
    }

    pub fn is_plain(self) -> bool {
        matches!(self, Self::Plain(..))
    }

    /// The type of the partial results of elements of type `ty`.
    pub fn wide(self, ty: ElementType) -> ElementType {
        match self {
            Self::Plain(_, wide) => wide,
            Self::Custom(callee) => accumulating_types(callee)(ty),
        }
    }

    /// Finished partial results as elements of these types.
    pub fn round(self, b: &mut Builder, types: impl IntoIterator<Item = ElementType>, partial: &[Value]) -> Vec<Value> {
        types.into_iter().zip(partial).map(|(ty, &value)| math::convert(b, self.wide(ty), ty, value)).collect()
    }

    /// How often a merge may round a partial result: once, or never.
    pub fn roundings(self) -> i64 {
        i64::from(match self {
            Self::Plain(op, ty) => ty.is_float() && matches!(op, BinaryOp::Add | BinaryOp::Multiply),
            Self::Custom(callee) => computes_floats(callee),
        })
    }

    pub fn merge(self, b: &mut Builder, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        match self {
            Self::Plain(op, ty) => vec![math::elementwise(b, &Op::Binary(op), &[ty, ty], ty, &[earlier[0], later[0]])],
            Self::Custom(callee) => call_in_types(b, callee, &[earlier, later].concat(), accumulating_types(callee)),
        }
    }

    /// Merges two vectors whose `lanes` all hold parts of one result. A custom combiner's parts are in order, and stay
    /// so: the two vectors are laid end to end, and each lane takes a pair of neighbours.
    pub fn merge_vectors(self, b: &mut Builder, earlier: &[Value], later: &[Value], lanes: u32) -> Vec<Value> {
        if self.is_plain() || lanes == 1 {
            return self.merge(b, earlier, later);
        }
        let [even, odd] = [0, 1].map(|first| {
            let pick = |(&earlier, &later): (&Value, &Value)| {
                let [earlier, later] = [earlier, later].map(|value| b.splat(value, lanes));
                b.shuffle(earlier, later, (0..lanes).map(|pair| 2 * pair + first))
            };
            Vec::from_iter(earlier.iter().zip(later).map(pick))
        });
        self.merge(b, &even, &odd)
    }

    /// Merges the `lanes` of a vector into one.
    pub fn merge_lanes(self, b: &mut Builder, partial: &[Value], lanes: u32) -> Vec<Value> {
        if lanes == 1 {
            return partial.to_vec();
        }
        let part = |b: &mut Builder, start, count| -> Vec<Value> {
            let take = |&value: &Value| {
                let vector = b.splat(value, lanes);
                b.lane_range(vector, start, count)
            };
            partial.iter().map(take).collect()
        };
        let (low, high) = (part(b, 0, lanes / 2), part(b, lanes / 2, lanes / 2));
        let halved = self.merge_vectors(b, &low, &high, lanes / 2);
        let merged = self.merge_lanes(b, &halved, lanes / 2);
        if lanes.is_multiple_of(2) {
            return merged;
        }
        let last = part(b, lanes - 1, 1);
        self.merge(b, &merged, &last)
    }
}
