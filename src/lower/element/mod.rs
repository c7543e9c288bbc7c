//! Computes one element of any value in a fusion, or one in each lane, from the fusion's operands.

mod combiner;
mod guard;
mod kept_row;
mod location;
mod movement;
mod reduction;
mod scalar;
mod team;
mod window;

pub use combiner::Combiner;
pub use reduction::{SpreadReduction, round_sum, zero};
pub use scalar::call;
pub use team::{Team, WARP, select_all};

use super::math::{self, memory_prim};
use super::{Argument, Fusion, Launch, Lowered};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{InstId, Op};
use crate::index::{Expr, lanes_of, linearize};
use crate::kernel::{Access, BufferId, Builder, Value};
use rustc_hash::FxHashMap;

/// The state of one kernel's element computations.
pub struct Elements<'a> {
    fusion: Fusion<'a>,
    /// For each operand. One that is updated in place is its output.
    operands: Vec<BufferId>,
    outputs: Vec<BufferId>,
    known: FxHashMap<(InstId, Vec<Expr>, Option<Value>), Vec<Value>>,
    /// The buffer of each row that is kept, with a value that is visible wherever the buffer is filled.
    kept_rows: FxHashMap<(InstId, Vec<Expr>), (BufferId, Value)>,
    /// The lanes whose index is in bounds, where that is not all of them.
    mask: Option<Value>,
    /// A contraction's element, when a schedule has it in a tile already.
    given: Option<(InstId, Value)>,
    /// The row-major position that is being written.
    position: Option<Expr>,
    /// For each operand, whether it has been read at any other position.
    read_out_of_step: Vec<bool>,
    /// Whether loads only ask for their memory to be cached, and give zeros.
    is_prefetching: bool,
    /// How many more copies of the code being built unrolling may make.
    unroll_budget: i64,
    /// Set where several threads of a GPU can share reductions.
    pub team: Option<Team>,
    /// What a schedule has loaded already, with its operand and offset.
    pub preloaded: Vec<(BufferId, Expr, Value)>,
    /// The offset of each load so far.
    pub loads: Vec<(BufferId, Expr)>,
    /// Set where the code being built is one row of an unrolled square.
    pub square_row: Option<SquareRow>,
    /// The reductions so far that lanes or threads could share.
    pub spread_reductions: Vec<SpreadReduction>,
}

/// A row of a square that has as many rows as lanes.
pub struct SquareRow {
    /// The coordinate of the square's first row.
    pub first: Expr,
    pub row: i64,
}

impl<'a> Elements<'a> {
    /// Starts a kernel whose arguments are the fusion's operands, less those that it updates, and then its outputs.
    pub fn start(fusion: Fusion<'a>) -> (Self, Builder) {
        let mut b = Builder::new(fusion.machine);
        let mut argument = |shape: &ArrayShape, written| {
            b.argument(memory_prim(shape.ty), shape.element_count(), Access { written, may_alias: false })
        };
        let (computation, updated) = (fusion.computation, fusion.updated_count());
        let read: Vec<BufferId> =
            computation.parameter_shapes().skip(updated).map(|shape| argument(shape.array(), false)).collect();
        let outputs: Vec<BufferId> =
            computation.result_shape().arrays().into_iter().map(|shape| argument(shape, true)).collect();
        let elements = Self {
            fusion,
            operands: [&outputs[..updated], &read].concat(),
            outputs,
            known: FxHashMap::default(),
            kept_rows: FxHashMap::default(),
            mask: None,
            given: None,
            position: None,
            read_out_of_step: vec![false; computation.parameters.len()],
            is_prefetching: false,
            unroll_budget: reduction::MOST_UNROLLED_TERMS,
            team: None,
            preloaded: Vec::new(),
            loads: Vec::new(),
            square_row: None,
            spread_reductions: Vec::new(),
        };
        (elements, b)
    }

    pub fn finish(self, b: Builder) -> Lowered {
        let (computation, updated) = (self.fusion.computation, self.fusion.updated_count());
        let mut kernel = b.finish();
        let mut may_share = Vec::new();
        for (output, stored) in computation.result_shape().arrays().into_iter().enumerate().skip(updated) {
            for (operand, read) in computation.parameter_shapes().map(|shape| shape.array()).enumerate() {
                if !self.read_out_of_step[operand]
                    && read.ty.bytes() == stored.ty.bytes()
                    && read.byte_size() == stored.byte_size()
                {
                    may_share.push((output, operand));
                    kernel.arguments[operand].may_alias = true;
                    kernel.arguments[self.operands.len() + output].may_alias = true;
                }
            }
        }
        let operands = (updated..self.operands.len()).map(Argument::Operand);
        let arguments = operands.chain((0..self.outputs.len()).map(Argument::Output)).collect();
        Lowered { launches: vec![Launch { kernel, arguments }], updated, may_share, ..Lowered::default() }
    }

    pub fn output(&self, number: usize) -> BufferId {
        self.outputs[number]
    }

    /// The buffer of a parameter, for other code to read wherever it likes.
    pub fn whole_operand(&mut self, parameter: InstId) -> BufferId {
        let Op::Parameter(number) = self.fusion.computation[parameter].op else { unreachable!("a parameter") };
        self.read_out_of_step[number] = true;
        self.operands[number]
    }

    /// Computes and stores the outputs at `index` in an array of sizes `dims`, with as many elements as each of them,
    /// or as the slice that the fusion updates.
    pub fn store_outputs(&mut self, b: &mut Builder, index: &[Expr], dims: &[i64], given: Option<(InstId, Value)>) {
        let (computation, position) = (self.fusion.computation, linearize(index, dims));
        (self.position, self.given) = (Some(position.clone()), given);
        let root = &computation[computation.root];
        if root.op == Op::DynamicUpdateSlice {
            self.store_update(b, root, index, dims);
            (self.position, self.given) = (None, None);
            return;
        }
        let mut values = Vec::new();
        for &output in computation.outputs() {
            let index = crate::index::reshape(index, dims, &computation[output].shape.arrays()[0].dims);
            values.extend(self.values(b, output, &index));
        }
        (self.position, self.given) = (None, None);
        // Only now, since an output may be in the memory of an operand.
        for ((&buffer, value), shape) in self.outputs.iter().zip(values).zip(computation.result_shape().arrays()) {
            store(b, buffer, shape.ty, &position, value);
        }
    }

    pub fn value(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Value {
        self.values(b, id, index)[0]
    }

    /// A value that is computed from one element of a contraction, which a schedule has already.
    pub fn value_given(&mut self, b: &mut Builder, id: InstId, index: &[Expr], given: (InstId, Value)) -> Value {
        let known = std::mem::take(&mut self.known);
        self.given = Some(given);
        let value = self.value(b, id, index);
        (self.known, self.given) = (known, None);
        value
    }

    /// Prefetches what `read` would load. It is for single lanes, whose indices may be out of bounds.
    pub fn prefetch(&mut self, b: &mut Builder, read: impl FnOnce(&mut Self, &mut Builder) -> Value) {
        let known = std::mem::take(&mut self.known);
        self.is_prefetching = true;
        read(self, b);
        (self.known, self.is_prefetching) = (known, false);
    }

    /// One value for each array in the instruction's result.
    fn values(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Vec<Value> {
        if let Some((_, value)) = self.given.filter(|&(given, _)| given == id) {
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
        let computation = self.fusion.computation;
        let inst = &computation[id];
        if let Some(source) =
            inst.operands.first().and_then(|&operand| rearranged_index(inst, &computation.array(operand).dims, index))
        {
            return self.values(b, inst.operands[0], &source);
        }
        vec![match &inst.op {
            Op::Parameter(number) => self.load_operand(b, *number, inst.shape.array(), index),
            Op::Constant(array) => math::constant(b, array, 0),
            Op::Iota { dim } => {
                let count = b.narrow_index_value(&index[*dim]);
                let from = if b.prim(count).bits() == 32 { ElementType::S32 } else { ElementType::S64 };
                math::convert(b, from, inst.shape.array().ty, count)
            }
            Op::KeptRow => self.read_kept_row(b, id, index),
            Op::DynamicSlice => self.dynamic_slice(b, inst, index),
            Op::Gather(spec) => self.gather(b, inst, spec, index),
            op if op.is_elementwise() || *op == Op::BitcastConvert => {
                let operands: Vec<Value> = inst.operands.iter().map(|&operand| self.value(b, operand, index)).collect();
                scalar::elementwise(b, computation, inst, &operands)
            }
            // The rest need loops or branches, which go as far out as the index allows.
            _ => {
                let depth = if self.mask.is_some() { b.depth() } else { b.index_depth(index) };
                return b.at_depth(depth, |b| self.compute_with_control_flow(b, id, index));
            }
        }]
    }

    fn compute_with_control_flow(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Vec<Value> {
        let inst = &self.fusion.computation[id];
        match &inst.op {
            Op::Pad(padding) => self.pad(b, inst, padding, index),
            Op::Concatenate { dim } => self.concatenate(b, &inst.operands, *dim, index),
            Op::Reduce { dims, combiner } => self.reduce(b, inst, dims, *combiner, index),
            Op::ReduceWindow { window, combiner } => self.reduce_window(b, inst, window, *combiner, index),
            Op::Dot(_) | Op::Convolution(_) => vec![self.sum_of_products(b, id, index)],
            op => unreachable!("{} is in no fusion but as its root", op.name()),
        }
    }

    fn load_operand(&mut self, b: &mut Builder, number: usize, shape: &ArrayShape, index: &[Expr]) -> Value {
        let offset = linearize(index, &shape.dims);
        if self.is_prefetching {
            b.prefetch(self.operands[number], &offset);
            return zero(b, shape.ty);
        }
        self.read_out_of_step[number] |= self.position.as_ref() != Some(&offset);
        let buffer = self.operands[number];
        let square = self.square_row.as_ref().filter(|square| {
            self.mask.is_none() && square.first.terms().iter().all(|term| offset.terms().contains(term))
        });
        let turned = square.and_then(|square| b.load_from_square(buffer, &offset, square.row));
        let preloaded = self.preloaded.iter().find(|(operand, at, _)| (*operand, at) == (buffer, &offset));
        let loaded =
            turned.or(preloaded.map(|&(.., value)| value)).unwrap_or_else(|| b.load_masked(buffer, &offset, self.mask));
        self.loads.push((self.operands[number], offset));
        math::from_memory(b, shape.ty, loaded)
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
