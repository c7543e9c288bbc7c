//! A sort of one or more arrays along an axis, seen as `rows` independent rows of `length` elements.

use crate::array::ElementType;
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{CompareOrder, Computation, Direction, Inst, Op};
use crate::index::{Expr, delinearize, linearize};
use crate::kernel::{BufferId, Builder, Predicate, Value};
use crate::lower::Fusion;
use crate::lower::element::{Elements, call, load, store};
use crate::lower::extent::Extent;

/// One of the two sorted runs that a merge takes from.
#[derive(Clone, Copy)]
pub struct MergeInput<'v> {
    /// Its next position, and the one past its last.
    pub head: Value,
    pub end: Value,
    /// The element of each array at `head`.
    pub element: &'v [Value],
}

/// Every sort here is stable. An element is a value from each array.
pub struct Sort<'a> {
    pub fusion: Fusion<'a>,
    pub types: Vec<ElementType>,
    pub rows: i64,
    pub length: i64,
    root: &'a Inst,
    dims: &'a [i64],
    dim: usize,
    pub comparator: &'a Computation,
}

impl<'a> Sort<'a> {
    pub fn of(fusion: Fusion<'a>) -> Self {
        let root = &fusion.computation[fusion.computation.root];
        let Op::Sort { dim, comparator, .. } = root.op else { unreachable!("the root is a sort") };
        let arrays = root.shape.arrays();
        let (types, dims) = (arrays.iter().map(|shape| shape.ty).collect(), &arrays[0].dims);
        let rows = arrays[0].element_count() / dims[dim];
        Self { fusion, types, rows, length: dims[dim], root, dims, dim, comparator: &fusion.module[comparator] }
    }

    pub fn needed_rows(&self) -> Extent {
        Extent::of_rows(self.dims, self.dim, &self.fusion.limits.outputs)
    }

    fn index(&self, row: &Expr, position: &Expr) -> Vec<Expr> {
        let others = other_dims(self.dims.len(), &[self.dim]);
        let mut index = delinearize(row, &pick(self.dims, &others));
        index.insert(self.dim, position.clone());
        index
    }

    /// Where an element of a row lies in the outputs.
    pub fn offset(&self, row: &Expr, position: &Expr) -> Expr {
        linearize(&self.index(row, position), self.dims)
    }

    /// An element of each operand, before sorting.
    pub fn unsorted(&self, e: &mut Elements, b: &mut Builder, row: &Expr, position: &Expr) -> Vec<Value> {
        self.root.operands.iter().map(|&operand| e.value(b, operand, &self.index(row, position))).collect()
    }

    pub fn is_less(&self, b: &mut Builder, lhs: &[Value], rhs: &[Value]) -> Value {
        let arguments: Vec<Value> = lhs.iter().zip(rhs).flat_map(|(&lhs, &rhs)| [lhs, rhs]).collect();
        call(b, self.comparator, &arguments)[0]
    }

    /// One step of a stable merge: whether the next element is the right run's, and that element.
    pub fn take_next(&self, b: &mut Builder, left: MergeInput, right: MergeInput) -> (Value, Vec<Value>) {
        let right_is_less = self.is_less(b, right.element, left.element);
        let left_is_done = b.compare(Predicate::Eq, left.head, left.end);
        let (prefers_right, right_remains) =
            (b.or(right_is_less, left_is_done), b.compare(Predicate::Lt, right.head, right.end));
        let takes_right = b.and(prefers_right, right_remains);
        (takes_right, b.select_all(takes_right, right.element, left.element))
    }

    pub fn load(&self, b: &mut Builder, buffers: &[BufferId], offset: &Expr) -> Vec<Value> {
        buffers.iter().zip(&self.types).map(|(&buffer, &ty)| load(b, buffer, ty, offset)).collect()
    }

    pub fn store(&self, b: &mut Builder, buffers: &[BufferId], offset: &Expr, values: &[Value]) {
        for ((&buffer, &ty), &value) in buffers.iter().zip(&self.types).zip(values) {
            store(b, buffer, ty, offset, value);
        }
    }

    /// Whether the comparator is free of the float comparisons in which a NaN is neither before nor after.
    pub fn is_consistent(&self) -> bool {
        self.comparator.insts.iter().all(|inst| match inst.op {
            Op::Compare { direction: Direction::Eq | Direction::Ne, .. } => true,
            Op::Compare { order, .. } => {
                order == CompareOrder::Total || !self.comparator.array(inst.operands[0]).ty.is_float()
            }
            _ => true,
        })
    }

    /// How many times runs must be merged, from runs of one element.
    pub fn passes(&self) -> i64 {
        (self.length as u64).next_power_of_two().ilog2().into()
    }
}
