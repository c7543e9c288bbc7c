//! Finds the arrays that are zero but for a few elements, and the sums to which such an array is added.

use super::Update;
use crate::array::ElementType;
use crate::hlo::{
    BinaryOp, Computation, InstId, Module, Op, PadDim, UnaryOp, is_small_part, splat_value, state_position,
};

#[derive(Clone, Copy)]
struct Sparse {
    /// How many elements may be other than zero. For a loop's result, how many each trip adds.
    count: i64,
    /// Whether it takes an update to make it. Otherwise it is padding, which costs nothing if its sum is computed anyway.
    is_stored: bool,
    /// Whether some of it comes from a loop or a branch. Such a term can be added, but not scaled or reshaped.
    is_from_control_flow: bool,
}

impl Sparse {
    fn new(count: i64, is_stored: bool) -> Self {
        Self { count, is_stored, is_from_control_flow: false }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            is_stored: self.is_stored || other.is_stored,
            is_from_control_flow: self.is_from_control_flow || other.is_from_control_flow,
        }
    }
}

pub struct Sparsity<'a> {
    module: &'a Module,
    computation: &'a Computation,
    /// How often each value is read. Whatever reads a tuple reads all its elements.
    uses: Vec<usize>,
    /// Only for values with one use, and for zeros. What others read too is made whole in any case.
    sparse: Vec<Option<Sparse>>,
    /// For each loop and branch, the analyses of its callees.
    callees: Vec<Vec<Self>>,
    /// For each instruction that adds a sparse array to a dense one, the sparse operand's number.
    pub sparse_sides: Vec<Option<usize>>,
}

impl<'a> Sparsity<'a> {
    pub fn of(module: &'a Module, computation: &'a Computation) -> Self {
        let mut uses = vec![0; computation.insts.len()];
        uses[computation.root.index()] = 1;
        for (id, inst) in computation.iter().rev() {
            let each = if inst.op == Op::Tuple { uses[id.index()] } else { 1 };
            inst.operands.iter().for_each(|operand| uses[operand.index()] += each);
        }
        let mut analysis =
            Self { module, computation, uses, sparse: Vec::new(), callees: Vec::new(), sparse_sides: Vec::new() };
        // Whether a value is the state of this loop or branch, but for updates.
        let mut is_state: Vec<bool> = Vec::new();
        for (id, inst) in computation.iter() {
            let is_control_flow = matches!(inst.op, Op::While { .. } | Op::Conditional(_));
            let callees = inst.op.callees().into_iter().filter(|_| is_control_flow);
            analysis.callees.push(callees.map(|callee| Self::of(module, &module[callee])).collect());
            let own = analysis.sparsity(id);
            let side = own.is_none().then(|| analysis.sparse_side(id, &is_state)).flatten();
            let dense = side.map(|side| inst.operands[1 - side]).or(Update::of(inst).map(|update| update.destination));
            is_state.push(dense.map_or(state_position(computation, id).is_some(), |dense| is_state[dense.index()]));
            analysis
                .sparse
                .push(own.filter(|_| analysis.uses[id.index()] == 1 || splat_value(computation, id).is_some()));
            analysis.sparse_sides.push(side);
        }
        analysis
    }

    fn sparse_side(&self, id: InstId, is_state: &[bool]) -> Option<usize> {
        let inst = &self.computation[id];
        let mut sides = match inst.op {
            Op::Binary(BinaryOp::Add) => 0..2,
            Op::Binary(BinaryOp::Subtract) => 1..2,
            _ => return None,
        };
        sides.find(|&side| {
            self.sparse[inst.operands[side].index()].is_some_and(|term| {
                let pays = term.count > 0 && (term.is_stored || is_state[inst.operands[1 - side].index()]);
                let can_move = !term.is_from_control_flow || inst.op == Op::Binary(BinaryOp::Add);
                pays && can_move && is_small_part(term.count, inst.shape.array())
            })
        })
    }

    fn sparsity(&self, id: InstId) -> Option<Sparse> {
        let (computation, inst) = (self.computation, &self.computation[id]);
        let term = |number: usize| self.sparse[inst.operands[number].index()];
        let scalable = |number: usize| term(number).filter(|term| !term.is_from_control_flow);
        let count = |number: usize| computation.array(inst.operands[number]).element_count();
        let constant = |id: InstId| splat_value(computation, id).map(|value| value.to_f64());
        let ty = inst.shape.as_array()?.ty;
        match &inst.op {
            _ if ty == ElementType::Pred => None,
            _ if constant(id) == Some(0.0) => Some(Sparse::new(0, false)),
            Op::DynamicUpdateSlice if constant(inst.operands[0]) == Some(0.0) => Some(Sparse::new(count(1), true)),
            Op::Scatter(spec) if self.module[spec.combiner].plain_combiner() == Some(BinaryOp::Add) => {
                Some(scalable(0)?.plus(Sparse::new(count(2), true)))
            }
            Op::Pad(padding) if constant(inst.operands[1]) == Some(0.0) && padding.iter().all(only_widens) => {
                Some(Sparse::new(count(0), false))
            }
            Op::Binary(BinaryOp::Add) => Some(term(0)?.plus(term(1)?)),
            Op::Binary(BinaryOp::Subtract) => Some(scalable(0)?.plus(scalable(1)?)),
            Op::Binary(BinaryOp::Multiply) => {
                scalable(1 - inst.operands.iter().rposition(|&factor| constant(factor).is_some_and(f64::is_finite))?)
            }
            Op::Convert if ty.is_float() && computation.array(inst.operands[0]).ty.is_float() => scalable(0),
            Op::Reshape | Op::Unary(UnaryOp::Negate) => scalable(0),
            &Op::GetTupleElement(position) => {
                let count = self.count_in_result(inst.operands[0], position)?;
                Some(Sparse { count, is_stored: true, is_from_control_flow: true })
            }
            _ => None,
        }
    }

    fn count_in_result(&self, producer: InstId, position: usize) -> Option<i64> {
        let inst = &self.computation[producer];
        match (&inst.op, &self.callees[producer.index()][..]) {
            (Op::Conditional(_), branches) => branches.iter().try_fold(0, |most, branch| {
                Some(branch.sparse[branch.computation.outputs()[position].index()]?.count.max(most))
            }),
            (Op::While { .. }, [condition, body]) => {
                let is_tested = |id| state_position(condition.computation, id) == Some(position);
                let start = splat_value(self.computation, self.computation[inst.operands[0]].operands[position])?;
                let count = body.count_added_to(position).filter(|_| start.to_f64() == 0.0)?;
                (!condition.computation.ids().any(is_tested)).then_some(count)
            }
            _ => None,
        }
    }

    /// How many elements a loop's body adds to an array of its state, if that is all that it does with the array.
    fn count_added_to(&self, position: usize) -> Option<i64> {
        let (mut id, mut count) = (self.computation.outputs()[position], 0_i64);
        while self.uses[id.index()] == 1 {
            if let Some(source) = state_position(self.computation, id) {
                return (source == position).then_some(count);
            }
            let (side, operands) = (self.sparse_sides[id.index()]?, &self.computation[id].operands);
            count = count.saturating_add(self.sparse[operands[side].index()]?.count);
            id = operands[1 - side];
        }
        None
    }
}

fn only_widens(padding: &PadDim) -> bool {
    padding.low >= 0 && padding.high >= 0 && padding.interior == 0
}
