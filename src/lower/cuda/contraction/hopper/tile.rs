//! An operand's tiles in shared memory, as TMA writes them and `wgmma` reads them.
//!
//! A tile is made of *lines* that run the way the operand is contiguous. TMA copies a *box* at a time: 128 bytes of each
//! line. Both units apply the 128-byte swizzle, which permutes a line's 16-byte chunks by the low three bits of the
//! line's number. They take those from the address, so a box starts at a multiple of 1,024 bytes.
//!
//! ```text
//!             K-major                              M- or N-major
//!             box 0       box 1                    box 0       box 1
//!   row 0     k 0..64     k 64..128       k = 0    rows 0..64  rows 64..128         for 16-bit factors
//!   row 1     k 0..64     k 64..128       k = 1    rows 0..64  rows 64..128
//! ```

use super::super::axes::OperandAxes;
use super::super::math_unit::MMA_K_BYTES;
use super::super::shared_tile::TileShape;
use super::operand::Operand;
use crate::index::Expr;
use crate::kernel::{
    BufferId, Builder, HopperStatement, Prim, SWIZZLE_ALIGNMENT, SharedElement, Storage, WarpgroupFactors,
};
use crate::lower::ceil_div;
use crate::lower::element::Elements;

/// The part of a line that is in one box.
pub const SWIZZLE_BYTES: i64 = 128;
/// A descriptor counts in units of 16 bytes.
const DESCRIPTOR_UNIT: i64 = 16;
/// The bits of an address in shared memory that a descriptor takes.
const ADDRESS_MASK: i64 = 0x3_ffff;
/// The bit of a descriptor at which the leading offset starts, after the address.
const LEADING_OFFSET_BIT: i64 = 16;

/// The size of a tile in shared memory.
#[derive(Clone, Copy)]
pub struct TileLayout {
    lines: i64,
    boxes: i64,
}

impl TileLayout {
    pub fn of(operand: &Operand, TileShape { free, k }: TileShape) -> Self {
        let (lines, length) = if operand.is_k_major { (free, k) } else { (k, free) };
        Self { lines, boxes: ceil_div(length * operand.factor_bytes(), SWIZZLE_BYTES) }
    }

    fn box_bytes(self) -> i64 {
        self.lines * SWIZZLE_BYTES
    }

    pub fn bytes(self) -> i64 {
        self.boxes * self.box_bytes()
    }
}

/// One tile of an operand for each stage.
pub struct Tiles<'o> {
    operand: &'o Operand<'o>,
    layout: TileLayout,
    /// Of bytes.
    buffer: BufferId,
    map: usize,
}

impl<'o> Tiles<'o> {
    /// Tiles must be the first things in shared memory. An operand's temporary becomes the kernel's next argument.
    pub fn allocate(
        e: &mut Elements,
        b: &mut Builder,
        operand: &'o Operand<'o>,
        shape: TileShape,
        stages: i64,
    ) -> Self {
        let layout = TileLayout::of(operand, shape);
        let buffer = b.local(Prim::I8, stages * layout.bytes());
        let is_aligned = |offset: u64| offset.is_multiple_of(SWIZZLE_ALIGNMENT.into());
        assert!(matches!(b.describe(buffer).storage, Storage::Workspace(offset) if is_aligned(offset)));
        let map = operand.tensor_map(e, b, layout.lines);
        Self { operand, layout, buffer, map: b.tensor_map(map) }
    }

    pub fn stage_bytes(&self) -> i64 {
        self.layout.bytes()
    }

    /// Starts to load the tile whose first element is at `origin`, with zeros beyond the operand's edges.
    pub fn load(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        origin: &OperandAxes<Expr>,
        stage: &Expr,
        barrier: SharedElement,
    ) {
        let [in_line, line, matrix] = self.operand.coordinates(e, b, origin);
        for number in 0..self.layout.boxes {
            let in_line = &in_line + number * SWIZZLE_BYTES / self.operand.factor_bytes();
            let coordinates = [&in_line, &line, &matrix].map(|coordinate| b.index_as(coordinate, Prim::I32)).into();
            let to = b.shared_element(self.buffer, &(stage * self.layout.bytes() + number * self.layout.box_bytes()));
            b.hopper(HopperStatement::LoadBox { map: self.map, coordinates, to, barrier });
        }
    }

    /// The matrices of a stage's tile that start at the row or column `free`, a multiple of 64, and cover `k` elements.
    pub fn factors(&self, b: &mut Builder, stage: &Expr, free: &Expr, k: i64) -> WarpgroupFactors {
        let (is_k_major, bytes, box_bytes) =
            (self.operand.is_k_major, self.operand.factor_bytes(), self.layout.box_bytes());
        // In bytes, for a place that the swizzle does not move, or that is in the first line of eight.
        let offset = |line: &Expr, in_line: &Expr| {
            let byte = in_line * bytes;
            byte.floor_div(SWIZZLE_BYTES) * box_bytes + line * SWIZZLE_BYTES + byte.modulo(SWIZZLE_BYTES)
        };
        // The leading offset leads to the next box. A K-major matrix lies in one box.
        let leading_offset = if is_k_major { DESCRIPTOR_UNIT } else { box_bytes };
        let start = b.shared_address(self.buffer);
        let start = b.and(start, ADDRESS_MASK);
        let start = b.lshr(start, i64::from(DESCRIPTOR_UNIT.ilog2()));
        let start = b.or(start, (leading_offset / DESCRIPTOR_UNIT) << LEADING_OFFSET_BIT);
        let descriptor = |step: i64| {
            let k = Expr::from(step * MMA_K_BYTES / bytes);
            let within = stage * self.layout.bytes() + if is_k_major { offset(free, &k) } else { offset(&k, free) };
            let units = b.index_as(&within.floor_div(DESCRIPTOR_UNIT), Prim::I32);
            b.add(start, units)
        };
        let matrices = (0..ceil_div(k * bytes, MMA_K_BYTES)).map(descriptor).collect();
        WarpgroupFactors { ty: self.operand.ty, is_k_major, matrices }
    }
}
