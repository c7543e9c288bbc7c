//! Divides a kernel's work into tasks.

use crate::index::Expr;
use crate::kernel::Builder;
use crate::machine::Machine;
use std::ops::Range;

/// A guess at what balances the load on a large machine, and costs a small one little.
const MOST_TASKS: f64 = 64.0;

/// How many tasks so much work is worth. A power of two.
pub fn task_count(machine: &Machine, cycles: f64) -> i64 {
    1 << (cycles / machine.cpu().least_task_cycles).clamp(1.0, MOST_TASKS).log2() as u32
}

/// One of `parts` nearly equal parts of `0..size`.
pub fn even_part(part: &Expr, parts: i64, size: i64) -> Range<Expr> {
    (part * size).floor_div(parts)..((part + 1) * size).floor_div(parts)
}

/// Declares the kernel's tasks, at most one for each item, and returns the current task's part of `0..items`.
pub fn split_among_tasks(b: &mut Builder, most_tasks: i64, items: i64) -> Range<Expr> {
    let tasks = most_tasks.min(items);
    even_part(&b.tasks(tasks), tasks, items)
}
