//! The swizzled layout of an operand's tile in shared memory.
//!
//! A tile is stored as *lines* that run the way the operand is contiguous in global memory: along K if it is *K-major*,
//! and otherwise along M or N. A line is made of 16-byte *chunks*.
//!
//! `ldmatrix` reads the same chunk of eight consecutive lines at once. In a plain layout those would be in the same
//! banks. The swizzle rotates each line's chunks by the line's number, so that they are all in different ones:
//!
//! ```text
//! banks     0-3  4-7  8-11  ...  28-31
//! line 0    c0   c1   c2    ...  c7          for lines of 128 bytes
//! line 1    c7   c0   c1    ...  c6
//! line 2    c6   c7   c0    ...  c5
//! ```
//!
//! Shorter lines that share 128 bytes have the same rotation, and longer ones are rotated within each 128 bytes.

use super::math_unit::MathUnit;
use crate::index::Expr;
use crate::kernel::{BufferId, TensorType};
use crate::lower::cuda::grid::{BANK_BYTES, BANKS};
use crate::lower::cuda::vectorize::WIDEST_ACCESS_BYTES;

/// The eight chunks that span all the banks.
const CHUNKS_ACROSS_BANKS: i64 = BANKS * BANK_BYTES / WIDEST_ACCESS_BYTES;

/// The size of an operand's tile. Both are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct TileShape {
    /// Along M or N.
    pub free: i64,
    pub k: i64,
}

/// An element of a tile, in the order in which it is stored, before the swizzle.
pub struct TilePosition {
    pub line: Expr,
    pub in_line: Expr,
}

/// An element of a tile, along the axes of the operand.
pub struct TileCoordinates {
    pub free: Expr,
    pub k: Expr,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub unit: MathUnit,
    /// Whether lines run along K.
    pub is_k_major: bool,
    pub shape: TileShape,
}

impl Layout {
    /// The elements in a chunk.
    pub fn chunk_length(self) -> i64 {
        WIDEST_ACCESS_BYTES / self.unit.factor_bytes()
    }

    pub fn line_length(self) -> i64 {
        if self.is_k_major { self.shape.k } else { self.shape.free }
    }

    pub fn element_count(self) -> i64 {
        self.shape.free * self.shape.k
    }

    /// The swizzled offset, in elements.
    pub fn offset(self, TilePosition { line, in_line }: &TilePosition) -> Expr {
        let (chunk_length, line_start) = (self.chunk_length(), line * self.line_length());
        let rotation_step = match self.unit {
            // The threads read along one line, which has no conflicts as it is.
            MathUnit::Fma(_) if !self.is_k_major => return line_start + in_line,
            // The threads read two chunks from each of four lines.
            MathUnit::TensorCores(TensorType::Tf32) if !self.is_k_major => 2,
            _ => 1,
        };
        // Chunks are rotated within groups of so many.
        let period = (self.line_length() / chunk_length).min(CHUNKS_ACROSS_BANKS);
        let lines_per_rotation = CHUNKS_ACROSS_BANKS / period;
        let (chunk, rotation) = (in_line.floor_div(chunk_length), line.floor_div(lines_per_rotation) * rotation_step);
        let swizzled_chunk = chunk.floor_div(period) * period + (chunk + rotation).modulo(period);
        line_start + swizzled_chunk * chunk_length + in_line.modulo(chunk_length)
    }

    /// Whether the tile holds s8 that `ldmatrix` must transpose. It only transposes 16-bit elements, so it takes the
    /// bytes in pairs, and both the order of the lines and the fragments are adjusted to suit.
    pub fn transposes_bytes(self) -> bool {
        self.unit == MathUnit::TensorCores(TensorType::S8) && !self.is_k_major
    }

    /// Which of the operand's elements is stored at a position.
    pub fn coordinates(self, TilePosition { line, in_line }: &TilePosition) -> TileCoordinates {
        if self.is_k_major {
            return TileCoordinates { free: line.clone(), k: in_line.clone() };
        }
        if !self.transposes_bytes() {
            return TileCoordinates { free: in_line.clone(), k: line.clone() };
        }
        // Of each 16 lines, `ldmatrix` gives thread `t` of a quad the lines 2t, 2t + 1, 2t + 8 and 2t + 9. `mma` wants
        // it to have k = 4t to 4t + 3, so those are what these lines hold.
        let (thread_in_quad, matrix) = (line.modulo(8).floor_div(2), line.modulo(16).floor_div(8));
        let k_in_16 = thread_in_quad * 4 + matrix * 2 + line.modulo(2);
        TileCoordinates { free: in_line.clone(), k: line.floor_div(16) * 16 + k_in_16 }
    }
}

/// The shared memory for an operand: one tile for each stage of the pipeline.
#[derive(Clone, Copy)]
pub struct SharedTile {
    pub layout: Layout,
    pub buffer: BufferId,
}

impl SharedTile {
    pub fn offset(self, stage: &Expr, position: &TilePosition) -> Expr {
        stage * self.layout.element_count() + self.layout.offset(position)
    }
}
