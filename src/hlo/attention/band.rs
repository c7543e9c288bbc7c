//! A band of a matrix of scores: one run of keys for each strip of rows.

use std::ops::Range;

/// A band's edges lie on a grid, whose cells are at least as large as a tensor core's tile.
const FINEST_CELL: i64 = 16;
/// This bounds the time that finding a band takes.
const MOST_CELLS: i64 = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Band {
    /// The rows in a strip.
    strip: i64,
    /// The start and the end of each strip's keys.
    runs: Vec<(i64, i64)>,
}

impl Band {
    /// Where `run_of` gives a strip's run, from its rows and a way to search the keys.
    pub(super) fn new(rows: i64, keys: i64, run_of: impl Fn(&Range<i64>, Cells) -> Range<i64>) -> Self {
        let strips = Cells::new(rows);
        let runs = (0..strips.count()).map(|strip| run_of(&strips.span(strip..strip + 1), Cells::new(keys)));
        Self { strip: strips.size, runs: runs.map(|run| (run.start, run.end)).collect() }
    }

    fn runs_of(&self, rows: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        let (first, last) = (rows.start / self.strip, (rows.end - 1) / self.strip);
        self.runs.iter().take(last as usize + 1).skip(first as usize).copied()
    }

    /// A run that has every key of any of the rows.
    pub fn of_any(&self, rows: Range<i64>) -> Range<i64> {
        let runs = self.runs_of(rows).filter(|(start, end)| start < end);
        runs.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map_or(0..0, |(start, end)| start..end)
    }

    /// The keys that all of the rows have.
    pub fn of_all(&self, rows: Range<i64>) -> Range<i64> {
        self.runs_of(rows).reduce(|a, b| (a.0.max(b.0), a.1.min(b.1))).map_or(0..0, |(start, end)| start..end)
    }
}

/// The positions `0..total`, in cells of `size`.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    pub total: i64,
    pub size: i64,
}

impl Cells {
    pub fn new(total: i64) -> Self {
        let size = (total as u64).div_ceil(MOST_CELLS as u64).next_power_of_two() as i64;
        Self { total, size: size.max(FINEST_CELL) }
    }

    pub fn count(self) -> i64 {
        (self.total + self.size - 1) / self.size
    }

    pub fn span(self, cells: Range<i64>) -> Range<i64> {
        cells.start * self.size..(cells.end * self.size).min(self.total)
    }

    /// The positions of the first cell, or the last, that `may_hold` accepts. Given several cells, that must accept
    /// them if it would any one. It is also told whether it has just one.
    pub fn find(self, from_end: bool, may_hold: &dyn Fn(&Range<i64>, bool) -> bool) -> Option<Range<i64>> {
        let mut pending = Vec::from_iter(std::iter::once(0..self.count()));
        while let Some(cells) = pending.pop() {
            let (span, middle) = (self.span(cells.clone()), cells.start.midpoint(cells.end));
            let is_single = cells.end - cells.start == 1;
            match (may_hold(&span, is_single), is_single, from_end) {
                (false, ..) => {}
                (true, true, _) => return Some(span),
                (true, false, true) => pending.extend([cells.start..middle, middle..cells.end]),
                (true, false, false) => pending.extend([middle..cells.end, cells.start..middle]),
            }
        }
        None
    }

    /// From the first such cell to the last.
    pub fn hull(self, may_hold: &dyn Fn(&Range<i64>, bool) -> bool) -> Range<i64> {
        let ends = self.find(false, may_hold).and_then(|first| Some(first.start..self.find(true, may_hold)?.end));
        ends.unwrap_or(0..0)
    }
}
