//! Lets a GPU's small kernels share launches, since a launch takes longer than they do.
//!
//! A *composed* kernel runs other kernels, its *members*, in one of two ways:
//!
//! ```text
//! side_by_side   a wave of members that do not conflict in memory, each in its own range of blocks
//! one_block      waves one after another with barriers between, and the loops and branches round them
//! ```
//!
//! It works on the audited program, where every buffer has its place, and it keeps the order of any two steps of which
//! one writes a byte that the other touches. Members compute what they would alone, so the bits do not change.
//! `parts` finds the waves, `cost` says where one block is quicker, and `memory` gives a composed kernel its buffers.

mod cost;
mod member;
mod memory;
mod one_block;
mod parts;
mod side_by_side;

use super::Program;
use crate::artifact::{Slice, Step};
use crate::hlo::Module;
use crate::kernel::Kernel;
use crate::machine::Machine;
use member::Members;
use parts::Part;
use rustc_hash::{FxHashMap, FxHashSet};

/// Of a composed kernel: the 4 KB of parameters that every driver takes.
pub const MOST_ARGUMENTS: usize = 512;
/// Members may be compiled again, as parts of other kernels, until that has doubled the program's values or added so
/// many. It bounds the time to compile.
const LEAST_REPEATED_VALUES: usize = 20_000;
/// A composed kernel is named after so many of its members.
const MOST_NAMES: usize = 3;

/// `modules` are those that the program was planned from.
pub fn share_launches(program: &mut Program, modules: &[Module], machine: Machine) {
    let values = program.kernels.iter().map(|(_, kernel)| kernel.value_count()).sum::<usize>();
    let mut sharer = Sharer {
        machine,
        members: Members::new(program, machine),
        first_number: program.kernels.len(),
        composed: FxHashMap::default(),
        inlined: FxHashSet::default(),
        spare_values: values.max(LEAST_REPEATED_VALUES),
    };
    let share = |(routine, module): (&super::Routine, &Module)| {
        // The copy of a donated parameter is skipped at run time if it is in place, which a kernel cannot do.
        let donations = routine.steps.iter().take_while(|step| is_donation(step, module)).count();
        [&routine.steps[..donations], &sharer.steps(&routine.steps[donations..])].concat()
    };
    let routines = Vec::from_iter(program.routines.iter().zip(modules).map(share));
    let mut composed = Vec::from_iter(sharer.composed);
    composed.sort_by_key(|(_, (number, _))| *number);
    program.kernels.extend(composed.into_iter().map(|(kernel, (_, name))| (name, kernel)));
    program.routines.iter_mut().zip(routines).for_each(|(routine, steps)| routine.steps = steps);
    drop_unlaunched(program);
}

fn is_donation(step: &Step, module: &Module) -> bool {
    use crate::artifact::Space::{Parameter, Result};
    matches!(step, Step::Copy { from, to } if module.aliases.iter().any(|alias| {
        (from.space, to.space) == (Parameter(alias.parameter), Result(alias.result))
    }))
}

/// A composed kernel, and what to launch it with.
struct Composed {
    kernel: Kernel,
    arguments: Vec<Slice>,
}

struct Sharer<'a> {
    machine: Machine,
    members: Members<'a>,
    /// That of the first composed kernel.
    first_number: usize,
    /// With their numbers and names. Equal kernels are compiled once.
    composed: FxHashMap<Kernel, (usize, String)>,
    /// The members that are in some composed kernel.
    inlined: FxHashSet<usize>,
    /// See [`LEAST_REPEATED_VALUES`].
    spare_values: usize,
}

impl Sharer<'_> {
    fn steps(&mut self, mut steps: &[Step]) -> Vec<Step> {
        let mut shared = Vec::new();
        while let Some(first) = steps.first() {
            let parts = Part::leading(steps, &mut self.members);
            if parts.is_empty() {
                shared.push(self.nested(first));
                steps = &steps[1..];
            }
            for run in cost::runs(&parts, self.machine.gpu()) {
                let (own, rest) = steps.split_at(run.parts.iter().map(Part::step_count).sum());
                match run.is_in_one_block.then(|| self.in_one_block(run.parts)).flatten() {
                    Some(launch) => shared.push(launch),
                    None => self.apart(run.parts, own, &mut shared),
                }
                steps = rest;
            }
        }
        shared
    }

    fn in_one_block(&mut self, parts: &[Part]) -> Option<Step> {
        self.launch(parts, one_block::compose(parts, self.machine))
    }

    /// Gives each part its own launches.
    fn apart(&mut self, parts: &[Part], mut steps: &[Step], shared: &mut Vec<Step>) {
        for part in parts {
            let (own, rest) = steps.split_at(part.step_count());
            match part {
                Part::Wave(members) if members.len() > 1 => {
                    let launch = self.launch(std::slice::from_ref(part), side_by_side::compose(members, self.machine));
                    shared.extend(launch.map_or_else(|| own.to_vec(), |launch| vec![launch]));
                }
                _ => shared.push(self.nested(&own[0])),
            }
            steps = rest;
        }
    }

    /// The same step, with launches shared within it.
    fn nested(&mut self, step: &Step) -> Step {
        let mut step = step.clone();
        step.parts_mut().1.into_iter().for_each(|steps| *steps = self.steps(steps));
        step
    }

    /// `None` if the kernel would add too much code.
    fn launch(&mut self, parts: &[Part], Composed { kernel, arguments }: Composed) -> Option<Step> {
        if let Some(&(kernel, _)) = self.composed.get(&kernel) {
            return Some(Step::Launch { kernel, args: arguments });
        }
        let members = Part::members(parts);
        let has_loop = parts.iter().any(Part::has_loop);
        // A loop saves launches on every trip, which is worth any code.
        if !has_loop {
            let fresh = members.iter().map(|member| &member.code).filter(|code| !self.inlined.contains(&code.number));
            let fresh: FxHashMap<usize, usize> = fresh.map(|code| (code.number, code.kernel.value_count())).collect();
            let values = kernel.callees.iter().map(Kernel::value_count).sum::<usize>();
            self.spare_values = self.spare_values.checked_sub(values - fresh.values().sum::<usize>())?;
        }
        self.inlined.extend(members.iter().map(|member| member.code.number));

        let mut names = vec![if has_loop { "loop" } else { "shared" }];
        for name in members.iter().map(|member| member.code.name.as_str()) {
            if names.len() <= MOST_NAMES && !names.contains(&name) {
                names.push(name);
            }
        }
        let number = self.first_number + self.composed.len();
        self.composed.insert(kernel, (number, names.join("_")));
        Some(Step::Launch { kernel: number, args: arguments })
    }
}

/// Keeps the kernels that are launched, in the order of their first launches.
fn drop_unlaunched(program: &mut Program) {
    fn renumber(steps: &mut [Step], numbers: &mut FxHashMap<usize, usize>) {
        for step in steps {
            if let Step::Launch { kernel, .. } = step {
                let next = numbers.len();
                *kernel = *numbers.entry(*kernel).or_insert(next);
            }
            step.parts_mut().1.into_iter().for_each(|steps| renumber(steps, numbers));
        }
    }
    let mut numbers = FxHashMap::default();
    program.routines.iter_mut().for_each(|routine| renumber(&mut routine.steps, &mut numbers));
    let kernels = std::mem::take(&mut program.kernels).into_iter().enumerate();
    let mut kept = Vec::from_iter(kernels.filter_map(|(old, kernel)| Some((*numbers.get(&old)?, kernel))));
    kept.sort_by_key(|(number, _)| *number);
    program.kernels = kept.into_iter().map(|(_, kernel)| kernel).collect();
}
