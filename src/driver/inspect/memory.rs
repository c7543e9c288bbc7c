//! The schedule and the arena as text, for dumps and for `opt`.

use super::table::{Table, bytes};
use crate::artifact::Site;
use crate::plan::{Buffer, MemoryReport};
use std::cmp::Reverse;

pub(super) fn label(site: &Site) -> String {
    format!("{} {}", site.operation, site.instruction)
}

/// Each kernel, call, loop and branch in order, with the scratch that is alive there.
pub fn schedule(report: &MemoryReport) -> String {
    let rows = report.schedule.iter().zip(report.live_bytes()).enumerate().map(|(position, (site, live))| {
        [position.to_string(), live.to_string(), label(site), site.source.clone().unwrap_or_default()]
    });
    Table::new([">position", ">live bytes", "instruction", "source"], rows).to_string()
}

pub fn buffer_assignment(report: &MemoryReport) -> String {
    let (arena, count) = (arena_bytes(report), report.buffers.len());
    let (buffers, schedule) = (buffers(report, &report.buffers), schedule(report));
    format!("An arena of {arena} bytes holds {count} buffers:\n{buffers}\nSchedule:\n{schedule}")
}

/// What is alive when the most is.
pub fn memory_usage(report: &MemoryReport) -> String {
    let arena = format!("Arena: {}\n", bytes(arena_bytes(report)));
    let Some((position, live)) = peak(report) else { return arena };
    let is_alive = |buffer: &&Buffer| (buffer.first..=buffer.last).contains(&position);
    let mut alive: Vec<Buffer> = report.buffers.iter().filter(is_alive).cloned().collect();
    alive.sort_by_key(|buffer| Reverse(buffer.bytes));
    format!("{arena}Peak: {} at position {position}, in these buffers:\n{}", bytes(live), buffers(report, &alive))
}

/// The first position at which the most bytes are alive, and those bytes.
fn peak(report: &MemoryReport) -> Option<(usize, u64)> {
    report.live_bytes().into_iter().enumerate().filter(|&(_, live)| live > 0).min_by_key(|&(_, live)| Reverse(live))
}

fn arena_bytes(report: &MemoryReport) -> u64 {
    report.buffers.iter().map(|buffer| buffer.offset + buffer.bytes).max().unwrap_or(0)
}

fn buffers(report: &MemoryReport, buffers: &[Buffer]) -> Table<6> {
    let rows = buffers.iter().map(|Buffer { offset, bytes, first, last, reason }| {
        let user = label(&report.schedule[*first]);
        [offset.to_string(), bytes.to_string(), first.to_string(), last.to_string(), user, reason.clone()]
    });
    Table::new([">offset", ">bytes", ">from", ">until", "first used by", "stored because"], rows)
}
