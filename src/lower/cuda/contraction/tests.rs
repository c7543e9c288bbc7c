//! Shared memory has 32 banks of four bytes. It serves a warp's 16-byte accesses eight threads at a time, and its
//! four-byte ones all at once; those that it serves together must not want different words of one bank.

use super::axes::Mn;
use super::math_unit::MathUnit;
use super::mma::FragmentLoader;
use super::shared_tile::{Layout, SharedTile, TilePosition, TileShape};
use super::warp_tile::WarpTile;
use crate::array::ElementType;
use crate::artifact::Architecture;
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Kernel, Node, Prim, TensorType, Value};
use crate::lower::product::Side;
use crate::machine::Machine;
use std::collections::{BTreeMap, BTreeSet};

fn layouts() -> Vec<Layout> {
    let tensor = [TensorType::F16, TensorType::Tf32, TensorType::S8].map(MathUnit::TensorCores);
    let mut layouts = Vec::new();
    for unit in tensor.into_iter().chain([ElementType::F32, ElementType::F64].map(MathUnit::Fma)) {
        for (free, bytes) in
            [16, 32, 64, 128].into_iter().flat_map(|free| [32, 64, 128, 256].map(|bytes| (free, bytes)))
        {
            let shape = TileShape { free, k: bytes / unit.factor_bytes() };
            layouts.extend([true, false].map(|is_k_major| Layout { unit, is_k_major, shape }));
        }
    }
    layouts
}

/// The value of an index in one thread, with every loop at its second iteration.
fn evaluate(kernel: &Kernel, value: Value, thread: u64) -> u64 {
    let of = |operand: &Value| evaluate(kernel, *operand, thread);
    match &kernel.values[value.index()].0 {
        Node::Constant(bits) => *bits,
        Node::Coordinate(_) => thread,
        Node::Bound => 1,
        Node::Cast(_, operand) => of(operand),
        Node::Binary(Binary::Add, lhs, rhs) => of(lhs) + of(rhs),
        Node::Binary(Binary::Mul, lhs, rhs) => of(lhs) * of(rhs),
        Node::Binary(Binary::UDiv, lhs, rhs) => of(lhs) / of(rhs),
        Node::Binary(Binary::URem, lhs, rhs) => of(lhs) % of(rhs),
        other => panic!("{other:?} in an index"),
    }
}

/// Whether accesses of so many `bytes` each, one for each thread, have a bank conflict.
fn has_conflict(starts: &[u64], bytes: u64) -> bool {
    starts.chunks(128 / bytes as usize).any(|together| {
        let mut banks: BTreeMap<u64, BTreeSet<u64>> = BTreeMap::new();
        for word in together.iter().flat_map(|start| start / 4..(start + bytes) / 4) {
            banks.entry(word % 32).or_default().insert(word);
        }
        banks.values().any(|words| words.len() > 1)
    })
}

#[test]
fn warps_read_tiles_without_bank_conflicts() {
    for layout in layouts() {
        let mut b = Builder::new(Machine::for_gpu(Architecture::DEFAULT, true));
        let prim = crate::lower::math::memory_prim(layout.unit.factor_type());
        let (lane_id, tile) = (b.threads(32), SharedTile { layout, buffer: b.local(prim, layout.element_count()) });
        let (size, stage) = (layout.shape.free.min(64), Expr::from(0));
        let origin = Mn::from_fn(|_| Expr::from(layout.shape.free - size));
        let (shared, size) = (Mn { m: tile, n: tile }, Mn { m: size, n: size });
        let (slice, slice_k) = (Expr::from(0), layout.shape.k);
        let warp_tile = WarpTile { unit: layout.unit, shared, origin, size, slice, slice_k, lane_id: lane_id.clone() };
        let zero = b.bits(if matches!(layout.unit, MathUnit::Fma(_)) { prim } else { Prim::F32 }, 0);
        let zeros = warp_tile.zeros(&mut b, zero);
        warp_tile.multiply(&mut b, &stage, &zeros);
        if let MathUnit::TensorCores(ty @ TensorType::Tf32) = layout.unit {
            let interleaved = FragmentLoader { tile, ty, side: Side::N, lane_id, is_interleaved: true };
            interleaved.load(&mut b, &stage, &0.into(), 0);
        }
        let (kernel, mut reads) = (b.finish(), 0);
        for (node, ty) in &kernel.values {
            let (Node::Load { offset, .. } | Node::LoadMatrices { offset, .. }) = node else { continue };
            let starts =
                Vec::from_iter((0..32).map(|thread| evaluate(&kernel, *offset, thread) * u64::from(prim.bytes())));
            assert!(!has_conflict(&starts, (ty.lanes * ty.prim.bytes()).into()), "{layout:?}: {starts:?}");
            reads += 1;
        }
        assert!(reads > 0);
    }
}

#[test]
fn chunks_fill_a_tile_once_and_without_bank_conflicts() {
    for layout in layouts() {
        let (length, bytes) = (layout.line_length(), layout.unit.factor_bytes());
        let position = |at: i64| TilePosition { line: (at / length).into(), in_line: (at % length).into() };
        let start = |at: i64| (layout.offset(&position(at)).constant_term() * bytes) as u64;
        let mut starts = Vec::from_iter((0..layout.element_count()).step_by(layout.chunk_length() as usize).map(start));
        assert!(!has_conflict(&starts, 16), "{layout:?}");
        starts.sort_unstable();
        assert!(starts.into_iter().eq((0..(layout.element_count() * bytes) as u64).step_by(16)), "{layout:?}");
    }
}
