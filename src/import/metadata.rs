//! An HLO instruction's metadata, and the module's table of call stacks to which it refers. Text and protos share both.
//!
//! Metadata does not affect results, so a reference that leads nowhere is no error: it gives no line.

use crate::hlo::{Origin, SourceLine};
use std::sync::Arc;

/// The fields of XLA's `OpMetadata` that are kept. An absent field is empty or zero.
#[derive(Default)]
pub struct Metadata {
    pub op_name: String,
    /// Older front ends give a file and a line, and newer ones the innermost frame of a call stack.
    pub source_file: String,
    pub source_line: u32,
    pub stack_frame_id: u32,
}

impl Metadata {
    pub fn add_to(self, origin: &mut Origin, stacks: &CallStacks) {
        let own_line = || SourceLine::new(self.source_file.into(), self.source_line);
        origin.source_line = stacks.line(self.stack_frame_id).or_else(own_line);
        origin.op_name = Some(self.op_name).filter(|name| !name.is_empty());
    }
}

/// A row of the table `FileLocations`. In all of XLA's tables, ids count from 1, and 0 stands for none.
pub struct FileLocation {
    pub file_name_id: u32,
    pub line: u32,
}

/// A row of the table `StackFrames`. A frame comes after its parent, which is the frame that called it.
pub struct StackFrame {
    pub file_location_id: u32,
    pub parent_frame_id: u32,
}

/// For each frame, the line that stands for the stack of which it is the innermost.
#[derive(Default)]
pub struct CallStacks(Vec<Option<SourceLine>>);

impl CallStacks {
    pub fn new(file_names: &[Arc<str>], locations: &[FileLocation], frames: &[StackFrame]) -> Self {
        let mut stacks = Self::default();
        for frame in frames {
            let own = row(locations, frame.file_location_id)
                .and_then(|location| SourceLine::new(row(file_names, location.file_name_id)?.clone(), location.line));
            stacks.0.push(SourceLine::of_stack(own.into_iter().chain(stacks.line(frame.parent_frame_id))));
        }
        stacks
    }

    fn line(&self, frame_id: u32) -> Option<SourceLine> {
        row(&self.0, frame_id)?.clone()
    }
}

fn row<T>(table: &[T], id: u32) -> Option<&T> {
    table.get(id.checked_sub(1)? as usize)
}
