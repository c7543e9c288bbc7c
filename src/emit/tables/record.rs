//! Constant values of the support code's C structs, laid out as clang lays them out.

use inkwell::context::ContextRef;
use inkwell::values::{BasicValue, BasicValueEnum, StructValue};
use std::num::NonZeroU32;

/// Where a member lies in its C struct.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub offset: u64,
    pub bytes: u64,
}

/// A struct whose members are given in any order. Those that are not given are zero.
pub struct Record<'c> {
    context: ContextRef<'c>,
    bytes: u64,
    members: Vec<(Member, BasicValueEnum<'c>)>,
}

impl<'c> Record<'c> {
    /// `bytes` is the struct's `sizeof`.
    pub fn new(context: ContextRef<'c>, bytes: u64) -> Self {
        Self { context, bytes, members: Vec::new() }
    }

    /// Sets a member that is a pointer.
    pub fn pointer(mut self, member: Member, address: impl BasicValue<'c>) -> Self {
        self.members.push((member, address.as_basic_value_enum()));
        self
    }

    pub fn pointer_or_null(self, member: Member, address: Option<impl BasicValue<'c>>) -> Self {
        address.into_iter().fold(self, |record, address| record.pointer(member, address))
    }

    /// Sets a member that is an integer of any width.
    pub fn integer(mut self, member: Member, value: u64) -> Self {
        let bits = NonZeroU32::new(8 * member.bytes as u32).expect("a member has a size");
        let ty = self.context.custom_width_int_type(bits).expect("the width of a C integer");
        self.members.push((member, ty.const_int(value, false).into()));
        self
    }

    /// Sets a member that is an array of integers, with a value for each element.
    pub fn integers(self, array: Member, values: &[u64]) -> Self {
        let bytes = array.bytes / values.len() as u64;
        let element = |index| Member { offset: array.offset + index * bytes, bytes };
        values.iter().zip(0..).fold(self, |record, (&value, index)| record.integer(element(index), value))
    }

    pub fn finish(mut self) -> StructValue<'c> {
        let zeros = |bytes: u64| (bytes > 0).then(|| self.context.i8_type().array_type(bytes as u32).const_zero());
        self.members.sort_by_key(|(member, _)| member.offset);
        let (mut fields, mut end) = (Vec::new(), 0);
        for &(member, value) in &self.members {
            fields.extend(zeros(member.offset - end).map(BasicValueEnum::from));
            fields.push(value);
            end = member.offset + member.bytes;
        }
        fields.extend(zeros(self.bytes - end).map(BasicValueEnum::from));
        self.context.const_struct(&fields, false)
    }
}
