//! A nest of loops, whose body is one of these:
//!
//! ```text
//! for each index of the outputs        output[index] = element(index)            maps and reductions
//! for each index of the update         array[start + index] = update(index)      dynamic-update-slice
//! for each window, and index in it     at = starts(window) + index               scatter
//!                                      array[at] = combine(array[at], update(window, index))
//! ```

use crate::array::ArrayShape;
use crate::hlo::indexing::{assemble_index, other_dims, pick};
use crate::hlo::{Inst, InstId, Op, ScatterSpec};
use crate::index::{Expr, linearize, reshape};
use crate::kernel::{Builder, Predicate, Value};
use crate::lower::Fusion;
use crate::lower::element::access::Accesses;
use crate::lower::element::{Elements, call, load, store};
use crate::lower::extent::Extent;

pub struct Loops<'a> {
    pub fusion: Fusion<'a>,
    /// The extent of each loop, the outermost first.
    pub dims: Vec<i64>,
    /// For each loop, the trips that are needed.
    pub extents: Vec<Extent>,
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
        let extents =
            Vec::from_iter(Extent::of_each(dims, &fusion.limits.outputs).iter().flat_map(Extent::without_gaps));
        let dims = Vec::from_iter(extents.iter().map(|extent| extent.total));
        Self { fusion, is_ordered: vec![false; dims.len()], dims, extents, first_vector_dim: 0 }
    }

    /// The loops go through the windows, and then through the elements of each.
    fn of_scatter(fusion: Fusion<'a>, root: &Inst, spec: &ScatterSpec) -> Self {
        let (indexing, (indices, updates)) = (&spec.indexing, scatter_inputs(root));
        let [operand, indices, updates] =
            [root.operands[0], indices, updates[0]].map(|id| fusion.computation.array(id));
        let index_dims = other_dims(indices.rank(), &[indexing.index_vector_dim]);
        let may_repeat = index_dims.iter().map(|dim| !indexing.indices_batch_dims.contains(dim));
        let may_overlap =
            indexing.operand_window_dims(operand.rank()).into_iter().map(|dim| indexing.indexed_dims.contains(&dim));
        let order = scatter_order(spec, updates.rank());
        let (dims, extents) =
            (pick(&updates.dims, &order), pick(&Extent::of_each(&updates.dims, &fusion.limits.outputs), &order));
        // Distinct starts can still give windows that overlap.
        let windows_overlap =
            may_overlap.clone().zip(&dims[index_dims.len()..]).any(|(indexed, &size)| indexed && size > 1);
        let is_ordered = may_repeat
            .chain(may_overlap)
            .map(|may_collide| may_collide && (windows_overlap || !spec.unique_indices))
            .collect();
        Self { fusion, extents, dims, is_ordered, first_vector_dim: index_dims.len() }
    }

    /// Computes and stores what belongs to one index of the loops, or to one in each lane.
    pub fn body(&self, e: &mut Elements, b: &mut Builder, index: &[Expr]) {
        let computation = self.fusion.computation;
        if !matches!(computation[computation.root].op, Op::Scatter(_)) {
            return e.store_outputs(b, index, &self.dims, None);
        }
        let (offset, inside) = self.scatter_target(e, b, index);
        b.when(inside, |b| {
            let updates = self.scatter_updates(e, b, index);
            self.combine_at(e, b, &offset, &updates);
        });
    }

    /// An index that stands for any of the loops', and what the body loads there.
    pub fn accesses(&self) -> (Vec<Expr>, Accesses<'a>) {
        let mut accesses = Accesses::new(self.fusion);
        let index = accesses.any_index(&self.dims);
        self.follow(&mut accesses, &index);
        (index, accesses)
    }

    /// Notes what [`Self::body`] loads from the fusion's operands.
    pub fn follow(&self, accesses: &mut Accesses, index: &[Expr]) {
        let computation = self.fusion.computation;
        let root = &computation[computation.root];
        match &root.op {
            Op::Scatter(spec) => {
                let (whole, (indices, updates)) = (&root.shape.arrays()[0].dims, scatter_inputs(root));
                let index = assemble_index(index.len(), [(scatter_order(spec, index.len()), index)]);
                let window = spec.indexing.window_sizes(whole.len(), &computation.array(updates[0]).dims);
                accesses.starts(&spec.indexing, indices, whole, &window, &index);
                accesses.follow_all(updates, &index);
            }
            Op::DynamicUpdateSlice => {
                let part = &computation.array(root.operands[1]).dims;
                let index = &reshape(index, &self.dims, part);
                accesses.offset_by_starts(&root.operands[2..], &root.shape.array().dims, part, index);
                accesses.follow(root.operands[1], index);
            }
            _ => computation.outputs().iter().for_each(|&output| {
                accesses.follow(output, &reshape(index, &self.dims, &computation[output].shape.arrays()[0].dims));
            }),
        }
    }

    /// The offset that an element of a scatter's updates goes to, and whether its window is within bounds. If not, the
    /// offset may be anything.
    pub fn scatter_target(&self, e: &mut Elements, b: &mut Builder, index: &[Expr]) -> (Expr, Value) {
        let (root, spec) = self.scatter();
        let (computation, indexing, outputs) = (self.fusion.computation, &spec.indexing, root.shape.arrays());
        let (indices, updates) = scatter_inputs(root);
        let (whole, indices_rank) = (&outputs[0].dims, computation.array(indices).rank());
        let index = assemble_index(index.len(), [(scatter_order(spec, index.len()), index)]);
        let window = indexing.window_sizes(whole.len(), &computation.array(updates[0]).dims);
        let (mut starts, mut inside) = (Vec::new(), b.boolean(true));
        for (component, &dim) in indexing.indexed_dims.iter().enumerate() {
            let last = whole[dim] - window[dim];
            let start = e.given_start(b, indices, &indexing.start_index(indices_rank, &index, component), last);
            let fits = b.compare(Predicate::ULe, start, last);
            let start = b.as_index(start, 0, last);
            // A constant keeps its own value, however far outside it is.
            starts.push(start.as_constant().map_or(start, |start| start.clamp(0, last).into()));
            inside = b.and(fits, inside);
        }
        (linearize(&indexing.operand_index(whole.len(), indices_rank, &index, &starts), whole), inside)
    }

    /// The elements of a scatter's updates at one index of the loops.
    pub fn scatter_updates(&self, e: &mut Elements, b: &mut Builder, index: &[Expr]) -> Vec<Value> {
        let (root, spec) = self.scatter();
        let index = assemble_index(index.len(), [(scatter_order(spec, index.len()), index)]);
        scatter_inputs(root).1.iter().map(|&update| e.value(b, update, &index)).collect()
    }

    /// Combines `updates` with the elements of a scatter's destinations at `offset`.
    pub fn combine_at(&self, e: &Elements, b: &mut Builder, offset: &Expr, updates: &[Value]) {
        let (root, spec) = self.scatter();
        let outputs = root.shape.arrays();
        let old = |(number, shape): (usize, &&ArrayShape)| load(b, e.output(number), shape.ty, offset);
        let arguments = [&Vec::from_iter(outputs.iter().enumerate().map(old)), updates].concat();
        for (number, value) in call(b, &self.fusion.module[spec.combiner], &arguments).into_iter().enumerate() {
            store(b, e.output(number), outputs[number].ty, offset, value);
        }
    }

    /// The root, which must be a scatter.
    pub fn scatter(&self) -> (&'a Inst, &'a ScatterSpec) {
        let root = &self.fusion.computation[self.fusion.computation.root];
        let Op::Scatter(spec) = &root.op else { unreachable!("the root is a scatter") };
        (root, spec)
    }
}

/// A scatter's indices and its updates.
pub fn scatter_inputs(scatter: &Inst) -> (InstId, &[InstId]) {
    let count = scatter.operands.len() / 2;
    (scatter.operands[count], &scatter.operands[count + 1..])
}

/// The dimensions of the updates in the order of the loops: those that number the windows, then those within one.
fn scatter_order(spec: &ScatterSpec, updates_rank: usize) -> Vec<usize> {
    [other_dims(updates_rank, &spec.indexing.window_dims), spec.indexing.window_dims.clone()].concat()
}
