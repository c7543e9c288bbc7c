//! The block of constants, which holds each distinct array once.

use crate::array::Array;
use crate::artifact::{Slice, Space};
use rustc_hash::FxHashMap;

/// An array of this size or more starts on a cache line, as buffers of the arena do.
const LARGE_ALIGNMENT: usize = 64;
/// Smaller ones are packed closer. This is the widest load of a GPU's thread.
const SMALL_ALIGNMENT: usize = 16;

#[derive(Default)]
pub struct ConstantPool<'a> {
    pub bytes: Vec<u8>,
    slices: FxHashMap<&'a Array, Slice>,
}

impl<'a> ConstantPool<'a> {
    /// Adds the array if it is new.
    pub fn slice_of(&mut self, array: &'a Array) -> Slice {
        *self.slices.entry(array).or_insert_with(|| {
            let size = array.bytes().len();
            let alignment = if size < LARGE_ALIGNMENT { SMALL_ALIGNMENT } else { LARGE_ALIGNMENT };
            let offset = self.bytes.len().next_multiple_of(alignment);
            self.bytes.resize(offset, 0);
            self.bytes.extend_from_slice(array.bytes());
            Slice { space: Space::Constants, offset: offset as u64, bytes: size as u64 }
        })
    }
}
