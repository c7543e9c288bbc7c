//! What the user's code is told: of arrays that pass to or from the host, of Python callbacks and of FFI handlers.

use super::Tables;
use crate::artifact::{Attribute, CallbackKind, Callee, Dictionary, HostCall, Transfer, ffi_type};
use inkwell::values::{BasicValueEnum, FunctionValue, StructValue};

impl<'c> Tables<'c, '_> {
    /// Declares it with the type of `API_VERSION_ORIGINAL`. Any other is called by the support code.
    pub fn users_function(self, symbol: &str) -> FunctionValue<'c> {
        let original = self.context.void_type().fn_type(&[self.pointer_type().into(); 2], false);
        self.module.get_function(symbol).unwrap_or_else(|| self.module.add_function(symbol, original, None))
    }

    /// The address of an `xla_aot_transfer`.
    pub fn transfer(self, channel: i64, arrays: &[Transfer], index: usize) -> BasicValueEnum<'c> {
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
    pub fn host_call(self, call: &HostCall) -> BasicValueEnum<'c> {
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
