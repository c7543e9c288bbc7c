//! Finds the arrays that are zero but for a few elements, and the sums to which such an array is added.

use super::part::destination_and_values;
use crate::array::ElementType;
use crate::hlo::{
    BinaryOp, Computation, InstId, Module, Op, PadDim, UnaryOp, is_small_part, splat_value, state_position,
};

#[derive(Clone, Copy, Default)]
struct Sparse {
    /// How many elements may be other than zero.
    count: i64,
    /// Whether it takes an update to make it. Otherwise it is padding, which costs nothing if its sum is computed anyway.
    is_stored: bool,
    /// Whether an element may be a sum of several terms. Those must be added in their own type.
    is_sum: bool,
    /// The result of a `conditional` can only be added as it is.
    is_from_branch: bool,
}

impl Sparse {
    fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, is_stored: self.is_stored || other.is_stored, is_sum: true, ..self }
    }
}

pub struct Sparsity<'a> {
    module: &'a Module,
    computation: &'a Computation,
    /// Only for values that are read once, and for zeros. What others read too is made whole in any case.
    sparse: Vec<Option<Sparse>>,
    /// For each `conditional`, the analyses of its branches.
    branches: Vec<Vec<Self>>,
    /// For each instruction that adds a sparse array to a dense one, the sparse operand's number.
    pub sparse_sides: Vec<Option<usize>>,
}

impl<'a> Sparsity<'a> {
    pub fn of(module: &'a Module, computation: &'a Computation) -> Self {
        let reads = count_reads(computation);
        let mut analysis =
            Self { module, computation, sparse: Vec::new(), branches: Vec::new(), sparse_sides: Vec::new() };
        // Whether a value is the state of this loop or branch, but for updates.
        let mut is_state: Vec<bool> = Vec::new();
        for (id, inst) in computation.iter() {
            let branches = if let Op::Conditional(branches) = &inst.op { &branches[..] } else { &[] };
            analysis.branches.push(branches.iter().map(|&branch| Self::of(module, &module[branch])).collect());
            let own = analysis.sparsity(id);
            let side = own.is_none().then(|| analysis.sparse_side(id, &is_state)).flatten();
            let dense =
                side.map(|side| inst.operands[1 - side]).or(destination_and_values(inst).map(|[array, _]| array));
            is_state.push(dense.map_or(state_position(computation, id).is_some(), |dense| is_state[dense.index()]));
            analysis.sparse.push(own.filter(|_| reads[id.index()] == 1 || splat_value(computation, id).is_some()));
            analysis.sparse_sides.push(side);
        }
        analysis
    }

    fn sparse_side(&self, id: InstId, is_state: &[bool]) -> Option<usize> {
        let (computation, inst) = (self.computation, &self.computation[id]);
        let mut sides = match inst.op {
            Op::Binary(BinaryOp::Add) => 0..2,
            Op::Binary(BinaryOp::Subtract) => 1..2,
            _ => return None,
        };
        sides.find(|&side| {
            let (term, dense) = (inst.operands[side], inst.operands[1 - side]);
            self.sparse[term.index()].is_some_and(|sparse| {
                // The dense array is passed to the branches, so it must be there by then.
                let can_pass = || {
                    let source =
                        if state_position(computation, dense).is_some() { computation.parameters[0] } else { dense };
                    inst.op == Op::Binary(BinaryOp::Add) && source < computation[term].operands[0]
                };
                let pays = sparse.count > 0 && (sparse.is_stored || is_state[dense.index()]);
                pays && is_small_part(sparse.count, inst.shape.array()) && (!sparse.is_from_branch || can_pass())
            })
        })
    }

    fn sparsity(&self, id: InstId) -> Option<Sparse> {
        let (computation, inst) = (self.computation, &self.computation[id]);
        let operand =
            |number: usize| self.sparse[inst.operands[number].index()].filter(|sparse| !sparse.is_from_branch);
        let all_of = |number: usize, is_stored| Sparse {
            count: computation.array(inst.operands[number]).element_count(),
            is_stored,
            ..Sparse::default()
        };
        let constant = |id: InstId| splat_value(computation, id).map(|value| value.to_f64());
        let ty = inst.shape.as_array()?.ty;
        match &inst.op {
            _ if ty == ElementType::Pred => None,
            _ if constant(id) == Some(0.0) => Some(Sparse::default()),
            Op::DynamicUpdateSlice if constant(inst.operands[0]) == Some(0.0) => Some(all_of(1, true)),
            Op::Scatter(spec) if self.module[spec.combiner].plain_combiner() == Some(BinaryOp::Add) => {
                Some(operand(0)?.plus(all_of(2, true)))
            }
            Op::Pad(padding) if constant(inst.operands[1]) == Some(0.0) && padding.iter().all(only_widens) => {
                Some(all_of(0, false))
            }
            Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => Some(operand(0)?.plus(operand(1)?)),
            Op::Binary(BinaryOp::Multiply) => {
                operand(1 - inst.operands.iter().rposition(|&factor| constant(factor).is_some_and(f64::is_finite))?)
            }
            Op::Convert if ty.is_float() && computation.array(inst.operands[0]).ty.is_float() => {
                operand(0).filter(|sparse| !sparse.is_sum)
            }
            Op::Reshape | Op::Unary(UnaryOp::Negate) => operand(0),
            &Op::GetTupleElement(position) => {
                let branches =
                    Some(&self.branches[inst.operands[0].index()]).filter(|branches| !branches.is_empty())?;
                let count = branches.iter().try_fold(0, |most, branch| {
                    Some(branch.sparse[branch.computation.outputs()[position].index()]?.count.max(most))
                })?;
                Some(Sparse { count, is_stored: true, is_sum: true, is_from_branch: true })
            }
            _ => None,
        }
    }
}

/// Whatever reads a tuple reads all its elements.
fn count_reads(computation: &Computation) -> Vec<usize> {
    let mut reads = vec![0; computation.insts.len()];
    reads[computation.root.index()] = 1;
    for (id, inst) in computation.iter().rev() {
        let each = if inst.op == Op::Tuple { reads[id.index()] } else { 1 };
        inst.operands.iter().for_each(|operand| reads[operand.index()] += each);
    }
    reads
}

fn only_widens(padding: &PadDim) -> bool {
    padding.low >= 0 && padding.high >= 0 && padding.interior == 0
}
