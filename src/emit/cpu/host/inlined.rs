//! A loop of small kernels as one optimised function, with its small arrays in registers.
//!
//! Those arrays are copied to the stack before the loop and back after it, and LLVM takes them from there once it has
//! inlined the kernels.

use super::{Emitter, Host};
use crate::artifact::{SCRATCH_ALIGNMENT, Slice, Space, Step};
use crate::emit::cpu::support::Support;
use crate::emit::cpu::{Level, kernel_symbol, level_suffix};
use crate::emit::function::{Convention, define_kernel};
use crate::emit::tables::Tables;
use crate::machine::Machine;
use crate::plan::footprint::{disjoint_ranges, touched};
use crate::plan::{Program, Routine};
use anyhow::Result;
use inkwell::GlobalVisibility;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// Beside a longer kernel, its call and its trip through memory are not felt.
const MOST_CYCLES: f64 = 200.0;
/// Of all a loop's launches together. It bounds the time to compile.
const MOST_VALUES: usize = 1000;
/// Four of the widest registers. What does not fit those of the processor stays on the stack.
const MOST_LOCAL_BYTES: u64 = 256;
/// It bounds the frame.
const MOST_LOCALS: usize = 32;

pub const PASSES: &str = "always-inline,function(sroa,early-cse,simplifycfg)";

pub fn symbol(number: usize, level: usize) -> String {
    format!("xla_aot.loop.{number}{}", level_suffix(level))
}

/// The loops to inline, of which none is within another, and the kernels that are still launched elsewhere.
pub fn choose<'a>(program: &Program, routines: &'a [Routine], machine: &Machine) -> (Vec<&'a Step>, BTreeSet<usize>) {
    let (mut loops, mut launched) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<&Step> = routines.iter().flat_map(|routine| &routine.steps).rev().collect();
    while let Some(step) = pending.pop() {
        match step {
            Step::Repeat { .. } | Step::While { .. }
                if values(step, program, machine).is_some_and(|values| values <= MOST_VALUES) =>
            {
                loops.push(step)
            }
            Step::Launch { kernel, .. } => launched.extend([*kernel]),
            _ => pending.extend(step.nested().into_iter().flatten().rev()),
        }
    }
    (loops, launched)
}

/// How much code a step comes to, if it can be inlined.
pub fn values(step: &Step, program: &Program, machine: &Machine) -> Option<usize> {
    match step {
        Step::Launch { kernel, .. } => {
            let kernel = &program.kernels[*kernel].1;
            (kernel.tasks == 1 && kernel.callees.is_empty() && kernel.cycles(machine) <= MOST_CYCLES)
                .then(|| kernel.value_count())
        }
        Step::Copy { to, .. } => (to.bytes <= 4 * MOST_LOCAL_BYTES).then_some(4),
        Step::Repeat { .. } | Step::While { .. } | Step::Branch { .. } => {
            step.nested().into_iter().flatten().try_fold(4, |sum, step| Some(sum + values(step, program, machine)?))
        }
        _ => None,
    }
}

/// The memory that the loop touches, in ranges that do not overlap, each with whether it is written.
fn ranges(looped: &Step, program: &Program) -> Vec<(Slice, bool)> {
    let steps = Step::all(std::slice::from_ref(looped)).into_iter();
    disjoint_ranges(steps.flat_map(|step| touched(step, program)).collect())
}

/// Defines the loop of that number as an `int loop(struct call *)`, which returns 0.
pub fn module<'c>(context: &'c Context, program: &Program, level: &Level, number: usize) -> Result<Module<'c>> {
    let (module, looped, triple) = (context.create_module("loop"), level.loops[number], level.target.triple);
    for step in Step::all(std::slice::from_ref(looped)) {
        let &Step::Launch { kernel, .. } = step else { continue };
        let symbol = kernel_symbol(program, kernel, level.number);
        if module.get_function(&symbol).is_none() {
            let function = define_kernel(&module, &program.kernels[kernel].1, &symbol, Convention::Cpu)?;
            let always = context.create_enum_attribute(Attribute::get_named_enum_kind_id("alwaysinline"), 0);
            function.add_attribute(AttributeLoc::Function, always);
            function.set_linkage(Linkage::Internal);
        }
    }
    let layout = &Support::of(triple).layout;
    let host = Host {
        context,
        module: &module,
        tables: Tables::new(&module, triple),
        program,
        level: level.number,
        pointer_bytes: triple.pointer_bytes(),
        layout,
        routes: &RefCell::default(),
        inlined: &Default::default(),
        batcher: None,
        has_ranges: false,
    };
    let function = host.define_steps(|emitter| emitter.inlined_loop(looped))?;
    function.as_global_value().set_name(&symbol(number, level.number));
    // Processors predict a few comparisons better than one jump through a table.
    function.add_attribute(AttributeLoc::Function, context.create_string_attribute("no-jump-tables", "true"));
    function.set_linkage(Linkage::External);
    function.as_global_value().set_visibility(GlobalVisibility::Hidden);
    Ok(module)
}

impl Emitter<'_, '_> {
    fn inlined_loop(&mut self, looped: &Step) -> Result<()> {
        let (mut written_back, mut locals) = (Vec::new(), 0);
        for (range, is_written) in ranges(looped, self.host.program) {
            let (home, bytes) = (self.address(&range)?, self.host.tables.word(range.bytes));
            if range.bytes > MOST_LOCAL_BYTES || locals == MOST_LOCALS {
                self.range_addresses.push((range, home));
                continue;
            }
            let local = self.builder.build_alloca(self.host.context.i8_type().array_type(range.bytes as u32), "")?;
            let alignment = range.bytes.next_power_of_two().min(SCRATCH_ALIGNMENT) as u32;
            local.as_instruction().expect("an alloca").set_alignment(alignment)?;
            self.builder.build_memcpy(local, 1, home, 1, bytes)?;
            self.range_addresses.push((range, local));
            locals += 1;
            debug_assert!(!is_written || matches!(range.space, Space::Scratch | Space::Result(_)));
            written_back.extend(is_written.then_some((home, local, bytes)));
        }
        self.room = usize::MAX;
        self.step(looped)?;
        for (home, local, bytes) in written_back {
            self.builder.build_memcpy(home, 1, local, 1, bytes)?;
        }
        Ok(())
    }
}
