//! The constant tables in an object, which its support code reads. These are the ones that both targets have.
//!
//! The headers in this folder declare their C structs.

mod entries;
mod hooks;
mod ranges;
mod record;

pub use record::{Member, Record};

use crate::artifact::{Slice, Space, Triple};
use inkwell::context::ContextRef;
use inkwell::module::{Linkage, Module};
use inkwell::types::{FunctionType, PointerType};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue, StructValue};
use inkwell::{AddressSpace, GlobalVisibility};

// Defines `Layout`, with a field for each constant of `layout.c`, and `Support`, which holds that of a triple.
include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// Adds constants to a module.
#[derive(Clone, Copy)]
pub struct Tables<'c, 'a> {
    context: ContextRef<'c>,
    module: &'a Module<'c>,
    layout: &'static Layout,
}

impl<'c, 'a> Tables<'c, 'a> {
    pub fn new(module: &'a Module<'c>, triple: Triple) -> Self {
        Self { context: module.get_context(), module, layout: &Support::of(triple).layout }
    }

    pub fn pointer_type(self) -> PointerType<'c> {
        self.context.ptr_type(AddressSpace::default())
    }

    pub fn word(self, value: u64) -> IntValue<'c> {
        self.context.i64_type().const_int(value, false)
    }

    pub fn record(self, bytes: u64) -> Record<'c> {
        Record::new(self.context, bytes)
    }

    /// Declares a function that another unit of the object defines.
    pub fn declare(self, name: &str, ty: FunctionType<'c>) -> FunctionValue<'c> {
        self.module.get_function(name).unwrap_or_else(|| {
            let function = self.module.add_function(name, ty, None);
            function.as_global_value().set_visibility(GlobalVisibility::Hidden);
            function
        })
    }

    /// The address of data that another unit of the object defines.
    pub fn declare_data(self, name: &str) -> BasicValueEnum<'c> {
        let global =
            self.module.get_global(name).unwrap_or_else(|| self.module.add_global(self.context.i8_type(), None, name));
        global.set_visibility(GlobalVisibility::Hidden);
        global.as_pointer_value().into()
    }

    /// Defines read-only data for another unit of the object.
    pub fn define_data(self, name: &str, value: StructValue<'c>) {
        let global = self.module.add_global(value.get_type(), None, name);
        global.set_initializer(&value);
        global.set_constant(true);
    }

    /// The address of read-only data.
    pub fn constant(self, value: impl BasicValue<'c>) -> BasicValueEnum<'c> {
        let global = self.module.add_global(value.as_basic_value_enum().get_type(), None, "xla_aot.data");
        global.set_initializer(&value);
        global.set_constant(true);
        global.set_linkage(Linkage::Private);
        global.as_pointer_value().into()
    }

    pub fn c_string(self, bytes: &[u8]) -> BasicValueEnum<'c> {
        self.constant(self.context.const_string(bytes, true))
    }

    /// The address of a constant C array.
    pub fn array_of(self, items: impl Iterator<Item = impl Into<BasicValueEnum<'c>>>) -> BasicValueEnum<'c> {
        self.constant(self.context.const_struct(&Vec::from_iter(items.map(Into::into)), false))
    }

    pub fn numbers(self, numbers: impl Iterator<Item = i64>) -> BasicValueEnum<'c> {
        let words = Vec::from_iter(numbers.map(|number| self.word(number as u64)));
        self.constant(self.context.i64_type().const_array(&words))
    }

    /// A `struct location`.
    pub fn location(self, slice: &Slice) -> StructValue<'c> {
        let layout = self.layout;
        let (space, index) = match slice.space {
            Space::Parameter(index) => (layout.space_parameter, index),
            Space::Result(index) => (layout.space_result, index),
            Space::Scratch => (layout.space_scratch, 0),
            Space::Constants => (layout.space_constants, 0),
        };
        self.record(layout.sizeof_location)
            .integer(layout.location_space, space)
            .integer(layout.location_index, index as u64)
            .integer(layout.location_offset, slice.offset)
            .finish()
    }
}
