//! The steps that call something: a kernel, the support code or the user's function.

use super::{Emitter, Host, WORD_BYTES};
use crate::artifact::{Argument, CustomCall, Slice, Step, Transfer};
use crate::emit::cpu::kernel_symbol;
use crate::emit::function::{Convention, kernel_type};
use anyhow::Result;
use inkwell::GlobalVisibility;
use inkwell::module::Linkage;
use inkwell::types::{BasicMetadataTypeEnum, FunctionType};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, PointerValue};

/// LLVM turns a copy up to this size into moves, even without optimisation.
const INLINE_COPY_BYTES: u64 = 32;

impl<'c> Host<'c, '_> {
    /// Declares a function that another unit of the object defines.
    pub(super) fn declare(self, name: &str, ty: FunctionType<'c>) -> FunctionValue<'c> {
        self.module.get_function(name).unwrap_or_else(|| {
            let function = self.module.add_function(name, ty, None);
            function.as_global_value().set_visibility(GlobalVisibility::Hidden);
            function
        })
    }

    /// Declares it with the type of `API_VERSION_ORIGINAL`. Any other is called by the support code.
    pub(super) fn users_function(self, symbol: &str) -> FunctionValue<'c> {
        let original = self.context.void_type().fn_type(&[self.pointer_type().into(); 2], false);
        self.module.get_function(symbol).unwrap_or_else(|| self.module.add_function(symbol, original, None))
    }

    fn kernel(self, number: usize) -> FunctionValue<'c> {
        let ty = kernel_type(self.module, &self.program.kernels[number].1, Convention::Cpu);
        self.declare(&kernel_symbol(self.program, number), ty)
    }

    /// The kernel as the `run` of a `struct job`, which takes its arguments in a table.
    fn task(self, number: usize) -> Result<PointerValue<'c>> {
        let name = format!("{}.task", kernel_symbol(self.program, number));
        if let Some(function) = self.module.get_function(&name) {
            return Ok(function.as_global_value().as_pointer_value());
        }
        let parameters = [self.pointer_type().into(), self.context.i64_type().into(), self.pointer_type().into()];
        let emitter = self.start_function(&name, self.context.void_type().fn_type(&parameters, false));
        let mut arguments: Vec<BasicMetadataValueEnum> = Vec::new();
        for index in 0..self.program.kernels[number].1.arguments.len() {
            arguments.push(emitter.pointer_at(emitter.parameter(0).into_pointer_value(), index)?.into());
        }
        arguments.extend([1, 2].map(|number| BasicMetadataValueEnum::from(emitter.parameter(number))));
        emitter.builder.build_call(self.kernel(number), &arguments, "")?;
        emitter.builder.build_return(None)?;
        Ok(emitter.function.as_global_value().as_pointer_value())
    }

    /// The address of a kernel's `struct division`s, which end with one that no call has the threads for.
    fn divisions(self, number: usize) -> BasicValueEnum<'c> {
        let name = format!("{}.divisions", kernel_symbol(self.program, number));
        if let Some(global) = self.module.get_global(&name) {
            return global.as_pointer_value().into();
        }
        let words = self.program.kernels[number].1.divisions().flat_map(|division| [division.threads, division.tasks]);
        let words = Vec::from_iter(words.chain([u64::MAX, 0]).map(|word| self.word(word)));
        let address = self.constant(self.context.i64_type().const_array(&words));
        address.set_name(&name);
        address
    }

    /// The address of read-only data.
    pub(super) fn constant(self, value: impl BasicValue<'c>) -> BasicValueEnum<'c> {
        let global = self.module.add_global(value.as_basic_value_enum().get_type(), None, "xla_aot.data");
        global.set_initializer(&value);
        global.set_constant(true);
        global.set_linkage(Linkage::Private);
        global.as_pointer_value().into()
    }

    pub(super) fn c_string(self, bytes: &[u8]) -> BasicValueEnum<'c> {
        self.constant(self.context.const_string(bytes, true))
    }

    /// The address of an `xla_aot_transfer`.
    fn describe(self, channel: i64, arrays: &[Transfer], index: usize) -> BasicValueEnum<'c> {
        let Transfer { shape, slice } = &arrays[index];
        let dims: Vec<_> = shape.dims.iter().map(|&size| self.word(size as u64)).collect();
        let is_dynamic: Vec<u8> = (0..shape.rank()).map(|dim| shape.dynamic_dims.contains(&dim).into()).collect();
        let layout = self.layout;
        let record = self
            .record(layout.sizeof_transfer)
            .integer(layout.transfer_channel, channel as u64)
            .integer(layout.transfer_index, index as u64)
            .integer(layout.transfer_count, arrays.len() as u64)
            .integer(layout.transfer_bytes, slice.bytes)
            .pointer(layout.transfer_type, self.c_string(shape.ty.name().as_bytes()))
            .integer(layout.transfer_rank, shape.rank() as u64)
            .pointer(layout.transfer_dims, self.constant(self.context.i64_type().const_array(&dims)))
            .pointer(layout.transfer_is_dynamic, self.c_string(&is_dynamic));
        self.constant(record.finish())
    }
}

impl<'c> Emitter<'c, '_> {
    /// Calls a function of the support code that takes the call before its `arguments` and can fail.
    pub(super) fn try_support(&mut self, name: &str, arguments: &[BasicValueEnum<'c>]) -> Result<()> {
        let mut types: Vec<BasicMetadataTypeEnum> = vec![self.host.pointer_type().into()];
        types.extend(arguments.iter().map(|argument| BasicMetadataTypeEnum::from(argument.get_type())));
        let function = self.host.declare(name, self.host.context.i32_type().fn_type(&types, false));
        self.try_call(function, arguments)
    }

    /// A table on the stack, of a pointer for each item.
    pub(super) fn table<T>(
        &self,
        items: &[T],
        pointer: impl Fn(&T) -> Result<PointerValue<'c>>,
    ) -> Result<PointerValue<'c>> {
        let table = self.local_words(items.len())?;
        for (item, index) in items.iter().zip(0..) {
            let pointer = pointer(item)?;
            self.builder.build_store(self.advance(table, index * WORD_BYTES)?, pointer)?;
        }
        Ok(table)
    }

    pub(super) fn launch(&mut self, kernel: usize, slices: &[Slice]) -> Result<()> {
        match self.host.program.kernels[kernel].1.tasks {
            0 => Ok(()),
            1 => {
                let mut arguments: Vec<BasicMetadataValueEnum> =
                    slices.iter().map(|slice| Ok(self.address(slice)?.into())).collect::<Result<_>>()?;
                arguments.push(self.host.word(0).into());
                arguments.push(self.call_member(self.host.layout.call_workspace)?.into());
                self.builder.build_call(self.host.kernel(kernel), &arguments, "")?;
                Ok(())
            }
            _ => {
                let table = self.table(slices, |slice| self.address(slice))?;
                let arguments = [self.host.task(kernel)?.into(), table.into(), self.host.divisions(kernel)];
                self.try_support("xla_aot_launch", &arguments)
            }
        }
    }

    /// Runs independent launches, from a table of `struct launch`, which is three pointers.
    pub(super) fn launch_all(&mut self, steps: &[Step]) -> Result<()> {
        let mut pointers = Vec::new();
        for step in steps {
            let &Step::Launch { kernel, ref args } = step else { unreachable!("a batch of launches") };
            let (run, arguments) = (self.host.task(kernel)?, self.table(args, |slice| self.address(slice))?);
            pointers.extend([run, arguments, self.host.divisions(kernel).into_pointer_value()]);
        }
        let table = self.table(&pointers, |&pointer| Ok(pointer))?;
        self.try_support("xla_aot_launch_all", &[table.into(), self.host.word(steps.len() as u64).into()])
    }

    /// Runs independent copies, from a table of `struct copy`, which is two locations and a word.
    pub(super) fn copy_all(&mut self, steps: &[Step]) -> Result<()> {
        let (host, mut end) = (self.host, 0);
        let table = host.array_of(steps.iter().flat_map(|step| {
            let Step::Copy { from, to } = step else { unreachable!("a batch of copies") };
            end += to.bytes;
            [host.location(from).into(), host.location(to).into(), BasicValueEnum::from(host.word(end))]
        }));
        self.try_support("xla_aot_copy_all", &[table, host.word(steps.len() as u64).into()])
    }

    pub(super) fn copy(&mut self, from: &Slice, to: &Slice) -> Result<()> {
        let (source, destination, bytes) = (self.address(from)?, self.address(to)?, self.host.word(to.bytes));
        if to.bytes <= INLINE_COPY_BYTES || !self.range_addresses.is_empty() {
            // LLVM's memcpy allows both addresses to be the same.
            self.builder.build_memcpy(destination, 1, source, 1, bytes)?;
        } else {
            let types = [destination.get_type().into(), source.get_type().into(), bytes.get_type().into()];
            let copy = self.host.declare("xla_aot_copy", self.host.context.void_type().fn_type(&types, false));
            self.builder.build_call(copy, &[destination.into(), source.into(), bytes.into()], "")?;
        }
        Ok(())
    }

    pub(super) fn transfer(&mut self, function: &str, channel: Option<i64>, arrays: &[Transfer]) -> Result<()> {
        for (index, array) in arrays.iter().enumerate() {
            let has_channel = self.host.word(channel.is_some().into());
            let description = self.host.describe(channel.unwrap_or(0), arrays, index);
            self.try_support(function, &[has_channel.into(), description, self.address(&array.slice)?.into()])?;
        }
        Ok(())
    }

    fn argument(&self, argument: &Argument) -> Result<PointerValue<'c>> {
        match argument {
            Argument::Array(slice) => self.address(slice),
            Argument::Tuple(elements) => self.table(elements, |element| self.argument(element)),
        }
    }

    pub(super) fn custom_call(&mut self, call: &CustomCall) -> Result<()> {
        let host = self.host;
        let function = host.users_function(&call.symbol);
        let operands = self.table(&call.operands, |operand| self.argument(operand))?;
        let result = self.argument(&call.result)?;
        if !call.returns_status {
            self.builder.build_call(function, &[result.into(), operands.into()], "")?;
            return Ok(());
        }
        let arguments = [
            function.as_global_value().as_pointer_value().into(),
            host.c_string(call.symbol.as_bytes()),
            result.into(),
            operands.into(),
            call.opaque.as_ref().map_or(host.pointer_type().const_null().into(), |opaque| host.c_string(opaque)),
            host.word(call.opaque.as_ref().map_or(0, Vec::len) as u64).into(),
        ];
        self.try_support("xla_aot_call_with_status", &arguments)
    }
}
