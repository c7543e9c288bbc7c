//! Waves, loops and branches as one kernel, with a barrier after each wave. It has one block, unless it is a loop
//! whose blocks are [independent](super::grid).
//!
//! The members of a wave get different warps, as far as those last. A member with more threads than the block has takes
//! several passes, and so does one whose blocks have barriers or shared memory, which runs one of them at a time.
//!
//! ```text
//! warp       0   1   2   3   4   5   6   7
//! wave 0     a   b   b   b   b   b   c          one round
//!            ----------- barrier ------------
//! wave 1     d   d   d   d   d   d   d   d      a round of two passes
//!            d   d   d   d   d   d   d   d
//!            e                                  another round
//!            ----------- barrier ------------
//! ```
//!
//! Every thread follows the loops and branches itself, and all go the same way.

use super::Composed;
use super::grid::{Grid, share};
use super::member::{Member, copy_kernel, copy_unit};
use super::memory::Arguments;
use super::parts::Part;
use crate::artifact::Slice;
use crate::index::Expr;
use crate::kernel::{Binary, BufferId, Builder, Kernel, MOST_SHARING_THREADS, Predicate, Prim, Value, WARP_THREADS};
use crate::machine::Machine;

/// Members that run at the same time.
pub struct Round<'a> {
    /// Each with its first thread.
    pub members: Vec<(&'a Member, u64)>,
    pub passes: u64,
    threads: u64,
}

/// A member's block starts with a warp, as its exchanges within warps need.
fn stride(kernel: &Kernel) -> u64 {
    kernel.threads.next_multiple_of(WARP_THREADS).into()
}

/// In each of so many `blocks`.
pub fn rounds(wave: &[Member], blocks: u64) -> Vec<Round<'_>> {
    let (mut rounds, most) = (Vec::<Round>::new(), u64::from(MOST_SHARING_THREADS));
    for member in wave {
        let (kernel, members) = (&member.code.kernel, vec![(member, 0)]);
        let threads = share(member, blocks) * stride(kernel);
        let has_room = |round: &&mut Round| !round.members[0].0.code.is_cooperative && round.threads + threads <= most;
        if member.code.is_cooperative {
            rounds.push(Round { members, passes: share(member, blocks), threads: stride(kernel) });
        } else if let Some(round) = rounds.iter_mut().find(has_room) {
            round.members.push((member, round.threads));
            round.threads += threads;
        } else {
            rounds.push(Round { members, passes: threads.div_ceil(most), threads: threads.min(most) });
        }
    }
    rounds
}

pub fn in_one_block(parts: &[Part], machine: Machine) -> Composed {
    let loops = outermost_loops(parts).into_iter().map(Grid::of_one_block);
    compose(parts, loops.map(|grid| (grid.residence.resident.clone(), grid)).collect(), machine)
}

/// The first block writes the private ranges back, perhaps before the last has started. So all blocks take them from
/// the copies at `initial`.
pub fn in_grid(looped: &Part, grid: Grid, initial: Vec<Slice>, machine: Machine) -> Composed {
    compose(std::slice::from_ref(looped), vec![(initial, grid)], machine)
}

/// `loops` has the outermost, each with where its resident ranges are fetched from.
fn compose(parts: &[Part], loops: Vec<(Vec<Slice>, Grid)>, machine: Machine) -> Composed {
    let mut b = Builder::new(machine);
    let blocks = loops.first().map_or(1, |(_, grid)| grid.blocks);
    let rounds = Part::all(parts).into_iter().flat_map(|part| rounds(part.wave(), blocks));
    let threads = rounds.map(|round| round.threads).fold(WARP_THREADS.into(), u64::max);
    let workspace_bytes =
        Part::members(parts).iter().map(|member| member.code.kernel.workspace_bytes).fold(0, u64::max);

    let mut touched = Part::touched(parts);
    for (initial, grid) in &loops {
        touched.extend(initial.iter().map(|&range| (range, false)));
        touched.extend(grid.residence.resident.iter().map(|&range| (range, true)));
    }
    let mut composer = Composer {
        block: b.tasks(blocks as i64),
        blocks,
        thread: b.threads(threads as i64),
        threads,
        workspace: b.local(Prim::I8, workspace_bytes as i64),
        arguments: Arguments::new(touched),
        loops: loops.into_iter(),
        open: None,
    };
    composer.parts(&mut b, parts);
    Composed { kernel: b.finish(), arguments: composer.arguments.slices }
}

fn outermost_loops(parts: &[Part]) -> Vec<&Part> {
    let mut loops = Vec::new();
    for part in parts {
        match part {
            Part::Wave(_) => {}
            Part::Repeat { .. } | Part::While { .. } => loops.push(part),
            Part::Branch { branches, .. } => loops.extend(branches.iter().flat_map(|branch| outermost_loops(branch))),
        }
    }
    loops
}

struct Composer {
    block: Expr,
    blocks: u64,
    thread: Expr,
    threads: u64,
    /// The shared memory of whichever member is running.
    workspace: BufferId,
    arguments: Arguments,
    /// The outermost loops that are still to come.
    loops: std::vec::IntoIter<(Vec<Slice>, Grid)>,
    /// The one that is being built, with the shared memory of each resident range.
    open: Option<(Grid, Vec<BufferId>)>,
}

/// The blocks of a kernel that one block runs.
struct Share<'a> {
    kernel: &'a Kernel,
    arguments: Vec<BufferId>,
    first: Expr,
    count: u64,
}

impl Composer {
    fn buffer(&mut self, b: &mut Builder, slice: Slice, prim: Prim) -> BufferId {
        let len = (slice.bytes / u64::from(prim.bytes())) as i64;
        let mut resident = self.open.iter().flat_map(|(grid, locals)| grid.residence.resident.iter().zip(locals));
        match resident.find(|(range, _)| range.overlaps(slice)) {
            Some((range, &buffer)) => b.view(buffer, slice.offset - range.offset, prim, len),
            None => {
                let buffer = self.arguments.buffer(b, slice);
                b.view(buffer, 0, prim, len)
            }
        }
    }

    /// Each ends with a barrier.
    fn parts(&mut self, b: &mut Builder, parts: &[Part]) {
        for part in parts {
            if part.is_loop() && self.open.is_none() { self.outermost_loop(b, part) } else { self.part(b, part) }
        }
    }

    fn part(&mut self, b: &mut Builder, part: &Part) {
        match part {
            Part::Wave(members) => self.wave(b, members),
            Part::Repeat { count, body } => {
                b.repeat(i64::try_from(*count).unwrap_or(i64::MAX), |b, _| self.parts(b, body))
            }
            Part::While { condition, predicate, body } => {
                let limits = [0, i64::MAX as u64].map(|limit| b.bits(Prim::I64, limit));
                b.for_range_while(limits, 1, |b, _| {
                    self.parts(b, condition);
                    let predicate = self.test(b, *predicate, Prim::I8);
                    let goes_on = b.compare(Predicate::Ne, predicate, 0);
                    b.when(goes_on, |b| self.parts(b, body));
                    Some(goes_on)
                });
            }
            Part::Branch { selector, branches } => {
                // Unsigned, so that a negative number is past the last branch too.
                let (selector, last) = (self.test(b, *selector, Prim::I32), branches.len() as i64 - 1);
                let taken = b.binary(Binary::UMin, selector, last);
                for (branch, number) in branches.iter().zip(0_i64..) {
                    let is_taken = b.compare(Predicate::Eq, taken, number);
                    b.when(is_taken, |b| self.parts(b, branch));
                }
            }
        }
    }

    /// Loads what decides the way in every thread, before any can overwrite it.
    fn test(&mut self, b: &mut Builder, slice: Slice, prim: Prim) -> Value {
        let buffer = self.buffer(b, slice, prim);
        let value = b.load(buffer, &0.into());
        b.barrier();
        value
    }

    fn outermost_loop(&mut self, b: &mut Builder, looped: &Part) {
        // The loop before has finished with its shared memory.
        b.retire_locals();
        b.local(Prim::I8, b.describe(self.workspace).len);
        let (initial, grid) = self.loops.next().expect("one for each outermost loop");
        let ranges = grid.residence.resident.clone();
        let locals = Vec::from_iter(ranges.iter().map(|range| b.local(Prim::I8, range.bytes as i64)));
        for (&range, &local) in initial.iter().zip(&locals) {
            let source = self.arguments.buffer(b, range);
            self.copy(b, range, source, local);
        }
        b.barrier();

        self.open = Some((grid, locals.clone()));
        self.part(b, looped);
        self.open = None;

        let is_first = b.is_within(&self.block, 1);
        for (range, local) in ranges.into_iter().zip(locals) {
            let home = self.arguments.buffer(b, range);
            b.when(is_first, |b| self.copy(b, range, local, home));
        }
        b.barrier();
    }

    fn copy(&self, b: &mut Builder, range: Slice, from: BufferId, to: BufferId) {
        let kernel = &copy_kernel(range.bytes, copy_unit(&[range]), b.machine);
        self.spread(b, Share { kernel, arguments: vec![from, to], first: 0.into(), count: kernel.tasks }, 0);
    }

    fn wave(&mut self, b: &mut Builder, members: &[Member]) {
        let mut needs_barrier = false;
        for (member, first_thread) in rounds(members, self.blocks).into_iter().flat_map(|round| round.members) {
            let arguments = Vec::from_iter(member.arguments.iter().map(|&slice| self.buffer(b, slice, Prim::I8)));
            let count = share(member, self.blocks);
            let is_repeated = self.open.as_ref().is_some_and(|(grid, _)| grid.repeats(member));
            let first = if is_repeated { 0.into() } else { &self.block * count as i64 };
            let share = Share { kernel: &member.code.kernel, arguments, first, count };
            if member.code.is_cooperative {
                b.repeat(count as i64, |b, task| {
                    self.call(b, share, &task, &self.thread);
                    // The next block has the same shared memory, and the same barrier for a part of the threads.
                    b.barrier();
                });
            } else {
                self.spread(b, share, first_thread);
            }
            needs_barrier = !member.code.is_cooperative;
        }
        if needs_barrier {
            b.barrier();
        }
    }

    /// Deals out the threads of all the share's blocks.
    fn spread(&self, b: &mut Builder, share: Share, first_thread: u64) {
        let (stride, count) = (stride(share.kernel) as i64, share.count * stride(share.kernel));
        b.repeat(count.div_ceil(self.threads) as i64, |b, pass| {
            let number = pass * self.threads as i64 + &self.thread - first_thread as i64;
            let takes_part = b.is_within(&number, count as i64);
            b.when(takes_part, |b| {
                let number = b.assume_within(&number, count as i64);
                self.call(b, share, &number.floor_div(stride), &number.modulo(stride));
            });
        });
    }

    /// `task` counts within the share. It does nothing in a block or a thread that the kernel does not have.
    fn call(&self, b: &mut Builder, Share { kernel, arguments, first, .. }: Share, task: &Expr, thread: &Expr) {
        let task = first + task;
        let (has_block, has_thread) =
            (b.is_within(&task, kernel.tasks as i64), b.is_within(thread, kernel.threads.into()));
        let takes_part = b.and(has_block, has_thread);
        b.when(takes_part, |b| {
            b.call_in_thread(kernel.clone(), vec![arguments], &0.into(), [&task, thread], self.workspace)
        });
    }
}
