//! Divides a kernel's work into tasks.

use crate::index::Expr;
use crate::kernel::{Binary, Builder};
use crate::lower::ceil_div;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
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

/// One of some nearly equal parts of a loop, whose trips may be known only at run time.
pub enum Share {
    Fixed(Range<Expr>),
    /// The loop has at most `most` trips.
    Varying {
        start: Expr,
        count: Expr,
        most: i64,
    },
}

impl Share {
    pub fn of(b: &mut Builder, part: &Expr, parts: i64, trips: &Expr) -> Self {
        if let Some(trips) = trips.as_constant() {
            return Self::Fixed(even_part(part, parts, trips));
        }
        let (most, all) = (trips.high(), b.index_value(trips));
        let [start, end] = [0, 1].map(|later| {
            let part = b.index_value(&(part + later));
            let scaled = b.mul(all, part);
            b.binary(Binary::UDiv, scaled, parts)
        });
        let count = b.sub(end, start);
        let start = if parts == 1 { 0.into() } else { b.as_index(start, 0, most - 1) };
        Self::Varying { start, count: b.as_index(count, 0, ceil_div(most, parts)), most }
    }

    pub fn for_each(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Expr)) {
        match self {
            Self::Fixed(range) => b.for_range(&range.start, &range.end, body),
            Self::Varying { start, count, most } => b.repeat(count, |b, trip| {
                let trip = b.assume_within(&(start + trip), *most);
                body(b, trip);
            }),
        }
    }
}

/// Declares the kernel's tasks, at most one for each item, and returns the current task's part of `0..items`.
pub fn split_among_tasks(b: &mut Builder, most_tasks: i64, items: i64) -> Range<Expr> {
    let tasks = most_tasks.min(items);
    even_part(&b.tasks(tasks), tasks, items)
}

/// The current task's part of the rows that are needed.
pub struct OwnRows {
    share: Share,
    rows: Extent,
}

impl OwnRows {
    /// Declares the kernel's tasks, at most one for each row.
    pub fn declare(e: &Elements, b: &mut Builder, most_tasks: i64, rows: Extent) -> Self {
        let tasks = most_tasks.min(rows.total);
        let (task, count) = (b.tasks(tasks), rows.count(e, b));
        Self { share: Share::of(b, &task, tasks, &count), rows }
    }

    pub fn for_each<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        body: impl FnOnce(&mut Elements<'a>, &mut Builder, Expr),
    ) {
        self.share.for_each(b, |b, number| {
            let row = self.rows.position(e, b, &number);
            body(e, b, row);
        });
    }
}
