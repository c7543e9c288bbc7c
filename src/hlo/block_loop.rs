//! A fusion whose result is computed a block at a time, by a counted loop whose trips are independent.

use super::{Computation, ComputationId, InstId, Module, Op, splat_value, trip_count};

/// The loop's state is an s32 counter from zero, the result, and operands of the fusion, which it only reads.
/// A trip does not read the result, and writes one block of it. Blocks cover the result, and agree where they overlap.
/// A trip may hold counted loops of its own.
pub struct BlockLoop<'a> {
    pub body: ComputationId,
    pub trips: u64,
    /// The parameters that follow the counter and the result in the state.
    pub inputs: &'a [InstId],
}

impl<'a> BlockLoop<'a> {
    /// No other fusion holds a loop.
    pub fn of(module: &Module, fused: &'a Computation) -> Option<Self> {
        let looped = &fused[*fused[fused.root].operands.first()?];
        let Op::While { condition, body } = looped.op else { return None };
        let state = &fused[looped.operands[0]].operands;
        let initial = |position: usize| splat_value(fused, state[position]);
        let trips = module[body].known_trips.or_else(|| trip_count(&module[condition], &module[body], initial))?;
        Some(Self { body, trips, inputs: &state[2..] })
    }

    /// The fused computations of a trip.
    pub fn kernels<'m>(&self, module: &'m Module) -> impl Iterator<Item = &'m Computation> + use<'m> {
        self.kernel_runs(module).into_iter().map(|(kernel, _)| kernel)
    }

    /// The same, each with how often all the trips together run it.
    pub fn kernel_runs<'m>(&self, module: &'m Module) -> Vec<(&'m Computation, u64)> {
        let (mut kernels, mut bodies) = (Vec::new(), vec![(self.body, self.trips)]);
        while let Some((body, runs)) = bodies.pop() {
            for inst in &module[body].insts {
                match inst.op {
                    Op::Fusion(fused) => kernels.push((&module[fused], runs)),
                    Op::While { body, .. } => bodies.push((body, runs * module[body].known_trips.unwrap_or(1))),
                    _ => {}
                }
            }
        }
        kernels
    }
}
