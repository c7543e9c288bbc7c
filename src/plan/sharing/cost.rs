//! Decides which parts run in one block. That saves their launches, but leaves them one multiprocessor.
//!
//! Times are in cycles.

use super::MOST_ARGUMENTS;
use super::member::Member;
use super::memory::Residence;
use super::one_block::{Round, rounds};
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

pub struct Run<'a> {
    pub parts: &'a [Part],
    pub is_in_one_block: bool,
}

/// Cuts parts into runs, in order.
pub fn runs<'a>(parts: &'a [Part], gpu: &GpuModel) -> Vec<Run<'a>> {
    let times = Vec::from_iter(parts.iter().map(|part| (in_one_block(part, None, gpu), apart(part, gpu))));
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

/// Of a kernel of one block.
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
        self.values <= MOST_VALUES && self.slices.len() <= MOST_ARGUMENTS
    }
}

fn launch(gpu: &GpuModel) -> f64 {
    SAVED_SHARE * gpu.launch_cycles
}

/// If the host launches its waves, and follows its loop or branch.
fn apart(part: &Part, gpu: &GpuModel) -> f64 {
    let quickest = |part: &Part| match part {
        Part::Wave(_) => apart(part, gpu),
        _ => apart(part, gpu).min(launch(gpu) + in_one_block(part, None, gpu)),
    };
    let wave = |members: &[Member]| launch(gpu) + members.iter().map(|member| member.code.cycles).fold(0.0, f64::max);
    time(part, wave, quickest, ROUND_TRIP_LAUNCHES * gpu.launch_cycles)
}

/// `residence` is that of the outermost loop round it.
fn in_one_block(part: &Part, residence: Option<&Residence>, gpu: &GpuModel) -> f64 {
    if residence.is_none() && part.is_loop() {
        let residence = Residence::choose(part);
        return residence.moving_cycles(gpu) + in_one_block(part, Some(&residence), gpu);
    }
    let round = |round: Round| {
        let (mut latency, mut busy) = (0.0_f64, 0.0);
        for (member, _) in &round.members {
            let is_near = |number: usize| residence.is_some_and(|it| it.is_near(member.arguments[number]));
            let cost = member.code.kernel.gpu_block_cost(gpu, &is_near);
            latency = latency.max(cost.latency + if member.code.is_cooperative { gpu.barrier_cycles } else { 0.0 });
            busy += cost.busy * member.code.kernel.tasks as f64;
        }
        round.passes as f64 * latency + busy
    };
    let wave = |members: &[Member]| gpu.barrier_cycles + rounds(members).into_iter().map(round).sum::<f64>();
    time(part, wave, |part| in_one_block(part, residence, gpu), gpu.barrier_cycles)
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
