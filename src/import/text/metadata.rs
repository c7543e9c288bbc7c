//! `metadata={...}`, and the tables of call stacks that stand before or after the computations.

use super::syntax::{Pair, Rule, next};
use super::values::{record, string};
use crate::import::metadata::{CallStacks, FileLocation, Metadata, StackFrame};

pub fn read_metadata(text: &str) -> Result<Metadata, String> {
    let mut metadata = Metadata::default();
    for (name, value) in record(text)? {
        match name {
            "op_name" => metadata.op_name = string(value)?,
            "source_file" => metadata.source_file = string(value).unwrap_or_default(),
            "source_line" => metadata.source_line = value.parse().unwrap_or(0),
            "stack_frame_id" => metadata.stack_frame_id = value.parse().unwrap_or(0),
            _ => {}
        }
    }
    Ok(metadata)
}

/// XLA numbers the rows of each table in order, so their own numbers are not read.
pub fn read_call_stacks<'t>(tables: impl Iterator<Item = Pair<'t>>) -> CallStacks {
    let (mut file_names, mut locations, mut frames) = (Vec::new(), Vec::new(), Vec::new());
    for table in tables {
        let mut parts = table.into_inner();
        let name = next(&mut parts).as_str();
        let rows = parts.filter(|part| part.as_rule() == Rule::value).map(|row| row.as_str());
        match name {
            "FileNames" => file_names.extend(rows.map(|row| string(row).unwrap_or_default().into())),
            "FileLocations" => locations.extend(rows.map(|row| {
                let [file_name_id, line] = numbers(row, ["file_name_id", "line"]);
                FileLocation { file_name_id, line }
            })),
            "StackFrames" => frames.extend(rows.map(|row| {
                let [file_location_id, parent_frame_id] = numbers(row, ["file_location_id", "parent_frame_id"]);
                StackFrame { file_location_id, parent_frame_id }
            })),
            _ => {}
        }
    }
    // XLA prints each parent's id plus one. The first frame has no parent, so it shows what was added.
    let excess = frames.first().map_or(0, |first| first.parent_frame_id);
    frames.iter_mut().for_each(|frame| frame.parent_frame_id = frame.parent_frame_id.saturating_sub(excess));
    CallStacks::new(&file_names, &locations, &frames)
}

/// The named fields of a row such as `{file_name_id=1 line=7}`. One that cannot be read is 0.
fn numbers<const N: usize>(row: &str, names: [&str; N]) -> [u32; N] {
    let fields: Vec<(&str, &str)> = record(row).into_iter().flatten().collect();
    let number = |wanted| fields.iter().find(|&&(name, _)| name == wanted)?.1.parse().ok();
    names.map(|name| number(name).unwrap_or(0))
}
