//! Runs a warp. Lanes that branch apart become separate paths, which merge when they meet at a step.

use crate::block::Block;
use crate::hopper::in_flight::InFlight;
use crate::instructions::{Copies, Fences};
use crate::kernel::{Action, Flow, Kernel, Step};
use crate::memory::Access;
use crate::races::{Agent, Semantics, Timeline};
use crate::registers::{ALL_LANES, LANES, Mask, Register, Registers, first_lane, lanes};
use crate::types::Space;
use anyhow::{Result, anyhow, ensure};

/// Lanes that are at the same step.
#[derive(Clone, Copy)]
struct Path {
    step: usize,
    mask: Mask,
    /// Whether it has had its turn.
    is_parked: bool,
}

pub struct Warp {
    /// Within its block.
    pub number: usize,
    /// The lanes that have a thread. The last warp of a block may lack some.
    pub lanes: Mask,
    pub registers: Registers,
    pub timeline: Timeline,
    pub copies: Copies,
    pub fences: Fences,
    pub products: InFlight,
    paths: Vec<Path>,
}

/// What came of a warp's turn.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub has_moved: bool,
    pub has_polled: bool,
}

/// An error, and the step that made it.
pub type Fault = (usize, anyhow::Error);

impl Warp {
    pub fn new(number: usize, threads: usize) -> Self {
        Self {
            number,
            lanes: ALL_LANES >> (LANES - (threads - number * LANES).min(LANES)),
            registers: Registers::default(),
            timeline: Timeline::new(Agent::of_warp(number)),
            copies: Copies::default(),
            fences: Fences::default(),
            products: InFlight::default(),
            paths: Vec::new(),
        }
    }

    pub fn start(&mut self) {
        self.timeline.restart();
        (self.copies, self.fences, self.products) = Default::default();
        self.paths.push(Path { step: 0, mask: self.lanes, is_parked: false });
    }

    pub fn has_finished(&self) -> bool {
        self.paths.is_empty()
    }

    /// None if the lane has finished.
    pub fn step_of(&self, lane: usize) -> Option<usize> {
        self.paths.iter().find(|path| path.mask & 1 << lane != 0).map(|path| path.step)
    }

    /// A lane's number within the block.
    pub fn thread(&self, lane: usize) -> usize {
        self.number * LANES + lane
    }

    /// Whether all the lanes that an instruction needs are among those that have reached it.
    pub fn has_gathered(&self, needed: Mask, mask: Mask) -> Result<bool> {
        let (number, count) = (self.number, self.lanes.count_ones());
        ensure!(needed & !self.lanes == 0, "it needs a whole warp, but warp {number} has {count} threads");
        Ok(needed & !mask == 0)
    }

    /// The value of an operand that must be the same in all lanes of `mask`.
    pub fn uniform(&self, register: Register, mask: Mask) -> Result<u32> {
        let (row, first) = (self.registers.row(register.low), first_lane(mask));
        match lanes(mask).find(|&lane| row[lane] != row[first]) {
            None => Ok(row[first]),
            Some(other) => {
                let [first, other] = [first, other].map(|lane| self.thread(lane));
                Err(anyhow!("threads {first} and {other} differ in an operand that they must share"))
            }
        }
    }

    /// A weak access by the threads themselves.
    pub fn access<'a>(&'a self, space: Space, addresses: &'a [u64; LANES], bytes: usize, mask: Mask) -> Access<'a> {
        let (semantics, by) = (Semantics::Weak, self.timeline.accessor());
        Access { space, addresses, mask, bytes, semantics, by, first_thread: self.thread(0) }
    }

    fn add(&mut self, step: usize, mask: Mask, is_parked: bool) {
        match self.paths.iter_mut().find(|path| path.step == step) {
            _ if mask == 0 => {}
            Some(path) => *path = Path { step, mask: path.mask | mask, is_parked },
            None => self.paths.push(Path { step, mask, is_parked }),
        }
    }

    /// Goes on until every lane has finished or must let other warps run.
    pub fn run(&mut self, kernel: &Kernel, block: &mut Block) -> Result<Turn, Fault> {
        let mut turn = Turn::default();
        self.paths.iter_mut().for_each(|path| path.is_parked = false);
        loop {
            let ready = self.paths.iter().enumerate().filter(|(_, path)| !path.is_parked);
            let Some((next, _)) = ready.min_by_key(|(_, path)| kernel.steps[path.step].rank) else { return Ok(turn) };
            let path = self.paths.swap_remove(next);
            self.follow(&kernel.steps, path, block, &mut turn)?;
        }
    }

    /// Takes a path, which is not in the list, to where it branches, waits or meets another.
    fn follow(&mut self, steps: &[Step], path: Path, block: &mut Block, turn: &mut Turn) -> Result<(), Fault> {
        let Path { step: mut at, mask, .. } = path;
        let meeting = self.paths.iter().map(|other| other.step).filter(|&step| step > at).min().unwrap_or(usize::MAX);
        while at != meeting {
            let Step { action, guard, .. } = &steps[at];
            let active = guard.map_or(mask, |guard| {
                let holds = self.registers.mask(guard.predicate);
                mask & if guard.is_negated { !holds } else { holds }
            });
            match action {
                _ if active == 0 => {}
                Action::Run(operation) => match (operation.0)(self, block, active).map_err(|error| (at, error))? {
                    Flow::Next => {}
                    Flow::Yield => {
                        *turn = Turn { has_moved: true, has_polled: true };
                        self.add(at + 1, mask, true);
                        return Ok(());
                    }
                    Flow::Blocked => {
                        turn.has_moved |= at != path.step;
                        self.add(at, mask, true);
                        return Ok(());
                    }
                },
                _ => {
                    turn.has_moved = true;
                    self.add(at + 1, mask & !active, false);
                    return self.jump(action, active).map_err(|error| (at, error));
                }
            }
            at += 1;
        }
        turn.has_moved = true;
        self.add(at, mask, false);
        Ok(())
    }

    fn jump(&mut self, action: &Action, mask: Mask) -> Result<()> {
        match action {
            Action::Branch(target) => self.add(*target, mask, false),
            Action::Switch { index, targets } => {
                for lane in lanes(mask) {
                    let target = targets.get(self.registers.lane::<u32>(*index, lane) as usize);
                    let target = target.ok_or_else(|| anyhow!("thread {} has no such target", self.thread(lane)))?;
                    self.add(*target, 1 << lane, false);
                }
            }
            Action::Exit | Action::Run(_) => {}
        }
        Ok(())
    }
}
