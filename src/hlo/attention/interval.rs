//! Interval arithmetic on HLO's elementwise operations, for finding what a mask hides.
//!
//! It takes a value that it knows nothing of to be finite where that decides a result: zero times it is zero, and -inf
//! plus it is -inf.

use super::matcher::is_usual_float;
use crate::array::ElementType;
use crate::hlo::{BinaryOp, CompareOrder, Direction, Op, TernaryOp, UnaryOp};

/// Up to here, an f64 holds every integer.
const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The values `low..=high`. A `pred` is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
    pub const UNIT: Self = Self { low: 0.0, high: 1.0 };
    pub const ZERO: Self = Self { low: 0.0, high: 0.0 };

    pub fn any(ty: ElementType) -> Self {
        if ty == ElementType::Pred { Self::UNIT } else { Self::ANY }
    }

    pub fn point(value: f64) -> Self {
        if value.is_nan() { Self::ANY } else { Self { low: value, high: value } }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The value of a `pred`, if it has only one.
    pub fn truth(self) -> Option<bool> {
        (self.low == self.high).then_some(self.low != 0.0)
    }

    /// The same values once they are rounded to a type. An integer that may have wrapped round is anything.
    pub fn in_type(self, ty: ElementType) -> Self {
        if let Some(format) = ty.float_format().filter(|_| is_usual_float(ty)) {
            let round = |value| format.decode(format.encode(value));
            return Self { low: round(self.low), high: round(self.high) };
        }
        let (least, most) = match ty {
            ElementType::Pred => (0, 1),
            _ if ty.is_integer() => ty.integer_range(),
            _ => return Self::ANY,
        };
        let is_exact = -EXACT_INTEGERS < self.low && self.high < EXACT_INTEGERS;
        let fits = is_exact && least as f64 <= self.low && self.high <= most as f64;
        if fits { Self { low: self.low.trunc(), high: self.high.trunc() } } else { Self::any(ty) }
    }

    /// The result of an operation whose first operand is of type `from`.
    pub fn of(op: &Op, from: ElementType, ty: ElementType, operands: &[Self]) -> Self {
        let exact = match (op, operands) {
            (Op::Unary(op), &[x]) => x.unary(*op, ty),
            (Op::Binary(op), &[x, y]) => x.binary(*op, ty, y),
            (Op::Ternary(TernaryOp::Select), &[condition, x, y]) => {
                condition.truth().map_or(x.hull(y), |holds| if holds { x } else { y })
            }
            (Op::Compare { direction, order }, &[x, y]) if !from.is_float() || *order == CompareOrder::Partial => {
                x.compare(*direction, y)
            }
            (Op::Convert, &[x]) if ty == ElementType::Pred => x.compare(Direction::Ne, Self::ZERO),
            (Op::Convert, &[x]) => x,
            _ => Self::ANY,
        };
        exact.in_type(ty)
    }

    fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    fn negated(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }

    fn unary(self, op: UnaryOp, ty: ElementType) -> Self {
        let sign = |value: f64| if value == 0.0 { 0.0 } else { value.signum() };
        match op {
            UnaryOp::Negate => self.negated(),
            UnaryOp::Not if ty == ElementType::Pred => Self { low: 1.0 - self.high, high: 1.0 - self.low },
            UnaryOp::Abs => Self { low: self.low.max(-self.high).max(0.0), high: self.high.max(-self.low) },
            UnaryOp::Sign => Self { low: sign(self.low), high: sign(self.high) },
            UnaryOp::Tanh => Self { low: -1.0, high: 1.0 },
            _ => Self::ANY,
        }
    }

    fn binary(self, op: BinaryOp, ty: ElementType, other: Self) -> Self {
        let corners = |op: fn(f64, f64) -> f64| {
            let results =
                [self.low, self.high].map(|x| Self::point(op(x, other.low)).hull(Self::point(op(x, other.high))));
            results[0].hull(results[1])
        };
        let is_pred = ty == ElementType::Pred;
        match op {
            BinaryOp::Add if !is_pred && self.high.min(other.high) == f64::NEG_INFINITY => {
                Self::point(f64::NEG_INFINITY)
            }
            BinaryOp::Add if !is_pred => corners(|x, y| x + y),
            BinaryOp::Subtract => self.binary(BinaryOp::Add, ty, other.negated()),
            BinaryOp::Multiply if self == Self::ZERO || other == Self::ZERO => Self::ZERO,
            BinaryOp::Multiply => corners(|x, y| x * y),
            BinaryOp::Divide if self == Self::ZERO && other != Self::ZERO && ty.is_float() => Self::ZERO,
            BinaryOp::Divide if other.low > 0.0 || other.high < 0.0 => corners(|x, y| x / y),
            BinaryOp::Remainder if ty.is_integer() && self.low >= 0.0 && other.low == other.high && other.low > 0.0 => {
                let (low, high) = (self.low % other.low, self.high % other.low);
                let wraps = high - low != self.high - self.low;
                if wraps { Self { low: 0.0, high: other.low - 1.0 } } else { Self { low, high } }
            }
            BinaryOp::Minimum => corners(f64::min),
            BinaryOp::Maximum => corners(f64::max),
            BinaryOp::And if is_pred => corners(f64::min),
            BinaryOp::Or if is_pred => corners(f64::max),
            _ => Self::ANY,
        }
    }

    fn compare(self, direction: Direction, other: Self) -> Self {
        // What is unbounded may be NaN.
        if !self.is_finite() || !other.is_finite() {
            return Self::UNIT;
        }
        let (always, never) = match direction {
            Direction::Lt => (self.high < other.low, self.low >= other.high),
            Direction::Le => (self.high <= other.low, self.low > other.high),
            Direction::Eq => (self == other && self.low == self.high, self.high < other.low || self.low > other.high),
            Direction::Gt => return other.compare(Direction::Lt, self),
            Direction::Ge => return other.compare(Direction::Le, self),
            Direction::Ne => return self.compare(Direction::Eq, other).unary(UnaryOp::Not, ElementType::Pred),
        };
        Self { low: f64::from(always), high: f64::from(!never) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{Array, ArrayShape, Scalar};
    use crate::hlo::Module;

    #[test]
    fn an_interval_holds_every_result_of_the_interpreter() {
        use BinaryOp::*;
        let compare = |&direction| Op::Compare { direction, order: CompareOrder::Partial };
        let unary = [UnaryOp::Negate, UnaryOp::Abs, UnaryOp::Sign].map(Op::Unary);
        let binary = [Add, Subtract, Multiply, Divide, Remainder, Minimum, Maximum].map(Op::Binary);
        let (module, mut rng, mut decided) = (Module::new("m"), fastrand::Rng::with_seed(1), 0);
        for op in unary.into_iter().chain(binary).chain(Direction::ALL.iter().map(compare)) {
            for ty in [ElementType::S8, ElementType::U8, ElementType::Bf16].repeat(40) {
                let (least, most) = if ty == ElementType::U8 { (0, 252) } else { (-128, 124) };
                let firsts = [0, 1].map(|_| rng.i128(least..=most) >> rng.u32(..7));
                let widths = [0, 1].map(|_| rng.i128(0..4));
                let number = |side: usize, at: i128| firsts[side] + (at >> (2 * side) & 3).min(widths[side]);
                let sides = 0..if matches!(op, Op::Unary(_)) { 1 } else { 2 };
                let array = |side| {
                    Array::from_values(ArrayShape::new(ty, [16]), (0..16).map(|at| Scalar::Int(number(side, at))))
                };
                let interval = |side| Interval { low: number(side, 0) as f64, high: number(side, 15) as f64 };
                let result = if matches!(op, Op::Compare { .. }) { ElementType::Pred } else { ty };
                let (arrays, shape) = (Vec::from_iter(sides.clone().map(array)), ArrayShape::new(result, [16]).into());
                let values = crate::interpreter::evaluate(&module, &op, &arrays, &shape).unwrap().remove(0);
                let bounds = Interval::of(&op, ty, result, &Vec::from_iter(sides.map(interval)));
                for value in values.values().map(|value| value.to_f64()).filter(|value| !value.is_nan()) {
                    assert!((bounds.low..=bounds.high).contains(&value), "{op:?} {ty} {firsts:?} {widths:?}: {value}");
                }
                decided += usize::from(bounds.high - bounds.low < 1.0);
            }
        }
        assert!(decided > 600, "{decided}");
    }
}
