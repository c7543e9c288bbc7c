//! The tensor map, which tells TMA of an array in global memory and of the box that one instruction copies.

use super::swizzle::{CHUNK, Swizzle};
use anyhow::{Context, Result, bail, ensure};

const MAX_RANK: usize = 5;
/// Marks the bytes that [`TensorMap::encode`] wrote.
const MAGIC: u32 = u32::from_le_bytes(*b"tmap");
const TFLOAT32: u32 = 11;

/// The operands of `cuTensorMapEncodeTiled`. Enumerations have the values of `cuda.h`, and lists start with the
/// innermost dimension.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TensorMap {
    pub data_type: u32,
    pub address: u64,
    pub dims: Vec<u64>,
    /// In bytes, for all dimensions but the innermost.
    pub strides: Vec<u64>,
    pub box_dims: Vec<u32>,
    pub element_strides: Vec<u32>,
    pub interleave: u32,
    pub swizzle: u32,
    pub l2_promotion: u32,
    pub oob_fill: u32,
}

impl TensorMap {
    /// The size of an encoded map.
    pub const BYTES: usize = 128;
    /// The alignment of an encoded map.
    pub const ALIGNMENT: usize = 64;

    /// The bytes that a kernel takes as its parameter. They are the emulator's own, as a GPU's are not documented.
    ///
    /// This refuses what the driver refuses on Hopper, and what the emulator does not know.
    pub fn encode(&self) -> Result<[u8; Self::BYTES]> {
        self.check()?;
        let header =
            u64::from_le_bytes([0, 0, 0, 0, self.dims.len() as u8, self.data_type as u8, self.swizzle as u8, 0]);
        let words = [header | u64::from(MAGIC), self.address]
            .into_iter()
            .chain(self.dims.iter().chain(&self.strides).copied())
            .chain(self.box_dims.iter().map(|&size| size.into()));
        let mut bytes = [0; Self::BYTES];
        for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        Ok(bytes)
    }

    pub(super) fn decode(bytes: &[u8; Self::BYTES]) -> Result<Self> {
        let rank = usize::from(bytes[4]);
        ensure!(bytes[..4] == MAGIC.to_le_bytes() && (1..=MAX_RANK).contains(&rank), "the operand is no tensor map");
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let map = Self {
            data_type: bytes[5].into(),
            swizzle: bytes[6].into(),
            address: words[1],
            dims: words[2..][..rank].to_vec(),
            strides: words[2 + rank..][..rank - 1].to_vec(),
            box_dims: words[1 + 2 * rank..][..rank].iter().map(|&size| size as u32).collect(),
            element_strides: vec![1; rank],
            ..Self::default()
        };
        map.check().context("the tensor map is damaged")?;
        Ok(map)
    }

    fn check(&self) -> Result<()> {
        let Self { address, dims, strides, box_dims, element_strides, .. } = self;
        let rank = dims.len();
        ensure!((1..=MAX_RANK).contains(&rank), "the rank is {rank}, not from 1 to {MAX_RANK}");
        ensure!(
            strides.len() == rank - 1 && box_dims.len() == rank && element_strides.len() == rank,
            "the strides, box and element strides are not those of rank {rank}"
        );
        ensure!(address.is_multiple_of(CHUNK as u64), "the address {address:#x} is not aligned to {CHUNK} bytes");
        ensure!(dims.iter().all(|size| (1..=1 << 32).contains(size)), "the sizes {dims:?} are not all from 1 to 2^32");
        // The driver takes strides in any order, which is how FlashAttention reads heads that are interleaved.
        ensure!(
            strides.iter().all(|stride| stride.is_multiple_of(CHUNK as u64) && *stride < 1 << 40),
            "the strides {strides:?} are not all multiples of {CHUNK} below 2^40"
        );
        ensure!(
            box_dims.iter().all(|size| (1..=256).contains(size)),
            "the box {box_dims:?} has a side not from 1 to 256"
        );
        let (row, swizzle) = (box_dims[0] as usize * self.element_bytes()?, self.pattern()?);
        ensure!(row.is_multiple_of(CHUNK), "a row of the box has {row} bytes, which is no multiple of {CHUNK}");
        let span = swizzle.span();
        ensure!(swizzle == Swizzle::None || row <= span, "a row of the box has {row} bytes, over the swizzle's {span}");
        ensure!(self.l2_promotion <= 3, "there is no L2 promotion {}", self.l2_promotion);
        ensure!(element_strides.iter().all(|&step| step == 1), "the emulator knows only element strides of 1");
        ensure!(self.interleave == 0, "the emulator knows no interleaved layout");
        ensure!(self.oob_fill == 0, "the emulator knows only zeros as the fill out of bounds");
        Ok(())
    }

    pub(super) fn element_bytes(&self) -> Result<usize> {
        Ok(match self.data_type {
            0 => 1,
            1 | 6 | 9 => 2,
            2 | 3 | 7 | TFLOAT32 => 4,
            4 | 5 | 8 => 8,
            10 | 12 => bail!("the emulator knows no data type that flushes denormals"),
            other => bail!("Hopper has no data type {other}"),
        })
    }

    pub(super) fn rounds_to_tf32(&self) -> bool {
        self.data_type == TFLOAT32
    }

    pub(super) fn pattern(&self) -> Result<Swizzle> {
        let patterns = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];
        patterns.get(self.swizzle as usize).copied().with_context(|| format!("Hopper has no swizzle {}", self.swizzle))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_keeps_the_drivers_rules() {
        let sound = || TensorMap {
            data_type: 9,
            address: 0x1010,
            dims: vec![100, 1 << 32, 3, 4, 5],
            strides: vec![208, (1 << 40) - 16, 16, 32],
            box_dims: vec![64, 256, 1, 2, 3],
            element_strides: vec![1; 5],
            swizzle: 3,
            ..TensorMap::default()
        };
        assert_eq!(TensorMap::decode(&sound().encode().unwrap()).unwrap(), sound());
        assert!(TensorMap::decode(&[0; _]).is_err());
        for (map, cause) in [
            (TensorMap { dims: vec![], ..sound() }, "the rank is 0"),
            (TensorMap { dims: vec![1; 6], ..sound() }, "the rank is 6"),
            (TensorMap { strides: vec![16; 5], ..sound() }, "those of rank 5"),
            (TensorMap { address: 0x1008, ..sound() }, "not aligned"),
            (TensorMap { dims: vec![0; 5], ..sound() }, "the sizes"),
            (TensorMap { dims: vec![(1 << 32) + 1; 5], ..sound() }, "the sizes"),
            (TensorMap { strides: vec![200; 4], ..sound() }, "multiples of 16"),
            (TensorMap { strides: vec![1 << 40; 4], ..sound() }, "below 2^40"),
            (TensorMap { box_dims: vec![64, 257, 1, 1, 1], ..sound() }, "from 1 to 256"),
            (TensorMap { box_dims: vec![64, 0, 1, 1, 1], ..sound() }, "from 1 to 256"),
            (TensorMap { box_dims: vec![4; 5], ..sound() }, "has 8 bytes"),
            (TensorMap { swizzle: 2, ..sound() }, "over the swizzle's 64"),
            (TensorMap { swizzle: 4, ..sound() }, "no swizzle 4"),
            (TensorMap { data_type: 13, ..sound() }, "no data type 13"),
            (TensorMap { l2_promotion: 4, ..sound() }, "L2 promotion"),
            (TensorMap { element_strides: vec![0; 5], ..sound() }, "element strides"),
            (TensorMap { interleave: 2, ..sound() }, "interleaved"),
            (TensorMap { oob_fill: 2, ..sound() }, "fill"),
        ] {
            let error = map.encode().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
