//! What a plan does, for people to read: its kernels' work, and when each buffer of the arena is alive.

use super::profile::instruction_site;
use super::steps::Planner;
use crate::artifact::{KernelWork, Site};
use crate::hlo::{Effects, FusionSpec, Module, Op};
use crate::lower::Lowered;
use crate::options::Flags;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// The arena over the schedule, in which a loop's body stands once.
pub struct Survey {
    pub schedule: Vec<Site>,
    /// In the order of their births.
    pub buffers: Vec<Buffer>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Buffer {
    pub offset: u64,
    pub bytes: u64,
    /// The places in the schedule from which and until which it is needed.
    pub first: usize,
    pub last: usize,
}

impl Survey {
    /// Plans the module as [`super::plan`] does.
    pub fn of(module: &Module, lowered: &FxHashMap<FusionSpec, Lowered>, flags: &Flags) -> Self {
        let mut schedule = Vec::new();
        let mut planner = Planner::new(module, lowered, flags, Effects::of(module), Some(&mut schedule));
        let steps = super::entry_steps(&mut planner, module);
        let buffers = planner.into_arena().survey(steps);
        Self { schedule, buffers }
    }

    /// The bytes that are needed at each place in the schedule.
    pub fn live_bytes(&self) -> Vec<u64> {
        let (mut born, mut dead) = (vec![0; self.schedule.len()], vec![0; self.schedule.len()]);
        for buffer in &self.buffers {
            born[buffer.first] += buffer.bytes;
            dead[buffer.last] += buffer.bytes;
        }
        let mut carried = 0;
        let live = |(born, dead): (u64, u64)| {
            let live = carried + born;
            carried = live - dead;
            live
        };
        born.into_iter().zip(dead).map(live).collect()
    }
}

/// The work of each fused computation, with how often one call of the model runs it.
pub fn kernel_work(module: &Module) -> BTreeMap<&FusionSpec, KernelWork> {
    let mut kernels = BTreeMap::new();
    // How often each computation runs, and whether that depends on the data.
    let mut counts = vec![(0u64, false); module.computations.len()];
    counts[module.entry.index()].0 = 1;
    for caller in module.post_order().into_iter().rev() {
        let (runs, varies) = counts[caller.index()];
        for inst in module[caller].insts.iter().filter(|_| runs > 0) {
            let callees = match &inst.op {
                Op::Fusion(fused) => {
                    let unused = || KernelWork { site: instruction_site(module, inst), runs: 0, runs_vary: false };
                    let work = kernels.entry(&**fused).or_insert_with(unused);
                    work.runs = work.runs.saturating_add(runs);
                    work.runs_vary |= varies;
                    continue;
                }
                &Op::While { body, trip_count: trips @ Some(_), .. } => vec![(body, trips)],
                _ => inst.op.callees().into_iter().map(|callee| (callee, None)).collect(),
            };
            for (callee, trips) in callees {
                let count = &mut counts[callee.index()];
                count.0 = count.0.saturating_add(runs.saturating_mul(trips.unwrap_or(1)));
                count.1 |= varies || trips.is_none();
            }
        }
    }
    kernels
}
