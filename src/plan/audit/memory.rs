//! Which value each slice holds, at one point of the program.

use super::values::SymbolicValue;
use crate::array::ArrayShape;
use crate::artifact::{Slice, Space};
use crate::hlo::Module;
use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// The blocks of memory that a call of the program has.
pub struct Spaces<'a> {
    parameter_bytes: Vec<u64>,
    result_bytes: Vec<u64>,
    scratch_bytes: u64,
    constants: &'a [u8],
    /// For a result, the parameter that the caller may pass at the same address.
    donors: FxHashMap<Space, Space>,
    /// Pairs of constants that were found equal, so that a large one is compared once however often it is read.
    equal_constants: RefCell<FxHashSet<[*const [u8]; 2]>>,
}

impl<'a> Spaces<'a> {
    pub fn of(module: &Module, scratch_bytes: u64, constants: &'a [u8]) -> Self {
        let (entry, bytes) = (module.entry(), |shape: &ArrayShape| shape.byte_size() as u64);
        let donors =
            module.aliases.iter().map(|alias| (Space::Result(alias.result), Space::Parameter(alias.parameter)));
        Self {
            parameter_bytes: entry.parameter_shapes().map(|shape| bytes(shape.array())).collect(),
            result_bytes: entry.result_shape().arrays().into_iter().map(bytes).collect(),
            scratch_bytes,
            constants,
            donors: donors.collect(),
            equal_constants: RefCell::default(),
        }
    }

    /// 0 for a space that does not exist.
    pub fn size(&self, space: Space) -> u64 {
        match space {
            Space::Parameter(number) => self.parameter_bytes.get(number).copied().unwrap_or(0),
            Space::Result(number) => self.result_bytes.get(number).copied().unwrap_or(0),
            Space::Constants => self.constants.len() as u64,
            Space::Scratch => self.scratch_bytes,
        }
    }

    fn are_equal(&self, a: SymbolicValue, b: SymbolicValue) -> bool {
        match (a, b) {
            (SymbolicValue::Computed { id: a, .. }, SymbolicValue::Computed { id: b, .. }) => a == b,
            (SymbolicValue::Constant(a), SymbolicValue::Constant(b)) => {
                let (pair, mut known) = ([a, b].map(std::ptr::from_ref), self.equal_constants.borrow_mut());
                known.contains(&pair) || (a == b && known.insert(pair))
            }
            _ => false,
        }
    }
}

/// An empty slice holds every empty value, and nothing that is done to it has any effect.
pub struct Memory<'a> {
    spaces: &'a Spaces<'a>,
    /// For each space, the values that are whole, by offset. They do not overlap.
    contents: FxHashMap<Space, BTreeMap<u64, SymbolicValue<'a>>>,
    /// Every slice that was written, for the caller's memory.
    written: Vec<Slice>,
}

impl<'a> Memory<'a> {
    pub fn new(spaces: &'a Spaces<'a>) -> Self {
        Self { spaces, contents: FxHashMap::default(), written: Vec::new() }
    }

    pub fn into_written(self) -> Vec<Slice> {
        self.written
    }

    fn read(&self, slice: Slice) -> Option<SymbolicValue<'a>> {
        if slice.space == Space::Constants {
            return self
                .spaces
                .constants
                .get(slice.offset as usize..)?
                .get(..slice.bytes as usize)
                .map(SymbolicValue::Constant);
        }
        self.contents.get(&slice.space)?.get(&slice.offset).copied().filter(|value| value.bytes() == slice.bytes)
    }

    /// Checks that each slice holds its value.
    pub fn expect(&self, slices: &[Slice], values: &[SymbolicValue<'a>]) -> Result<()> {
        check_sizes(slices, values)?;
        for (&slice, &value) in slices.iter().zip(values).filter(|(slice, _)| slice.bytes > 0) {
            let found = self.read(slice).with_context(|| format!("{slice:?} is overwritten or was never written"))?;
            ensure!(self.spaces.are_equal(found, value), "{slice:?} holds another array");
        }
        Ok(())
    }

    /// Records that each slice holds its value, where no step writes it: at the start of a computation, or after a callee.
    pub fn assume(&mut self, slices: &[Slice], values: &[SymbolicValue<'a>]) -> Result<()> {
        check_sizes(slices, values)?;
        for (&slice, &value) in slices.iter().zip(values) {
            if slice.bytes > 0 && slice.space != Space::Constants {
                self.forget(slice);
                self.contents.entry(slice.space).or_default().insert(slice.offset, value);
            }
        }
        self.expect(slices, values).context("arrays overlap")
    }

    /// A step writes the values, all at once.
    pub fn write(&mut self, slices: &[Slice], values: &[SymbolicValue<'a>]) -> Result<()> {
        self.clobber(slices)?;
        self.assume(slices, values)
    }

    /// A step writes something to each slice.
    pub fn clobber(&mut self, slices: &[Slice]) -> Result<()> {
        for &slice in slices.iter().filter(|slice| slice.bytes > 0) {
            ensure!(matches!(slice.space, Space::Result(_) | Space::Scratch), "{slice:?} is read-only");
            ensure!(slice.offset + slice.bytes <= self.spaces.size(slice.space), "{slice:?} is out of bounds");
            self.forget(slice);
            if let Some(&space) = self.spaces.donors.get(&slice.space) {
                self.forget(Slice { space, ..slice });
            }
            self.written.push(slice);
        }
        Ok(())
    }

    pub fn copy(&mut self, from: Slice, to: Slice) -> Result<()> {
        let value = self.read(from).with_context(|| format!("{from:?} is overwritten or was never written"))?;
        ensure!(!from.overlaps(to), "{from:?} and {to:?} overlap");
        self.write(&[to], &[value])
    }

    /// Drops every value that the slice touches.
    fn forget(&mut self, slice: Slice) {
        let Some(values) = self.contents.get_mut(&slice.space) else { return };
        while let Some((&offset, value)) = values.range(..slice.offset + slice.bytes).next_back()
            && offset + value.bytes() > slice.offset
        {
            values.remove(&offset);
        }
    }
}

fn check_sizes(slices: &[Slice], values: &[SymbolicValue]) -> Result<()> {
    ensure!(slices.len() == values.len(), "there are {} slices for {} arrays", slices.len(), values.len());
    for (slice, value) in slices.iter().zip(values) {
        ensure!(slice.bytes == value.bytes(), "{slice:?} is for an array of {} bytes", value.bytes());
    }
    Ok(())
}
