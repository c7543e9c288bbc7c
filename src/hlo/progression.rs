//! Integers that change by a fixed step on each trip of a counted loop.

use super::{BinaryOp, Computation, Direction, Inst, Module, Op, TernaryOp, UnaryOp};

/// For each instruction, what is known of its value, or of each element of its tuple.
pub type Progressions = Vec<Vec<Option<Progression>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Progression {
    pub start: i64,
    pub step: i64,
}

impl Progression {
    pub fn constant(value: i64) -> Self {
        Self { start: value, step: 0 }
    }

    /// Its values on the first and the last of so many trips.
    pub fn ends(self, trips: u64) -> [i128; 2] {
        [0, trips.saturating_sub(1)].map(|trip| i128::from(self.start) + i128::from(self.step) * i128::from(trip))
    }
}

/// What is known of a fusion's operands over the trips of the loop that it is in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Counters {
    pub trips: u64,
    pub operands: Vec<Option<Progression>>,
}

/// The values over `trips` trips, given what is known of each parameter's arrays.
pub fn follow(
    module: &Module,
    computation: &Computation,
    trips: u64,
    parameter: &dyn Fn(usize) -> Vec<Option<Progression>>,
) -> Progressions {
    let mut values: Progressions = Vec::with_capacity(computation.insts.len());
    for inst in &computation.insts {
        let operand = |number: usize| &values[inst.operands[number].index()];
        let mut value = match &inst.op {
            Op::Parameter(number) => parameter(*number),
            Op::Tuple => (0..inst.operands.len()).map(|number| operand(number)[0]).collect(),
            Op::GetTupleElement(position) => vec![operand(0).get(*position).copied().flatten()],
            Op::Fusion(spec) => follow(module, &module[spec.body], trips, &|number| operand(number).clone())
                .swap_remove(module[spec.body].root.index()),
            _ => vec![scalar(inst, trips, |number| operand(number)[0])],
        };
        value.resize(value.len().max(inst.shape.leaves().len()).max(1), None);
        values.push(value);
    }
    values
}

/// For an integer or a `pred` that never wraps, and whose every choice goes the same way on all trips.
fn scalar(inst: &Inst, trips: u64, operand: impl Fn(usize) -> Option<Progression>) -> Option<Progression> {
    let shape = inst.shape.as_array().filter(|shape| shape.element_count() == 1 && !shape.ty.is_float())?;
    let combined = |x: Progression, scale: i64, y: Progression| {
        let part = |x: i64, y: i64| x.checked_add(y.checked_mul(scale)?);
        Some(Progression { start: part(x.start, y.start)?, step: part(x.step, y.step)? })
    };
    // What holds at both ends of two straight lines holds in between.
    let is_less = |x: Progression, y: Progression| {
        let ([x_first, x_last], [y_first, y_last]) = (x.ends(trips), y.ends(trips));
        ((x_first < y_first) == (x_last < y_last)).then_some(x_first < y_first)
    };
    let greater = |x, y| Some(if is_less(x, y)? { y } else { x });
    let lesser = |x, y| Some(if is_less(y, x)? { y } else { x });
    let zero = Progression::constant(0);
    let value = match &inst.op {
        Op::Constant(array) => Progression::constant(array.get(0).as_int()?.try_into().ok()?),
        Op::Reshape | Op::Broadcast { .. } | Op::Convert => operand(0)?,
        Op::Unary(UnaryOp::Negate) => combined(zero, -1, operand(0)?)?,
        Op::Binary(op) => match (op, operand(0)?, operand(1)?) {
            (BinaryOp::Add, x, y) => combined(x, 1, y)?,
            (BinaryOp::Subtract, x, y) => combined(x, -1, y)?,
            (BinaryOp::Multiply, x, y) | (BinaryOp::Multiply, y, x) if y.step == 0 => combined(zero, y.start, x)?,
            (BinaryOp::Maximum, x, y) => greater(x, y)?,
            (BinaryOp::Minimum, x, y) => lesser(x, y)?,
            _ => return None,
        },
        Op::Compare { direction, .. } => Progression::constant(i64::from(match direction {
            Direction::Lt => is_less(operand(0)?, operand(1)?)?,
            Direction::Gt => is_less(operand(1)?, operand(0)?)?,
            Direction::Ge => !is_less(operand(0)?, operand(1)?)?,
            Direction::Le => !is_less(operand(1)?, operand(0)?)?,
            Direction::Eq | Direction::Ne => return None,
        })),
        Op::Ternary(TernaryOp::Select) => operand(if is_less(zero, operand(0)?)? { 1 } else { 2 })?,
        Op::Ternary(TernaryOp::Clamp) => lesser(greater(operand(1)?, operand(0)?)?, operand(2)?)?,
        _ => return None,
    };
    let (least, greatest) = shape.ty.integer_range();
    value.ends(trips).iter().all(|end| (least..=greatest).contains(end)).then_some(value)
}
