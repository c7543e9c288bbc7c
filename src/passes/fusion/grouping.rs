//! Decides, from the last instruction to the first, whether each is stored or computed where it is read.
//!
//! By the time an instruction is reached, every kernel that reads it is known, with the indices read.

use super::Role;
use super::estimate::{Estimate, estimate_all};
use super::reads::{Loops, Read, terms};
use crate::hlo::{Computation, Cumulative, InstId, Op, is_small_part, updated_operands};
use crate::index::{self, Expr};
use crate::options::Machine;
use rustc_hash::FxHashSet;

/// These bound a kernel's code, and the depth to which lowering recurses.
const MOST_EVALUATIONS_IN_A_KERNEL: usize = 600;
const MOST_PLACES_IN_A_KERNEL: usize = 8;
const MOST_INDEX_ATOMS: usize = 48;
const MOST_OUTPUTS: usize = 8;
/// Work that is done in more kernels than this is stored, however cheap, since each copy must be compiled.
/// That does not hold for a value that dwarfs its sources.
const MOST_KERNELS: usize = 4;
/// A reduction this short is unrolled, and fuses like elementwise work.
const SHORT_REDUCTION: f64 = 8.0;
/// A packed operand is computed about this often, once for each tile that needs it.
const PACKINGS: f64 = 4.0;

/// Siblings share a kernel only to share an input of this size, which is looked for among this many values.
const FEWEST_SHARED_BYTES: usize = 64 << 10;
const MOST_SOURCES: usize = 12;

/// The longest row that is kept in a workspace, and the longest if there are too few rows to share among threads.
const LONGEST_KEPT_ROW: i64 = 1 << 15;
const LONGEST_LONE_ROW: i64 = 1 << 11;

/// The instructions of one kernel.
pub struct Group {
    /// The values that it stores. The first is the last in the computation, and marks the kernel's place.
    pub outputs: Vec<InstId>,
    /// All that it computes, last first.
    pub members: Vec<InstId>,
    /// The members that it computes a row at a time, ahead of their several reads.
    pub kept_rows: Vec<InstId>,
    /// The row-major position in the outputs or the updated slice, unless its root has loops of another form.
    position: Option<Expr>,
    /// Where it evaluates its first output.
    own_read: Read,
    size: usize,
    has_contraction: bool,
    has_reduction: bool,
}

pub fn find_groups(computation: &Computation, machine: &Machine, slices_in_place: bool) -> Vec<Group> {
    let count = computation.insts.len();
    let roles: Vec<Role> = computation.ids().map(|id| Role::of(computation, id, machine)).collect();
    let destinations = computation.insts.iter().flat_map(|inst| match inst.op {
        Op::While { .. } | Op::Conditional(_) => {
            let tuples = inst.operands.iter().map(|&id| &computation[id]).filter(|operand| operand.op == Op::Tuple);
            tuples.flat_map(|tuple| tuple.operands.clone()).collect()
        }
        _ => updated_operands(inst).to_vec(),
    });
    let mut grouping = Grouping {
        computation,
        machine,
        slices_in_place,
        estimates: estimate_all(computation, &roles),
        roles,
        overwritten: destinations.map(|id| beneath_reshapes(computation, id)).collect(),
        loops: Loops::default(),
        groups: Vec::new(),
        reads: vec![Vec::new(); count],
        needed_in_memory_at: vec![None; count],
    };
    grouping.need_in_memory(computation.root, InstId(u32::MAX));
    computation.ids().rev().for_each(|id| grouping.place(id));
    grouping.groups
}

fn beneath_reshapes(computation: &Computation, mut id: InstId) -> InstId {
    while computation[id].op == Op::Reshape {
        id = computation[id].operands[0];
    }
    id
}

struct Grouping<'a> {
    computation: &'a Computation,
    machine: &'a Machine,
    slices_in_place: bool,
    roles: Vec<Role>,
    estimates: Vec<Estimate>,
    /// Values that some instruction would like to update in place.
    overwritten: FxHashSet<InstId>,
    loops: Loops,
    groups: Vec<Group>,
    reads: Vec<Vec<Read>>,
    /// The first instruction that needs each value as a buffer.
    needed_in_memory_at: Vec<Option<InstId>>,
}

impl Grouping<'_> {
    fn place(&mut self, id: InstId) {
        let mut reads = std::mem::take(&mut self.reads[id.index()]);
        reads.sort_by_key(|read| read.group);
        let (inst, role) = (&self.computation[id], self.roles[id.index()]);
        let is_needed = self.needed_in_memory_at[id.index()].is_some();
        match role {
            Role::Outside => inst.operands.iter().for_each(|&operand| self.need_in_memory(operand, id)),
            Role::Root => self.store_alone(id),
            Role::Free if matches!(inst.op, Op::Constant(_)) || self.is_plain_view(id, &reads) => {
                reads.iter().for_each(|read| self.compute_at(id, read));
                match inst.op {
                    _ if !is_needed => {}
                    Op::Constant(_) => {}
                    Op::Reshape => self.need_in_memory(inst.operands[0], id),
                    _ => self.store_alone(id),
                }
            }
            Role::Free if inst.op == Op::Reshape => self.need_in_memory(inst.operands[0], id),
            Role::Free => self.store_alone(id),
            _ if self.is_taken_out_first(id) => self.store_alone(id),
            _ => self.place_work(id, &reads),
        }
    }

    fn place_work(&mut self, id: InstId, reads: &[Read]) {
        // Later groups stand earlier in the computation.
        let first = reads.chunk_by(|a, b| a.group == b.group).next_back().unwrap_or_default();
        let is_needed = self.needed_in_memory_at[id.index()].is_some();
        let is_private = !is_needed && first.len() == reads.len();
        let can_keep_rows = self.can_keep_rows(id, first);
        if is_private && can_keep_rows && !self.estimates[id.index()].is_cheaper_than_keeping() {
            self.keep_rows(id, &first[0]);
        } else if !is_needed && self.should_recompute(id, reads) {
            reads.iter().for_each(|read| self.compute_at(id, read));
        } else if is_private && can_keep_rows {
            self.keep_rows(id, &first[0]);
        } else if (first.len() == 1 || can_keep_rows) && first.iter().any(|read| self.can_store(id, read)) {
            self.groups[first[0].group].outputs.push(id);
            if can_keep_rows { self.keep_rows(id, &first[0]) } else { self.compute_at(id, &first[0]) }
        } else if let Some(read) = self.beside_sibling(id, reads) {
            self.groups[read.group].outputs.push(id);
            self.compute_at(id, &read);
        } else {
            self.store_alone(id);
        }
    }

    /// A place in a kernel that does not need the value, but goes through one of its large sources in the same way.
    fn beside_sibling(&self, id: InstId, own_reads: &[Read]) -> Option<Read> {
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
            self.computation.array(source).dims == whole.dims && self.roles[source.index()] != Role::Free
        });
        let first_reader = own_reads.last().map(|read| self.groups[read.group].outputs[0]);
        let recent_reads = sources.iter().flat_map(|source| self.reads[source.index()].iter().rev().take(MOST_SOURCES));
        recent_reads.map(|read| &self.groups[read.group]).find_map(|group| {
            let root = group.outputs[0];
            let (other, other_reduced) = span(root).filter(|_| self.roles[root.index()] != Role::Root)?;
            let is_alike = other.dims == whole.dims && other_reduced == reduced && !group.has_contraction;
            let read = group.own_read.clone();
            let is_free =
                !self.estimates[id.index()].follows_contraction && !self.estimates[root.index()].follows_contraction;
            let is_early = first_reader.is_none_or(|reader| reader > root);
            (is_alike
                && is_free
                && is_early
                && shape.dims == self.computation.array(root).dims
                && self.can_store(id, &read))
            .then_some(read)
        })
    }

    /// Whether `reads`, all by one kernel, are several places in the row that it is working on.
    fn can_keep_rows(&self, id: InstId, reads: &[Read]) -> bool {
        let ([first, _, ..], Some((&length, outer))) = (reads, self.computation.array(id).dims.split_last()) else {
            return false;
        };
        let (group, rows, row) =
            (&self.groups[first.group], outer.iter().product::<i64>(), &first.index[..outer.len()]);
        let suits_value = self.roles[id.index()] == Role::Element && !self.estimates[id.index()].is_sole_follower;
        let suits_kernel = !self.machine.is_gpu && group.position.is_some() && !group.has_contraction;
        let suits_rows =
            length > SHORT_REDUCTION as i64 && length <= if rows < 16 { LONGEST_LONE_ROW } else { LONGEST_KEPT_ROW };
        suits_value
            && suits_kernel
            && suits_rows
            && self.fits(&reads[..1], 1)
            && self.loops.deepest_trips(row) <= rows as f64
            && reads.iter().all(|read| read.branch == 0 && read.index.starts_with(row))
    }

    fn keep_rows(&mut self, id: InstId, read: &Read) {
        let (shape, group) = (self.computation.array(id), &mut self.groups[read.group]);
        group.kept_rows.push(id);
        group.has_reduction = true;
        let (evaluations, last) = (shape.element_count() as f64, shape.rank() - 1);
        let index = [&read.index[..last], &self.loops.nest(&shape.dims[last..], evaluations / shape.dims[last] as f64)]
            .concat();
        self.compute_at(id, &Read { index, evaluations, in_reduction: false, is_packed: false, ..*read });
    }

    fn need_in_memory(&mut self, id: InstId, user: InstId) {
        let first = &mut self.needed_in_memory_at[id.index()];
        *first = Some(first.map_or(user, |first| first.min(user)));
    }

    /// Whether a free instruction can simply be looked through.
    fn is_plain_view(&self, id: InstId, reads: &[Read]) -> bool {
        let inst = &self.computation[id];
        let is_slice = matches!(inst.op, Op::Slice(_) | Op::DynamicSlice);
        let is_kept_apart = is_slice && !self.slices_in_place && reads.iter().any(|read| read.is_packed);
        let is_leaf = inst.operands.iter().all(|&operand| matches!(self.computation[operand].op, Op::Constant(_)));
        is_leaf || (!self.is_taken_out_first(id) && !is_kept_apart && self.fits(reads, 4 * MOST_PLACES_IN_A_KERNEL))
    }

    /// Whether it is a small part of a buffer that is about to change. Read any later, it would have the whole copied.
    fn is_taken_out_first(&self, id: InstId) -> bool {
        let inst = &self.computation[id];
        matches!(inst.op, Op::Slice(_) | Op::DynamicSlice | Op::Gather(_))
            && self.overwritten.contains(&beneath_reshapes(self.computation, inst.operands[0]))
            && is_small_part(inst.shape.array().element_count(), self.computation.array(inst.operands[0]))
    }

    fn fits(&self, reads: &[Read], most_places: usize) -> bool {
        reads.chunk_by(|a, b| a.group == b.group).all(|reads| {
            reads.len() <= most_places
                && self.groups[reads[0].group].size + reads.len() <= MOST_EVALUATIONS_IN_A_KERNEL
                && reads.iter().all(|read| read.index.iter().map(Expr::size).sum::<usize>() <= MOST_INDEX_ATOMS)
        })
    }

    fn should_recompute(&self, id: InstId, reads: &[Read]) -> bool {
        let (estimate, shape) = (&self.estimates[id.index()], self.computation.array(id));
        let kernels = reads.chunk_by(|a, b| a.group == b.group).count();
        let is_one_pass = matches!(reads, [read] if read.evaluations <= shape.element_count() as f64);
        match self.roles[id.index()] {
            Role::Tiled | Role::Reduction if reads.iter().any(|read| !self.can_update_slice(id, read)) => false,
            Role::Tiled => matches!(reads, [read] if self.can_join(id, read)),
            _ if !self.fits(reads, MOST_PLACES_IN_A_KERNEL) => false,
            Role::Reduction => is_one_pass && self.suits_reduction(id, &reads[0]),
            _ if matches!(reads, [read] if self.can_join(id, read)) => true,
            _ if estimate.is_sole_follower => false,
            _ if estimate.is_joined_factor && kernels == 1 => true,
            _ if reads.iter().any(|read| read.is_packed) && !estimate.suits_packing(shape) => false,
            _ if kernels > MOST_KERNELS && !estimate.dwarfs_its_sources(shape) => false,
            _ => estimate.is_cheaper_than_storing(shape, reads, kernels, self.machine),
        }
    }

    /// Whether a contraction or reduction suits the kernel of `read`, should that update a slice in place.
    fn can_update_slice(&self, id: InstId, read: &Read) -> bool {
        let inst = &self.computation[id];
        updated_operands(&self.computation[self.groups[read.group].outputs[0]]).iter().all(|&destination| {
            (self.slices_in_place || !matches!(inst.op, Op::Dot(_) | Op::Convolution(_)))
                && !inst.operands.iter().any(|&operand| self.may_read(operand, destination))
        })
    }

    fn suits_reduction(&self, id: InstId, read: &Read) -> bool {
        let (group, terms) = (&self.groups[read.group], terms(self.computation, id));
        let is_long_product =
            matches!(self.computation[id].op, Op::Dot(_) | Op::Convolution(_)) && terms > SHORT_REDUCTION;
        let is_in_step = self.is_in_step(id, read);
        if group.has_contraction || group.position.is_none() || read.branch != 0 {
            return false;
        }
        if read.in_reduction {
            return terms <= SHORT_REDUCTION && matches!(self.computation[id].op, Op::Reduce { .. });
        }
        // Each task of the kernel computes again what its share of the elements have in common.
        let is_shared_widely = read.evaluations < 16.0 && terms > 8192.0;
        is_in_step || !(is_long_product || is_shared_widely)
    }

    /// Whether `read` takes each element once, at the position that its kernel is writing.
    fn is_in_step(&self, id: InstId, read: &Read) -> bool {
        let (group, shape) = (&self.groups[read.group], self.computation.array(id));
        group.position.as_ref().is_some_and(|position| {
            read.branch == 0
                && position.high() + 1 == shape.element_count()
                && index::linearize(&read.index, &shape.dims) == *position
        })
    }

    /// Whether the kernel of `read` could compute the whole of a value, with any contraction that it follows.
    fn can_join(&self, id: InstId, read: &Read) -> bool {
        let group = &self.groups[read.group];
        let needs_tiles = self.roles[id.index()] == Role::Tiled || self.estimates[id.index()].follows_contraction;
        self.is_in_step(id, read) && !(needs_tiles && (group.has_contraction || group.has_reduction))
    }

    /// Whether a kernel can compute a value at `read` and store it for the others that need it, which all come later.
    fn can_store(&self, id: InstId, read: &Read) -> bool {
        let group = &self.groups[read.group];
        let is_first = self.needed_in_memory_at[id.index()].is_none_or(|user| user > group.outputs[0]);
        let suits = self.roles[id.index()] != Role::Reduction || self.suits_reduction(id, read);
        let has_room = self.roles[group.outputs[0].index()] != Role::Root
            && group.outputs.len() < MOST_OUTPUTS
            && self.fits(std::slice::from_ref(read), 1);
        is_first && suits && has_room && self.can_join(id, read)
    }

    fn store_alone(&mut self, id: InstId) {
        let inst = &self.computation[id];
        let is_update = inst.op == Op::DynamicUpdateSlice;
        let dims = &if is_update { self.computation.array(inst.operands[1]) } else { inst.shape.arrays()[0] }.dims;
        let index = self.loops.nest(dims, 1.0);
        let position = (is_update || self.roles[id.index()] != Role::Root).then(|| index::linearize(&index, dims));
        let evaluations = dims.iter().product::<i64>() as f64;
        let read =
            Read { group: self.groups.len(), index, branch: 0, evaluations, in_reduction: false, is_packed: false };
        self.groups.push(Group {
            outputs: vec![id],
            members: Vec::new(),
            kept_rows: Vec::new(),
            position,
            own_read: read.clone(),
            size: 0,
            has_contraction: false,
            has_reduction: false,
        });
        self.compute_at(id, &read);
    }

    fn compute_at(&mut self, id: InstId, read: &Read) {
        let (inst, role, group) = (&self.computation[id], self.roles[id.index()], &mut self.groups[read.group]);
        if group.members.last() != Some(&id) {
            group.members.push(id);
        }
        group.size += if let Op::Concatenate { .. } = inst.op { inst.operands.len() } else { 1 };
        group.has_contraction |= role == Role::Tiled;
        group.has_reduction |= role == Role::Reduction;
        let updated = updated_operands(inst);
        for (position, &operand) in inst.operands.iter().enumerate() {
            if position < updated.len() || updated.iter().any(|&destination| self.may_read(operand, destination)) {
                self.need_in_memory(operand, id);
                continue;
            }
            let shape = self.computation.array(operand);
            let whole = |passes: f64| shape.element_count() as f64 * passes;
            let read = match inst.op {
                _ if role == Role::Tiled => {
                    Read { is_packed: true, ..self.loops.anywhere(read, &shape.dims, whole(PACKINGS)) }
                }
                Op::DynamicUpdateSlice if position == 1 => read.clone(),
                Op::DynamicUpdateSlice | Op::Scatter(_) | Op::Sort { .. } | Op::TopK { .. } | Op::Dft(_) => {
                    self.loops.anywhere(read, &shape.dims, whole(1.0))
                }
                _ if Cumulative::scanned(self.computation, id).is_some() => {
                    self.loops.anywhere(read, &shape.dims, whole(1.0))
                }
                _ => self.loops.operand_read(self.computation, id, position, read),
            };
            let known = &mut self.reads[operand.index()];
            // Reads by one kernel arrive close together, and a search of them all would be quadratic.
            if !known.iter().rev().take(8 * MOST_PLACES_IN_A_KERNEL).any(|other| other.is_same_place(&read)) {
                known.push(read);
            }
        }
    }

    /// Whether a kernel that computes `id` might read the buffer of `destination`.
    fn may_read(&self, id: InstId, destination: InstId) -> bool {
        let destination = beneath_reshapes(self.computation, destination);
        let (mut pending, mut seen) = (vec![id], FxHashSet::default());
        while let Some(id) = pending.pop() {
            if id == destination || seen.len() > MOST_EVALUATIONS_IN_A_KERNEL {
                return true;
            }
            if id > destination && matches!(self.roles[id.index()], Role::Free | Role::Element) && seen.insert(id) {
                pending.extend(&self.computation[id].operands);
            }
        }
        false
    }
}
