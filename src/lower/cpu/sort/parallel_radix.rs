//! The radix sort of `radix`, with each row cut into parts that different tasks handle.
//!
//! It is chosen when the rows are long, and too few to keep the threads busy. Each step needs all of the one before, so
//! it is a launch of its own, with a task for each part of each row:
//!
//! ```text
//! for each word of the keys, the least significant first
//!   launch     make the part's items
//!   for each byte of the word
//!     launch   fill the part's histogram
//!     launch   find the part's cursors from all of the row's histograms, and distribute its items
//! launch       store the part's outputs in order
//! ```

use super::keys::Keys;
use super::order::{Order, store_in_order};
use super::radix::{DigitCount, Items, Pass, RADIX, fill_histogram, start_cursors};
use crate::index::Expr;
use crate::kernel::{Access, BufferId, Builder, Kernel, Prim};
use crate::lower::cpu::tasks::even_part;
use crate::lower::cpu::vectors::{for_overlapping_vectors, overlapping_start, register_lanes};
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;
use crate::lower::{Argument, Launch, Lowered, ceil_div};
use std::ops::Range;

/// This many rows make enough tasks as they are. A guess.
const ENOUGH_ROWS: i64 = 8;
/// The fewest elements in a part. A guess at what pays for the launches and for the sums over histograms.
const LEAST_PART_LENGTH: i64 = 8192;
/// Every task reads the histograms of all its row's parts, which limits their number. A guess.
const MOST_PARTS: i64 = 32;

const READ: Access = Access { written: false, may_alias: false };
const WRITTEN: Access = Access { written: true, may_alias: false };

/// Whether there are few rows, each long enough for two parts.
pub fn suits(sort: &Sort) -> bool {
    sort.rows < ENOUGH_ROWS && sort.length >= 2 * LEAST_PART_LENGTH
}

pub fn sort(sort: &Sort, keys: &Keys) -> Lowered {
    let parts = (sort.length / LEAST_PART_LENGTH).min(MOST_PARTS);
    let kernels = Kernels { sort, items: Items::of(sort, keys), parts };
    // Each step, which makes items or is a pass, reads one temporary of items and writes the other.
    let (items, histograms) = (|step: usize| Argument::Temporary(step % 2), Argument::Temporary(2));
    let item_bytes = sort.rows * sort.length * i64::from(kernels.items.prim.bytes());
    let histogram_bytes = sort.rows * parts * RADIX * i64::from(Prim::I32.bytes());

    let (mut launches, mut step) = (Vec::new(), 0);
    for (word, prim) in keys.prims.iter().enumerate().rev() {
        launches.push(kernels.making_items(word, (step > 0).then(|| items(step)), items(step + 1)));
        step += 1;
        for _ in 0..prim.bytes() {
            let (from, to) = (items(step), items(step + 1));
            launches.push(Launch { kernel: kernels.counting(), arguments: vec![from, histograms] });
            launches.push(Launch { kernel: kernels.distributing(), arguments: vec![from, to, histograms] });
            step += 1;
        }
    }
    let mut lowered = kernels.storing_outputs(items(step));
    lowered.launches.splice(0..0, launches);
    lowered.temporaries = vec![item_bytes as u64, item_bytes as u64, histogram_bytes as u64];
    lowered
}

/// Builds the kernel for each step.
struct Kernels<'a> {
    sort: &'a Sort<'a>,
    items: Items<'a>,
    /// How many parts each row has.
    parts: i64,
}

/// What one task handles.
struct Task {
    row: Expr,
    part: Expr,
}

impl Kernels<'_> {
    /// Writes to `to` the items for one word. `so_far` holds the order by the less significant words, if there are any.
    fn making_items(&self, word: usize, so_far: Option<Argument>, to: Argument) -> Launch {
        let (mut e, mut b) = Elements::start(self.sort.fusion);
        let task = self.task(&mut b);
        let items = self.items_argument(&mut b, &task, WRITTEN);
        let order = so_far.map(|_| self.items_argument(&mut b, &task, READ));
        self.for_vectors(&mut b, &task, |b, slot| {
            let item = self.items.make(&mut e, b, word, order.as_ref(), &task.row, &slot);
            items.store(b, &slot, item);
        });
        let mut launch = e.finish(b).launches.remove(0);
        launch.arguments.push(to);
        launch.arguments.extend(so_far);
        launch
    }

    /// Its arguments are the items and the histograms.
    fn counting(&self) -> Kernel {
        let mut b = Builder::new(self.sort.fusion.machine);
        let task = self.task(&mut b);
        let items = self.items_argument(&mut b, &task, READ);
        let histograms = self.histograms_argument(&mut b, WRITTEN);
        fill_histogram(&mut b, &items, &self.slots(&task), histograms, &self.histogram_start(&task.row, &task.part));
        b.finish()
    }

    /// Its arguments are the items before the pass, those after it, and the histograms.
    fn distributing(&self) -> Kernel {
        let mut b = Builder::new(self.sort.fusion.machine);
        let task = self.task(&mut b);
        let pass =
            Pass { from: self.items_argument(&mut b, &task, READ), to: self.items_argument(&mut b, &task, WRITTEN) };
        let (histograms, cursors) = (self.histograms_argument(&mut b, READ), b.local(Prim::I32, RADIX));
        let totals = self.sum_histograms(&mut b, histograms, &task.row, &self.parts.into());
        let earlier = self.sum_histograms(&mut b, histograms, &task.row, &task.part);
        start_cursors(&mut b, cursors, |b, digit| DigitCount {
            total: b.load(totals, digit),
            in_earlier_parts: b.load(earlier, digit),
        });
        pass.distribute(&mut b, self.sort, &self.slots(&task), cursors);
        b.finish()
    }

    /// Gathers the operands by the finished `order`.
    fn storing_outputs(&self, order: Argument) -> Lowered {
        let (mut e, mut b) = Elements::start(self.sort.fusion);
        let task = self.task(&mut b);
        let positions = self.items_argument(&mut b, &task, READ);
        self.for_vectors(&mut b, &task, |b, slot| store_in_order(&mut e, b, self.sort, &positions, &task.row, &slot));
        let mut lowered = e.finish(b);
        lowered.launches[0].arguments.push(order);
        lowered
    }

    /// A new local buffer with the sum of the histograms of a row's first so many `parts`.
    fn sum_histograms(&self, b: &mut Builder, histograms: BufferId, row: &Expr, parts: &Expr) -> BufferId {
        let sums = b.local(Prim::I32, RADIX);
        for_overlapping_vectors(b, RADIX, |b, digit| {
            let zero = b.bits(Prim::I32, 0);
            let zeros = b.splat(zero, digit.lanes());
            let sum = b.fold(parts, &[zeros], |b, part, sum| {
                let count = b.load(histograms, &(self.histogram_start(row, &part) + &digit));
                vec![b.add(sum[0], count)]
            });
            b.store(sums, &digit, sum[0]);
        });
        sums
    }

    /// Declares the kernel's tasks, and returns the current one.
    fn task(&self, b: &mut Builder) -> Task {
        let task = b.tasks(self.sort.rows * self.parts);
        Task { row: task.floor_div(self.parts), part: task.modulo(self.parts) }
    }

    fn slots(&self, task: &Task) -> Range<Expr> {
        even_part(&task.part, self.parts, self.sort.length)
    }

    /// Calls `body` with each of the task's vectors of slots. The row's last vector may overlap the one before.
    fn for_vectors(&self, b: &mut Builder, task: &Task, body: impl FnOnce(&mut Builder, Expr)) {
        let (length, lanes) = (self.sort.length, register_lanes(&b.machine));
        let vectors = even_part(&task.part, self.parts, ceil_div(length, lanes));
        b.for_range(&vectors.start, &vectors.end, |b, vector| {
            let start = overlapping_start(b, &vector, lanes, length);
            body(b, start + Expr::lane(lanes as u32));
        });
    }

    /// Declares the kernel's next argument as the items of all rows, and returns the task's row.
    fn items_argument(&self, b: &mut Builder, task: &Task, access: Access) -> Order {
        let buffer = b.argument(self.items.prim, self.sort.rows * self.sort.length, access);
        Order { buffer, start: &task.row * self.sort.length }
    }

    /// Declares the kernel's next argument as a histogram for each part of each row.
    fn histograms_argument(&self, b: &mut Builder, access: Access) -> BufferId {
        b.argument(Prim::I32, self.sort.rows * self.parts * RADIX, access)
    }

    fn histogram_start(&self, row: &Expr, part: &Expr) -> Expr {
        (row * self.parts + part) * RADIX
    }
}
