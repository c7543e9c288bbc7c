//! Facts about instructions that several stages need.

use super::*;
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use std::ops::Index;

/// Which computations have side effects, their callees' included.
pub struct Effects(Vec<bool>);

impl Effects {
    pub fn of(module: &Module) -> Self {
        let mut effects = Self(vec![false; module.computations.len()]);
        for id in module.post_order() {
            effects.0[id.index()] = module[id].insts.iter().any(|inst| effects.has(&inst.op));
        }
        effects
    }

    /// Takes in the computations that were added since, each after its callees.
    pub fn catch_up(&mut self, module: &Module) {
        for computation in &module.computations[self.0.len()..] {
            self.0.push(computation.insts.iter().any(|inst| self.has(&inst.op)));
        }
    }

    /// Computations added since the analysis are taken to have none.
    pub fn has(&self, op: &Op) -> bool {
        op.has_side_effect() || op.callees().iter().any(|callee| self.0.get(callee.index()) == Some(&true))
    }
}

/// The one value in every element of `id`, if it is a scalar constant or a broadcast of one.
pub fn splat_value(insts: &impl Index<InstId, Output = Inst>, id: InstId) -> Option<Scalar> {
    let source = if let Op::Broadcast { .. } = insts[id].op { insts[id].operands[0] } else { id };
    match &insts[source].op {
        Op::Constant(array) if array.element_count() == 1 => Some(array.get(0)),
        _ => None,
    }
}

/// A combiner that is one commutative and associative operation on its two parameters.
#[derive(Clone, Copy, Debug)]
pub struct PlainCombiner(pub BinaryOp);

impl PlainCombiner {
    pub fn of(combiner: &Computation) -> Option<Self> {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
        let root = &combiner[combiner.root];
        let Op::Binary(op @ (Add | Multiply | Maximum | Minimum | And | Or | Xor)) = root.op else { return None };
        let sides = [root.operands[0], root.operands[1]];
        (combiner.parameters == sides || combiner.parameters == [sides[1], sides[0]]).then_some(Self(op))
    }

    /// The scalar that leaves any other unchanged, for a type that is its own accumulator.
    pub fn identity(self, ty: ElementType) -> Array {
        let value = match (self.0, ty.is_float()) {
            (BinaryOp::Add, true) => Scalar::Float(-0.0),
            (BinaryOp::Maximum, true) => Scalar::Float(f64::NEG_INFINITY),
            (BinaryOp::Minimum, true) => Scalar::Float(f64::INFINITY),
            (BinaryOp::Maximum, false) => Scalar::Int(ty.integer_range().0),
            (BinaryOp::Minimum, false) => Scalar::Int(ty.integer_range().1),
            (BinaryOp::Multiply, _) => Scalar::Int(1),
            (BinaryOp::And, _) => Scalar::Int(-1),
            _ => Scalar::Int(0),
        };
        Array::scalar(ty, value)
    }
}

/// For each type, that in which the combiner of a reduction holds its values. The narrow floats that it accumulates are
/// kept in f32 throughout, or a long reduction would stall. One that only chooses keeps their bits.
pub fn accumulating_types(combiner: &Computation) -> impl Fn(ElementType) -> ElementType {
    let widens = computes_floats(combiner);
    move |ty| {
        if widens && combiner.parameter_shapes().any(|shape| shape.array().ty == ty) { ty.accumulator() } else { ty }
    }
}

/// Whether a combiner computes any float that it gives. If it only chooses among its arguments, nothing rounds, and a
/// reduction gains nothing from being regrouped.
pub fn computes_floats(combiner: &Computation) -> bool {
    let mut is_computed: Vec<bool> = Vec::with_capacity(combiner.insts.len());
    for inst in &combiner.insts {
        let only_chooses = matches!(
            inst.op,
            Op::Parameter(_)
                | Op::Constant(_)
                | Op::Tuple
                | Op::Ternary(TernaryOp::Select)
                | Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum)
        );
        let has_floats = inst.shape.arrays().iter().any(|array| array.ty.part().is_float());
        is_computed.push(has_floats && (!only_chooses || inst.operands.iter().any(|id| is_computed[id.index()])));
    }
    is_computed[combiner.root.index()]
}

/// The position in its state of a value that a flattened loop or branch reads from its parameter.
pub fn state_position(callee: &Computation, id: InstId) -> Option<usize> {
    match callee[id].op {
        Op::GetTupleElement(position) if callee[id].operands.first() == callee.parameters.first() => Some(position),
        _ => None,
    }
}

/// For each position in a flattened loop's state, whether the body hands it on unchanged.
pub fn invariant_state(body: &Computation) -> Vec<bool> {
    body.outputs().iter().enumerate().map(|(position, &next)| state_position(body, next) == Some(position)).collect()
}

/// How often a flattened loop runs, if it steps an integer from one constant toward another.
pub fn trip_count(
    condition: &Computation,
    body: &Computation,
    initial: impl Fn(usize) -> Option<Scalar>,
) -> Option<u64> {
    let test = &condition[condition.root];
    if splat_value(condition, condition.root) == Some(Scalar::Int(0)) {
        return Some(0);
    }
    let Op::Compare { direction, .. } = test.op else { return None };
    let counter_side = test.operands.iter().position(|&id| state_position(condition, id).is_some())?;
    let position = state_position(condition, test.operands[counter_side])?;
    let limit = splat_value(condition, test.operands[1 - counter_side])?.as_int()?;
    let start = initial(position)?.as_int()?;
    let step = counter_step(body, position).filter(|&step| step != 0)?;

    let holds = |counter: i128| {
        let (lhs, rhs) = if counter_side == 0 { (counter, limit) } else { (limit, counter) };
        match direction {
            Direction::Eq => lhs == rhs,
            Direction::Ne => lhs != rhs,
            Direction::Lt => lhs < rhs,
            Direction::Le => lhs <= rhs,
            Direction::Gt => lhs > rhs,
            Direction::Ge => lhs >= rhs,
        }
    };
    // The test can change only as the counter reaches or passes the limit.
    let steps_to_limit = ((limit - start) / step).max(0);
    let trips = [0, steps_to_limit, steps_to_limit + 1].into_iter().find(|trips| !holds(start + trips * step))?;
    let (least, greatest) = condition.array(test.operands[0]).ty.integer_range();
    (least..=greatest).contains(&(start + trips * step)).then(|| u64::try_from(trips).ok())?
}

fn counter_step(body: &Computation, position: usize) -> Option<i128> {
    let next = &body[body.outputs()[position]];
    let step_from = |counter: usize| {
        let is_counter = state_position(body, next.operands[counter]) == Some(position);
        splat_value(body, next.operands[1 - counter]).filter(|_| is_counter)?.as_int()
    };
    match next.op {
        Op::Binary(BinaryOp::Add) => step_from(0).or_else(|| step_from(1)),
        Op::Binary(BinaryOp::Subtract) => step_from(0).map(|step| -step),
        _ => None,
    }
}

/// The leading operands that an instruction's results are changed copies of, and so can be made in place.
pub fn updated_operands(inst: &Inst) -> &[InstId] {
    match inst.op {
        Op::DynamicUpdateSlice => &inst.operands[..1],
        Op::Scatter(_) => &inst.operands[..inst.operands.len() / 2],
        Op::Linalg(step) => &inst.operands[..step.updated],
        _ => &[],
    }
}

impl ScatterSpec {
    /// Whether it adds floats, and more than a few updates may meet in one element.
    pub fn is_long_sum(&self, module: &Module, updates: &ArrayShape) -> bool {
        const FEW_UPDATES: i64 = 32;
        let listed = indexing::pick(&updates.dims, &indexing::other_dims(updates.rank(), &self.indexing.window_dims));
        module[self.combiner].plain_combiner() == Some(BinaryOp::Add)
            && updates.ty.part().is_float()
            && !self.unique_indices
            && listed.iter().product::<i64>() > FEW_UPDATES
    }
}

/// Whether so many elements are so little of an array that a kernel for them alone beats a pass over all of it.
pub fn is_small_part(count: i64, whole: &ArrayShape) -> bool {
    count <= whole.element_count() / 16
}
