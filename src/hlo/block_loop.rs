//! A fusion whose result is computed a block at a time, by a counted loop whose trips are independent.

use super::{Computation, ComputationId, FusionKind, FusionSpec, InstId, Module, Op};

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
    /// `None` for a fusion of another kind, or before `fuse` has counted the trips.
    pub fn of(module: &'a Module, spec: &FusionSpec) -> Option<Self> {
        (spec.kind == FusionKind::BlockLoop).then(|| Self::in_body(&module[spec.body]))?
    }

    /// Given the body of a fusion of this kind.
    pub fn in_body(fused: &'a Computation) -> Option<Self> {
        let looped = &fused[*fused[fused.root].operands.first()?];
        let Op::While { body, trip_count: Some(trips), .. } = looped.op else { return None };
        Some(Self { body, trips, inputs: &fused[looped.operands[0]].operands[2..] })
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
                match &inst.op {
                    Op::Fusion(spec) => kernels.push((&module[spec.body], runs)),
                    Op::While { body, trip_count, .. } => bodies.push((*body, runs * trip_count.unwrap_or(1))),
                    _ => {}
                }
            }
        }
        kernels
    }
}
