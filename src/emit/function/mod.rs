//! Translates a kernel to an LLVM function: its signature, buffers and control flow.

mod addresses;
mod gpu;
mod hopper;
mod inlined;
mod nodes;

use gpu::Conversion;

use crate::kernel::{Block, BufferId, Call, Kernel, Loop, Node, Prim, Statement, Storage, Type, Value};
use addresses::Streams;
use anyhow::Result;
use inkwell::AddressSpace;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::ContextRef;
use inkwell::module::Module;
use inkwell::types::{BasicMetadataTypeEnum, BasicTypeEnum, FunctionType};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, PhiValue, PointerValue};
use inlined::Caller;

/// How a kernel is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention<'a> {
    /// `void kernel(ptr argument..., i64 task, ptr workspace)`, calling libm.
    Cpu,
    /// `void kernel(ptr argument..., tensor map...)`, using NVVM's intrinsics and calling libdevice.
    /// It is given each argument's alignment.
    Gpu { alignments: &'a [u32] },
}

pub fn kernel_type<'c>(module: &Module<'c>, kernel: &Kernel, convention: Convention) -> FunctionType<'c> {
    let context = module.get_context();
    let pointer = BasicMetadataTypeEnum::from(context.ptr_type(AddressSpace::default()));
    let mut parameters = vec![pointer; kernel.arguments.len() + kernel.tensor_maps.len()];
    if convention == Convention::Cpu {
        parameters.extend([context.i64_type().into(), pointer]);
    }
    context.void_type().fn_type(&parameters, false)
}

/// Adds `kernel` to `module` with external linkage and the C calling convention, for the caller to adjust.
pub fn define_kernel<'c>(
    module: &Module<'c>,
    kernel: &Kernel,
    symbol: &str,
    convention: Convention,
) -> Result<FunctionValue<'c>> {
    define_kernel_with(module, kernel, symbol, convention, |_, _| Ok(()))
}

/// As [`define_kernel`]. `between` may add code at each position in the kernel's body, from before its first statement
/// to after its last.
pub fn define_kernel_with<'c>(
    module: &Module<'c>,
    kernel: &Kernel,
    symbol: &str,
    convention: Convention,
    between: impl Fn(&Builder<'c>, usize) -> Result<()>,
) -> Result<FunctionValue<'c>> {
    let context = module.get_context();
    let function = module.add_function(symbol, kernel_type(module, kernel, convention), None);
    let mark = |place, name| {
        function.add_attribute(place, context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0));
    };
    mark(AttributeLoc::Function, "nounwind");
    for (access, number) in kernel.arguments.iter().zip(0..) {
        if !access.may_alias {
            mark(AttributeLoc::Param(number), "noalias");
        }
        if !access.written {
            mark(AttributeLoc::Param(number), "readonly");
        }
    }
    for map in 0..kernel.tensor_maps.len() {
        hopper::mark_tensor_map(function, (kernel.arguments.len() + map) as u32);
    }
    if convention == Convention::Cpu {
        mark(AttributeLoc::Param(kernel.arguments.len() as u32 + 1), "noalias");
    }

    let mut translator = Translator::new(module, function, kernel, convention);
    translator.builder.position_at_end(context.append_basic_block(function, ""));
    translator.locate_buffers()?;
    between(&translator.builder, 0)?;
    for (statement, next) in kernel.body.statements.iter().zip(1..) {
        translator.statement(statement)?;
        between(&translator.builder, next)?;
    }
    translator.builder.build_return(None)?;
    Ok(function)
}

struct Translator<'c, 'a> {
    context: ContextRef<'c>,
    module: &'a Module<'c>,
    builder: Builder<'c>,
    function: FunctionValue<'c>,
    kernel: &'a Kernel,
    convention: Convention<'a>,
    trailing_zeros: Vec<u32>,
    buffers: Vec<PointerValue<'c>>,
    values: Vec<Option<BasicValueEnum<'c>>>,
    /// Of the current loop.
    streams: Streams<'c>,
    /// If the kernel is being translated within another.
    caller: Option<Caller<'c>>,
}

impl<'c, 'a> Translator<'c, 'a> {
    fn new(
        module: &'a Module<'c>,
        function: FunctionValue<'c>,
        kernel: &'a Kernel,
        convention: Convention<'a>,
    ) -> Self {
        let context = module.get_context();
        Self {
            context,
            module,
            builder: context.create_builder(),
            function,
            kernel,
            convention,
            trailing_zeros: gpu::trailing_zeros(kernel),
            buffers: Vec::new(),
            values: vec![None; kernel.values.len()],
            streams: Streams::default(),
            caller: None,
        }
    }

    fn is_webassembly(&self) -> bool {
        self.module.get_triple().as_str().to_bytes().starts_with(b"wasm")
    }

    fn parameter(&self, number: usize) -> BasicValueEnum<'c> {
        if let Some(caller) = &self.caller {
            return caller.arguments[number].into();
        }
        self.function.get_nth_param(number as u32).expect("a parameter of the kernel's type")
    }

    fn locate_buffers(&mut self) -> Result<()> {
        for buffer in &self.kernel.buffers {
            let pointer = match buffer.storage {
                Storage::Argument(number) => self.parameter(number).into_pointer_value(),
                Storage::Variable => self
                    .builder
                    .build_alloca(self.llvm_type(Type { prim: buffer.prim, lanes: buffer.len as u32 }), "")?,
                Storage::Workspace(offset) => {
                    let workspace = match self.convention {
                        Convention::Cpu => self.parameter(self.kernel.arguments.len() + 1).into_pointer_value(),
                        Convention::Gpu { .. } => self.shared_memory(),
                    };
                    self.advance(workspace, Prim::I8, self.context.i64_type().const_int(offset, false).into())?
                }
            };
            self.buffers.push(pointer);
        }
        Ok(())
    }

    fn scalar_type(&self, prim: Prim) -> BasicTypeEnum<'c> {
        match prim {
            Prim::I1 => self.context.bool_type().into(),
            Prim::I8 => self.context.i8_type().into(),
            Prim::I16 => self.context.i16_type().into(),
            Prim::I32 => self.context.i32_type().into(),
            Prim::I64 => self.context.i64_type().into(),
            Prim::F16 => self.context.f16_type().into(),
            Prim::F32 => self.context.f32_type().into(),
            Prim::F64 => self.context.f64_type().into(),
        }
    }

    fn llvm_type(&self, ty: Type) -> BasicTypeEnum<'c> {
        match self.scalar_type(ty.prim) {
            scalar if ty.lanes == 1 => scalar,
            BasicTypeEnum::FloatType(float) => float.vec_type(ty.lanes).into(),
            integer => integer.into_int_type().vec_type(ty.lanes).into(),
        }
    }

    fn type_of(&self, value: Value) -> Type {
        self.kernel.values[value.index()].1
    }

    fn get(&self, value: Value) -> BasicValueEnum<'c> {
        match &self.kernel.values[value.index()] {
            (Node::Constant(bits), ty) => self.constant(ty.prim, &vec![*bits; ty.lanes as usize]),
            (Node::Constants(bits), ty) => self.constant(ty.prim, bits),
            _ => self.values[value.index()].expect("a value is defined before its uses"),
        }
    }

    fn advance(&self, pointer: PointerValue<'c>, prim: Prim, count: BasicValueEnum<'c>) -> Result<PointerValue<'c>> {
        // SAFETY: one index on a scalar type is always well formed, and without `inbounds` any value is defined.
        Ok(unsafe { self.builder.build_gep(self.scalar_type(prim), pointer, &[count.into_int_value()], "") }?)
    }

    fn address(&self, buffer: BufferId, offset: Value) -> Result<PointerValue<'c>> {
        let number = buffer.0 as usize;
        // LLVM moves a variable to registers only if nothing computes with its address.
        if self.kernel.buffers[number].storage == Storage::Variable {
            return Ok(self.buffers[number]);
        }
        if let Some(address) = self.address_in_stream(buffer, offset)? {
            return Ok(address);
        }
        self.advance_in(buffer, self.buffers[number], self.get(offset).into_int_value())
    }

    fn new_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("a positioned builder")
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        block.statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Let(value) => self.values[value.index()] = Some(self.node(*value)?),
            Statement::Store { buffer, offset, value } => {
                let store = self.builder.build_store(self.address(*buffer, *offset)?, self.get(*value))?;
                store.set_alignment(self.alignment(*buffer, *offset))?;
                store.set_volatile(self.would_be_masked(*buffer, *value))?;
            }
            Statement::Prefetch { buffer, offset } => self.prefetch(*buffer, *offset)?,
            Statement::Loop(looped) => self.counted_loop(looped)?,
            Statement::If { condition, is_rare, then, otherwise, results } => {
                self.branch(*condition, *is_rare, [then, otherwise], results)?
            }
            Statement::Call(call) if self.convention == Convention::Cpu => self.call(call)?,
            Statement::Call(call) => self.inline(call)?,
            Statement::Barrier => self.barrier()?,
            Statement::AsyncCopy(copy) => self.async_copy(*copy)?,
            Statement::Hopper(statement) => self.hopper_statement(statement)?,
        }
        Ok(())
    }

    /// Whether LLVM would make a masked store of this one, unless it is volatile. That takes many times as long on
    /// AMD's cores, and no later load can be forwarded from it.
    fn would_be_masked(&self, buffer: BufferId, value: Value) -> bool {
        let node = |value: Value| &self.kernel.values[value.index()].0;
        let is_old = |arm| matches!(*node(arm), Node::Load { buffer: loaded, .. } if loaded == buffer);
        self.convention == Convention::Cpu
            && self.kernel.buffers[buffer.0 as usize].storage != Storage::Variable
            && matches!(*node(value), Node::Select(_, on_true, on_false) if is_old(on_true) || is_old(on_false))
    }

    fn call(&self, call: &Call) -> Result<()> {
        let symbol = format!("{}.{}", self.function.get_name().to_string_lossy(), call.callee);
        let callee = define_kernel(self.module, &self.kernel.callees[call.callee], &symbol, self.convention)?;
        callee.set_linkage(inkwell::module::Linkage::Internal);
        let pointer = |buffer: &BufferId| self.buffers[buffer.0 as usize].into();
        let mut arguments: Vec<BasicMetadataValueEnum> = call.arguments.iter().map(pointer).collect();
        arguments.extend([self.get(call.task).into(), pointer(&call.workspace)]);
        self.builder.build_call(callee, &arguments, "")?;
        Ok(())
    }

    fn phis(&mut self, values: &[Value]) -> Result<Vec<PhiValue<'c>>> {
        let phi = |value: &Value| {
            let phi = self.builder.build_phi(self.llvm_type(self.type_of(*value)), "")?;
            self.values[value.index()] = Some(phi.as_basic_value());
            Ok(phi)
        };
        values.iter().map(phi).collect()
    }

    fn feed(&self, phis: &[PhiValue<'c>], values: &[Value], from: BasicBlock<'c>) {
        for (phi, &value) in phis.iter().zip(values) {
            phi.add_incoming(&[(&self.get(value) as &dyn BasicValue, from)]);
        }
    }

    /// Tested at the bottom, behind one test at the top.
    fn counted_loop(&mut self, looped: &Loop) -> Result<()> {
        let (before, body, after) = (self.current_block(), self.new_block(), self.new_block());
        let (start, end) = (self.get(looped.start).into_int_value(), self.get(looped.end).into_int_value());
        // Each test that is left out spares the CPU's code generator a block or two.
        let runs = match looped.always_runs && self.convention == Convention::Cpu {
            true => self.context.bool_type().const_all_ones(),
            false => self.builder.build_int_compare(inkwell::IntPredicate::SLT, start, end, "")?,
        };
        let streams = if self.convention == Convention::Cpu { self.start_streams(looped)? } else { Streams::default() };
        self.builder.build_conditional_branch(runs, body, after)?;

        self.builder.position_at_end(body);
        let counter = self.phis(&[looped.counter])?[0];
        let carried = self.phis(&looped.carried)?;
        self.streams = self.move_streams(streams, looped.counter)?;
        self.block(&looped.body)?;
        self.streams = Streams::default();
        let one = self.context.i64_type().const_int(1, false);
        let next = self.builder.build_int_nsw_add(counter.as_basic_value().into_int_value(), one, "")?;
        let mut again = self.builder.build_int_compare(inkwell::IntPredicate::NE, next, end, "")?;
        if let Some(goes_on) = looped.goes_on {
            again = self.builder.build_and(again, self.get(goes_on).into_int_value(), "")?;
        }
        self.builder.build_conditional_branch(again, body, after)?;
        let latch = self.current_block();
        counter.add_incoming(&[(&start, before), (&next, latch)]);

        self.builder.position_at_end(after);
        let results = self.phis(&looped.results)?;
        for phis in [&carried, &results] {
            self.feed(phis, &looped.initial, before);
            self.feed(phis, &looped.body.yields, latch);
        }
        Ok(())
    }

    fn branch(&mut self, condition: Value, is_rare: bool, arms: [&Block; 2], results: &[Value]) -> Result<()> {
        let (starts, after) = ([self.new_block(), self.new_block()], self.new_block());
        let jump = self.builder.build_conditional_branch(self.get(condition).into_int_value(), starts[0], starts[1])?;
        if is_rare {
            let name = self.context.metadata_string("branch_weights");
            let weights = self.context.metadata_node(&[name.into(), self.word(1).into(), self.word(2000).into()]);
            jump.set_metadata(weights, self.context.get_kind_id("prof"))?;
        }
        self.builder.position_at_end(after);
        let results = self.phis(results)?;
        for (arm, start) in arms.into_iter().zip(starts) {
            self.builder.position_at_end(start);
            self.block(arm)?;
            self.builder.build_unconditional_branch(after)?;
            self.feed(&results, &arm.yields, self.current_block());
        }
        self.builder.position_at_end(after);
        Ok(())
    }
}
