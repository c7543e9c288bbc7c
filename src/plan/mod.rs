//! Orders the kernels and gives every value its memory: the host program.

mod arena;
mod audit;
mod branches;
mod chains;
mod exchange;
mod graph;
mod host_call;
mod order;
mod overlap;
mod profile;
mod steps;
mod survey;

pub use profile::location;
pub use survey::{Buffer, Survey, kernel_work};

use crate::artifact::{KernelWork, Site, Slice, Space, Step};
use crate::hlo::{Effects, FusionSpec, Module};
use crate::kernel::Kernel;
use crate::lower::Lowered;
use crate::options::Flags;
use anyhow::Result;
use chains::Binding;
use rustc_hash::FxHashMap;

/// All that is left to turn into machine code.
#[derive(Clone, Debug)]
pub struct Program {
    /// Distinct kernels, each with a name made of lower-case letters, digits and underscores. Names may repeat.
    pub kernels: Vec<(String, Kernel)>,
    pub steps: Vec<Step>,
    /// The contents of `Space::Constants`, to be placed 64-byte aligned.
    pub constants: Vec<u8>,
    /// The size of `Space::Scratch`: a multiple of 64.
    pub scratch_bytes: u64,
    pub work: Vec<KernelWork>,
    /// How many devices run it together.
    pub devices: usize,
}

/// Plans a fused module, given the kernels of each fused computation. With `sites`, it marks and lists them for a profile.
pub fn plan(
    module: &Module,
    lowered: &FxHashMap<FusionSpec, Lowered>,
    flags: &Flags,
    sites: Option<&mut Vec<Site>>,
) -> Result<Program> {
    let mut planner = steps::Planner::new(module, lowered, flags, Effects::of(module), sites);
    let steps = entry_steps(&mut planner, module);
    planner.finish(steps)
}

fn entry_steps(planner: &mut steps::Planner, module: &Module) -> Vec<Step> {
    let entry = module.entry();
    let slice = |space, (_, shape): (usize, &crate::array::ArrayShape)| Slice {
        space,
        offset: 0,
        bytes: shape.byte_size() as u64,
    };
    let results: Vec<Slice> = entry
        .result_shape()
        .arrays()
        .into_iter()
        .enumerate()
        .map(|result| slice(Space::Result(result.0), result))
        .collect();
    let parameters = entry.parameter_shapes().map(|shape| shape.array()).enumerate();
    let mut bindings: Vec<Binding> =
        parameters.map(|parameter| planner.bind(slice(Space::Parameter(parameter.0), parameter))).collect();

    // A donated parameter lives in its result's memory, where the caller has usually put it already.
    let mut steps = Vec::new();
    for alias in &module.aliases {
        let binding = &mut bindings[alias.parameter];
        planner.copy(&mut steps, binding.slice, results[alias.result]);
        *binding = Binding { slice: results[alias.result], is_writable: true, ..*binding };
    }
    steps.extend(planner.computation(module.entry, &bindings, &results));
    steps
}
