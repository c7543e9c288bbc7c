//! Scheduling and buffer assignment: turns a fused module into the host program, a list of [`Step`]s.
//!
//! All memory is assigned here, ahead of time. An array lives in a parameter, in a result, among the constants, or in
//! the *arena*: one block of scratch memory that the caller provides. A [`Slice`](crate::artifact::Slice) is a range of
//! bytes in one of these.
//!
//! The first five stages run for each computation. A loop's body or a branch is planned when its caller's steps reach it.
//!
//! | Stage | File | Gives |
//! |---|---|---|
//! | 1 | `graph.rs` | The instructions that do work, with the arrays that each reads and writes |
//! | 2 | `schedule.rs` | Their order. On a GPU, `waves.rs` then brings independent small kernels together |
//! | 3 | `latency_hiding.rs` | A start and an end for each exchange between devices, with work between them |
//! | 4 | `assignment.rs` | A slice for each array. Buffers of the arena have numbers, but no offsets yet |
//! | 5 | `steps/` | Launches, copies, loops, branches and calls |
//! | 6 | `arena/` | An offset for each buffer, from its live range in the whole program |
//! | 7 | `audit/` | A check of the finished steps against the HLO |
//! | 8 | `sharing/` | On a GPU, one launch for each run of small kernels, loops and branches |
//!
//! `work.rs` estimates what each kernel does, `profile.rs` marks steps for timing, and `report.rs` serves `inspect`.
//!
//! # An example
//!
//! Each array has 1,024 bytes, and each instruction is a kernel of its own.
//!
//! ```text
//!                                       assignment    live range    final slice
//! 0  a = dot(p0, p1)                    buffer 0      0 to 1        arena + 0
//! 1  b = dot(a, p1)                     buffer 1      1 to 3        arena + 1024
//! 2  c = dynamic-update-slice(b, p2)    buffer 1                    arena + 1024
//! 3  d = dot(c, p1)                     buffer 2      3 to 4        arena + 0
//! 4  ROOT e = dot(d, p1)                result 0                    result 0
//! ```
//!
//! Nothing reads `b` after the update, so `c` aliases it, and the update is in place. If `e` read `b` too, `c` would get
//! a buffer of its own, and a copy would come before the update. `d` reuses the offset of `a`, whose live range has
//! ended, so the arena has 2,048 bytes. `e` is written straight to the caller's result.

mod arena;
mod assignment;
mod audit;
mod branch_aliases;
pub mod footprint;
mod graph;
mod host_call;
mod latency_hiding;
mod profile;
mod report;
mod schedule;
mod sharing;
mod steps;
mod waves;
mod work;

pub use report::{Buffer, MemoryReport};
pub use sharing::share_launches;
pub use work::{kernel_work, stored_arrays};

use crate::artifact::{KernelWork, Site, Slice, Space, Step};
use crate::hlo::{FusionSpec, Grid, Module};
use crate::kernel::Kernel;
use crate::lower::Lowered;
use crate::options::Flags;
use anyhow::Result;
use audit::{Claim, audit};
use rustc_hash::FxHashMap;
use steps::{Draft, Pools};

/// The kernels of each fusion that the host program runs.
type LoweredFusions = FxHashMap<FusionSpec, Lowered>;

/// All that is left to turn into machine code: a routine for each module, and the kernels and constants that they share.
#[derive(Clone, Debug)]
pub struct Program {
    /// Distinct kernels, each with a name made of lower-case letters, digits and underscores. Names may repeat.
    pub kernels: Vec<(String, Kernel)>,
    /// The contents of `Space::Constants`, to be placed 64-byte aligned.
    pub constants: Vec<u8>,
    pub routines: Vec<Routine>,
    /// How many devices run a routine together.
    pub devices: usize,
}

/// The host program of one module.
#[derive(Clone, Debug)]
pub struct Routine {
    pub steps: Vec<Step>,
    /// The size of `Space::Scratch`: a multiple of 64.
    pub scratch_bytes: u64,
    pub work: Vec<KernelWork>,
    pub exchanges: Vec<KernelWork>,
}

/// Plans fused modules, each with its `lowered` fusions. With `sites`, it puts a profile's mark before each
/// instruction, and lists the marks there.
pub fn plan(
    modules: &[Module],
    lowered: &[LoweredFusions],
    flags: &Flags,
    sites: Option<&mut Vec<Site>>,
) -> Result<Program> {
    let (program, claims) = plan_unaudited(modules, lowered, flags, sites);
    for (position, claim) in claims.iter().enumerate() {
        audit(&modules[position], &lowered[position], &program, &program.routines[position], claim)?;
    }
    Ok(program)
}

fn plan_unaudited(
    modules: &[Module],
    lowered: &[LoweredFusions],
    flags: &Flags,
    mut sites: Option<&mut Vec<Site>>,
) -> (Program, Vec<Claim>) {
    let (mut pools, mut routines, mut claims) = (Pools::default(), Vec::new(), Vec::new());
    for (module, lowered) in modules.iter().zip(lowered) {
        let Draft { mut steps, mut claim, arena } = Draft::of(module, lowered, flags, &mut pools, sites.as_deref_mut());
        let layout = arena.pack(&mut steps);
        layout.resolve_steps(&mut steps);
        claim.for_each_slice(&|slice| layout.resolve(slice));
        routines.push(Routine {
            steps,
            scratch_bytes: layout.bytes,
            work: kernel_work(module).into_values().collect(),
            exchanges: work::exchange_work(module),
        });
        claims.push(claim);
    }
    let ((kernels, constants), devices) = (pools.finish(), Grid::declared(&modules[0]).count());
    (Program { kernels, constants, routines, devices }, claims)
}

/// Where a module with ranges has the sizes of its dimensions.
fn sizes_slice(module: &Module) -> Slice {
    let arrays: Vec<_> = module.entry().parameter_shapes().flat_map(|shape| shape.arrays()).collect();
    let number = arrays.len() - 1;
    Slice { space: Space::Parameter(number), offset: 0, bytes: arrays[number].byte_size() as u64 }
}
