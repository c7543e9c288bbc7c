//! The steps that call something: a kernel, the support code or the user's function.

use super::{Emitter, Host};
use crate::artifact::{Argument, Callee, CustomCall, HostCall, Slice, Step, Transfer};
use crate::emit::cpu::kernel_symbol;
use crate::emit::function::{Convention, kernel_type};
use anyhow::Result;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicMetadataValueEnum, BasicValueEnum, FunctionValue, PointerValue};

/// LLVM turns a copy up to this size into moves, even without optimisation.
const INLINE_COPY_BYTES: u64 = 32;

impl<'c> Host<'c, '_> {
    fn kernel(self, number: usize) -> FunctionValue<'c> {
        let ty = kernel_type(self.module, &self.program.kernels[number].1, Convention::Cpu);
        self.tables.declare(&kernel_symbol(self.program, number, self.level), ty)
    }

    /// The kernel as the `run` of a `struct job`, which takes its arguments in a table.
    fn task(self, number: usize) -> Result<PointerValue<'c>> {
        let name = format!("{}.task", kernel_symbol(self.program, number, self.level));
        if let Some(function) = self.module.get_function(&name) {
            return Ok(function.as_global_value().as_pointer_value());
        }
        let parameters =
            [self.tables.pointer_type().into(), self.context.i64_type().into(), self.tables.pointer_type().into()];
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
        let name = format!("{}.divisions", kernel_symbol(self.program, number, self.level));
        if let Some(global) = self.module.get_global(&name) {
            return global.as_pointer_value().into();
        }
        let words = self.program.kernels[number].1.divisions().flat_map(|division| [division.threads, division.tasks]);
        let words = Vec::from_iter(words.chain([u64::MAX, 0]).map(|word| self.tables.word(word)));
        let address = self.tables.constant(self.context.i64_type().const_array(&words));
        address.set_name(&name);
        address
    }
}

impl<'c> Emitter<'c, '_> {
    /// Calls a function of the support code that takes the call before its `arguments` and can fail.
    pub(super) fn try_support(&mut self, name: &str, arguments: &[BasicValueEnum<'c>]) -> Result<()> {
        let mut types: Vec<BasicMetadataTypeEnum> = vec![self.host.tables.pointer_type().into()];
        types.extend(arguments.iter().map(|argument| BasicMetadataTypeEnum::from(argument.get_type())));
        let function = self.host.tables.declare(name, self.host.context.i32_type().fn_type(&types, false));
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
            self.builder.build_store(self.advance(table, index * self.host.pointer_bytes)?, pointer)?;
        }
        Ok(table)
    }

    pub(super) fn launch(&mut self, kernel: usize, slices: &[Slice]) -> Result<()> {
        match self.host.program.kernels[kernel].1.tasks {
            0 => Ok(()),
            1 => {
                let mut arguments: Vec<BasicMetadataValueEnum> =
                    slices.iter().map(|slice| Ok(self.address(slice)?.into())).collect::<Result<_>>()?;
                arguments.push(self.host.tables.word(0).into());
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
        self.try_support("xla_aot_launch_all", &[table.into(), self.host.tables.word(steps.len() as u64).into()])
    }

    /// Runs independent copies, from a table of `struct copy`, which is two locations and a word.
    pub(super) fn copy_all(&mut self, steps: &[Step]) -> Result<()> {
        let (host, mut end) = (self.host, 0);
        let table = host.tables.array_of(steps.iter().flat_map(|step| {
            let Step::Copy { from, to } = step else { unreachable!("a batch of copies") };
            end += to.bytes;
            [
                host.tables.location(from).into(),
                host.tables.location(to).into(),
                BasicValueEnum::from(host.tables.word(end)),
            ]
        }));
        self.try_support("xla_aot_copy_all", &[table, host.tables.word(steps.len() as u64).into()])
    }

    pub(super) fn copy(&mut self, from: &Slice, to: &Slice) -> Result<()> {
        let (source, destination, bytes) = (self.address(from)?, self.address(to)?, self.host.tables.word(to.bytes));
        if to.bytes <= INLINE_COPY_BYTES || !self.range_addresses.is_empty() {
            // LLVM's memcpy allows both addresses to be the same.
            self.builder.build_memcpy(destination, 1, source, 1, bytes)?;
        } else {
            let types = [destination.get_type().into(), source.get_type().into(), bytes.get_type().into()];
            let copy = self.host.tables.declare("xla_aot_copy", self.host.context.void_type().fn_type(&types, false));
            self.builder.build_call(copy, &[destination.into(), source.into(), bytes.into()], "")?;
        }
        Ok(())
    }

    pub(super) fn transfer(&mut self, function: &str, channel: Option<i64>, arrays: &[Transfer]) -> Result<()> {
        for (index, array) in arrays.iter().enumerate() {
            let has_channel = self.host.tables.word(channel.is_some().into());
            let description = self.host.tables.transfer(channel.unwrap_or(0), arrays, index);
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
        let function = host.tables.users_function(&call.symbol);
        let operands = self.table(&call.operands, |operand| self.argument(operand))?;
        let result = self.argument(&call.result)?;
        if !call.returns_status {
            self.builder.build_call(function, &[result.into(), operands.into()], "")?;
            return Ok(());
        }
        let arguments = [
            function.as_global_value().as_pointer_value().into(),
            host.tables.c_string(call.symbol.as_bytes()),
            result.into(),
            operands.into(),
            call.opaque
                .as_ref()
                .map_or(host.tables.pointer_type().const_null().into(), |opaque| host.tables.c_string(opaque)),
            host.tables.word(call.opaque.as_ref().map_or(0, Vec::len) as u64).into(),
        ];
        self.try_support("xla_aot_call_with_status", &arguments)
    }

    pub(super) fn host_call(&mut self, call: &HostCall) -> Result<()> {
        let null = self.host.tables.pointer_type().const_null();
        let arrays = Vec::from_iter(call.operands.iter().chain(&call.results));
        let data = self.table(&arrays, |array| array.as_ref().map_or(Ok(null), |array| self.address(&array.slice)))?;
        let sizes = call.sizes.map_or(Ok(null), |sizes| self.address(&sizes))?;
        let function = match call.callee {
            Callee::Callback(_) => "xla_aot_call_back",
            Callee::Handler(_) => "xla_aot_call_handler",
        };
        self.try_support(function, &[self.host.tables.host_call(call), data.into(), sizes.into()])
    }
}
