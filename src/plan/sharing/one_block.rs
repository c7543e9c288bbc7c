//! Waves, loops and branches as one kernel of one block, with a barrier after each wave.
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
use super::member::{Member, copy_kernel, copy_unit};
use super::memory::{Arguments, Residence};
use super::parts::Part;
use crate::artifact::Slice;
use crate::index::Expr;
use crate::kernel::{Binary, BufferId, Builder, Kernel, MOST_SHARING_THREADS, Predicate, Prim, Value, WARP_THREADS};
use crate::machine::Machine;
use crate::plan::footprint::overlap;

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

pub fn rounds(wave: &[Member]) -> Vec<Round<'_>> {
    let (mut rounds, most) = (Vec::<Round>::new(), u64::from(MOST_SHARING_THREADS));
    for member in wave {
        let (kernel, members) = (&member.code.kernel, vec![(member, 0)]);
        let threads = kernel.tasks * stride(kernel);
        let has_room = |round: &&mut Round| !round.members[0].0.code.is_cooperative && round.threads + threads <= most;
        if member.code.is_cooperative {
            rounds.push(Round { members, passes: kernel.tasks, threads: stride(kernel) });
        } else if let Some(round) = rounds.iter_mut().find(has_room) {
            round.members.push((member, round.threads));
            round.threads += threads;
        } else {
            rounds.push(Round { members, passes: threads.div_ceil(most), threads: threads.min(most) });
        }
    }
    rounds
}

pub fn compose(parts: &[Part], machine: Machine) -> Composed {
    let mut b = Builder::new(machine);
    let waves =
        Part::all(parts).into_iter().filter_map(|part| if let Part::Wave(wave) = part { Some(wave) } else { None });
    let threads = waves.flat_map(|wave| rounds(wave)).map(|round| round.threads).fold(WARP_THREADS.into(), u64::max);
    let workspace_bytes =
        Part::members(parts).iter().map(|member| member.code.kernel.workspace_bytes).fold(0, u64::max);

    // A resident range that the arena reuses for several slices is an argument too.
    let mut touched = Part::touched(parts);
    let loops = outermost_loops(parts);
    let residences = Vec::from_iter(loops.into_iter().map(Residence::choose));
    touched.extend(residences.iter().flat_map(|residence| &residence.resident).map(|&range| (range, true)));

    let mut composer = Composer {
        thread: b.threads(threads as i64),
        threads,
        workspace: b.local(Prim::I8, workspace_bytes as i64),
        workspace_bytes,
        arguments: Arguments::new(touched),
        residences: residences.into_iter(),
        resident: None,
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
    thread: Expr,
    threads: u64,
    /// The shared memory of whichever member is running.
    workspace: BufferId,
    workspace_bytes: u64,
    arguments: Arguments,
    /// Those of the outermost loops that are still to come.
    residences: std::vec::IntoIter<Residence>,
    /// Within a loop, the ranges that are in shared memory.
    resident: Option<Vec<(Slice, BufferId)>>,
}

impl Composer {
    fn buffer(&mut self, b: &mut Builder, slice: Slice, prim: Prim) -> BufferId {
        let len = (slice.bytes / u64::from(prim.bytes())) as i64;
        match self.resident.iter().flatten().find(|(range, _)| overlap(*range, slice)) {
            Some(&(range, buffer)) => b.view(buffer, slice.offset - range.offset, prim, len),
            None => {
                let buffer = self.arguments.buffer(b, slice);
                b.view(buffer, 0, prim, len)
            }
        }
    }

    /// Each ends with a barrier.
    fn parts(&mut self, b: &mut Builder, parts: &[Part]) {
        for part in parts {
            if part.is_loop() && self.resident.is_none() { self.outermost_loop(b, part) } else { self.part(b, part) }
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
        b.local(Prim::I8, self.workspace_bytes as i64);
        let ranges = self.residences.next().expect("one for each outermost loop").resident;
        let resident = Vec::from_iter(ranges.into_iter().map(|range| (range, b.local(Prim::I8, range.bytes as i64))));
        self.move_ranges(b, &resident, true);
        self.resident = Some(resident.clone());
        self.part(b, looped);
        self.resident = None;
        self.move_ranges(b, &resident, false);
    }

    fn move_ranges(&mut self, b: &mut Builder, resident: &[(Slice, BufferId)], is_inwards: bool) {
        for &(range, local) in resident {
            let home = self.arguments.buffer(b, range);
            let kernel = copy_kernel(range.bytes, copy_unit(&[range]), b.machine);
            self.spread(b, &kernel, if is_inwards { vec![home, local] } else { vec![local, home] }, 0);
        }
        b.barrier();
    }

    fn wave(&mut self, b: &mut Builder, members: &[Member]) {
        let mut needs_barrier = false;
        for (member, first) in rounds(members).into_iter().flat_map(|round| round.members) {
            let buffers = Vec::from_iter(member.arguments.iter().map(|&slice| self.buffer(b, slice, Prim::I8)));
            let kernel = &member.code.kernel;
            if member.code.is_cooperative {
                b.repeat(kernel.tasks as i64, |b, task| {
                    self.call(b, kernel, buffers, &task, &self.thread);
                    // The next block has the same shared memory, and the same barrier for a part of the threads.
                    b.barrier();
                });
            } else {
                self.spread(b, kernel, buffers, first);
            }
            needs_barrier = !member.code.is_cooperative;
        }
        if needs_barrier {
            b.barrier();
        }
    }

    /// Deals out the threads of all a kernel's blocks, from the thread `first`.
    fn spread(&self, b: &mut Builder, kernel: &Kernel, buffers: Vec<BufferId>, first: u64) {
        let (stride, count) = (stride(kernel) as i64, kernel.tasks * stride(kernel));
        b.repeat(count.div_ceil(self.threads) as i64, |b, pass| {
            let number = pass * self.threads as i64 + &self.thread - first as i64;
            let takes_part = b.is_within(&number, count as i64);
            b.when(takes_part, |b| {
                let number = b.assume_within(&number, count as i64);
                self.call(b, kernel, buffers, &number.floor_div(stride), &number.modulo(stride));
            });
        });
    }

    /// Does nothing in a thread that the kernel does not have.
    fn call(&self, b: &mut Builder, kernel: &Kernel, buffers: Vec<BufferId>, task: &Expr, thread: &Expr) {
        let takes_part = b.is_within(thread, kernel.threads.into());
        b.when(takes_part, |b| {
            b.call_in_thread(kernel.clone(), vec![buffers], &0.into(), [task, thread], self.workspace)
        });
    }
}
