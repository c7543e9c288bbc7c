//! Chooses how many consecutive elements a thread accesses with one instruction: the lanes of its vectors.

use super::grid::{floor_power_of_two, power_of_two_dividing};
use crate::array::ArrayShape;
use crate::hlo::{Inst, arithmetic_cost};
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::element::access::is_large;
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::skeleton::Loops;
use crate::lower::{Fusion, Lowered};
use std::cell::RefCell;
use std::rc::Rc;

/// The widest load, store or `cp.async` that a thread has: 128 bits.
pub const WIDEST_ACCESS_BYTES: i64 = 16;
/// With fewer elements than this in every array, more threads are worth more than wide accesses. An estimate: it is
/// about one warp for each scheduler of an A100.
const FEWEST_ELEMENTS_TO_VECTORIZE: i64 = 1 << 14;
/// The most operations in all of a thread's copies of the loop body. An estimate of where more copies would cost more
/// in registers and compile time than they gain.
const MOST_OPERATIONS: i64 = 2048;
/// How many times an instruction with a combiner counts towards [`MOST_OPERATIONS`], since its loop is unrolled. An
/// estimate.
const COMBINER_COPIES: i64 = 4;

/// The fusion's operands and outputs.
pub fn arrays_of<'a>(fusion: Fusion<'a>) -> Vec<&'a ArrayShape> {
    let computation = fusion.computation;
    computation.parameter_shapes().chain([computation.result_shape()]).flat_map(|shape| shape.arrays()).collect()
}

/// How many copies of the loop body, by lanes and unrolling together, a kernel over these arrays can afford.
pub fn most_body_copies(fusion: Fusion, arrays: &[&ArrayShape]) -> i64 {
    if arrays.iter().all(|array| array.element_count() < FEWEST_ELEMENTS_TO_VECTORIZE) {
        return 1;
    }
    let operations = |inst: &Inst| {
        let cost = inst.shape.as_array().map_or(1, |shape| i64::from(arithmetic_cost(&inst.op, shape.ty))).max(1);
        if inst.op.callees().is_empty() { cost } else { cost * COMBINER_COPIES }
    };
    floor_power_of_two(MOST_OPERATIONS / fusion.computation.insts.iter().map(operations).sum::<i64>())
}

/// The lanes that fill the widest access with the widest type among the large arrays, or fewer for a long body.
pub fn most_lanes(fusion: Fusion, arrays: &[&ArrayShape]) -> i64 {
    let largest = arrays.iter().map(|array| array.element_count()).fold(0, i64::max);
    let large = arrays.iter().filter(|array| is_large(array.element_count(), largest));
    let element_bytes = large.map(|array| array.ty.bytes() as i64).fold(1, i64::max);
    (WIDEST_ACCESS_BYTES / element_bytes).min(most_body_copies(fusion, arrays))
}

/// [`most_lanes`], cut down to divide the innermost loops whose iterations are independent.
pub fn most_trailing_lanes(loops: &Loops) -> i64 {
    let parallel = (loops.first_vector_dim..loops.dims.len()).rev().take_while(|&dim| !loops.is_ordered[dim]);
    let elements = parallel.map(|dim| loops.dims[dim]).product();
    power_of_two_dividing(elements, most_lanes(loops.fusion, &arrays_of(loops.fusion)))
}

/// Builds a kernel with vectors of so many `lanes`. If its loads turn out not to be
/// [vectorised](loads_are_vectorized), builds it again with one lane, which at least coalesces.
pub fn build_vectorized(fusion: Fusion, lanes: i64, build: impl Fn(&mut Elements, &mut Builder, i64)) -> Lowered {
    let (mut e, mut b) = Elements::start(fusion);
    let log = Rc::new(LoadLog::default());
    e.reading_from(log.clone(), |e| build(e, &mut b, lanes));
    if lanes == 1 || loads_are_vectorized(&log.0.borrow()) { e.finish(b) } else { build_vectorized(fusion, 1, build) }
}

/// A load from global memory.
pub struct GlobalLoad {
    /// The size of the array that it reads.
    pub array_elements: i64,
    pub offset: Expr,
}

/// Loads from memory as usual, and records each load.
#[derive(Default)]
struct LoadLog(RefCell<Vec<GlobalLoad>>);

impl OperandSource for LoadLog {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        let load = GlobalLoad { array_elements: b.describe(read.buffer).len, offset: read.offset.clone() };
        self.0.borrow_mut().push(load);
        read.load(b)
    }
}

/// Whether each load of a large array takes one instruction for all its lanes.
pub fn loads_are_vectorized(loads: &[GlobalLoad]) -> bool {
    let largest = loads.iter().map(|load| load.array_elements).fold(0, i64::max);
    loads.iter().all(|load| !is_large(load.array_elements, largest) || is_aligned_vector(&load.offset))
}

/// Whether the lanes' offsets are consecutive and start at a multiple of their number, as a vector access requires.
pub fn is_aligned_vector(offset: &Expr) -> bool {
    let lanes = i64::from(offset.lanes());
    offset.modulo(lanes) == Expr::lane(lanes as u32) && offset.floor_div(lanes).lanes() == 1
}
