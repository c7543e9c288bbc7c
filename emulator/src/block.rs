//! Runs a grid, one block after another. A block's warps take turns, each until it must wait.

use crate::hopper::Hopper;
use crate::instructions::Barriers;
use crate::kernel::{Kernel, Special};
use crate::memory::Memory;
use crate::registers::{ALL_LANES, LANES, Registers, Row, lanes, per_lane};
use crate::syntax::quote;
use crate::warp::Warp;
use crate::{Launch, POISON};
use anyhow::{Result, anyhow};
use std::mem::take;

/// After so many rounds of polling memory that nothing writes, threads are taken to wait for ever.
const MOST_IDLE_ROUNDS: u32 = 1 << 20;

/// What the warps of a block share.
pub struct Block<'a> {
    pub memory: Memory<'a>,
    pub barriers: Barriers,
    pub hopper: Hopper,
}

struct Scheduler<'a> {
    text: &'a str,
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    block: Block<'a>,
    warps: Vec<Warp>,
    /// Those of warps that have finished. If no warp ever waits, one serves them all.
    spare_registers: Vec<Registers>,
}

/// The x, y and z of the thing of that number.
fn coordinates(number: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|coordinate| coordinate as u32)
}

/// What errors call the block at that position in the launch.
pub fn name(number: u64, grid: [u32; 3]) -> String {
    let [x, y, z] = coordinates(number, grid);
    if grid[1..] == [1, 1] { x.to_string() } else { format!("({x}, {y}, {z})") }
}

pub fn run_grid(text: &str, kernel_name: &str, kernel: &Kernel, launch: &Launch, memory: Memory) -> Result<()> {
    let threads = launch.block.iter().product::<u32>() as usize;
    let warps = Vec::from_iter((0..threads.div_ceil(LANES)).map(|number| Warp::new(number, threads)));
    let block = Block { memory, barriers: Barriers::new(warps.len()), hopper: Hopper::default() };
    let mut scheduler = Scheduler { text, kernel, launch, block, warps, spare_registers: Vec::new() };
    (0..launch.grid.into_iter().map(u64::from).product()).try_for_each(|number| {
        scheduler.run_block(coordinates(number, launch.grid)).map_err(|(step, error)| {
            let place = step.map(|step| format!(", {}", quote(text, kernel.steps[step].position))).unwrap_or_default();
            error.context(format!("kernel {kernel_name}, block {}{place}", name(number, launch.grid)))
        })
    })
}

impl Scheduler<'_> {
    /// An error comes with its step, if it has one.
    fn run_block(&mut self, index: [u32; 3]) -> Result<(), (Option<usize>, anyhow::Error)> {
        self.block.memory.start_block();
        self.block.barriers.start_block();
        self.warps.iter_mut().for_each(Warp::start);
        let mut idle_rounds = 0;
        while !self.warps.iter().all(Warp::has_finished) {
            let (mut has_moved, mut has_polled, writes) = (false, false, self.block.memory.writes);
            for number in 0..self.warps.len() {
                if self.warps[number].has_finished() {
                    continue;
                }
                if self.warps[number].registers.0.is_empty() {
                    self.warps[number].registers = self.registers(index, number);
                }
                let warp = &mut self.warps[number];
                let turn = warp.run(self.kernel, &mut self.block).map_err(|(step, error)| (Some(step), error))?;
                (has_moved, has_polled) = (has_moved | turn.has_moved, has_polled | turn.has_polled);
                if warp.has_finished() {
                    self.spare_registers.push(take(&mut warp.registers));
                }
            }
            idle_rounds = if self.block.memory.writes == writes { idle_rounds + u32::from(has_polled) } else { 0 };
            if !has_moved || idle_rounds == MOST_IDLE_ROUNDS {
                return Err((None, self.describe_deadlock()));
            }
        }
        take(&mut self.block.hopper).finish().map_err(|error| (None, error))
    }

    fn registers(&mut self, block: [u32; 3], warp: usize) -> Registers {
        let mut registers = self.spare_registers.pop().unwrap_or_else(|| {
            let mut rows = vec![Row([u32::from_ne_bytes([POISON; 4]); LANES]); self.kernel.rows as usize];
            self.kernel.constants.iter().for_each(|&(row, word)| rows[row as usize] = Row([word; LANES]));
            Registers(rows)
        });
        let (sizes, first) = (self.launch.block, (warp * LANES) as u32);
        for &(row, special) in &self.kernel.specials {
            let words = match special {
                Special::Thread(0) if sizes[1..] == [1, 1] => per_lane(|lane| first + lane as u32),
                Special::Thread(axis) => per_lane(|lane| coordinates(u64::from(first) + lane as u64, sizes)[axis]),
                Special::BlockSize(axis) => [sizes[axis]; LANES],
                Special::Block(axis) => [block[axis]; LANES],
                Special::GridSize(axis) => [self.launch.grid[axis]; LANES],
                Special::Lane => per_lane(|lane| lane as u32),
                Special::Warp => [warp as u32; LANES],
                Special::LaneMask(has) => per_lane(|lane| {
                    let parts = [(1 << lane) - 1, 1 << lane, ALL_LANES << lane << 1];
                    parts.into_iter().zip(has).map(|(part, has)| if has { part } else { 0 }).sum()
                }),
                Special::DynamicSharedBytes => [self.launch.shared_bytes; LANES],
            };
            registers.set_row(row, &words, ALL_LANES);
        }
        registers
    }

    /// Names the first thread of each place at which threads are stuck.
    fn describe_deadlock(&self) -> anyhow::Error {
        let mut places: Vec<(usize, Option<usize>)> = Vec::new();
        for warp in &self.warps {
            for lane in lanes(warp.lanes) {
                let position = warp.step_of(lane).map(|step| self.kernel.steps[step].position);
                if places.iter().all(|&(_, other)| other != position) {
                    places.push((warp.thread(lane), position));
                }
            }
        }
        places.sort_by_key(|(_, position)| position.is_none());
        let describe = |&(thread, position): &(usize, Option<usize>)| match position {
            Some(position) => format!("thread {thread} waits at {}", quote(self.text, position)),
            None => format!("thread {thread} has finished"),
        };
        match &Vec::from_iter(places.iter().map(describe))[..] {
            [first, others @ ..] if !others.is_empty() => anyhow!("deadlock: {first}, but {}", others.join(", and ")),
            all => anyhow!("deadlock: {}, as do all others", all.concat()),
        }
    }
}
