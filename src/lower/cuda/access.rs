//! How a kernel's loads lie in memory, and how wide they can be.

use crate::array::ArrayShape;
use crate::hlo::arithmetic_cost;
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::skeleton::Loops;
use crate::lower::{Fusion, Lowered};
use std::cell::RefCell;
use std::rc::Rc;

/// The most that a thread loads or stores at once.
pub const CHUNK_BYTES: i64 = 16;
/// With fewer elements than this, more threads are worth more than wide accesses.
const FEWEST_ELEMENTS_IN_VECTORS: i64 = 1 << 14;
/// Beyond so many operations, a thread's copies of a body cost more registers and compile time than they gain.
const MOST_OPERATIONS: i64 = 2048;

/// How many copies of its body, in lanes and by unrolling, a kernel over these arrays can afford.
pub fn most_copies(fusion: Fusion, arrays: &[&ArrayShape]) -> i64 {
    if arrays.iter().all(|array| array.element_count() < FEWEST_ELEMENTS_IN_VECTORS) {
        return 1;
    }
    let cost = |inst: &crate::hlo::Inst| {
        let unrolled = if inst.op.callees().is_empty() { 1 } else { 4 };
        inst.shape.as_array().map_or(1, |shape| i64::from(arithmetic_cost(&inst.op, shape.ty))).max(1) * unrolled
    };
    1 << (MOST_OPERATIONS / fusion.computation.insts.iter().map(cost).sum::<i64>()).max(1).ilog2()
}

/// The lanes that give the widest of the large arrays whole chunks.
pub fn most_lanes(fusion: Fusion, arrays: &[&ArrayShape]) -> i64 {
    let largest = arrays.iter().map(|array| array.element_count()).fold(0, i64::max);
    let large = arrays.iter().filter(|array| 4 * array.element_count() >= largest);
    let widest = large.map(|array| array.ty.bytes() as i64).fold(1, i64::max);
    (CHUNK_BYTES / widest).min(most_copies(fusion, arrays))
}

/// The most lanes that can run along the last dimensions.
pub fn most_trailing_lanes(loops: &Loops) -> i64 {
    let free = (loops.first_vector_dim..loops.dims.len()).rev().take_while(|&dim| !loops.is_ordered[dim]);
    lanes_dividing(free.map(|dim| loops.dims[dim]).product(), most_lanes(loops.fusion, &arrays_of(loops.fusion)))
}

/// The operands and outputs.
pub fn arrays_of<'a>(fusion: Fusion<'a>) -> Vec<&'a ArrayShape> {
    let computation = fusion.computation;
    computation.parameter_shapes().chain([computation.result_shape()]).flat_map(|shape| shape.arrays()).collect()
}

/// The kernel that `build` makes with so many lanes, if those load as one; or else with one lane.
pub fn widest(fusion: Fusion, lanes: i64, build: impl Fn(&mut Elements, &mut Builder, i64)) -> Lowered {
    let (mut e, mut b) = Elements::start(fusion);
    let log = Rc::new(LoadLog::default());
    e.reading_from(log.clone(), |e| build(e, &mut b, lanes));
    let is_wide = are_whole(log.0.borrow().iter().map(|(elements, offset)| (*elements, offset)));
    if lanes == 1 || is_wide { e.finish(b) } else { widest(fusion, 1, build) }
}

/// Loads from memory, and notes for each load the number of its operand's elements and the offset.
#[derive(Default)]
struct LoadLog(RefCell<Vec<(i64, Expr)>>);

impl OperandSource for LoadLog {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        self.0.borrow_mut().push((b.describe(read.buffer).len, read.offset.clone()));
        read.load(b)
    }
}

/// The greatest power of two, up to `most`, that divides `size`.
pub fn lanes_dividing(size: i64, most: i64) -> i64 {
    most.min(1 << size.trailing_zeros())
}

/// The coordinates of the vector with this number.
pub fn vector_at(number: &Expr, lanes: i64) -> Expr {
    number * lanes + Expr::lane(lanes as u32)
}

/// Whether the lanes are consecutive, from a multiple of their number.
pub fn is_aligned_run(offset: &Expr) -> bool {
    let lanes = i64::from(offset.lanes());
    offset.modulo(lanes) == Expr::lane(lanes as u32) && offset.floor_div(lanes).lanes() == 1
}

/// Whether each load of a large array takes one instruction for all its lanes. A load is given as the number of its
/// array's elements, and its offset.
pub fn are_whole<'e>(mut loads: impl Iterator<Item = (i64, &'e Expr)> + Clone) -> bool {
    let largest = loads.clone().map(|(elements, _)| elements).fold(0, i64::max);
    loads.all(|(elements, offset)| 4 * elements < largest || is_aligned_run(offset))
}
