//! Decides whether an access races with those that a cell remembers, and adds it to the cell.

use super::clock::{Accessor, Agent, Clock};
use super::history::{History, NEVER, Stamp};
use super::shadow::Cell;

const THREAD: u16 = 0x3ff;
/// Other threads than the one named have made the access too.
const SEVERAL: u16 = 1 << 10;
/// Of a writer.
const STRONG: u16 = 1 << 11;
/// Of a reader.
const NON_COHERENT: u16 = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Semantics {
    Weak,
    /// Atomic, volatile or relaxed. Two such accesses do not race.
    Strong,
    /// `ld.global.nc`, whose cache no write reaches.
    NonCoherent,
}

/// The earlier of two accesses that race.
pub struct Race {
    pub thread: u16,
    /// The position of its block in the launch, if that is another block.
    pub block: Option<usize>,
    pub agent: Option<Agent>,
    pub is_write: bool,
    /// Whether one of the two is `ld.global.nc`, so that no barrier would help.
    pub is_non_coherent: bool,
}

/// For the accesses of one instruction. Its lanes mostly meet the same stamps, so it remembers the last verdicts.
pub struct Checker<'a> {
    history: &'a mut History,
    by: &'a Accessor<'a>,
    semantics: Semantics,
    stamp: Stamp,
    /// Earlier stamps mean nothing: shared memory starts afresh in each block.
    oldest: Stamp,
    /// Two stamps that have happened before, for every lane.
    passed_write: Stamp,
    passed_read: Stamp,
    /// The reads of a cell before and after this one, and whether this one replaced them all.
    last_reads: (Stamp, Stamp, bool),
}

impl<'a> Checker<'a> {
    #[inline(always)]
    pub fn new(history: &'a mut History, by: &'a Accessor, semantics: Semantics, is_shared: bool) -> Self {
        let (stamp, oldest) = (history.stamp(by), if is_shared { history.block_start } else { NEVER + 1 });
        let last_reads = (NEVER, stamp, true);
        Self { history, by, semantics, stamp, oldest, passed_write: NEVER, passed_read: NEVER, last_reads }
    }

    fn is_of_other_block(&self, stamp: Stamp) -> bool {
        (self.oldest..self.history.block_start).contains(&stamp)
    }

    fn is_before(&self, stamp: Stamp, clock: &Clock) -> bool {
        if self.is_of_other_block(stamp) {
            return self.history.is_acquired(stamp, clock);
        }
        self.history.moments(stamp).iter().all(|moment| moment.is_before(clock))
    }

    /// Adds this access to a set, and tells whether it replaces all that was there.
    #[inline(never)]
    fn add_to(&mut self, set: Stamp) -> (Stamp, bool) {
        match () {
            () if self.is_before(set, self.by.known) => (self.stamp, true),
            // What comes after another block's access has come after this block's too, as a rule.
            () if self.is_of_other_block(set) => (set, false),
            () => (self.history.union(set, self.stamp, self.by), false),
        }
    }

    #[cold]
    fn race(&self, stamp: Stamp, who: u16, is_write: bool, is_non_coherent: bool) -> Box<Race> {
        let block = self.is_of_other_block(stamp).then(|| self.history.block_of(stamp));
        let moment = self.history.moments(stamp).iter().rfind(|moment| !moment.is_before(self.by.known));
        Box::new(Race { thread: who & THREAD, block, agent: moment.map(|it| it.agent), is_write, is_non_coherent })
    }

    #[inline(never)]
    fn check_read(&mut self, cell: &Cell, thread: u16) -> Result<(), Box<Race>> {
        if self.semantics == Semantics::NonCoherent && cell.write != NEVER {
            return Err(self.race(cell.write, cell.writer, true, true));
        }
        if self.is_before(cell.write, self.by.known) {
            self.passed_write = cell.write;
            return Ok(());
        }
        let is_safe = match cell.writer & !THREAD {
            flags if flags & STRONG != 0 && self.semantics == Semantics::Strong => true,
            // They all wrote the same bytes, so it is enough to come after one.
            SEVERAL => {
                self.is_of_other_block(cell.write)
                    || self.history.moments(cell.write).iter().any(|moment| moment.is_before(self.by.own))
            }
            _ => cell.writer & !STRONG == thread && self.is_before(cell.write, self.by.own),
        };
        if is_safe { Ok(()) } else { Err(self.race(cell.write, cell.writer, true, false)) }
    }

    #[inline(always)]
    pub fn read(&mut self, cell: &mut Cell, thread: u16) -> Result<(), Box<Race>> {
        if cell.write != self.passed_write {
            self.check_read(cell, thread)?;
        }
        if self.semantics == Semantics::Strong {
            return Ok(());
        }
        let before = cell.read;
        let (after, replaces) = match self.last_reads {
            // Another lane has just been here.
            (_, union, _) if before == union => (union, false),
            (known, union, replaces) if before == known => (union, replaces),
            _ => {
                let (union, replaces) = self.add_to(before);
                self.last_reads = (before, union, replaces);
                (union, replaces)
            }
        };
        let flag = if self.semantics == Semantics::NonCoherent { NON_COHERENT } else { 0 };
        // No order excuses a write after another thread's non-coherent read, so such a reader is never replaced.
        cell.reader = if replaces && cell.reader & NON_COHERENT == 0 {
            thread | flag
        } else if cell.reader & THREAD == thread {
            cell.reader | flag
        } else {
            cell.reader | flag | SEVERAL
        };
        cell.read = if cell.reader & NON_COHERENT != 0 && self.is_of_other_block(before) { before } else { after };
        Ok(())
    }

    #[inline(never)]
    fn check_reads_before_write(&mut self, cell: &Cell, thread: u16) -> Result<(), Box<Race>> {
        let is_own = cell.reader & !NON_COHERENT == thread && !self.is_of_other_block(cell.read);
        if cell.reader & NON_COHERENT != 0 && !is_own {
            return Err(self.race(cell.read, cell.reader, false, true));
        }
        if self.is_before(cell.read, self.by.known) {
            self.passed_read = cell.read;
        } else if !(is_own && self.is_before(cell.read, self.by.own)) {
            return Err(self.race(cell.read, cell.reader, false, false));
        }
        Ok(())
    }

    /// Whether the write comes after the cell's writes.
    #[inline(never)]
    fn follows_writes(&mut self, cell: &Cell, thread: u16) -> bool {
        if self.is_before(cell.write, self.by.known) {
            self.passed_write = cell.write;
            return true;
        }
        cell.writer & !STRONG == thread && self.is_before(cell.write, self.by.own)
    }

    /// `is_same` tells whether the granule already holds the bytes that are to be written.
    #[inline(always)]
    pub fn write(&mut self, cell: &mut Cell, thread: u16, is_same: impl FnOnce() -> bool) -> Result<(), Box<Race>> {
        if cell.read != self.passed_read || cell.reader & NON_COHERENT != 0 {
            self.check_reads_before_write(cell, thread)?;
        }
        let flag = if self.semantics == Semantics::Strong { STRONG } else { 0 };
        let (write, writer) = if cell.write == self.passed_write || self.follows_writes(cell, thread) {
            (self.stamp, thread | flag)
        } else if cell.writer & flag != 0 || is_same() {
            (self.add_to(cell.write).0, cell.writer | SEVERAL)
        } else {
            return Err(self.race(cell.write, cell.writer, true, false));
        };
        *cell = Cell { write, writer, read: NEVER, reader: 0 };
        Ok(())
    }
}
