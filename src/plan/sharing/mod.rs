//! Lets a GPU's small kernels share launches, since a launch takes longer than they do.
//!
//! A *composed* kernel runs other kernels, its *members*, in one of two ways:
//!
//! ```text
//! side_by_side   a wave of members that do not conflict in memory, each in its own range of blocks
//! in_turn        waves one after another with barriers between, and the loops and branches round them
//! ```
//!
//! It works on the audited program, where every buffer has its place, and it keeps the order of any two steps of which
//! one writes a byte that the other touches. Members compute what they would alone, so the bits do not change.
//! `parts` finds the waves, `cost` says where running in turn is quicker, and `memory` gives a composed kernel its
//! buffers. Members run in turn within one block, unless `grid` can divide a loop among several.

mod cost;
mod grid;
mod in_turn;
mod member;
mod memory;
mod parts;
mod reach;
mod side_by_side;

use super::{Program, Routine};
use crate::artifact::{SCRATCH_ALIGNMENT, Slice, Space, Step};
use crate::hlo::Module;
use crate::kernel::Kernel;
use crate::machine::Machine;
use cost::Run;
use grid::Grid;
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
        arena_bytes: 0,
        scratch_bytes: 0,
    };
    let share = |(routine, module): (&Routine, &Module)| {
        (sharer.arena_bytes, sharer.scratch_bytes) = (routine.scratch_bytes, routine.scratch_bytes);
        // The copy of a donated parameter is skipped at run time if it is in place, which a kernel cannot do.
        let donations = routine.steps.iter().take_while(|step| is_donation(step, module)).count();
        ([&routine.steps[..donations], &sharer.steps(&routine.steps[donations..])].concat(), sharer.scratch_bytes)
    };
    let routines = Vec::from_iter(program.routines.iter().zip(modules).map(share));
    let mut composed = Vec::from_iter(sharer.composed);
    composed.sort_by_key(|(_, (number, _))| *number);
    program.kernels.extend(composed.into_iter().map(|(kernel, (_, name))| (name, kernel)));
    program
        .routines
        .iter_mut()
        .zip(routines)
        .for_each(|(routine, shared)| (routine.steps, routine.scratch_bytes) = shared);
    drop_unlaunched(program);
}

fn is_donation(step: &Step, module: &Module) -> bool {
    matches!(step, Step::Copy { from, to } if module.aliases.iter().any(|alias| {
        (from.space, to.space) == (Space::Parameter(alias.parameter), Space::Result(alias.result))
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
    /// Of the current routine: what was planned, and that with the copies of private ranges, which lie after it.
    arena_bytes: u64,
    scratch_bytes: u64,
}

impl Sharer<'_> {
    fn steps(&mut self, mut steps: &[Step]) -> Vec<Step> {
        let mut shared = Vec::new();
        while let Some(first) = steps.first() {
            let parts = Part::leading(steps, &mut self.members, 1);
            if parts.is_empty() {
                shared.push(self.nested(first));
                steps = &steps[1..];
            }
            for Run { parts, is_in_one_block } in cost::runs(&parts, self.machine.gpu()) {
                let (own, rest) = steps.split_at(parts.iter().map(Part::step_count).sum());
                if let Some(steps) = self.in_grid(parts, own) {
                    shared.extend(steps);
                } else if is_in_one_block
                    && let Some(launch) = self.launch(parts, in_turn::in_one_block(parts, self.machine))
                {
                    shared.push(launch);
                } else {
                    self.apart(parts, own, &mut shared);
                }
                steps = rest;
            }
        }
        shared
    }

    /// The steps for a loop in several blocks, if that is right and the quickest.
    fn in_grid(&mut self, parts: &[Part], steps: &[Step]) -> Option<Vec<Step>> {
        let [usual @ (Part::Repeat { .. } | Part::While { .. })] = parts else { return None };
        let blocks = Grid::blocks_for(usual)?;
        let looped = Part::leading(steps, &mut self.members, blocks).pop()?;
        let grid = Grid::new(&looped, blocks);
        if !cost::suits_grid(&looped, &grid, usual, self.machine.gpu()) || !grid.are_blocks_independent(&looped) {
            return None;
        }
        let (mut copies, mut initial, mut offset) = (Vec::new(), Vec::new(), self.arena_bytes);
        for &from in &grid.residence.resident {
            let to = Slice { space: Space::Scratch, offset, bytes: from.bytes };
            copies.push(Step::Copy { from, to });
            initial.push(to);
            offset += from.bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        }
        self.scratch_bytes = self.scratch_bytes.max(offset);
        let composed = in_turn::in_grid(&looped, grid, initial, self.machine);
        let mut steps = self.steps(&copies);
        steps.push(self.launch(&[looped], composed)?);
        Some(steps)
    }

    /// Gives each part its own launches.
    fn apart(&mut self, parts: &[Part], mut steps: &[Step], shared: &mut Vec<Step>) {
        for part in parts {
            let (own, rest) = steps.split_at(part.step_count());
            match part {
                // Between kernels, the driver's own copy takes some microseconds more than a kernel that copies.
                Part::Wave(members) if members.len() > 1 || members[0].code.is_copy => {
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
