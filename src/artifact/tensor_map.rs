//! The description of an array from which a kernel copies boxes with the tensor memory accelerator (TMA).

use super::CudaArgument;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Of the first element, of each stride, and of the rows of a box.
const ALIGNMENT: u64 = 16;

/// The operands of `cuTensorMapEncodeTiled`, for an array that lies within one of a kernel's arguments. Elements are
/// not interleaved and none is skipped. Those outside `dims` are read as zeros, and are not written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    pub argument: usize,
    /// The bytes from the argument's address to the first element.
    pub offset: u64,
    /// Unless they are rounded, elements are only copied, so the driver is told of unsigned integers of this size.
    pub element_bytes: u32,
    /// Whether the elements are f32, and are rounded to the nearest TF32 as they are loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rounds_to_tf32: bool,
    /// The innermost first.
    pub dims: Vec<u64>,
    /// In bytes, for all dimensions but the innermost.
    pub strides: Vec<u64>,
    /// What one instruction copies.
    pub box_dims: Vec<u32>,
    /// The span within which the 16-byte chunks of a box are permuted in shared memory, or 0.
    pub swizzle_bytes: u32,
}

impl TensorMap {
    /// The size and the alignment of the encoded map, as a kernel's parameter.
    pub const PARAMETER_BYTES: usize = 128;
    pub const PARAMETER_ALIGNMENT: usize = 64;

    /// Refuses what the driver would, and a map that reaches outside its argument, which is one of these.
    pub fn check(&self, arguments: &[CudaArgument]) -> Result<()> {
        let Self { argument, offset, element_bytes, rounds_to_tf32, dims, strides, box_dims, swizzle_bytes } = self;
        let argument = arguments.get(*argument).with_context(|| format!("there is no argument {argument}"))?;
        ensure!([1, 2, 4].contains(element_bytes), "its elements have {element_bytes} bytes");
        ensure!(!rounds_to_tf32 || *element_bytes == 4, "it rounds elements of {element_bytes} bytes to TF32");
        ensure!([0, 32, 64, 128].contains(swizzle_bytes), "there is no swizzle of {swizzle_bytes} bytes");
        ensure!(
            (1..=5).contains(&dims.len()) && strides.len() + 1 == dims.len() && box_dims.len() == dims.len(),
            "its sizes, strides and box are not of one rank from 1 to 5"
        );
        ensure!(dims.iter().all(|size| (1..=1 << 32).contains(size)), "it has the sizes {dims:?}");
        ensure!(
            strides.iter().all(|stride| stride.is_multiple_of(ALIGNMENT) && *stride < 1 << 40),
            "it has the strides {strides:?}"
        );
        let row_bytes = u64::from(box_dims[0]) * u64::from(*element_bytes);
        ensure!(
            box_dims.iter().all(|size| (1..=256).contains(size))
                && row_bytes.is_multiple_of(ALIGNMENT)
                && (*swizzle_bytes == 0 || row_bytes <= (*swizzle_bytes).into()),
            "it has the box {box_dims:?}"
        );
        ensure!(
            (offset | u64::from(argument.alignment)).is_multiple_of(ALIGNMENT),
            "it is not aligned to {ALIGNMENT} bytes"
        );
        let last_row = dims[1..].iter().zip(strides).map(|(&size, &stride)| u128::from(size - 1) * u128::from(stride));
        let end = u128::from(*offset) + last_row.sum::<u128>() + u128::from(dims[0] * u64::from(*element_bytes));
        ensure!(end <= argument.bytes.into(), "it ends at byte {end} of an argument that has {}", argument.bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_keeps_the_drivers_rules_and_stays_within_its_argument() {
        let arguments = [16, 8].map(|alignment| CudaArgument { bytes: 32 + 9 * 256 + 200, alignment, written: false });
        let sound = || TensorMap {
            argument: 0,
            offset: 32,
            element_bytes: 2,
            rounds_to_tf32: false,
            dims: vec![100, 10],
            strides: vec![256],
            box_dims: vec![64, 256],
            swizzle_bytes: 128,
        };
        sound().check(&arguments).unwrap();
        for (map, expected) in [
            (TensorMap { dims: vec![101, 10], ..sound() }, "it ends at byte 2538 of an argument that has 2536"),
            (TensorMap { offset: u64::MAX - 15, ..sound() }, "it ends at byte"),
            (TensorMap { argument: 2, ..sound() }, "there is no argument 2"),
            (TensorMap { argument: 1, ..sound() }, "not aligned"),
            (TensorMap { offset: 8, ..sound() }, "not aligned"),
            (TensorMap { element_bytes: 3, ..sound() }, "3 bytes"),
            (TensorMap { rounds_to_tf32: true, ..sound() }, "to TF32"),
            (TensorMap { swizzle_bytes: 16, ..sound() }, "no swizzle"),
            (TensorMap { swizzle_bytes: 64, ..sound() }, "the box"),
            (TensorMap { box_dims: vec![4, 8], ..sound() }, "the box"),
            (TensorMap { box_dims: vec![64, 257], ..sound() }, "the box"),
            (TensorMap { dims: vec![100, 0], ..sound() }, "the sizes"),
            (TensorMap { strides: vec![200], ..sound() }, "the strides"),
            (TensorMap { strides: Vec::new(), ..sound() }, "one rank"),
        ] {
            let error = map.check(&arguments).unwrap_err().to_string();
            assert!(error.contains(expected), "{map:?}: {error}");
        }
    }
}
