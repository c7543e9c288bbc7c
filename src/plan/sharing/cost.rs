//! Decides which parts run in turn in one kernel. That saves their launches, but may leave them one multiprocessor.
//!
//! Times are in cycles.

use super::MOST_ARGUMENTS;
use super::grid::{Grid, share};
use super::in_turn::{Round, rounds};
use super::member::Member;
use super::parts::{MOST_VALUES, Part};
use crate::artifact::Slice;
use crate::machine::GpuModel;
use rustc_hash::FxHashSet;

/// The share of a launch's cost that sharing is sure to save, since a replayed graph launches sooner. An estimate.
const SAVED_SHARE: f64 = 0.5;
/// For the host to wait for the GPU, read a predicate and start the GPU again, in launches. An estimate.
const ROUND_TRIP_LAUNCHES: f64 = 3.0;
/// A part that takes longer than so many launches stands alone. Its neighbours' warps would slow its barriers by more
/// than the launch that they save. An estimate.
const LONG_LAUNCHES: f64 = 50.0;
/// What a `while` is taken to make. A guess.
const USUAL_TRIPS: f64 = 8.0;
/// The blocks that a multiprocessor runs at once, if they have 256 threads of 64 registers.
const RESIDENT_BLOCKS: u64 = 4;

pub struct Run<'a> {
    pub parts: &'a [Part],
    pub is_in_one_block: bool,
}

/// Cuts parts into runs, in order. One that is not in one block is a single part.
pub fn runs<'a>(parts: &'a [Part], gpu: &GpuModel) -> Vec<Run<'a>> {
    let times = Vec::from_iter(parts.iter().map(|part| (in_turn(part, None, gpu), apart(part, gpu))));
    let is_long = |position: usize| times[position].0 > LONG_LAUNCHES * gpu.launch_cycles;
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < parts.len() {
        let (mut size, mut end, mut saved) = (Size::default(), start, 0.0);
        while let Some(&(inside, apart)) = times.get(end)
            && inside <= apart
            && (end == start || !is_long(start) && !is_long(end))
            && size.admits(&parts[end])
        {
            (end, saved) = (end + 1, saved + apart - inside);
        }
        let is_one_wave = matches!(parts[start..end], [Part::Wave(_)]);
        let is_in_one_block = saved >= launch(gpu) && !is_one_wave;
        let end = if is_in_one_block { end } else { start + 1 };
        runs.push(Run { parts: &parts[start..end], is_in_one_block });
        start = end;
    }
    runs
}

/// Whether the loop fits a kernel with that grid, and is quickest there. `usual` is its form for one block.
pub fn suits_grid(looped: &Part, grid: &Grid, usual: &Part, gpu: &GpuModel) -> bool {
    // One more launch copies the private arrays.
    let time = 2.0 * launch(gpu) + grid.residence.moving_cycles(gpu) + in_turn(looped, Some(grid), gpu);
    time < quickest(usual, gpu) && Size::default().admits(looped)
}

/// Of a kernel whose members run in turn.
#[derive(Default)]
struct Size {
    values: usize,
    slices: FxHashSet<Slice>,
}

impl Size {
    /// Adds the part, and tells whether it fits.
    fn admits(&mut self, part: &Part) -> bool {
        let part = std::slice::from_ref(part);
        self.values += Part::members(part).iter().map(|member| member.code.kernel.value_count()).sum::<usize>();
        self.slices.extend(Part::touched(part).into_iter().map(|(slice, _)| slice));
        // A resident range may take an argument besides those of its slices.
        self.values <= MOST_VALUES && 2 * self.slices.len() <= MOST_ARGUMENTS
    }
}

fn launch(gpu: &GpuModel) -> f64 {
    SAVED_SHARE * gpu.launch_cycles
}

/// Apart, or in a block of its own.
fn quickest(part: &Part, gpu: &GpuModel) -> f64 {
    match part {
        Part::Wave(_) => apart(part, gpu),
        _ => apart(part, gpu).min(launch(gpu) + in_turn(part, None, gpu)),
    }
}

/// If the host launches its waves, and follows its loop or branch.
fn apart(part: &Part, gpu: &GpuModel) -> f64 {
    let wave = |members: &[Member]| launch(gpu) + members.iter().map(|member| member.code.cycles).fold(0.0, f64::max);
    time(part, wave, |part| quickest(part, gpu), ROUND_TRIP_LAUNCHES * gpu.launch_cycles)
}

/// `grid` is that of the outermost loop round it. Outside a loop there is one block.
fn in_turn(part: &Part, grid: Option<&Grid>, gpu: &GpuModel) -> f64 {
    if grid.is_none() && part.is_loop() {
        let grid = Grid::of_one_block(part);
        return grid.residence.moving_cycles(gpu) + in_turn(part, Some(&grid), gpu);
    }
    let blocks = grid.map_or(1, |grid| grid.blocks);
    let on_multiprocessor = blocks.div_ceil(gpu.multiprocessors as u64);
    let round = |round: Round| {
        let (mut latency, mut busy) = (0.0_f64, 0.0);
        for (member, _) in &round.members {
            let is_near = |number: usize| grid.is_some_and(|grid| grid.residence.is_near(member.arguments[number]));
            let cost = member.code.kernel.gpu_block_cost(gpu, &is_near);
            latency = latency.max(cost.latency + if member.code.is_cooperative { gpu.barrier_cycles } else { 0.0 });
            busy += cost.busy * share(member, blocks) as f64;
        }
        (round.passes * on_multiprocessor.div_ceil(RESIDENT_BLOCKS)) as f64 * latency + on_multiprocessor as f64 * busy
    };
    let wave = |members: &[Member]| gpu.barrier_cycles + rounds(members, blocks).into_iter().map(round).sum::<f64>();
    time(part, wave, |part| in_turn(part, grid, gpu), gpu.barrier_cycles)
}

/// From the time of a wave, that of a part within it, and that of testing a predicate or a selector.
fn time(part: &Part, wave: impl Fn(&[Member]) -> f64, inner: impl Fn(&Part) -> f64, test: f64) -> f64 {
    let all = |parts: &[Part]| parts.iter().map(&inner).sum::<f64>();
    match part {
        Part::Wave(members) => wave(members),
        Part::Repeat { count, body } => *count as f64 * all(body),
        Part::While { condition, body, .. } => USUAL_TRIPS * (all(condition) + test + all(body)),
        Part::Branch { branches, .. } => {
            test + branches.iter().map(|branch| all(branch)).sum::<f64>() / branches.len() as f64
        }
    }
}
