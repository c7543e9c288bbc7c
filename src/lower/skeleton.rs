//! What a fusion does at each point of its loops, for a target to schedule.

use super::Fusion;
use super::access::Accesses;
use super::element::{Combiner, Elements, call, load, store};
use super::summation::Blocks;
use crate::array::ElementType;
use crate::hlo::indexing::{other_dims, pick, place};
use crate::hlo::{CompareOrder, Computation, Cumulative, Direction, Inst, InstId, Op, ScatterSpec};
use crate::index::{Expr, delinearize, linearize, reshape};
use crate::kernel::{BufferId, Builder, Predicate, Value};

/// A nest of loops: over the outputs of a map, or the update of a `dynamic-update-slice` or `scatter`.
pub struct Loops<'a> {
    pub fusion: Fusion<'a>,
    pub dims: Vec<i64>,
    /// For each dimension, whether its steps may touch the same memory, and so must run in order.
    pub is_ordered: Vec<bool>,
    /// Lanes may run along this dimension and those after it.
    pub first_vector_dim: usize,
}

impl<'a> Loops<'a> {
    pub fn of(fusion: Fusion<'a>) -> Self {
        let computation = fusion.computation;
        let root = &computation[computation.root];
        let dims = match &root.op {
            Op::Scatter(spec) => return Self::of_scatter(fusion, root, spec),
            Op::DynamicUpdateSlice => &computation.array(root.operands[1]).dims,
            _ => &root.shape.arrays()[0].dims,
        };
        Self { fusion, dims: dims.clone(), is_ordered: vec![false; dims.len()], first_vector_dim: 0 }
    }

    /// The loops go through the windows, and then through the elements of each.
    fn of_scatter(fusion: Fusion<'a>, root: &Inst, spec: &ScatterSpec) -> Self {
        let (indexing, count) = (&spec.indexing, root.operands.len() / 2);
        let [operand, indices, updates] =
            [0, count, count + 1].map(|number| fusion.computation.array(root.operands[number]));
        let index_dims = other_dims(indices.rank(), &[indexing.index_vector_dim]);
        let may_repeat = index_dims.iter().map(|dim| !indexing.indices_batch_dims.contains(dim));
        let may_overlap =
            indexing.operand_window_dims(operand.rank()).into_iter().map(|dim| indexing.indexed_dims.contains(&dim));
        let dims = pick(&updates.dims, &scatter_order(spec, updates.rank()));
        // Distinct starts can still give windows that overlap.
        let windows_overlap =
            may_overlap.clone().zip(&dims[index_dims.len()..]).any(|(indexed, &size)| indexed && size > 1);
        let is_ordered = may_repeat
            .chain(may_overlap)
            .map(|may_collide| may_collide && (windows_overlap || !spec.unique_indices))
            .collect();
        Self { fusion, dims, is_ordered, first_vector_dim: index_dims.len() }
    }

    pub fn body(&self, e: &mut Elements, b: &mut Builder, index: &[Expr]) {
        let computation = self.fusion.computation;
        let root = &computation[computation.root];
        match &root.op {
            Op::Scatter(spec) => self.scatter(e, b, root, spec, index),
            _ => e.store_outputs(b, index, &self.dims, None),
        }
    }

    /// Notes what [`Self::body`] loads from the fusion's operands.
    pub fn follow(&self, accesses: &mut Accesses, index: &[Expr]) {
        let computation = self.fusion.computation;
        let root = &computation[computation.root];
        match &root.op {
            Op::Scatter(spec) => {
                let (whole, (indices, updates)) = (&root.shape.arrays()[0].dims, scatter_inputs(root));
                let index = place(index.len(), [(scatter_order(spec, index.len()), index)]);
                let window = spec.indexing.window_sizes(whole.len(), &computation.array(updates[0]).dims);
                accesses.starts(&spec.indexing, indices, whole, &window, &index);
                accesses.follow_all(updates, &index);
            }
            Op::DynamicUpdateSlice => {
                accesses.offset_by_starts(&root.operands[2..], &root.shape.array().dims, &self.dims, index);
                accesses.follow(root.operands[1], index);
            }
            _ => computation.outputs().iter().for_each(|&output| {
                accesses.follow(output, &reshape(index, &self.dims, &computation[output].shape.arrays()[0].dims));
            }),
        }
    }

    /// The offset that an element of a scatter's updates goes to, and whether its window is within bounds.
    pub fn scatter_target(&self, e: &mut Elements, b: &mut Builder, index: &[Expr]) -> (Expr, Value) {
        let root = &self.fusion.computation[self.fusion.computation.root];
        let Op::Scatter(spec) = &root.op else { unreachable!("the root is a scatter") };
        let (computation, indexing, outputs) = (self.fusion.computation, &spec.indexing, root.shape.arrays());
        let (indices, updates) = scatter_inputs(root);
        let (whole, indices_rank) = (&outputs[0].dims, computation.array(indices).rank());
        let index = place(index.len(), [(scatter_order(spec, index.len()), index)]);
        let window = indexing.window_sizes(whole.len(), &computation.array(updates[0]).dims);
        let (mut starts, mut inside) = (Vec::new(), b.boolean(true));
        for (component, &dim) in indexing.indexed_dims.iter().enumerate() {
            let (start, fits) = e.clamped_start(
                b,
                indices,
                &indexing.start_index(indices_rank, &index, component),
                whole[dim] - window[dim],
            );
            starts.push(start);
            inside = b.and(fits, inside);
        }
        (linearize(&indexing.operand_index(whole.len(), indices_rank, &index, &starts), whole), inside)
    }

    fn scatter(&self, e: &mut Elements, b: &mut Builder, root: &Inst, spec: &ScatterSpec, index: &[Expr]) {
        let ((offset, inside), outputs) = (self.scatter_target(e, b, index), root.shape.arrays());
        let (_, updates) = scatter_inputs(root);
        let index = place(index.len(), [(scatter_order(spec, index.len()), index)]);
        b.when(inside, |b| {
            let mut arguments: Vec<Value> = outputs
                .iter()
                .enumerate()
                .map(|(number, shape)| load(b, e.output(number), shape.ty, &offset))
                .collect();
            arguments.extend(updates.iter().map(|&update| e.value(b, update, &index)));
            for (number, value) in call(b, &self.fusion.module[spec.combiner], &arguments).into_iter().enumerate() {
                store(b, e.output(number), outputs[number].ty, &offset, value);
            }
        });
    }
}

/// A scatter's indices and its updates.
fn scatter_inputs(scatter: &Inst) -> (InstId, &[InstId]) {
    let count = scatter.operands.len() / 2;
    (scatter.operands[count], &scatter.operands[count + 1..])
}

fn scatter_order(spec: &ScatterSpec, updates_rank: usize) -> Vec<usize> {
    [other_dims(updates_rank, &spec.indexing.window_dims), spec.indexing.window_dims.clone()].concat()
}

/// Rows to be sorted, each on its own. Every sort here is stable.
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

    fn index(&self, row: &Expr, place: &Expr) -> Vec<Expr> {
        let others = other_dims(self.dims.len(), &[self.dim]);
        let mut index = delinearize(row, &pick(self.dims, &others));
        index.insert(self.dim, place.clone());
        index
    }

    /// Where an element of a row lies in the outputs.
    pub fn offset(&self, row: &Expr, place: &Expr) -> Expr {
        linearize(&self.index(row, place), self.dims)
    }

    /// An element of each operand, before sorting.
    pub fn unsorted(&self, e: &mut Elements, b: &mut Builder, row: &Expr, place: &Expr) -> Vec<Value> {
        self.root.operands.iter().map(|&operand| e.value(b, operand, &self.index(row, place))).collect()
    }

    pub fn is_less(&self, b: &mut Builder, lhs: &[Value], rhs: &[Value]) -> Value {
        let arguments: Vec<Value> = lhs.iter().zip(rhs).flat_map(|(&lhs, &rhs)| [lhs, rhs]).collect();
        call(b, self.comparator, &arguments)[0]
    }

    /// A step of a stable merge, given where two runs are at and where they end: whether the right one goes next, and its element or the left's.
    pub fn take_next(
        &self,
        b: &mut Builder,
        heads: [Value; 2],
        ends: [Value; 2],
        [left, right]: [&[Value]; 2],
    ) -> (Value, Vec<Value>) {
        let (right_is_less, left_is_done) = (self.is_less(b, right, left), b.compare(Predicate::Eq, heads[0], ends[0]));
        let (prefers_right, right_remains) =
            (b.or(right_is_less, left_is_done), b.compare(Predicate::Lt, heads[1], ends[1]));
        let takes_right = b.and(prefers_right, right_remains);
        (takes_right, right.iter().zip(left).map(|(&right, &left)| b.select(takes_right, right, left)).collect())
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

/// A cumulative reduction. The arrays are taken as [outer, length, columns], with the axis in the middle.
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

    pub fn index(&self, outer: &Expr, place: Expr, column: &Expr) -> Vec<Expr> {
        [delinearize(outer, self.outer_dims), vec![place], delinearize(column, self.column_dims)].concat()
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
