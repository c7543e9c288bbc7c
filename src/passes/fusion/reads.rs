//! Follows a kernel's loops back through its instructions: at which index each is read, and how often.

use crate::hlo::indexing::{pick, rearranged_index, reduced_index};
use crate::hlo::{Computation, Contraction, InstId, Op, Operand};
use crate::index::{Expr, Var};
use crate::machine::ThreadGroups;

/// A reduction this short is unrolled, and fuses like elementwise work.
pub const SHORT_REDUCTION: f64 = 8.0;

/// One evaluation of an instruction in a kernel's code.
#[derive(Clone, Debug)]
pub struct Read {
    /// The kernel.
    pub group: usize,
    /// In terms of the variables of the kernel's loops.
    pub index: Vec<Expr>,
    /// The branch that it is in, or 0. Branches share no values, and nothing is hoisted out of one.
    pub branch: u32,
    /// How often it runs, once hoisted out of the loops that it does not depend on.
    pub evaluations: f64,
    /// Whether a reduction's loop is round it.
    pub in_reduction: bool,
    /// Whether it is in the packing of a contraction's operand.
    pub is_packed: bool,
}

impl Read {
    pub fn is_same_element(&self, other: &Self) -> bool {
        self.group == other.group && self.branch == other.branch && self.index == other.index
    }
}

/// Splits reads that are sorted by their groups into those of each kernel. The kernel that runs first comes last.
pub fn by_kernel(reads: &[Read]) -> impl DoubleEndedIterator<Item = &[Read]> {
    reads.chunk_by(|a, b| a.group == b.group)
}

/// The loops of every kernel. A variable's id is its position here.
pub struct Loops {
    thread_groups: Option<ThreadGroups>,
    /// How often each variable takes a value, counting the loops round it.
    trips: Vec<f64>,
    branch_count: u32,
}

impl Loops {
    pub fn new(thread_groups: Option<ThreadGroups>) -> Self {
        Self { thread_groups, trips: Vec::new(), branch_count: 0 }
    }

    /// Nested loops over `dims`, within something that runs `outer` times.
    pub fn nest(&mut self, dims: &[i64], mut outer: f64) -> Vec<Expr> {
        let var = |&size: &i64| {
            outer *= size as f64;
            self.var(size, outer)
        };
        dims.iter().map(var).collect()
    }

    fn var(&mut self, size: i64, trips: f64) -> Expr {
        self.trips.push(trips);
        Var { id: self.trips.len() as u32 - 1, low: 0, high: size - 1, lanes: 1 }.into()
    }

    /// A read at an index that we do not follow.
    pub fn anywhere(&mut self, from: &Read, dims: &[i64], evaluations: f64) -> Read {
        let index = dims.iter().map(|&size| self.var(size, evaluations)).collect();
        Read { index, evaluations, ..*from }
    }

    /// How often the innermost loop that `index` depends on steps.
    pub fn deepest_trips(&self, index: &[Expr]) -> f64 {
        let mut deepest: f64 = 1.0;
        index.iter().for_each(|at| at.visit_vars(&mut |var| deepest = deepest.max(self.trips[var.id as usize])));
        deepest
    }

    /// A read at `index`, hoisted out of the loops that this does not depend on.
    fn hoisted(&self, from: &Read, index: Vec<Expr>, evaluations: f64) -> Read {
        let deepest = self.deepest_trips(&index);
        let is_hoisted = from.branch == 0 || index.is_empty();
        Read { index, evaluations: if is_hoisted { evaluations.min(deepest) } else { evaluations }, ..*from }
    }

    /// Where `read` of an instruction reads its operand number `position`.
    pub fn operand_read(&mut self, computation: &Computation, id: InstId, position: usize, read: &Read) -> Read {
        let inst = &computation[id];
        let operand = computation.array(inst.operands[position]);
        if let Some(index) = rearranged_index(inst, &operand.dims, &read.index) {
            return self.hoisted(read, index, read.evaluations);
        }
        let looped = Read { in_reduction: true, index: Vec::new(), ..*read };
        let share = || operand.element_count() as f64 / inst.shape.array().element_count() as f64;
        match &inst.op {
            op if op.is_elementwise() || *op == Op::BitcastConvert => read.clone(),
            _ if operand.rank() == 0 => self.hoisted(read, Vec::new(), read.evaluations),
            Op::Reduce { dims, .. } => {
                let sizes = pick(&operand.dims, dims);
                let index = reduced_index(dims, &read.index, &self.nest(&sizes, read.evaluations));
                self.hoisted(&looped, index, read.evaluations * sizes.iter().product::<i64>() as f64)
            }
            Op::Pad(_) | Op::Concatenate { .. } => {
                self.branch_count += 1;
                let guarded = Read { branch: self.branch_count, index: Vec::new(), ..*read };
                self.anywhere(&guarded, &operand.dims, read.evaluations * share().min(1.0))
            }
            Op::Gather(spec) if position == 1 => {
                let index = spec.indexing.start_index(operand.rank(), &read.index, 0);
                let evaluations =
                    self.hoisted(read, index, read.evaluations).evaluations * spec.indexing.indexed_dims.len() as f64;
                self.anywhere(read, &operand.dims, evaluations)
            }
            Op::DynamicSlice | Op::Gather(_) => self.anywhere(read, &operand.dims, read.evaluations),
            // A thread group can hoist a reduction out of a dot's loop, so what that depends on must be known.
            Op::Dot(_) if self.thread_groups.is_some() => {
                let (dot, side) = (Contraction::of(computation, id).expect("a dot"), Operand::BOTH[position]);
                let (batch, free) = dot.split_result_index(&read.index);
                let index =
                    dot.operand_index(side, &batch, &free[side], &self.nest(&dot.depth, read.evaluations)).index;
                let lanes = if side == dot.minor_operand() { 1.0 } else { self.results_per_group(computation, id) };
                self.hoisted(&looped, index, read.evaluations * terms(computation, id) / lanes)
            }
            _ => self.anywhere(&looped, &operand.dims, read.evaluations * terms(computation, id)),
        }
    }

    /// How many results of a reduction one thread group computes: a vector of them, if they lie along a matrix's rows.
    pub fn results_per_group(&self, computation: &Computation, id: InstId) -> f64 {
        let Some((groups, dot)) = self.thread_groups.zip(Contraction::of(computation, id)) else { return 1.0 };
        let matrix = dot.minor_operand();
        let lanes =
            if dot.contracts_minor_dim(matrix) { 1 } else { groups.vector_bytes / dot.shapes[matrix].ty.bytes() };
        // The vector is a power of two that divides the row.
        lanes.min(1 << dot.sizes().free(matrix).trailing_zeros()) as f64
    }
}

/// How many terms go into each element of a reduction.
pub fn terms(computation: &Computation, id: InstId) -> f64 {
    let inst = &computation[id];
    match &inst.op {
        Op::Reduce { dims, .. } => {
            dims.iter().map(|&dim| computation.array(inst.operands[0]).dims[dim] as f64).product()
        }
        Op::ReduceWindow { window, .. } => window.iter().map(|dim| dim.size as f64).product(),
        _ => Contraction::of(computation, id).map_or(1.0, |contraction| contraction.sizes().k as f64),
    }
}
