//! Small queries on LLVM's IR that inkwell lacks.

use inkwell::llvm_sys::core::{LLVMGetFirstUse, LLVMGetNextUse, LLVMGetUser, LLVMReplaceAllUsesWith};
use inkwell::llvm_sys::prelude::LLVMUseRef;
use inkwell::values::{AsValueRef, BasicValue, BasicValueEnum, FunctionValue, InstructionValue};

/// The calls of a function whose address is never taken.
pub fn calls_of<'c>(function: FunctionValue<'c>) -> Vec<InstructionValue<'c>> {
    let present = |usage: LLVMUseRef| (!usage.is_null()).then_some(usage);
    // SAFETY: the list is not changed while it is walked, and every user is a call instruction.
    unsafe {
        std::iter::successors(present(LLVMGetFirstUse(function.as_value_ref())), |&at| present(LLVMGetNextUse(at)))
            .map(|usage| InstructionValue::new(LLVMGetUser(usage)))
            .collect()
    }
}

pub fn operand<'c>(instruction: InstructionValue<'c>, number: u32) -> BasicValueEnum<'c> {
    instruction.get_operand(number).and_then(|operand| operand.value()).expect("an operand of that number")
}

/// Erases a call, and gives its users `value`, which must be of its type.
pub fn replace_call<'c>(call: InstructionValue<'c>, value: impl BasicValue<'c>) {
    // SAFETY: both are live values of one context.
    unsafe { LLVMReplaceAllUsesWith(call.as_value_ref(), value.as_value_ref()) };
    call.erase_from_basic_block();
}
