//! The kernels that the sweep has formed so far, and what they ask of the instructions that it has yet to reach.

use super::reads::{Loops, Read, terms};
use super::role::Role;
use crate::hlo::{Computation, Cumulative, FusionKind, InstId, Op, OpClass, Reason, ops, updated_operands};
use crate::index::{self, Expr};
use crate::machine::Machine;
use rustc_hash::FxHashSet;

/// A packed operand is taken to be computed this often, once for each tile that needs it. It is a guess.
const PACKINGS: f64 = 4.0;
/// Reads by one kernel arrive close together, so only so many are searched for a duplicate. All would be quadratic.
const RECENT_READS: usize = 64;
/// Bounds the search in [`Groups::may_read`].
const MOST_VISITS: usize = 600;

/// Where an instruction is computed.
pub enum Placement {
    /// In no kernel. It takes its operands from memory.
    Outside,
    /// Again at each of its reads.
    Recomputed,
    /// By the one kernel that reads it, a row at a time into a workspace.
    KeptRow,
    /// A reduction that the terms of another need, by each thread group before it starts on those.
    Nested { read: Read },
    /// By an existing kernel, at `read`, which stores it as one more output. It may keep its rows too.
    ExtraOutput { read: Read, keeps_rows: bool, reason: Reason },
    /// By a kernel of its own. If it is a view, other kernels may compute it for themselves all the same.
    OwnKernel { reason: Reason, is_also_recomputed: bool },
    /// A reshape needs no kernel: its operand is stored, and it is another name for that buffer.
    Alias { reason: Reason, is_also_recomputed: bool },
}

impl Placement {
    /// Why a kernel stores the value, if one does.
    pub fn reason(&self) -> Option<Reason> {
        match *self {
            Self::ExtraOutput { reason, .. } | Self::OwnKernel { reason, .. } => Some(reason),
            Self::Outside | Self::Recomputed | Self::KeptRow | Self::Nested { .. } | Self::Alias { .. } => None,
        }
    }
}

/// The instructions of one kernel.
pub struct Group {
    pub kind: FusionKind,
    /// The last instruction that it computes, which marks the kernel's place in the computation.
    pub root: InstId,
    /// The values that it stores, the root first.
    pub outputs: Vec<(InstId, Reason)>,
    /// All that it computes, last first.
    pub members: Vec<InstId>,
    /// The members that it computes a row at a time, ahead of their several reads.
    pub kept_rows: Vec<InstId>,
    /// The row-major position in the outputs or the updated slice, unless its root has loops of another form.
    pub position: Option<Expr>,
    /// Where it evaluates its root.
    pub root_read: Read,
    /// How many evaluations of instructions its code holds.
    pub size: usize,
    pub has_reduction: bool,
    /// Its longest reduction that is within no other.
    pub longest_sum: Option<Sum>,
}

/// A reduction's loop, as thread groups would run it.
#[derive(Clone, Copy)]
pub struct Sum {
    pub terms: f64,
    /// How many groups run it, each for its own results.
    pub thread_groups: f64,
}

impl Group {
    pub fn has_contraction(&self) -> bool {
        matches!(self.kind, FusionKind::Contraction(_))
    }
}

/// Something other than a kernel's loads needs a value as a buffer.
#[derive(Clone, Copy)]
pub struct Need {
    /// The first instruction that does.
    pub user: InstId,
    pub reason: Reason,
}

pub struct Groups<'a> {
    pub computation: &'a Computation,
    pub roles: Vec<Role>,
    pub loops: Loops,
    /// In the order in which they were formed, so the later of two stands earlier in the computation.
    pub groups: Vec<Group>,
    /// For each instruction that the sweep has yet to reach.
    pub reads: Vec<Vec<Read>>,
    pub needs: Vec<Option<Need>>,
}

impl<'a> Groups<'a> {
    pub fn new(computation: &'a Computation, machine: &Machine) -> Self {
        let count = computation.insts.len();
        let roles = computation.ids().map(|id| Role::of(computation, id, machine)).collect();
        let mut needs = vec![None; count];
        needs[computation.root.index()] = Some(Need { user: InstId(u32::MAX), reason: Reason::Result });
        let loops = Loops::new(machine.skeletons.thread_groups);
        Self { computation, roles, loops, groups: Vec::new(), reads: vec![Vec::new(); count], needs }
    }

    pub fn finish(self) -> Vec<Group> {
        self.groups
    }

    /// Sorted by their groups.
    pub fn take_reads(&mut self, id: InstId) -> Vec<Read> {
        let mut reads = std::mem::take(&mut self.reads[id.index()]);
        reads.sort_by_key(|read| read.group);
        reads
    }

    pub fn apply(&mut self, id: InstId, reads: &[Read], placement: Placement) {
        let inst = &self.computation[id];
        if let Placement::Recomputed
        | Placement::OwnKernel { is_also_recomputed: true, .. }
        | Placement::Alias { is_also_recomputed: true, .. } = placement
        {
            reads.iter().for_each(|read| self.compute_at(id, read));
        }
        match placement {
            Placement::Recomputed => {}
            Placement::Outside => {
                let reason = match inst.op.class() {
                    OpClass::ControlFlow => Reason::ControlFlowOperand,
                    OpClass::HostCall => Reason::HostCallOperand,
                    // Only the passes for attention make fusions before this one.
                    OpClass::Fusion => Reason::AttentionOperand,
                    // A tuple is needed for its user's sake.
                    _ => self.needs[id.index()].map_or(Reason::Result, |need| need.reason),
                };
                inst.operands.iter().for_each(|&operand| self.need(operand, Need { user: id, reason }));
            }
            Placement::KeptRow => self.keep_rows(id, &reads[0]),
            Placement::Nested { read } => self.compute_at(id, &read),
            Placement::ExtraOutput { read, keeps_rows, reason } => {
                self.groups[read.group].outputs.push((id, reason));
                if keeps_rows { self.keep_rows(id, &read) } else { self.compute_at(id, &read) }
            }
            Placement::OwnKernel { reason, .. } => self.start_group(id, reason),
            Placement::Alias { reason, .. } => self.need(inst.operands[0], Need { user: id, reason }),
        }
    }

    fn need(&mut self, id: InstId, need: Need) {
        let first = &mut self.needs[id.index()];
        *first = first.filter(|first| first.user <= need.user).or(Some(need));
    }

    fn start_group(&mut self, id: InstId, reason: Reason) {
        let inst = &self.computation[id];
        let kind = match inst.op {
            Op::Sort { .. } => FusionKind::Sort,
            Op::TopK { .. } => FusionKind::TopK,
            Op::Dft(_) => FusionKind::Fourier,
            Op::Linalg(_) => FusionKind::Linalg,
            _ if Cumulative::scanned(self.computation, id).is_some() => FusionKind::Scan,
            // Until a tiled contraction joins it.
            Op::DynamicUpdateSlice | Op::Scatter(_) | ops!(Elementwise | View | Indexing | Reduction | Contraction) => {
                FusionKind::Loop
            }
            ops!(Plumbing | Fusion | ControlFlow | HostCall | Removed) => {
                unreachable!("no kernel ends in {}", inst.op.name())
            }
        };
        let is_update = inst.op == Op::DynamicUpdateSlice;
        let dims = &if is_update { self.computation.array(inst.operands[1]) } else { inst.shape.arrays()[0] }.dims;
        let index = self.loops.nest(dims, 1.0);
        let position = (is_update || self.roles[id.index()] != Role::Root).then(|| index::linearize(&index, dims));
        let evaluations = dims.iter().product::<i64>() as f64;
        let read =
            Read { group: self.groups.len(), index, branch: 0, evaluations, in_reduction: false, is_packed: false };
        self.groups.push(Group {
            kind,
            root: id,
            outputs: vec![(id, reason)],
            members: Vec::new(),
            kept_rows: Vec::new(),
            position,
            root_read: read.clone(),
            size: 0,
            has_reduction: false,
            longest_sum: None,
        });
        self.compute_at(id, &read);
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

    /// Adds an instruction to the kernel of `read`, which then reads its operands.
    fn compute_at(&mut self, id: InstId, read: &Read) {
        let (inst, role, group) = (&self.computation[id], self.roles[id.index()], &mut self.groups[read.group]);
        if group.members.last() != Some(&id) {
            group.members.push(id);
        }
        group.size += if let Op::Concatenate { .. } = inst.op { inst.operands.len() } else { 1 };
        if role == Role::Tiled {
            group.kind = FusionKind::Contraction(Default::default());
        }
        group.has_reduction |= role == Role::Reduction;
        if role == Role::Reduction && !read.in_reduction {
            let terms = terms(self.computation, id);
            let thread_groups = read.evaluations / self.loops.results_per_group(self.computation, id);
            group.longest_sum =
                group.longest_sum.filter(|sum| sum.terms >= terms).or(Some(Sum { terms, thread_groups }));
        }
        let updated = updated_operands(inst);
        for (position, &operand) in inst.operands.iter().enumerate() {
            let reason = match inst.op {
                _ if position < updated.len() => Some(Reason::UpdatedInPlace),
                Op::Linalg(_) => Some(Reason::LinalgOperand),
                _ => updated.iter().any(|&it| self.may_read(operand, it)).then_some(Reason::ReadsUpdatedArray),
            };
            if let Some(reason) = reason {
                self.need(operand, Need { user: id, reason });
                continue;
            }
            let shape = self.computation.array(operand);
            let whole = |passes: f64| shape.element_count() as f64 * passes;
            let read = match inst.op {
                _ if role == Role::Tiled => {
                    Read { is_packed: true, ..self.loops.anywhere(read, &shape.dims, whole(PACKINGS)) }
                }
                Op::DynamicUpdateSlice if position == 1 => read.clone(),
                _ if inst.op.class() == OpClass::Root || Cumulative::scanned(self.computation, id).is_some() => {
                    self.loops.anywhere(read, &shape.dims, whole(1.0))
                }
                _ => self.loops.operand_read(self.computation, id, position, read),
            };
            let known = &mut self.reads[operand.index()];
            if !known.iter().rev().take(RECENT_READS).any(|other| other.is_same_element(&read)) {
                known.push(read);
            }
        }
    }

    /// Whether a kernel that computes `id` might read the buffer of `destination`.
    pub fn may_read(&self, id: InstId, destination: InstId) -> bool {
        let destination = beneath_reshapes(self.computation, destination);
        let (mut pending, mut seen) = (vec![id], FxHashSet::default());
        while let Some(id) = pending.pop() {
            if id == destination || seen.len() > MOST_VISITS {
                return true;
            }
            if id > destination && matches!(self.roles[id.index()], Role::Free | Role::Element) && seen.insert(id) {
                pending.extend(&self.computation[id].operands);
            }
        }
        false
    }
}

pub fn beneath_reshapes(computation: &Computation, mut id: InstId) -> InstId {
    while computation[id].op == Op::Reshape {
        id = computation[id].operands[0];
    }
    id
}
