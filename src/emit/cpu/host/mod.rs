//! The host program as native code: its functions, its control flow and the addresses of its slices.
//!
//! It is compiled without optimisation, which suits a list of calls. Every address is worked out again from
//! `struct call` where it is needed, so that no value lives from one step to the next.

mod calls;
mod exchange;
pub mod inlined;

use super::batches::{Batch, Batcher};
use super::support::{Layout, Support};
use super::{CONSTANTS_SYMBOL, Compilation};
use crate::artifact::{Argument, Entry, Route, Slice, Space, Step};
use crate::emit::tables::{Member, Tables};
use crate::plan::Program;
use anyhow::Result;
use exchange::RouteTables;
use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::{BasicType, FunctionType};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue, PointerValue};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// A function handles about this many addresses. Each may get a stack slot of its own, so this bounds a frame.
const FUNCTION_WEIGHT: usize = 128;

/// About how many addresses a step handles, without the steps within it.
fn own_weight(step: &Step) -> usize {
    fn addresses(argument: &Argument) -> usize {
        match argument {
            Argument::Array(_) => 1,
            Argument::Tuple(elements) => 1 + elements.iter().map(addresses).sum::<usize>(),
        }
    }
    match step {
        Step::Launch { args, .. } => 1 + args.len(),
        Step::Matmul(call) => 1 + call.slices.len(),
        Step::CustomCall(call) => 1 + call.operands.iter().chain([&call.result]).map(addresses).sum::<usize>(),
        Step::HostCall(call) => 2 + call.operands.len() + call.results.len(),
        Step::Receive { arrays, .. } | Step::Send { arrays, .. } => arrays.len(),
        Step::DeviceNumber { .. } | Step::StartExchange(_) | Step::EndExchange { .. } => 2,
        Step::Copy { .. } | Step::Seed { .. } | Step::Repeat { .. } | Step::While { .. } | Step::Branch { .. } => 2,
    }
}

fn weight(step: &Step) -> usize {
    own_weight(step) + step.nested().into_iter().flatten().map(weight).sum::<usize>()
}

fn batch_weight(batch: Batch) -> usize {
    match batch {
        Batch::Alone(step) => weight(step),
        Batch::Copies(_) => 1,
        Batch::Launches(steps) => steps.iter().map(|step| weight(step) + 3).sum(),
    }
}

/// Defines `xla_aot_model`, the routines, and the function of each entry.
pub fn module<'c>(context: &'c Context, compilation: &Compilation) -> Result<Module<'c>> {
    let &Compilation { program, entries, ref levels, triple, arena_bytes, workspace_bytes, .. } = compilation;
    let module = context.create_module("host");
    let (layout, tables, routes) = (&Support::of(triple).layout, Tables::new(&module, triple), &RefCell::default());
    let mut entry_routines = vec![Vec::new(); entries.len()];
    for level in levels {
        let host = Host {
            context,
            module: &module,
            tables,
            program,
            level: level.number,
            pointer_bytes: triple.pointer_bytes(),
            layout,
            routes,
            inlined: &level.loops.iter().map(|&looped| std::ptr::from_ref(looped)).zip(0..).collect(),
            batcher: Some(&Batcher::new(program, &level.target.machine)),
            has_ranges: false,
        };
        let mut routines = level.routines.iter();
        for (entry, of_levels) in entries.iter().zip(&mut entry_routines) {
            let host = Host { has_ranges: entry.ranges.is_some(), ..host };
            let own = routines.by_ref().take(entry.routine_count());
            let own = own.map(|routine| host.define_steps(|emitter| emitter.recurring_steps(&routine.steps)));
            of_levels.push(host.entry_routine(entry, &own.collect::<Result<Vec<_>>>()?)?);
        }
    }
    for (number, (entry, routines)) in entries.iter().zip(entry_routines).enumerate() {
        tables.define_entry(number, entry, tables.array_of(routines.into_iter()))?;
    }
    let required_bits = levels.iter().flat_map(|level| level.target.extensions.required_bits());
    let required_bits = tables.array_of(required_bits.map(|bits| context.i32_type().const_int(bits.into(), false)));
    let model = tables
        .record(layout.sizeof_model)
        .integer(layout.model_arena_bytes, arena_bytes)
        .integer(layout.model_workspace_bytes, workspace_bytes)
        .integer(layout.model_devices, program.devices as u64)
        .pointer(layout.model_constants, tables.declare_data(CONSTANTS_SYMBOL))
        .pointer(layout.model_levels, required_bits)
        .integer(layout.model_level_count, levels.len() as u64)
        .finish();
    tables.define_data("xla_aot_model", model);
    Ok(module)
}

#[derive(Clone, Copy)]
struct Host<'c, 'a> {
    context: &'c Context,
    module: &'a Module<'c>,
    tables: Tables<'c, 'a>,
    program: &'a Program,
    /// The number of the level whose steps these are.
    level: usize,
    pointer_bytes: u64,
    layout: &'a Layout,
    /// Many exchanges have the same route, and share its tables.
    routes: &'a RefCell<FxHashMap<Route, RouteTables<'c>>>,
    /// The number of each loop that another unit defines.
    inlined: &'a FxHashMap<*const Step, usize>,
    /// An inlined loop has none, as its arrays may be on the stack.
    batcher: Option<&'a Batcher<'a>>,
    /// Whether the sizes, and so the times, of the current entry's steps change from call to call.
    has_ranges: bool,
}

impl<'c, 'a> Host<'c, 'a> {
    /// Starts a local function, whose first parameter is a pointer.
    fn start_function(self, name: &str, ty: FunctionType<'c>) -> Emitter<'c, 'a> {
        let function = self.module.add_function(name, ty, Some(Linkage::Internal));
        let nounwind = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
        function.add_attribute(AttributeLoc::Function, nounwind);
        let builder = self.context.create_builder();
        builder.position_at_end(self.context.append_basic_block(function, ""));
        Emitter { host: self, builder, function, failure: None, room: FUNCTION_WEIGHT, range_addresses: Vec::new() }
    }

    /// The routine with which a call starts. `routines` are the entry's own.
    fn entry_routine(self, entry: &Entry, routines: &[FunctionValue<'c>]) -> Result<PointerValue<'c>> {
        let routine = match &entry.ranges {
            None => routines[0],
            Some(ranges) => {
                let addresses = routines.iter().map(|routine| routine.as_global_value().as_pointer_value().into());
                let tables = self.tables.ranges(entry, ranges, &Vec::from_iter(addresses));
                self.define_steps(|emitter| emitter.try_support("xla_aot_dispatch", &[tables]))?
            }
        };
        Ok(routine.as_global_value().as_pointer_value())
    }

    /// Defines an `int steps(struct call *)`, which returns 0 unless a step has failed.
    fn define_steps(self, emit: impl FnOnce(&mut Emitter<'c, 'a>) -> Result<()>) -> Result<FunctionValue<'c>> {
        let status = self.context.i32_type();
        let mut emitter =
            self.start_function("xla_aot.steps", status.fn_type(&[self.tables.pointer_type().into()], false));
        emit(&mut emitter)?;
        emitter.builder.build_return(Some(&status.const_zero()))?;
        if let Some(failure) = emitter.failure {
            emitter.builder.position_at_end(failure);
            emitter.builder.build_return(Some(&status.const_int(1, false)))?;
        }
        Ok(emitter.function)
    }
}

/// Fills one function.
struct Emitter<'c, 'a> {
    host: Host<'c, 'a>,
    builder: Builder<'c>,
    function: FunctionValue<'c>,
    failure: Option<BasicBlock<'c>>,
    /// The weight that the function can still take.
    room: usize,
    /// In an inlined loop, the address at which each range of memory is kept: its own, or that of a copy on the stack.
    range_addresses: Vec<(Slice, PointerValue<'c>)>,
}

impl<'c> Emitter<'c, '_> {
    fn parameter(&self, number: u32) -> BasicValueEnum<'c> {
        self.function.get_nth_param(number).expect("a parameter of the function's type")
    }

    fn call(&self) -> PointerValue<'c> {
        self.parameter(0).into_pointer_value()
    }

    fn new_block(&self) -> BasicBlock<'c> {
        self.host.context.append_basic_block(self.function, "")
    }

    /// Room in the function's frame, for so many words of 64 bits or pointers.
    fn local_words(&self, count: usize) -> Result<PointerValue<'c>> {
        let entry = self.function.get_first_basic_block().expect("an entry block");
        let builder = self.host.context.create_builder();
        match entry.get_first_instruction() {
            Some(first) => builder.position_before(&first),
            None => builder.position_at_end(entry),
        }
        Ok(builder.build_alloca(self.host.context.i64_type().array_type(count as u32), "")?)
    }

    fn advance(&self, pointer: PointerValue<'c>, bytes: u64) -> Result<PointerValue<'c>> {
        // SAFETY: one index on a scalar type is always well formed.
        Ok(unsafe {
            self.builder.build_gep(self.host.context.i8_type(), pointer, &[self.host.tables.word(bytes)], "")
        }?)
    }

    fn load_pointer(&self, base: PointerValue<'c>, offset: u64) -> Result<PointerValue<'c>> {
        Ok(self
            .builder
            .build_load(self.host.tables.pointer_type(), self.advance(base, offset)?, "")?
            .into_pointer_value())
    }

    fn pointer_at(&self, table: PointerValue<'c>, index: usize) -> Result<PointerValue<'c>> {
        self.load_pointer(table, index as u64 * self.host.pointer_bytes)
    }

    /// Loads a member of `struct call` that is a pointer.
    fn call_member(&self, member: Member) -> Result<PointerValue<'c>> {
        self.load_pointer(self.call(), member.offset)
    }

    fn address(&self, slice: &Slice) -> Result<PointerValue<'c>> {
        let holds = |range: &Slice| {
            range.space == slice.space
                && range.offset <= slice.offset
                && slice.offset + slice.bytes <= range.offset + range.bytes
        };
        if let Some(&(range, start)) = self.range_addresses.iter().find(|(range, _)| holds(range)) {
            return self.advance(start, slice.offset - range.offset);
        }
        let layout = self.host.layout;
        let base = match slice.space {
            Space::Parameter(index) => self.pointer_at(self.call_member(layout.call_args)?, index)?,
            Space::Result(index) => self.pointer_at(self.call_member(layout.call_results)?, index)?,
            Space::Constants => self.call_member(layout.call_constants)?,
            Space::Scratch => self.call_member(layout.call_scratch)?,
        };
        self.advance(base, slice.offset)
    }

    fn read(&self, ty: impl BasicType<'c>, slice: &Slice) -> Result<IntValue<'c>> {
        let value = self.builder.build_load(ty, self.address(slice)?, "")?;
        value.as_instruction_value().expect("a load").set_alignment(1)?;
        Ok(value.into_int_value())
    }

    /// Goes on in a new block if `value` is zero, or if it is not, as `predicate` says. Otherwise goes to `exit`.
    fn continue_if(&self, value: IntValue<'c>, predicate: IntPredicate, exit: BasicBlock<'c>) -> Result<()> {
        let goes_on = self.builder.build_int_compare(predicate, value, value.get_type().const_zero(), "")?;
        let next = self.new_block();
        self.builder.build_conditional_branch(goes_on, next, exit)?;
        self.builder.position_at_end(next);
        Ok(())
    }

    /// Calls a function that takes the call before its `arguments` and can fail.
    fn try_call(&mut self, function: FunctionValue<'c>, arguments: &[BasicValueEnum<'c>]) -> Result<()> {
        let arguments: Vec<_> = [self.call().into()].into_iter().chain(arguments.iter().map(|&a| a.into())).collect();
        let status = self.builder.build_call(function, &arguments, "")?.try_as_basic_value().unwrap_basic();
        let failure = self.failure.unwrap_or_else(|| self.new_block());
        self.failure = Some(failure);
        self.continue_if(status.into_int_value(), IntPredicate::EQ, failure)
    }

    /// Emits the steps here if there is room, and otherwise in functions of their own.
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        let alone = || steps.iter().map(Batch::Alone).collect();
        let batches = self.host.batcher.map_or_else(alone, |batcher| batcher.batches(steps));
        let weights: Vec<usize> = batches.iter().copied().map(batch_weight).collect();
        if weights.iter().sum::<usize>() <= self.room {
            return batches.iter().try_for_each(|&batch| self.batch(batch));
        }
        let (mut start, mut total) = (0, 0);
        for end in 1..=batches.len() {
            total += weights[end - 1];
            if weights.get(end).is_none_or(|next| total + next > FUNCTION_WEIGHT) {
                let chunk = &batches[start..end];
                let function =
                    self.host.define_steps(|inner| chunk.iter().try_for_each(|&batch| inner.batch(batch)))?;
                self.try_call(function, &[])?;
                (start, total) = (end, 0);
            }
        }
        Ok(())
    }

    /// The steps of a routine or of a loop's body.
    fn recurring_steps(&mut self, steps: &[Step]) -> Result<()> {
        let host = self.host;
        let Some(cycles) = host.batcher.filter(|_| !host.has_ranges).and_then(|batcher| batcher.paced_cycles(steps))
        else {
            return self.steps(steps);
        };
        let function = host.define_steps(|inner| inner.steps(steps))?.as_global_value();
        let words =
            host.context.i64_type().array_type(host.layout.sizeof_pace.div_ceil(size_of::<u64>() as u64) as u32);
        let pace = host.module.add_global(words, None, "xla_aot.pace");
        pace.set_initializer(&words.const_zero());
        pace.set_linkage(Linkage::Private);
        let [function, pace] = [function, pace].map(|global| global.as_pointer_value().into());
        self.try_support("xla_aot_run_paced", &[function, pace, host.tables.word(cycles as u64).into()])
    }

    fn batch(&mut self, batch: Batch) -> Result<()> {
        match batch {
            Batch::Alone(step) => return self.step(step),
            Batch::Copies(steps) => self.copy_all(steps)?,
            Batch::Launches(steps) => self.launch_all(steps)?,
        }
        self.room = self.room.saturating_sub(batch_weight(batch));
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        self.room = self.room.saturating_sub(own_weight(step));
        let context = self.host.context;
        if let Some(&number) = self.host.inlined.get(&std::ptr::from_ref(step)) {
            return self.try_support(&inlined::symbol(number, self.host.level), &[]);
        }
        match step {
            Step::Launch { kernel, args } => self.launch(*kernel, args),
            Step::Copy { from, to } => self.copy(from, to),
            Step::Repeat { count, body } => {
                let left = self.local_words(1)?;
                self.builder.build_store(left, self.host.tables.word(*count))?;
                let count_down = |emitter: &mut Self| {
                    let count = emitter.builder.build_load(context.i64_type(), left, "")?.into_int_value();
                    emitter
                        .builder
                        .build_store(left, emitter.builder.build_int_sub(count, emitter.host.tables.word(1), "")?)?;
                    Ok(count)
                };
                self.repeat_while(count_down, body)
            }
            Step::While { condition, predicate, body } => {
                let test = |emitter: &mut Self| {
                    emitter.steps(condition)?;
                    emitter.read(context.i8_type(), predicate)
                };
                self.repeat_while(test, body)
            }
            Step::Branch { selector, branches } => self.branch(selector, branches),
            Step::Seed { to } => self.copy_call_member(self.host.layout.call_seed, to),
            Step::DeviceNumber { to } => self.copy_call_member(self.host.layout.call_device, to),
            Step::StartExchange(exchange) => self.start_exchange(exchange),
            Step::EndExchange { id } => self.end_exchange(*id),
            Step::Receive { channel, arrays } => self.transfer("xla_aot_receive", *channel, arrays),
            Step::Send { channel, arrays } => self.transfer("xla_aot_send", *channel, arrays),
            Step::CustomCall(call) => self.custom_call(call),
            Step::HostCall(call) => self.host_call(call),
            Step::Matmul(_) => unreachable!("only CUDA calls cuBLASLt"),
        }
    }

    /// Fills the slice with the low bytes of a member of `struct call` that is an integer.
    fn copy_call_member(&self, member: Member, to: &Slice) -> Result<()> {
        let from = self.advance(self.call(), member.offset)?;
        self.builder.build_memcpy(self.address(to)?, 1, from, 1, self.host.tables.word(to.bytes.min(member.bytes)))?;
        Ok(())
    }

    /// Runs `body` for as long as `test` is not zero.
    fn repeat_while(&mut self, test: impl FnOnce(&mut Self) -> Result<IntValue<'c>>, body: &[Step]) -> Result<()> {
        let (top, after) = (self.new_block(), self.new_block());
        self.builder.build_unconditional_branch(top)?;
        self.builder.position_at_end(top);
        let value = test(self)?;
        self.continue_if(value, IntPredicate::NE, after)?;
        self.recurring_steps(body)?;
        self.builder.build_unconditional_branch(top)?;
        self.resume_at(after);
        Ok(())
    }

    fn branch(&mut self, selector: &Slice, branches: &[Vec<Step>]) -> Result<()> {
        let number_type = self.host.context.i32_type();
        let starts: Vec<_> = branches.iter().map(|_| self.new_block()).collect();
        let Some((&last, others)) = starts.split_last() else { return Ok(()) };
        let cases: Vec<_> =
            (0..).map(|number| number_type.const_int(number, false)).zip(others.iter().copied()).collect();
        self.builder.build_switch(self.read(number_type, selector)?, last, &cases)?;
        let after = self.new_block();
        for (steps, start) in branches.iter().zip(starts) {
            self.resume_at(start);
            self.steps(steps)?;
            self.builder.build_unconditional_branch(after)?;
        }
        self.resume_at(after);
        Ok(())
    }

    /// Blocks are laid out in their order, so this one is moved to where code will fall through to it.
    fn resume_at(&self, block: BasicBlock<'c>) {
        let current = self.builder.get_insert_block().expect("a positioned builder");
        block.move_after(current).expect("both blocks are in the function");
        self.builder.position_at_end(block);
    }
}
