//! An instruction's metadata, and the module's table of call stacks.

use super::data::OpMetadata;
use super::messages::StackFrameIndex;
use crate::import::metadata::{CallStacks, FileLocation, Metadata, StackFrame};

/// A negative number stands for none, as 0 does.
fn unsigned(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}

pub fn read_metadata(proto: OpMetadata) -> Metadata {
    Metadata {
        op_name: proto.op_name,
        source_file: String::from_utf8_lossy(&proto.source_file).into_owned(),
        source_line: unsigned(proto.source_line),
        stack_frame_id: unsigned(proto.stack_frame_id),
    }
}

pub fn read_call_stacks(index: &StackFrameIndex) -> CallStacks {
    let file_names = index.file_names.iter().map(|name| String::from_utf8_lossy(name).into());
    let locations = index
        .file_locations
        .iter()
        .map(|location| FileLocation { file_name_id: unsigned(location.file_name_id), line: unsigned(location.line) });
    let frames = index.stack_frames.iter().map(|frame| StackFrame {
        file_location_id: unsigned(frame.file_location_id),
        parent_frame_id: unsigned(frame.parent_frame_id),
    });
    CallStacks::new(&Vec::from_iter(file_names), &Vec::from_iter(locations), &Vec::from_iter(frames))
}
