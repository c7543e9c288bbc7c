//! Divides a kernel's work into tasks.
//!
//! The number of threads is not known when compiling. So a kernel offers several [`Grid`]s of tasks, and the launch
//! takes the one for the call's threads. The code is the same for all: a task looks up how many parts each axis has, and
//! works out its own range. Only loops whose trips are independent are cut in this way, so no grid changes the bits.

use crate::index::Expr;
use crate::kernel::{Binary, Builder, Cast, Division, Prim};
use crate::lower::ceil_div;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::machine::Machine;
use std::ops::Range;

/// The numbers of threads, above two, for which a grid is chosen. Any other takes the grid of the one below it.
pub const THREAD_COUNTS: [i64; 20] = [3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96, 128, 192, 256];
/// More tasks than this would not help two threads to end together. A guess.
const MOST_TASKS_FOR_TWO: f64 = 64.0;
/// With this many for each, threads that end early can relieve a late one. A guess.
pub const TASKS_PER_THREAD: i64 = 4;
/// One for each of the most threads. More would make the bounds of inner loops variable, at a cost on any threads.
const MOST_TASKS: i64 = THREAD_COUNTS[THREAD_COUNTS.len() - 1];

/// How many tasks so much work is worth on two threads. A power of two.
pub fn task_count(machine: &Machine, cycles: f64) -> i64 {
    let most = if machine.has_threads { MOST_TASKS_FOR_TWO } else { 1.0 };
    1 << (cycles / machine.cpu().least_task_cycles).clamp(1.0, most).log2() as u32
}

/// One way to divide a kernel's work. It has a task for each combination of parts, in row-major order.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The fewest threads for which it is taken.
    pub threads: i64,
    /// Into how many parts each axis is cut.
    pub parts: Vec<i64>,
}

impl Grid {
    /// The grids for work that costs the same however it is cut. `cut` gives the parts that make about so many tasks.
    pub fn for_work(machine: &Machine, cycles: f64, cut: impl Fn(i64) -> Vec<i64>) -> Vec<Self> {
        let fewest = task_count(machine, cycles);
        let most = ((cycles / machine.cpu().least_thread_cycles) as i64).min(MOST_TASKS);
        let mut grids = vec![Self { threads: 1, parts: cut(fewest) }];
        for threads in THREAD_COUNTS.into_iter().filter(|_| fewest > 1) {
            let tasks = if most < threads { most } else { threads * (most / threads).min(TASKS_PER_THREAD) };
            grids.push(Self { threads, parts: cut(tasks.max(fewest)) });
        }
        grids.dedup_by(|next, kept| next.parts == kept.parts);
        grids
    }

    /// The grids for work whose cost depends on how it is cut. `cut` gives the best parts for so many threads.
    pub fn for_threads(machine: &Machine, cut: impl Fn(i64) -> Vec<i64>) -> Vec<Self> {
        let mut grids = vec![Self { threads: 1, parts: cut(if machine.has_threads { 2 } else { 1 }) }];
        if machine.has_threads && grids[0].division().tasks > 1 {
            grids.extend(THREAD_COUNTS.map(|threads| Self { threads, parts: cut(threads) }));
        }
        grids.dedup_by(|next, kept| next.parts == kept.parts);
        grids
    }

    fn division(&self) -> Division {
        Division { threads: self.threads as u64, tasks: self.parts.iter().product::<i64>() as u64 }
    }
}

/// A task's place along one axis of its grid.
#[derive(Clone)]
pub struct Part {
    pub number: Expr,
    /// How many parts the axis has.
    pub count: Expr,
}

impl Part {
    /// Declares the kernel's tasks, and returns the current one's part of each axis.
    pub fn declare(b: &mut Builder, grids: &[Grid]) -> Vec<Self> {
        let task = b.divided_tasks(&Vec::from_iter(grids.iter().map(Grid::division)));
        let (mut rest, mut parts) = (task.number, Vec::new());
        for axis in (0..grids[0].parts.len()).rev() {
            let count = b.look_up(grids.iter().map(|grid| grid.parts[axis]).collect(), &task.division);
            let is_outermost = grids.iter().all(|grid| grid.parts[..axis].iter().all(|&parts| parts == 1));
            let number;
            (rest, number) = if is_outermost { (0.into(), rest) } else { divide(b, &rest, &count) };
            parts.insert(0, Self { number, count });
        }
        parts
    }
}

/// The quotient and the remainder, of indices that are not negative.
fn divide(b: &mut Builder, dividend: &Expr, divisor: &Expr) -> (Expr, Expr) {
    if let Some(divisor) = divisor.as_constant() {
        return (dividend.floor_div(divisor), dividend.modulo(divisor));
    }
    // Some CPUs divide 64 bits much more slowly than 32.
    let prim = if i32::try_from(dividend.high().max(divisor.high())).is_ok() { Prim::I32 } else { Prim::I64 };
    let [lhs, rhs] = [dividend, divisor].map(|index| b.index_as(index, prim));
    let [quotient, remainder] = [Binary::UDiv, Binary::URem].map(|op| {
        let result = b.binary(op, lhs, rhs);
        b.cast(Cast::Unsigned, result, Prim::I64)
    });
    (b.as_index(quotient, 0, dividend.high() / divisor.low()), b.as_index(remainder, 0, divisor.high() - 1))
}

/// One of `parts` nearly equal parts of `0..size`.
pub fn even_part(part: &Expr, parts: i64, size: i64) -> Range<Expr> {
    (part * size).floor_div(parts)..((part + 1) * size).floor_div(parts)
}

/// One of some nearly equal parts of a loop. The number of trips, or of parts, may be known only at run time.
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
    /// Declares the tasks of a kernel whose one loop takes so many `cycles` in all, and returns the current one's share.
    pub fn declare(b: &mut Builder, cycles: f64, trips: &Expr) -> Self {
        let grids = Grid::for_work(&b.machine, cycles, |tasks| vec![tasks.min(trips.high())]);
        let parts = Part::declare(b, &grids);
        Self::of(b, &parts[0], trips)
    }

    pub fn of(b: &mut Builder, part: &Part, trips: &Expr) -> Self {
        if let Some((parts, trips)) = part.count.as_constant().zip(trips.as_constant()) {
            return Self::Fixed(even_part(&part.number, parts, trips));
        }
        let (most, all) = (trips.high(), b.index_value(trips));
        let [start, end] = [0, 1].map(|later| {
            let number = b.index_value(&(&part.number + later));
            let scaled = b.mul(all, number);
            let scaled = b.as_index(scaled, 0, most.saturating_mul(part.count.high()));
            let (quotient, _) = divide(b, &scaled, &part.count);
            b.index_value(&quotient)
        });
        let count = b.sub(end, start);
        let start = if part.count.high() == 1 { 0.into() } else { b.as_index(start, 0, most - 1) };
        Self::Varying {
            start,
            count: b.as_index(count, trips.low() / part.count.high(), ceil_div(most, part.count.low())),
            most,
        }
    }

    /// Its first trip, and how many it has, which the caller knows to be at most `most`.
    pub fn start_and_count(&self, b: &mut Builder, most: i64) -> (Expr, Expr) {
        let (start, count) = match self {
            Self::Fixed(range) => (range.start.clone(), &range.end - &range.start),
            Self::Varying { start, count, .. } => (start.clone(), count.clone()),
        };
        (start, b.assume_within(&count, most + 1))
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

/// A [`Share`] of the rows that are needed, which may have padding between them.
pub struct OwnRows {
    share: Share,
    rows: Extent,
}

impl OwnRows {
    /// As [`Share::declare`].
    pub fn declare(e: &Elements, b: &mut Builder, cycles: f64, rows: Extent) -> Self {
        let count = rows.count(e, b);
        Self { share: Share::declare(b, cycles, &count), rows }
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
