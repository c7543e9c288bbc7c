//! The permutations of shared memory that TMA and `wgmma` both know.

/// The unit that a swizzle moves.
pub const CHUNK: usize = 16;

/// Permutes the chunks within each span of so many bytes, so that a column of chunks lies in different banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swizzle {
    None = 16,
    Bytes32 = 32,
    Bytes64 = 64,
    Bytes128 = 128,
}

impl Swizzle {
    pub fn span(self) -> usize {
        self as usize
    }

    /// The bytes after which the pattern repeats.
    pub fn period(self) -> usize {
        8 * self.span()
    }

    /// Where a byte really lies. The bits that count rows of 128 bytes flip those that count chunks.
    pub fn apply(self, address: usize) -> usize {
        address ^ ((address >> 3) & (self.span() - CHUNK))
    }
}
