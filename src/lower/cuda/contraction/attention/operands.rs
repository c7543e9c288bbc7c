//! An operand of one of a sweep's dots, with its elements numbered as the sweep numbers batches, rows and keys.

use crate::hlo::{Axis, FirstDot, LastDot, Operand, Sweep};
use crate::index::Expr;
use crate::lower::Fusion;
use crate::lower::cuda::contraction::axes::OperandAxes;
use crate::lower::product::{Product, Side};
use std::rc::Rc;

/// From a batch, a row or column, and a position along K, to an index of the operand.
pub type IndexMap<'a> = dyn Fn(&OperandAxes<Expr>) -> Vec<Expr> + 'a;

pub struct SweepOperand<'a> {
    pub product: Product<'a>,
    pub side: Side,
    pub sizes: OperandAxes<i64>,
    pub index: Rc<IndexMap<'a>>,
}

impl<'a> SweepOperand<'a> {
    /// The queries or the keys.
    pub fn of_first(fusion: Fusion<'a>, sweep: &'a Sweep<'a>, first: &'a FirstDot, operand: Operand) -> Self {
        let (product, is_keys) = (Product::new(fusion, first.dot.clone()), operand == first.keys);
        let free = sweep.size(if is_keys { Axis::Keys } else { Axis::Rows });
        let sizes = OperandAxes { batch: sweep.size(Axis::Batch), free, k: product.k() };
        let index = Rc::new(move |at: &OperandAxes<Expr>| {
            let unused = Expr::from(0);
            let (row, key) = if is_keys { (&unused, &at.free) } else { (&at.free, &unused) };
            sweep.index_at(&first.factors[operand], [&at.batch, row, key], &at.k)
        });
        Self { product, side: side_of(operand), sizes, index }
    }

    /// The values.
    pub fn of_last(fusion: Fusion<'a>, sweep: &'a Sweep<'a>, last: &'a LastDot) -> Self {
        let sizes = OperandAxes { batch: sweep.size(Axis::Batch), free: last.width(), k: sweep.size(Axis::Keys) };
        let index = Rc::new(|at: &OperandAxes<Expr>| {
            sweep.index_at(&last.value_index, [&at.batch, &0.into(), &at.k], &at.free)
        });
        Self { product: Product::new(fusion, last.dot.clone()), side: side_of(last.values), sizes, index }
    }
}

fn side_of(operand: Operand) -> Side {
    if operand == Operand::Lhs { Side::M } else { Side::N }
}
