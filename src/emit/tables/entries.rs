//! The function that a user calls for each entry.

use super::Tables;
use crate::artifact::Entry;
use anyhow::Result;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::values::{BasicMetadataValueEnum, BasicValueEnum};

impl<'c> Tables<'c, '_> {
    /// Until the object's parts are merged, which renames it.
    pub fn entry_symbol(number: usize) -> String {
        format!("xla_aot.entry.{number}")
    }

    /// The function calls the support code's `xla_aot_enter` with `first`, the sizes or null, and its other arguments.
    pub fn define_entry(self, number: usize, entry: &Entry, first: BasicValueEnum<'c>) -> Result<()> {
        let function_type =
            |pointers| self.context.i32_type().fn_type(&vec![self.pointer_type().into(); pointers], false);
        let has_sizes = entry.ranges.is_some();
        let ty = function_type(4 + usize::from(has_sizes));
        let function = self.module.add_function(&Self::entry_symbol(number), ty, None);
        let nounwind = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
        function.add_attribute(AttributeLoc::Function, nounwind);
        let builder = self.context.create_builder();
        builder.position_at_end(self.context.append_basic_block(function, ""));
        let mut arguments: Vec<BasicMetadataValueEnum> = vec![first.into()];
        arguments.extend((!has_sizes).then(|| BasicMetadataValueEnum::from(self.pointer_type().const_null())));
        arguments.extend(function.get_param_iter().map(BasicMetadataValueEnum::from));
        let enter = self.declare("xla_aot_enter", function_type(arguments.len()));
        let status = builder.build_call(enter, &arguments, "")?.try_as_basic_value().unwrap_basic();
        builder.build_return(Some(&status))?;
        Ok(())
    }
}
