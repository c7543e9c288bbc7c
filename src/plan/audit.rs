//! Checks a finished plan without trusting how it was made: replays its writes, and sees that each read finds its value.

use super::arena::Offsets;
use crate::artifact::{Slice, Space};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Names the contents of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub usize);

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Write(Slice, Tag),
    Read(Slice, Tag),
    Copy { from: Slice, to: Slice },
}

pub fn audit(events: &[Event], offsets: &Offsets) -> Result<()> {
    let mut memory = Memory::default();
    let resolved = |mut slice: Slice| {
        offsets.resolve(&mut slice);
        slice
    };
    for event in events {
        match *event {
            Event::Write(slice, tag) => memory.write(resolved(slice), Some(tag)),
            Event::Copy { from, to } => memory.write(resolved(to), memory.read(resolved(from))),
            Event::Read(slice, tag) => {
                let slice = resolved(slice);
                ensure!(
                    slice.bytes == 0 || memory.read(slice) == Some(tag),
                    "internal error: the plan overwrites {slice:?} while it is live"
                );
            }
        }
    }
    Ok(())
}

/// For each space, the size and tag of what is whole at each offset.
#[derive(Default)]
struct Memory(FxHashMap<Space, BTreeMap<u64, (u64, Tag)>>);

impl Memory {
    fn read(&self, slice: Slice) -> Option<Tag> {
        self.0.get(&slice.space)?.get(&slice.offset).filter(|(bytes, _)| *bytes == slice.bytes).map(|&(_, tag)| tag)
    }

    fn write(&mut self, slice: Slice, tag: Option<Tag>) {
        if slice.bytes == 0 {
            return;
        }
        let space = self.0.entry(slice.space).or_default();
        while let Some((&start, _)) = space
            .range(..slice.offset + slice.bytes)
            .next_back()
            .filter(|(start, (bytes, _))| *start + bytes > slice.offset)
        {
            space.remove(&start);
        }
        space.extend(tag.map(|tag| (slice.offset, (slice.bytes, tag))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::arena::Arena;

    #[test]
    fn a_partly_overwritten_value_is_caught() {
        let slice = |offset, bytes| Slice { space: Space::Result(0), offset, bytes };
        let offsets = Arena::default().pack(&mut Vec::new()).0;
        let plan = |other| {
            [Event::Write(slice(0, 64), Tag(0)), Event::Write(other, Tag(1)), Event::Read(slice(0, 64), Tag(0))]
        };
        assert!(audit(&plan(slice(64, 8)), &offsets).is_ok());
        assert!(audit(&plan(slice(60, 8)), &offsets).is_err());
    }
}
