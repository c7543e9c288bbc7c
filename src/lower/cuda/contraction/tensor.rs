//! A warp's products on tensor cores.
//!
//! A fragment covers 16 rows or columns and 32 bytes of depth. In each of its quarters, the threads of a group of four
//! have one row or column, and a word of its depth each. `mma` takes a fragment of rows and half of one of columns.

use super::cores::TENSOR_DEPTH_BYTES;
use super::layout::{Layout, Slabs};
use crate::index::Expr;
use crate::kernel::{Builder, Cast, Predicate, Prim, TensorType, Unary, Value};
use crate::lower::product::Side;

pub const FRAGMENT: i64 = 16;

/// A warp's view of one operand's slabs.
pub struct Fragments {
    pub slabs: Slabs,
    pub ty: TensorType,
    pub side: Side,
    /// The thread's number in its warp.
    pub lane: Expr,
    /// Whether columns are dealt so that a thread's two sums are four apart, as TF32 wants the depth of the next product.
    pub is_dealt: bool,
}

impl Fragments {
    fn layout(&self) -> Layout {
        self.slabs.layout
    }

    pub fn depth(&self) -> i64 {
        TENSOR_DEPTH_BYTES / self.layout().cores.factor_bytes()
    }

    /// The row or column of a fragment that a group has in one of its halves.
    pub fn position(&self, half: &Expr, group: &Expr) -> Expr {
        match (self.layout().has_crossed_bytes(), self.is_dealt) {
            (true, _) => group * 2 + half,
            (_, true) => half * 8 + group.floor_div(2) + group.modulo(2) * 4,
            _ => half * 8 + group,
        }
    }

    /// The half of the rows or columns, and of the depth, in a register. `mma` wants its own in consecutive ones.
    fn quarter(&self, register: &Expr) -> [Expr; 2] {
        let [fast, slow] = [register.modulo(2), register.floor_div(2)];
        if self.side == Side::M { [fast, slow] } else { [slow, fast] }
    }

    /// The line and place that this thread names to load the fragment at `start` and `depth`: once for `ldmatrix`, or
    /// else for each register.
    fn sources(&self, start: &Expr, depth: i64) -> Vec<[Expr; 2]> {
        let (layout, lane) = (self.layout(), &self.lane);
        let ([half, deep], row) = (self.quarter(&lane.floor_div(8)), lane.modulo(8));
        match self.ty {
            _ if layout.along_depth => vec![[start + self.position(&half, &row), deep * layout.chunk() + depth]],
            TensorType::F16 | TensorType::Bf16 => vec![[deep * 8 + row + depth, start + half * 8]],
            TensorType::S8 => vec![[lane + depth, start.clone()]],
            TensorType::Tf32 => Vec::from_iter((0..4).map(|register| {
                let [half, deep] = self.quarter(&register.into());
                [deep * 4 + lane.modulo(4) + depth, start + self.position(&half, &lane.floor_div(4))]
            })),
        }
    }

    /// Four words.
    pub fn load(&self, b: &mut Builder, stage: &Expr, start: &Expr, depth: i64) -> Value {
        let (buffer, sources) = (self.slabs.buffer, self.sources(start, depth));
        let offsets = Vec::from_iter(sources.iter().map(|[line, place]| self.slabs.offset(stage, line, place)));
        let words = match &offsets[..] {
            [row] => b.load_matrices(buffer, row, !self.layout().along_depth),
            _ => {
                let scalars = offsets.iter().map(|offset| b.load(buffer, offset)).collect();
                b.vector(scalars)
            }
        };
        if self.ty == TensorType::Tf32 {
            return round_to_tf32(b, words);
        }
        if !self.layout().has_crossed_bytes() {
            return words;
        }
        // Each word has two depths of two neighbours. They part into an even and an odd half.
        let bytes = b.reinterpret(words, Prim::I8);
        let picks = (0..4).flat_map(|register| {
            let [half, deep] = self.quarter(&register.into()).map(|part| part.constant_term() as u32);
            (0..4).map(move |byte| 8 * deep + 2 * byte + half)
        });
        let bytes = b.shuffle(bytes, bytes, picks);
        b.reinterpret(bytes, Prim::I32)
    }
}

/// The hardware would cut the low bits off, which makes every product too small.
pub fn round_to_tf32(b: &mut Builder, words: Value) -> Value {
    let (bits, numbers) = (b.cast(Cast::Bits, words, Prim::I32), b.cast(Cast::Bits, words, Prim::F32));
    let magnitudes = b.unary(Unary::Abs, numbers);
    let (is_finite, carried) = (b.compare(Predicate::Lt, magnitudes, f64::INFINITY), b.add(bits, 1 << 12));
    b.select(is_finite, carried, bits)
}

/// Adds the products of fragments to `sums`, which has four lanes for each of `rows` and each half of `columns`.
pub fn multiply(b: &mut Builder, ty: TensorType, rows: &[Value], columns: &[Value], sums: &[Value]) -> Vec<Value> {
    let halves = Vec::from_iter(columns.iter().flat_map(|&words| [0, 2].map(|first| b.lane_range(words, first, 2))));
    let pairs = rows.iter().flat_map(|&rows| halves.iter().map(move |&half| (rows, half)));
    pairs.zip(sums).map(|((rows, half), &sums)| b.matrix_product(ty, rows, half, sums)).collect()
}

/// The row and column, within its fragments, of a lane of the sums for a half of the columns.
pub fn sum_position([rows, columns]: [&Fragments; 2], half: i64, lane: i64) -> [Expr; 2] {
    [
        rows.position(&(lane / 2).into(), &rows.lane.floor_div(4)),
        columns.position(&half.into(), &(rows.lane.modulo(4) * 2 + lane % 2)),
    ]
}
