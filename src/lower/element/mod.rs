//! Computes one element of any value in a fusion, or one in each lane, from the fusion's operands.
//!
//! This is XLA's elemental emitter. A skeleton makes the loops and asks for the element at an index. That asks for
//! elements of the instruction's operands, at the indices that its index map gives, and so on back to loads:
//!
//! ```text
//! tanh(y)[i, j]  ->  y = add(x, t)[i, j]  ->  x[i, j]                     load x at 64·i + j
//!                                             t = transpose(w)[i, j]  ->  w[j, i]   load w at 32·j + i
//! ```
//!
//! An index that holds the lane's number gives a vector. Each (instruction, index) is computed once.

pub mod access;
mod arguments;
mod combiner;
mod guard;
mod kept_row;
mod location;
mod movement;
mod reduction;
mod row_reduction;
mod scalar;
mod sizes;
mod source;
mod window;

pub use combiner::Combiner;
pub use location::is_in_memory;
pub use reduction::{Reduction, SharedReducer, round_sum, zero};
pub use scalar::call;
pub use sizes::evaluate;
pub use source::{OperandRead, OperandSource};

use super::{Fusion, Lowered, math};
use crate::array::ElementType;
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{InstId, Op, ops};
use crate::index::{Expr, lanes_of, linearize};
use crate::kernel::{BufferId, Builder, Value};
use arguments::Arguments;
use rustc_hash::FxHashMap;
use source::{Memory, Prefetch};
use std::rc::Rc;

/// The state of one kernel's element computations.
pub struct Elements<'a> {
    fusion: Fusion<'a>,
    arguments: Arguments,
    source: Rc<dyn OperandSource>,
    reducer: Option<Rc<dyn SharedReducer>>,
    /// The elements so far, by instruction, index and mask.
    known: FxHashMap<(InstId, Vec<Expr>, Option<Value>), Vec<Value>>,
    /// The buffer of each row that is kept, with a value that is visible wherever the buffer is filled.
    kept_rows: FxHashMap<(InstId, Vec<Expr>), (BufferId, Value)>,
    /// The lanes whose index is in bounds, where that is not all of them.
    mask: Option<Value>,
    /// The elements that a skeleton has already, such as a contraction's in a tile.
    given: Vec<(InstId, Value)>,
    /// How many more copies of the code being built unrolling may make.
    unroll_budget: i64,
    reduces_by_rows: bool,
}

impl<'a> Elements<'a> {
    /// Starts a kernel whose arguments are the fusion's operands, less those that it updates, and then its outputs.
    pub fn start(fusion: Fusion<'a>) -> (Self, Builder) {
        let mut b = Builder::new(fusion.machine);
        let elements = Self {
            fusion,
            arguments: Arguments::declare(fusion, &mut b),
            source: Rc::new(Memory),
            reducer: None,
            known: FxHashMap::default(),
            kept_rows: FxHashMap::default(),
            mask: None,
            given: Vec::new(),
            unroll_budget: reduction::MOST_UNROLLED_TERMS,
            reduces_by_rows: false,
        };
        (elements, b)
    }

    pub fn finish(self, b: Builder) -> Lowered {
        self.arguments.finish(self.fusion, b)
    }

    /// Within `build`, the elements of operands come from `source`.
    pub fn reading_from<T>(&mut self, source: Rc<dyn OperandSource>, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.source, source);
        let built = build(self);
        self.source = outer;
        built
    }

    /// From here on, `reducer` is offered each long reduction.
    pub fn share_reductions(&mut self, reducer: impl SharedReducer + 'static) {
        self.reducer = Some(Rc::new(reducer));
    }

    /// Whether a vector of reductions takes its lanes one after another, and loads vectors along the terms of each.
    pub fn reduce_by_rows(&mut self, by_rows: bool) {
        self.reduces_by_rows = by_rows;
    }

    pub fn output(&self, number: usize) -> BufferId {
        self.arguments.outputs[number]
    }

    /// The buffer of an operand, for a [source](OperandSource) that loads its elements ahead of time.
    pub fn operand(&self, number: usize) -> BufferId {
        self.arguments.operands[number]
    }

    /// The buffer of a parameter, for other code to read wherever it likes.
    pub fn whole_operand(&mut self, parameter: InstId) -> BufferId {
        let Op::Parameter(number) = self.fusion.computation[parameter].op else { unreachable!("a parameter") };
        self.arguments.read(number, None)
    }

    /// Computes and stores the outputs at `index` in an array of sizes `dims`, with as many elements as each of them,
    /// or as the slice that the fusion updates.
    pub fn store_outputs(&mut self, b: &mut Builder, index: &[Expr], dims: &[i64], given: Option<(InstId, Value)>) {
        let (computation, position) = (self.fusion.computation, linearize(index, dims));
        (self.arguments.position, self.given) = (Some(position.clone()), Vec::from_iter(given));
        let root = &computation[computation.root];
        if root.op == Op::DynamicUpdateSlice {
            self.store_update(b, root, index, dims);
            (self.arguments.position, self.given) = (None, Vec::new());
            return;
        }
        let mut values = Vec::new();
        for &output in computation.outputs() {
            let index = crate::index::reshape(index, dims, &computation[output].shape.arrays()[0].dims);
            values.extend(self.values(b, output, &index));
        }
        (self.arguments.position, self.given) = (None, Vec::new());
        // Only now, since an output may be in the memory of an operand.
        for ((&buffer, value), shape) in
            self.arguments.outputs.iter().zip(values).zip(computation.result_shape().arrays())
        {
            store(b, buffer, shape.ty, &position, value);
        }
    }

    pub fn value(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Value {
        self.values(b, id, index)[0]
    }

    /// A value that is computed from one element each of some instructions, which a skeleton has already.
    pub fn value_given(&mut self, b: &mut Builder, id: InstId, index: &[Expr], given: &[(InstId, Value)]) -> Value {
        let known = std::mem::take(&mut self.known);
        self.given = given.to_vec();
        let value = self.value(b, id, index);
        (self.known, self.given) = (known, Vec::new());
        value
    }

    /// Prefetches what `read` would load. It is for single lanes, whose indices may be out of bounds.
    pub fn prefetch<T>(&mut self, b: &mut Builder, read: impl FnOnce(&mut Self, &mut Builder) -> T) {
        let known = std::mem::take(&mut self.known);
        self.reading_from(Rc::new(Prefetch::default()), |e| read(e, b));
        self.known = known;
    }

    /// One value for each array in the instruction's result.
    fn values(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Vec<Value> {
        if let Some(&(_, value)) = self.given.iter().find(|&&(given, _)| given == id) {
            return vec![value];
        }
        if self.mask.is_some() {
            let dims = &self.fusion.computation[id].shape.arrays()[0].dims;
            // A kept row is filled and read without a mask.
            let is_kept = self.fusion.computation[id].op == Op::KeptRow;
            if is_kept || lanes_of(index) == 1 || index.iter().zip(dims).all(|(at, &size)| at.is_within(size)) {
                let index: Vec<Expr> = index.iter().zip(dims).map(|(at, &size)| b.clamp_index(at, size)).collect();
                return self.with_mask(None, |e| e.values(b, id, &index));
            }
        }
        let key = (id, index.to_vec(), self.mask);
        if let Some(values) = self.known.get(&key).filter(|values| values.iter().all(|&value| b.is_visible(value))) {
            return values.clone();
        }
        let values = self.compute(b, id, index);
        self.known.insert(key, values.clone());
        values
    }

    fn compute(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Vec<Value> {
        let (computation, inst) = (self.fusion.computation, &self.fusion.computation[id]);
        // Loops and branches go as far out as the index allows.
        let depth = |e: &Self, b: &Builder| if e.mask.is_some() { b.depth() } else { b.index_depth(index) };
        match &inst.op {
            Op::Parameter(number) => {
                let (shape, offset) = (inst.shape.array(), &linearize(index, &inst.shape.array().dims));
                let buffer = self.arguments.read(*number, Some(offset));
                vec![self.source.read(b, &OperandRead { buffer, ty: shape.ty, offset, mask: self.mask })]
            }
            Op::Constant(array) => vec![math::constant(b, array, 0)],
            Op::Iota { dim } => {
                let count = b.narrow_index_value(&index[*dim]);
                let from = if b.prim(count).bits() == 32 { ElementType::S32 } else { ElementType::S64 };
                vec![math::convert(b, from, inst.shape.array().ty, count)]
            }
            Op::Size(size) => {
                let value = self.size_value(b, size);
                vec![math::convert(b, ElementType::S64, inst.shape.array().ty, value)]
            }
            ops!(Elementwise) | Op::BitcastConvert => {
                let operands: Vec<Value> = inst.operands.iter().map(|&operand| self.value(b, operand, index)).collect();
                vec![scalar::elementwise(b, computation, inst, &operands)]
            }
            ops!(View) => {
                let source = rearranged_index(inst, &computation.array(inst.operands[0]).dims, index);
                self.values(b, inst.operands[0], &source.expect("a view's index"))
            }
            Op::KeptRow => vec![self.read_kept_row(b, id, index)],
            Op::DynamicSlice => vec![self.dynamic_slice(b, inst, index)],
            Op::Gather(spec) => vec![self.gather(b, inst, spec, index)],
            Op::Pad(padding) => b.at_depth(depth(self, b), |b| self.pad(b, inst, padding, index)),
            Op::Concatenate { dim } => b.at_depth(depth(self, b), |b| self.concatenate(b, &inst.operands, *dim, index)),
            Op::Reduce { dims, combiner } => b.at_depth(depth(self, b), |b| self.reduce(b, id, dims, *combiner, index)),
            Op::ReduceWindow { window, combiner } => {
                b.at_depth(depth(self, b), |b| self.reduce_window(b, inst, window, *combiner, index))
            }
            ops!(Contraction) => b.at_depth(depth(self, b), |b| vec![self.sum_of_products(b, id, index)]),
            Op::Tuple
            | Op::GetTupleElement(_)
            | Op::AfterAll
            | ops!(Root | Fusion | ControlFlow | HostCall | Removed) => {
                unreachable!("{} has no elements of its own in a kernel", inst.op.name())
            }
        }
    }
}

pub fn load(b: &mut Builder, buffer: BufferId, ty: ElementType, offset: &Expr) -> Value {
    let loaded = b.load(buffer, offset);
    math::from_memory(b, ty, loaded)
}

pub fn store(b: &mut Builder, buffer: BufferId, ty: ElementType, offset: &Expr, value: Value) {
    let stored = math::to_memory(b, ty, value);
    b.store(buffer, offset, stored);
}
