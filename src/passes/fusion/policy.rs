//! Decides where each instruction is computed, and gives the reason for each array that is stored.
//!
//! The limits here are guesses, which only the benchmarks as a whole have checked. Each says what it is aimed at.

use super::estimate::{Estimate, estimate_all};
use super::groups::{Groups, Placement, beneath_reshapes};
use super::reads::{Read, SHORT_REDUCTION, by_kernel, terms};
use super::role::Role;
use crate::array::ElementType;
use crate::hlo::{
    Computation, Contraction, ConvSpec, Inst, InstId, Op, Reason, WindowDim, is_small_part, ops, state_position,
    updated_operands,
};
use crate::index::{self, Expr, Var};
use crate::machine::Machine;
use rustc_hash::FxHashSet;

/// These bound a kernel's code and the depth to which lowering recurses, so that chains of shifted reads cannot grow
/// exponentially: its evaluations of instructions, the distinct indices at which it reads one value or one view, the
/// size of an index, and its outputs.
const MOST_EVALUATIONS: usize = 600;
const MOST_READS_OF_A_VALUE: usize = 8;
const MOST_READS_OF_A_VIEW: usize = 32;
const MOST_INDEX_ATOMS: usize = 48;
const MOST_OUTPUTS: usize = 8;
/// Work that is done in more kernels than this is stored, however cheap, since each copy must be compiled.
/// That does not hold for a value that dwarfs its sources.
const MOST_KERNELS: usize = 4;

/// Every task of a kernel computes for itself what its elements have in common. That is too much for a reduction with
/// fewer results than the first, and more terms than the second.
const FEW_RESULTS: f64 = 16.0;
const MANY_TERMS: f64 = 8192.0;

/// Siblings share a kernel only to share an input that would not stay in the L1 cache, which is looked for among this
/// many values.
const FEWEST_SHARED_BYTES: usize = 64 << 10;
const MOST_SOURCES: usize = 12;

/// A smaller concatenation, or one of shorter rows, is gathered if it is read transposed.
const FEWEST_TURNED_BYTES: usize = 64 << 10;
const SHORTEST_TURNED_ROW: i64 = 8;

/// A smaller part of a loop's state is copied on each trip, if that saves a kernel for a slice of it.
const FEWEST_REPLACED_BYTES: usize = 8 << 10;

/// The longest row that is kept in a workspace: a few fit in the L2 cache. One thread does a whole row, so if there
/// are few rows they must be short.
const LONGEST_KEPT_ROW: i64 = 1 << 15;
const FEW_ROWS: i64 = 16;
const LONGEST_OF_FEW_ROWS: i64 = 1 << 11;

pub struct Policy<'a> {
    computation: &'a Computation,
    machine: &'a Machine,
    slices_in_place: bool,
    estimates: Vec<Estimate>,
    /// Values that some instruction would like to update in place.
    overwritten: FxHashSet<InstId>,
}

impl<'a> Policy<'a> {
    pub fn new(state: &Groups<'a>, machine: &'a Machine, slices_in_place: bool) -> Self {
        let computation = state.computation;
        let destinations = computation.insts.iter().flat_map(|inst| match inst.op {
            ops!(ControlFlow) => {
                let tuples = inst.operands.iter().map(|&id| &computation[id]).filter(|operand| operand.op == Op::Tuple);
                tuples.flat_map(|tuple| tuple.operands.clone()).collect()
            }
            _ => updated_operands(inst).to_vec(),
        });
        let overwritten =
            destinations.map(|id| beneath_reshapes(computation, id)).chain(replaceable_state(computation)).collect();
        let estimates = estimate_all(computation, &state.roles, machine);
        Self { computation, machine, slices_in_place, estimates, overwritten }
    }

    /// `reads` are all the reads of the instruction, sorted by their groups.
    pub fn place(&self, state: &Groups, id: InstId, reads: &[Read]) -> Placement {
        let own_kernel = |reason| Placement::OwnKernel { reason, is_also_recomputed: false };
        match state.roles[id.index()] {
            Role::Outside => Placement::Outside,
            Role::Root => own_kernel(state.needs[id.index()].map_or(Reason::OwnSkeleton, |need| need.reason)),
            Role::Free => self.place_view(state, id, reads),
            _ if self.is_sliced_before_update(id) => own_kernel(Reason::SlicedBeforeUpdate),
            Role::Element | Role::Reduction | Role::Tiled => self.place_work(state, id, reads),
        }
    }

    /// Kernels look through a view if they can, even if it must also be stored for something else.
    fn place_view(&self, state: &Groups, id: InstId, reads: &[Read]) -> Placement {
        let op = &self.computation[id].op;
        if let Op::Constant(_) = op {
            return Placement::Recomputed;
        }
        let (reason, is_also_recomputed) = match (self.may_look_through(state, id, reads), state.needs[id.index()]) {
            (Ok(()), None) => return Placement::Recomputed,
            (Ok(()), Some(need)) => (need.reason, true),
            (Err(reason), _) => (reason, false),
        };
        match op {
            Op::Reshape => Placement::Alias { reason, is_also_recomputed },
            _ => Placement::OwnKernel { reason, is_also_recomputed },
        }
    }

    /// Takes the first of these that is possible: a kept row for a costly value, computing it where it is read, a kept
    /// row, a nested reduction, one more output of its first reader or of a sibling, and a kernel of its own.
    fn place_work(&self, state: &Groups, id: InstId, reads: &[Read]) -> Placement {
        let (first_reads, need) = (by_kernel(reads).next_back().unwrap_or_default(), state.needs[id.index()]);
        let keeps_rows = self.can_keep_rows(state, id, first_reads);
        let can_stay_in_workspace = keeps_rows && need.is_none() && first_reads.len() == reads.len();
        if can_stay_in_workspace && !self.estimates[id.index()].is_cheaper_than_keeping() {
            return Placement::KeptRow;
        }
        let Err(reason) = need.map_or_else(|| self.may_recompute(state, id, reads), |need| Err(need.reason)) else {
            return Placement::Recomputed;
        };
        if can_stay_in_workspace {
            Placement::KeptRow
        } else if let Some(read) = self.nested_read(state, id, reads).filter(|_| need.is_none()) {
            Placement::Nested { read }
        } else if (first_reads.len() == 1 || keeps_rows)
            && first_reads.iter().any(|read| self.can_store(state, id, read))
        {
            Placement::ExtraOutput { read: first_reads[0].clone(), keeps_rows, reason }
        } else if let Some(read) = self.beside_sibling(state, id, reads) {
            Placement::ExtraOutput { read, keeps_rows: false, reason }
        } else {
            Placement::OwnKernel { reason, is_also_recomputed: false }
        }
    }

    fn may_look_through(&self, state: &Groups, id: InstId, reads: &[Read]) -> Result<(), Reason> {
        let inst = &self.computation[id];
        require(!self.is_gathered_again(id, reads), Reason::TooCostlyToGather)?;
        require(!self.lays_out_for_convolution(state, id, reads), Reason::LaidOutForConvolution)?;
        if inst.operands.iter().all(|&operand| matches!(self.computation[operand].op, Op::Constant(_))) {
            return Ok(());
        }
        let is_packed_slice =
            matches!(inst.op, Op::Slice(_) | Op::DynamicSlice) && reads.iter().any(|read| read.is_packed);
        require(!self.is_sliced_before_update(id), Reason::SlicedBeforeUpdate)?;
        require(self.slices_in_place || !is_packed_slice, Reason::SliceFusionDisabled)?;
        require(fits(state, reads, MOST_READS_OF_A_VIEW), Reason::KernelTooLarge)
    }

    fn may_recompute(&self, state: &Groups, id: InstId, reads: &[Read]) -> Result<(), Reason> {
        let (role, shape) = (state.roles[id.index()], self.computation.array(id));
        if role != Role::Element {
            reads.iter().try_for_each(|read| self.may_join_update(state, id, read))?;
        }
        if self.estimates[id.index()].is_depthwise && matches!(reads, [read] if packs_pixels_once(state, id, read)) {
            return Ok(());
        }
        if role == Role::Tiled {
            let [read] = reads else { return Err(Reason::ContractionReadTwice) };
            return require(self.can_join(state, id, read), Reason::ContractionDoesNotFit);
        }
        require(fits(state, reads, MOST_READS_OF_A_VALUE), Reason::KernelTooLarge)?;
        if role == Role::Reduction {
            let [read] = reads else { return Err(Reason::ReductionReadTwice) };
            require(read.evaluations <= shape.element_count() as f64, Reason::ReductionReadTwice)?;
            return require(self.suits_reduction(state, id, read), Reason::ReductionDoesNotFit);
        }

        require(!self.is_joined_then_turned(state, id, reads), Reason::JoinedThenTurned)?;
        let (estimate, kernels) = (&self.estimates[id.index()], by_kernel(reads).count());
        if matches!(reads, [read] if self.can_join(state, id, read)) {
            return Ok(());
        }
        require(!estimate.is_sole_epilogue, Reason::ContractionEpilogue)?;
        if estimate.is_merged_dot_operand && kernels == 1 {
            return Ok(());
        }
        require(estimate.suits_packing(shape) || !reads.iter().any(|read| read.is_packed), Reason::TooCostlyToPack)?;
        require(kernels <= MOST_KERNELS || estimate.dwarfs_its_sources(shape), Reason::TooManyReaders)?;
        require(estimate.is_cheaper_than_storing(shape, reads, kernels, self.machine), Reason::TooCostlyToRecompute)
    }

    /// If a reduction is read only by the terms of a longer one and is the same for all of them, as a norm's sum is in
    /// a product with a matrix: its read, as often as thread groups would repeat it. `None` if a kernel costs less.
    fn nested_read(&self, state: &Groups, id: InstId, reads: &[Read]) -> Option<Read> {
        let (Op::Reduce { .. }, [read]) = (&self.computation[id].op, reads) else { return None };
        let group = &state.groups[read.group];
        let outer = self.machine.skeletons.thread_groups.and(group.longest_sum)?;
        let mut is_invariant = read.in_reduction && read.branch == 0;
        let is_of_kernel = |var: Var| group.root_read.index.contains(&var.into());
        read.index.iter().for_each(|at| at.visit_vars(&mut |&var| is_invariant &= is_of_kernel(var)));
        let repeated = [Read { evaluations: read.evaluations.max(outer.thread_groups), ..read.clone() }];
        let suits = is_invariant
            && terms(self.computation, id) <= outer.terms
            && fits(state, reads, 1)
            && self.may_join_update(state, id, read).is_ok()
            && self.estimates[id.index()].is_cheaper_than_storing(
                self.computation.array(id),
                &repeated,
                1,
                self.machine,
            );
        repeated.into_iter().next().filter(|_| suits)
    }

    /// Whether a contraction or reduction suits the kernel of `read`, should that update an array in place.
    fn may_join_update(&self, state: &Groups, id: InstId, read: &Read) -> Result<(), Reason> {
        let inst = &self.computation[id];
        for &destination in updated_operands(&self.computation[state.groups[read.group].root]) {
            require(self.slices_in_place || !matches!(inst.op, ops!(Contraction)), Reason::SliceFusionDisabled)?;
            require(!inst.operands.iter().any(|&it| state.may_read(it, destination)), Reason::ReadsUpdatedArray)?;
        }
        Ok(())
    }

    /// Sibling fusion: a read in a kernel that does not need the value, but goes through one of its large sources in the
    /// same order. Computed there, the value costs no second pass over that source.
    fn beside_sibling(&self, state: &Groups, id: InstId, own_reads: &[Read]) -> Option<Read> {
        let (inst, shape) = (&self.computation[id], self.computation.array(id));
        let span = |id: InstId| match &self.computation[id].op {
            Op::Reduce { dims, .. } => Some((self.computation.array(self.computation[id].operands[0]), Some(dims))),
            op => op.is_elementwise().then(|| (self.computation.array(id), None)),
        };
        let (whole, reduced) = span(id).filter(|(whole, _)| whole.byte_size() >= FEWEST_SHARED_BYTES)?;
        let mut sources = inst.operands.clone();
        for next in 0..MOST_SOURCES {
            let Some(&source) = sources.get(next) else { break };
            if self.computation[source].op.is_elementwise() {
                sources.extend(&self.computation[source].operands);
            }
        }
        sources.retain(|&source| {
            self.computation.array(source).dims == whole.dims && state.roles[source.index()] != Role::Free
        });
        let first_reader = own_reads.last().map(|read| state.groups[read.group].root);
        let recent_reads =
            sources.iter().flat_map(|source| state.reads[source.index()].iter().rev().take(MOST_SOURCES));
        recent_reads.map(|read| &state.groups[read.group]).find_map(|group| {
            let root = group.root;
            let (other, other_reduced) = span(root).filter(|_| state.roles[root.index()] != Role::Root)?;
            let is_alike = other.dims == whole.dims && other_reduced == reduced && !group.has_contraction();
            let read = group.root_read.clone();
            let is_free = !self.estimates[id.index()].is_epilogue && !self.estimates[root.index()].is_epilogue;
            let is_early = first_reader.is_none_or(|reader| reader > root);
            (is_alike
                && is_free
                && is_early
                && shape.dims == self.computation.array(root).dims
                && self.can_store(state, id, &read))
            .then_some(read)
        })
    }

    /// Whether `reads`, all by one kernel, are of several elements in the row that it is working on.
    fn can_keep_rows(&self, state: &Groups, id: InstId, reads: &[Read]) -> bool {
        let ([first, _, ..], Some((&length, outer))) = (reads, self.computation.array(id).dims.split_last()) else {
            return false;
        };
        let (group, rows, row) =
            (&state.groups[first.group], outer.iter().product::<i64>(), &first.index[..outer.len()]);
        let suits_value = state.roles[id.index()] == Role::Element && !self.estimates[id.index()].is_sole_epilogue;
        let suits_kernel = self.machine.skeletons.kept_rows && group.position.is_some() && !group.has_contraction();
        let suits_rows = length > SHORT_REDUCTION as i64
            && length <= if rows < FEW_ROWS { LONGEST_OF_FEW_ROWS } else { LONGEST_KEPT_ROW };
        suits_value
            && suits_kernel
            && suits_rows
            && fits(state, &reads[..1], 1)
            && state.loops.deepest_trips(row) <= rows as f64
            && reads.iter().all(|read| read.branch == 0 && read.index.starts_with(row))
    }

    /// Whether it turns short rows into columns for sums that read it many times, as `transpose_terms` arranges.
    fn is_gathered_again(&self, id: InstId, reads: &[Read]) -> bool {
        let Inst { op: Op::Transpose { permutation }, operands, .. } = &self.computation[id] else { return false };
        let in_sums = reads.iter().filter(|read| read.in_reduction && !read.is_packed);
        permutation.last().is_some_and(|&last| last + 2 == permutation.len())
            && self
                .machine
                .stores_transposed(self.computation.array(operands[0]), in_sums.map(|read| read.evaluations).sum())
    }

    /// Whether it is a large concatenation of whole rows, which a kernel reads down its columns. Tiles can be transposed
    /// only from plain memory.
    fn is_joined_then_turned(&self, state: &Groups, id: InstId, reads: &[Read]) -> bool {
        let (Op::Concatenate { dim }, shape) = (&self.computation[id].op, self.computation.array(id)) else {
            return false;
        };
        let variables = |at: &Expr| {
            let mut all = Vec::new();
            at.visit_vars(&mut |var| all.push(var.id));
            all
        };
        let is_across_rows = |read: &Read| {
            let innermost = state.groups[read.group].root_read.index.iter().rev().flat_map(variables).next();
            let moves = |at: &Expr| innermost.is_some_and(|innermost| variables(at).contains(&innermost));
            let (along_row, others) = read.index.split_last().expect("a dimension");
            !read.in_reduction && !moves(along_row) && others.iter().any(moves)
        };
        dim + 1 < shape.rank()
            && shape.dims[shape.rank() - 1] >= SHORTEST_TURNED_ROW
            && shape.byte_size() >= FEWEST_TURNED_BYTES
            && reads.iter().any(is_across_rows)
    }

    /// Whether it brings a convolution's channels last, as `assign_layouts` arranges.
    fn lays_out_for_convolution(&self, state: &Groups, id: InstId, reads: &[Read]) -> bool {
        let Inst { op: Op::Transpose { permutation }, operands, .. } = &self.computation[id] else { return false };
        let is_long = |dim: &usize| self.computation.array(operands[0]).dims[*dim] > 1;
        let convolves = |&member: &InstId| {
            matches!(self.computation[member].op, Op::Convolution(_)) && self.computation[member].operands.contains(&id)
        };
        permutation.iter().copied().rfind(is_long) != (0..permutation.len()).rfind(is_long)
            && reads.iter().any(|read| state.groups[read.group].members.iter().any(convolves))
    }

    /// Whether it is a small part of a buffer that is about to change. Read any later, it would have the whole copied.
    fn is_sliced_before_update(&self, id: InstId) -> bool {
        let inst = &self.computation[id];
        is_slice(&inst.op)
            && self.overwritten.contains(&beneath_reshapes(self.computation, inst.operands[0]))
            && is_small_part(inst.shape.array().element_count(), self.computation.array(inst.operands[0]))
    }

    /// Whether the kernel of `read` can hold the loop of a reduction.
    fn suits_reduction(&self, state: &Groups, id: InstId, read: &Read) -> bool {
        let (group, terms) = (&state.groups[read.group], terms(self.computation, id));
        let is_long_product = matches!(self.computation[id].op, ops!(Contraction)) && terms > SHORT_REDUCTION;
        let is_in_step = is_in_step(state, id, read);
        if group.has_contraction() || group.position.is_none() || read.branch != 0 {
            return false;
        }
        if read.in_reduction {
            return terms <= SHORT_REDUCTION && matches!(self.computation[id].op, Op::Reduce { .. });
        }
        let is_shared_widely = read.evaluations < FEW_RESULTS && terms > MANY_TERMS;
        is_in_step || !(is_long_product || is_shared_widely)
    }

    /// Whether the kernel of `read` could compute the whole of a value, with any contraction whose epilogue it is.
    fn can_join(&self, state: &Groups, id: InstId, read: &Read) -> bool {
        let group = &state.groups[read.group];
        let needs_tiles = state.roles[id.index()] == Role::Tiled || self.estimates[id.index()].is_epilogue;
        is_in_step(state, id, read) && !(needs_tiles && (group.has_contraction() || group.has_reduction))
    }

    /// Whether a kernel can compute a value at `read` and store it for the others that need it, which all come later.
    fn can_store(&self, state: &Groups, id: InstId, read: &Read) -> bool {
        let group = &state.groups[read.group];
        let is_first = state.needs[id.index()].is_none_or(|need| need.user > group.root);
        let suits = state.roles[id.index()] != Role::Reduction || self.suits_reduction(state, id, read);
        let has_room = state.roles[group.root.index()] != Role::Root
            && group.outputs.len() < MOST_OUTPUTS
            && fits(state, std::slice::from_ref(read), 1);
        is_first && suits && has_room && self.can_join(state, id, read)
    }
}

/// The large arrays of a loop's state that a trip reads only in step or by small slices, and so can replace in place.
fn replaceable_state(body: &Computation) -> Vec<InstId> {
    if !matches!(body.parameters[..], [state] if body[state].shape == *body.result_shape()) {
        return Vec::new();
    }
    let users = body.users();
    let is_replaceable = |&id: &InstId| {
        let Some((position, whole)) = state_position(body, id).zip(body[id].shape.as_array()) else { return false };
        let is_small_slice =
            |user: InstId| is_slice(&body[user].op) && is_small_part(body.array(user).element_count(), whole);
        let (slices, others): (Vec<InstId>, Vec<_>) = users[id.index()].iter().partition(|&&it| is_small_slice(it));
        whole.byte_size() >= FEWEST_REPLACED_BYTES
            && body.outputs().get(position).is_some_and(|&next| next != id)
            && slices.len() <= MOST_KERNELS
            && !others.is_empty()
            && others.iter().all(|&user| body[user].op.is_elementwise())
    };
    body.ids().filter(is_replaceable).collect()
}

/// Whether only elementwise work leads from a value to the input of the pointwise convolution of `read`'s kernel, and
/// that has so few features that one task has them all.
fn packs_pixels_once(state: &Groups, id: InstId, read: &Read) -> bool {
    /// Both are guesses: more features take several tasks, and a longer chain is no mere bias and activation.
    const MOST_FEATURES: i64 = 256;
    const MOST_STEPS: usize = 16;
    let (computation, members) = (state.computation, &state.groups[read.group].members);
    let tiled = Vec::from_iter(members.iter().filter(|id| state.roles[id.index()] == Role::Tiled));
    let Some(it) = tiled.first().filter(|_| tiled.len() == 1).and_then(|&&id| Contraction::of(computation, id)) else {
        return false;
    };
    let reader =
        |&value: &InstId| members.iter().rev().copied().find(|&member| computation[member].operands.contains(&value));
    let chain =
        std::iter::successors(Some(id), |value| reader(value).filter(|&next| computation[next].op.is_elementwise()));
    let is_pointwise = |spec: &ConvSpec| {
        spec.window.iter().all(|&dim| dim == WindowDim::of_size(1))
            && spec.input == spec.output
            && spec.input.feature + 1 == it.result.rank()
    };
    it.convolution().is_some_and(is_pointwise)
        && it.batch == [1]
        && it.sizes().n <= MOST_FEATURES
        && [it.shapes.lhs.ty, it.accumulator()] == [ElementType::F32; 2]
        && chain.take(MOST_STEPS).any(|value| value == it.operands.lhs)
}

fn is_slice(op: &Op) -> bool {
    matches!(op, Op::Slice(_) | Op::DynamicSlice | Op::Gather(_))
}

fn require(condition: bool, otherwise: Reason) -> Result<(), Reason> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Whether every kernel stays within its bounds if it evaluates an instruction at these reads.
fn fits(state: &Groups, reads: &[Read], most_reads: usize) -> bool {
    by_kernel(reads).all(|reads| {
        reads.len() <= most_reads
            && state.groups[reads[0].group].size + reads.len() <= MOST_EVALUATIONS
            && reads.iter().all(|read| read.index.iter().map(Expr::size).sum::<usize>() <= MOST_INDEX_ATOMS)
    })
}

/// Whether `read` takes each element once, at the position that its kernel is writing.
fn is_in_step(state: &Groups, id: InstId, read: &Read) -> bool {
    let shape = state.computation.array(id);
    state.groups[read.group].position.as_ref().is_some_and(|position| {
        read.branch == 0
            && position.high() + 1 == shape.element_count()
            && index::linearize(&read.index, &shape.dims) == *position
    })
}
