//! A GPU kernel's calls. Each callee is translated in place, so that LLVM knows the address space of every access.

use super::{Convention, Translator};
use crate::kernel::{BufferId, Call};
use anyhow::Result;
use inkwell::values::{BasicValueEnum, PointerValue};

/// What stands for a callee's parameters and coordinates.
pub struct Caller<'c> {
    pub arguments: Vec<PointerValue<'c>>,
    pub workspace: PointerValue<'c>,
    pub task: BasicValueEnum<'c>,
    pub thread: BasicValueEnum<'c>,
    /// In the block that was launched.
    pub threads: u32,
}

impl<'c> Translator<'c, '_> {
    pub(super) fn inline(&self, call: &Call) -> Result<()> {
        let pointer = |buffer: &BufferId| self.buffers[buffer.0 as usize];
        let mut arguments = Vec::from_iter(call.arguments.iter().map(pointer));
        let mut alignments = Vec::from_iter(call.arguments.iter().map(|&buffer| self.start_alignment(buffer)));
        for (condition, buffers) in &call.alternatives {
            let condition = self.get(*condition).into_int_value();
            for ((argument, alignment), buffer) in arguments.iter_mut().zip(&mut alignments).zip(buffers) {
                *argument = self.builder.build_select(condition, pointer(buffer), *argument, "")?.into_pointer_value();
                *alignment = self.start_alignment(*buffer).min(*alignment);
            }
        }
        let (kernel, convention) = (&self.kernel.callees[call.callee], Convention::Gpu { alignments: &alignments });
        let mut callee = Translator::new(self.module, self.function, kernel, convention);
        callee.caller = Some(Caller {
            arguments,
            workspace: pointer(&call.workspace),
            task: self.get(call.task),
            thread: self.get(call.thread.expect("a thread, on a GPU")),
            threads: self.kernel.threads,
        });

        // LLVM moves variables to registers only if they are declared in the first block.
        let entry = self.function.get_first_basic_block().expect("the caller's first block");
        match entry.get_first_instruction() {
            Some(first) => callee.builder.position_before(&first),
            None => callee.builder.position_at_end(entry),
        }
        callee.locate_buffers()?;
        callee.builder.position_at_end(self.current_block());
        callee.block(&kernel.body)?;
        self.builder.position_at_end(callee.current_block());
        Ok(())
    }
}
