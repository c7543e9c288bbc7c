//! Scaling by powers of two, which is exact, to keep intermediate values clear of overflow and of flushed denormals.

use super::Term;
use crate::array::{ElementType, TypeClass};

/// The gap between 1 and the next number, and the least normal number, of a real or complex type.
pub fn epsilon_and_tiniest(ty: ElementType) -> (f64, f64) {
    if ty.part() == ElementType::F64 {
        (f64::EPSILON, f64::MIN_POSITIVE)
    } else {
        (f32::EPSILON.into(), f32::MIN_POSITIVE.into())
    }
}

impl Term<'_> {
    /// The normal power of two at or below this magnitude; infinity if it is not finite.
    pub fn power_of_two_below(self) -> Self {
        let integer = ElementType::integer(TypeClass::Unsigned, self.ty.bits()).expect("a float's width");
        let bits = |term: Self| term.build(|b| b.bitcast(term.id, integer));
        let exponent = bits(self.max(epsilon_and_tiniest(self.ty).1)) & bits(self.filled(f64::INFINITY));
        exponent.build(|b| b.bitcast(exponent.id, self.ty))
    }

    /// The factor that moves this magnitude away from either end of the range. It is 1 in between, since scaling
    /// further could flush the small numbers that stand beside a large one.
    pub fn safe_scale(self) -> Self {
        let (epsilon, tiniest) = epsilon_and_tiniest(self.ty);
        let boost = 1.0 / (epsilon * epsilon);
        self.filled(1.0).unless(self.lt(tiniest * boost), boost).unless(self.gt(epsilon / tiniest), epsilon)
    }
}
