//! Python callbacks and handlers of XLA's FFI: the constants that describe a call to the support code.

use super::{Emitter, Host};
use crate::artifact::{Attribute, CallbackKind, Callee, Dictionary, HostCall, Transfer, ffi_type};
use anyhow::Result;
use inkwell::values::{BasicValueEnum, StructValue};

impl<'c> Host<'c, '_> {
    /// The address of bytes that are aligned for any number.
    fn aligned_bytes(self, bytes: &[u8]) -> BasicValueEnum<'c> {
        let aligner = self.context.i64_type().const_array(&[]);
        self.array_of([aligner, self.context.const_string(bytes, false)].into_iter())
    }

    fn host_array(self, array: Option<&Transfer>, alias: Option<usize>) -> StructValue<'c> {
        let layout = self.layout;
        let record = self.record(layout.sizeof_host_array);
        let Some(Transfer { shape, .. }) = array else {
            return record.integer(layout.host_array_ffi_type, layout.ffi_token_type).finish();
        };
        record
            .pointer(layout.host_array_type, self.c_string(shape.ty.name().as_bytes()))
            .integer(layout.host_array_ffi_type, ffi_type(shape.ty).unwrap_or(0))
            .integer(layout.host_array_element_bytes, shape.ty.bytes() as u64)
            .integer(layout.host_array_rank, shape.rank() as u64)
            .pointer(layout.host_array_dims, self.numbers(shape.dims.iter().copied()))
            .integer(layout.host_array_alias, alias.map_or(0, |operand| operand as u64 + 1))
            .finish()
    }

    fn ffi_string(self, bytes: &[u8]) -> BasicValueEnum<'c> {
        let layout = self.layout;
        let record = self
            .record(layout.sizeof_ffi_string)
            .pointer(layout.ffi_string_bytes, self.c_string(bytes))
            .integer(layout.ffi_string_length, bytes.len() as u64);
        self.constant(record.finish())
    }

    /// The number of its kind, and its address.
    fn ffi_attribute(self, attribute: &Attribute) -> (u64, BasicValueEnum<'c>) {
        let layout = self.layout;
        let number = |ty| ffi_type(ty).expect("the type of a checked attribute");
        match attribute {
            Attribute::Scalar(ty, bytes) => {
                let record = self
                    .record(layout.sizeof_ffi_scalar)
                    .integer(layout.ffi_scalar_type, number(*ty))
                    .pointer(layout.ffi_scalar_value, self.aligned_bytes(bytes));
                (layout.ffi_kind_scalar, self.constant(record.finish()))
            }
            Attribute::Array(ty, bytes) => {
                let record = self
                    .record(layout.sizeof_ffi_array)
                    .integer(layout.ffi_array_type, number(*ty))
                    .integer(layout.ffi_array_count, (bytes.len() / ty.bytes()) as u64)
                    .pointer(layout.ffi_array_values, self.aligned_bytes(bytes));
                (layout.ffi_kind_array, self.constant(record.finish()))
            }
            Attribute::String(bytes) => (layout.ffi_kind_string, self.ffi_string(bytes)),
            Attribute::Dictionary(entries) => (layout.ffi_kind_dictionary, self.ffi_attributes(entries)),
        }
    }

    fn ffi_attributes(self, entries: &Dictionary) -> BasicValueEnum<'c> {
        let layout = self.layout;
        let (kinds, values): (Vec<_>, Vec<_>) = entries.values().map(|value| self.ffi_attribute(value)).unzip();
        let kinds = kinds.into_iter().map(|kind| self.context.i32_type().const_int(kind, false));
        let record = self
            .record(layout.sizeof_ffi_attributes)
            .integer(layout.ffi_attributes_size, layout.sizeof_ffi_attributes)
            .integer(layout.ffi_attributes_count, entries.len() as u64)
            .pointer(layout.ffi_attributes_kinds, self.array_of(kinds))
            .pointer(
                layout.ffi_attributes_names,
                self.array_of(entries.keys().map(|name| self.ffi_string(name.as_bytes()))),
            )
            .pointer(layout.ffi_attributes_values, self.array_of(values.into_iter()));
        self.constant(record.finish())
    }

    /// The address of a `struct host_call`.
    fn describe_call(self, call: &HostCall) -> BasicValueEnum<'c> {
        let layout = self.layout;
        let alias = |result| match &call.callee {
            Callee::Handler(handler) => handler.aliases.get(&result).copied(),
            Callee::Callback(_) => None,
        };
        let operands = call.operands.iter().map(|array| self.host_array(array.as_ref(), None));
        let results = call.results.iter().enumerate().map(|(at, array)| self.host_array(array.as_ref(), alias(at)));
        let record = self
            .record(layout.sizeof_host_call)
            .integer(layout.host_call_operand_count, call.operands.len() as u64)
            .integer(layout.host_call_result_count, call.results.len() as u64)
            .pointer(layout.host_call_arrays, self.array_of(operands.chain(results)));
        let record = match &call.callee {
            Callee::Handler(handler) => record
                .pointer(layout.host_call_name, self.c_string(handler.symbol.as_bytes()))
                .pointer(layout.host_call_handler, self.users_function(&handler.symbol).as_global_value())
                .pointer(layout.host_call_attributes, self.ffi_attributes(&handler.attributes)),
            Callee::Callback(callback) => {
                let (file, line) = callback.location.as_ref().map_or(("", 0), |at| (&at.file, at.line));
                let record = record
                    .pointer(layout.host_call_name, self.c_string(callback.kind.name().as_bytes()))
                    .integer(layout.host_call_index, callback.index)
                    .pointer(layout.host_call_file, self.c_string(file.as_bytes()))
                    .integer(layout.host_call_line, line.into());
                match callback.kind == CallbackKind::DebugPrint && call.results.is_empty() {
                    true => record,
                    false => record.pointer(layout.host_call_unserved, self.c_string(callback.unserved().as_bytes())),
                }
            }
        };
        self.constant(record.finish())
    }
}

impl Emitter<'_, '_> {
    pub(super) fn host_call(&mut self, call: &HostCall) -> Result<()> {
        let null = self.host.pointer_type().const_null();
        let arrays = Vec::from_iter(call.operands.iter().chain(&call.results));
        let data = self.table(&arrays, |array| array.as_ref().map_or(Ok(null), |array| self.address(&array.slice)))?;
        let sizes = call.sizes.map_or(Ok(null), |sizes| self.address(&sizes))?;
        let function = match call.callee {
            Callee::Callback(_) => "xla_aot_call_back",
            Callee::Handler(_) => "xla_aot_call_handler",
        };
        self.try_support(function, &[self.host.describe_call(call), data.into(), sizes.into()])
    }
}
