//! A cumulative reduction. The arrays are taken as [outer, length, columns], with the scanned axis in the middle:
//!
//! ```text
//! for each outer, column               each pair is a *line*, independent of the others
//!   total = initial value
//!   for each position                  backwards, if it is reversed
//!     total = combine(total, input[outer, position, column])
//!     output[outer, position, column] = total
//! ```

use crate::array::ElementType;
use crate::hlo::{Cumulative, InstId, Op};
use crate::index::{Expr, delinearize, linearize};
use crate::kernel::{Builder, Value};
use crate::lower::Fusion;
use crate::lower::element::{Combiner, Elements, store};
use crate::lower::summation::Blocks;

pub struct Scan<'a> {
    pub fusion: Fusion<'a>,
    pub inputs: &'a [InstId],
    pub inits: &'a [InstId],
    pub types: Vec<ElementType>,
    pub combiner: Combiner<'a>,
    pub reverse: bool,
    pub outer_dims: &'a [i64],
    pub length: i64,
    pub column_dims: &'a [i64],
    pub dims: &'a [i64],
}

impl<'a> Scan<'a> {
    pub fn of(fusion: Fusion<'a>) -> Self {
        let root = &fusion.computation[fusion.computation.root];
        let Cumulative { dim, reverse } =
            Cumulative::scanned(fusion.computation, fusion.computation.root).expect("the root is a scan");
        let Op::ReduceWindow { combiner, .. } = root.op else { unreachable!("the root is a reduce-window") };
        let (inputs, inits) = root.operands.split_at(root.operands.len() / 2);
        let dims = &fusion.computation.array(inputs[0]).dims;
        Self {
            fusion,
            inputs,
            inits,
            types: root.shape.arrays().iter().map(|array| array.ty).collect(),
            combiner: Combiner::of(&fusion.module[combiner]),
            reverse,
            outer_dims: &dims[..dim],
            length: dims[dim],
            column_dims: &dims[dim + 1..],
            dims,
        }
    }

    pub fn index(&self, outer: &Expr, position: Expr, column: &Expr) -> Vec<Expr> {
        [delinearize(outer, self.outer_dims), vec![position], delinearize(column, self.column_dims)].concat()
    }

    /// Combines what was scanned before with what comes next, in the order that they have in the array.
    pub fn extend(&self, b: &mut Builder, before: &[Value], next: &[Value]) -> Vec<Value> {
        if self.reverse { self.combiner.merge(b, next, before) } else { self.combiner.merge(b, before, next) }
    }

    /// How a line that takes so many steps is summed.
    pub fn blocks(&self, steps: i64) -> Blocks {
        Blocks::of(steps, self.combiner.roundings())
    }

    /// Takes `next` into the [running state](Blocks::running_state) of a line.
    pub fn advance(&self, b: &mut Builder, blocks: Blocks, step: &Expr, state: &[Value], next: &[Value]) -> Vec<Value> {
        blocks.running_step(b, step, state, next, &|b, before, next| self.extend(b, before, next))
    }

    /// All that has been scanned so far, in the running state of a line.
    pub fn total<'v>(&self, state: &'v [Value]) -> &'v [Value] {
        &state[..self.types.len()]
    }

    pub fn store(&self, e: &Elements, b: &mut Builder, index: &[Expr], partial: &[Value]) {
        for (number, value) in self.combiner.round(b, self.types.iter().copied(), partial).into_iter().enumerate() {
            store(b, e.output(number), self.types[number], &linearize(index, self.dims), value);
        }
    }
}
