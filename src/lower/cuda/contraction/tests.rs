//! Shared memory has 32 banks of four bytes. It serves a warp's 16-byte accesses eight threads at a time, and its
//! four-byte ones all at once; those that it serves together must not meet in a bank.

use super::SIDES;
use super::cores::Cores;
use super::layout::{Layout, Slabs};
use super::tensor::Fragments;
use super::warp_tile::WarpTile;
use crate::array::ElementType;
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Kernel, Node, Prim, TensorType, Value};
use crate::machine::Machine;
use std::collections::{BTreeMap, BTreeSet};

fn layouts() -> Vec<Layout> {
    let tensor = [TensorType::F16, TensorType::Tf32, TensorType::S8].map(Cores::Tensor);
    let mut layouts = Vec::new();
    for cores in tensor.into_iter().chain([ElementType::F32, ElementType::F64].map(Cores::Scalar)) {
        for (width, bytes) in
            [16, 32, 64, 128].into_iter().flat_map(|width| [32, 64, 128, 256].map(|bytes| (width, bytes)))
        {
            let depth = bytes / cores.factor_bytes();
            layouts.extend([true, false].map(|along_depth| Layout { cores, along_depth, width, depth }));
        }
    }
    layouts
}

/// An index in a kernel whose loops are at their second trip.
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
fn warps_read_slabs_without_bank_conflicts() {
    for layout in layouts() {
        let mut b = Builder::new(Machine::for_gpu(80, true));
        let prim = crate::lower::math::memory_prim(layout.cores.factor_type());
        let (lane, slabs) = (b.threads(32), Slabs { layout, buffer: b.local(prim, layout.element_count()) });
        let (size, stage) = (layout.width.min(64), Expr::from(0));
        let starts = SIDES.map(|_| Expr::from(layout.width - size));
        let tile = WarpTile { cores: layout.cores, slabs: [slabs; 2], starts, sizes: [size; 2], lane: lane.clone() };
        let zero = b.bits(if matches!(layout.cores, Cores::Scalar(_)) { prim } else { Prim::F32 }, 0);
        let zeros = tile.zeros(&mut b, zero);
        tile.multiply(&mut b, &stage, &zeros);
        if let Cores::Tensor(ty @ TensorType::Tf32) = layout.cores {
            Fragments { slabs, ty, side: SIDES[1], lane, is_dealt: true }.load(&mut b, &stage, &0.into(), 0);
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
fn chunks_fill_a_slab_once_and_without_bank_conflicts() {
    for layout in layouts() {
        let (length, bytes) = (layout.line_length(), layout.cores.factor_bytes());
        let start =
            |at: i64| (layout.offset(&(at / length).into(), &(at % length).into()).constant_term() * bytes) as u64;
        let mut starts = Vec::from_iter((0..layout.element_count()).step_by(layout.chunk() as usize).map(start));
        assert!(!has_conflict(&starts, 16), "{layout:?}");
        starts.sort_unstable();
        assert!(starts.into_iter().eq((0..(layout.element_count() * bytes) as u64).step_by(16)), "{layout:?}");
    }
}
