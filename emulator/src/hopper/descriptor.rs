//! The matrix descriptor, with which `wgmma` finds an operand in shared memory.

use super::swizzle::{CHUNK, Swizzle};
use anyhow::{Result, ensure};

/// The bytes of one instruction's operand along K, whatever its type.
pub const K_BYTES: usize = 32;

/// The ISA's canonical layouts are made of core matrices, each of 8 rows of one chunk.
#[derive(Clone, Copy)]
pub struct Descriptor {
    start: usize,
    leading_offset: usize,
    stride_offset: usize,
    swizzle: Swizzle,
}

impl Descriptor {
    pub fn decode(bits: u64) -> Result<Self> {
        let field = |first: u32| (bits >> first & 0x3fff) as usize * CHUNK;
        let swizzle = [Swizzle::None, Swizzle::Bytes128, Swizzle::Bytes64, Swizzle::Bytes32][(bits >> 62) as usize];
        let start = field(0);
        ensure!(bits >> 49 & 7 == 0, "the descriptor {bits:#x} has a base offset, which the emulator does not know");
        // Without a base offset, an operand starts in the first row of the pattern.
        ensure!(
            swizzle == Swizzle::None || start % swizzle.period() < swizzle.span(),
            "the descriptor {bits:#x} starts at {start:#x}, in a tile that is not aligned to {} bytes",
            swizzle.period()
        );
        Ok(Self { start, leading_offset: field(16), stride_offset: field(32), swizzle })
    }

    /// The address of the first or second chunk along K, in a row of an operand that is K-major.
    pub fn k_major(self, row: usize, chunk: usize) -> usize {
        let chunk_stride = if self.swizzle == Swizzle::None { self.leading_offset } else { CHUNK };
        let row = row % 8 * self.swizzle.span() + row / 8 * self.stride_offset;
        self.swizzle.apply(self.start + row + chunk * chunk_stride)
    }

    /// The address of a chunk along M or N, at index `k` of an operand that is MN-major.
    pub fn mn_major(self, chunk: usize, k: usize) -> usize {
        let (span_stride, k_stride) = match self.swizzle {
            Swizzle::None => (self.stride_offset, self.leading_offset),
            _ => (self.leading_offset, self.stride_offset),
        };
        let (span, byte) = (self.swizzle.span(), chunk * CHUNK);
        self.swizzle.apply(self.start + byte % span + byte / span * span_stride + k % 8 * span + k / 8 * k_stride)
    }
}
