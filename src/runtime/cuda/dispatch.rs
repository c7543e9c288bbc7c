//! An entry with ranges: moves arrays between their dense form and the padded one that a variant's routine sees.

use super::queue::{CommandQueue, Rows};
use crate::array::row_major_strides;
use crate::artifact::{Entry, Ranges, Space, Variant};
use crate::runtime::backend::Addresses;
use anyhow::{Context, Result, ensure};

/// An array that is short of its bounds.
struct Move<'a> {
    is_result: bool,
    dense: u64,
    padded: u64,
    element_bytes: u64,
    dims: Vec<i64>,
    bounds: &'a [i64],
}

/// One call's way through a variant.
pub struct Dispatch<'a> {
    /// The variant's position among its entry's.
    pub variant: usize,
    /// What the routine is given.
    pub addresses: Addresses,
    sizes: &'a [i64],
    moves: Vec<Move<'a>>,
}

impl<'a> Dispatch<'a> {
    /// `ranges` are the entry's. Refuses sizes that it does not take.
    pub fn new(entry: &'a Entry, ranges: &Ranges, sizes: &'a [i64], given: &Addresses) -> Result<Self> {
        ranges.check(&entry.signature, sizes)?;
        let position = entry.variants.iter().position(|variant| variant.serves(sizes));
        let position = position.with_context(|| format!("the model has no variant for the sizes {sizes:?}"))?;
        let Variant { padded, sizes_offset, .. } = &entry.variants[position];
        let (mut addresses, mut moves) = (given.clone(), Vec::new());
        addresses.parameters.push(given.scratch + sizes_offset);
        for array in padded {
            let (dims, bounds) = (ranges.dims_at(array.array, sizes), &array.bounds[..]);
            ensure!(dims.iter().zip(bounds).all(|(size, bound)| size <= bound), "a variant has wrong bounds");
            let (is_result, address) = match array.array {
                _ if dims == bounds => continue,
                Space::Parameter(index) => (false, &mut addresses.parameters[index]),
                Space::Result(index) => (true, &mut addresses.results[index]),
                Space::Constants | Space::Scratch => unreachable!("a checked variant pads only its entry's arrays"),
            };
            let padded = given.scratch + array.offset;
            let element_bytes = entry.signature.shape_of(array.array).expect("one of its arrays").ty.bytes() as u64;
            let dense = std::mem::replace(address, padded);
            moves.push(Move { is_result, dense, padded, element_bytes, dims, bounds });
        }
        Ok(Self { variant: position, addresses, sizes, moves })
    }

    /// Queues what must come before the routine.
    ///
    /// # Safety
    /// The addresses were those of a call with these sizes, as `Backend::execute` asks.
    pub unsafe fn fill_parameters(&self, queue: &impl CommandQueue) -> Result<()> {
        let start = *self.addresses.parameters.last().expect("the parameter with the sizes");
        // SAFETY: the caller's promise, and the manifest's check has the variant's buffers within the scratch.
        unsafe {
            for (&size, address) in self.sizes.iter().zip((start..).step_by(size_of::<u32>())) {
                queue.set_word(address, size as u32)?;
            }
            self.moves.iter().filter(|it| !it.is_result).try_for_each(|it| it.enqueue(queue))
        }
    }

    /// Queues what must follow the routine.
    ///
    /// # Safety
    /// As for [`Self::fill_parameters`].
    pub unsafe fn fill_results(&self, queue: &impl CommandQueue) -> Result<()> {
        // SAFETY: likewise.
        self.moves.iter().filter(|it| it.is_result).try_for_each(|it| unsafe { it.enqueue(queue) })
    }
}

impl Move<'_> {
    /// # Safety
    /// Both forms of the array are allocated, and disjoint.
    unsafe fn enqueue(&self, queue: &impl CommandQueue) -> Result<()> {
        let Self { dims, bounds, element_bytes, .. } = self;
        if dims.contains(&0) {
            return Ok(());
        }
        // A row runs from the last short dimension. Rows have one pitch from the short dimension before that.
        let last_short = |end: usize| (0..end).rfind(|&dim| dims[dim] < bounds[dim]).unwrap_or(0);
        let row_start = last_short(dims.len());
        let block_start = last_short(row_start);
        let elements = |sizes: &[i64]| sizes.iter().product::<i64>() as u64;
        let [bytes, pitch] = [dims, *bounds].map(|sizes| elements(&sizes[row_start..]) * element_bytes);
        let (count, strides) = (elements(&dims[block_start..row_start]), row_major_strides(bounds));
        for block in 0..elements(&dims[..block_start]) {
            let (mut rest, mut padded) = (block, self.padded);
            for dim in (0..block_start).rev() {
                padded += rest % dims[dim] as u64 * strides[dim] as u64 * element_bytes;
                rest /= dims[dim] as u64;
            }
            let dense = Rows { start: self.dense + block * count * bytes, pitch: bytes };
            let padded = Rows { start: padded, pitch };
            let (from, to) = if self.is_result { (padded, dense) } else { (dense, padded) };
            // SAFETY: the caller's promise, and these rows hold only real elements.
            unsafe { queue.copy_rows(from, to, bytes, count) }?;
        }
        Ok(())
    }
}
