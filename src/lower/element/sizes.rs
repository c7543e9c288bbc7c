//! Sizes that depend on symbolic dimensions, computed from the kernel's argument that holds those.

use super::Elements;
use crate::artifact::{Factor, Function, Size};
use crate::kernel::{Binary, BufferId, Builder, Cast, Predicate, Prim, Value};

impl Elements<'_> {
    /// The argument with the size of each of the fusion's symbolic dimensions, if it has any.
    pub fn sizes(&self) -> Option<BufferId> {
        self.arguments.sizes
    }

    /// An `I64`, computed once at the start of the kernel.
    pub fn size_value(&self, b: &mut Builder, size: &Size) -> Value {
        let value_of = |b: &mut Builder, name: &str| {
            let position = self.fusion.dimensions.iter().position(|dimension| dimension.name == name);
            let (sizes, position) = self.sizes().zip(position).expect("one of the module's dimensions");
            let size = b.load(sizes, &(position as i64).into());
            b.cast(Cast::Signed, size, Prim::I64)
        };
        b.at_depth(0, |b| evaluate(b, size, &value_of))
    }
}

/// A size as an `I64`, where `value_of` gives each dimension as one.
pub fn evaluate(b: &mut Builder, size: &Size, value_of: &dyn Fn(&mut Builder, &str) -> Value) -> Value {
    let of_factor = |b: &mut Builder, factor: &Factor| {
        let (function, [x, y]) = match factor {
            Factor::Dimension(name) => return value_of(b, name),
            Factor::Call(function, of) => (function, of.each_ref().map(|size| evaluate(b, size, value_of))),
        };
        match function {
            Function::Min => b.binary(Binary::Min, x, y),
            Function::Max => b.binary(Binary::Max, x, y),
            Function::FloorDiv => floor_divide(b, x, y)[0],
            Function::Mod => floor_divide(b, x, y)[1],
        }
    };
    size.terms().fold(b.bits(Prim::I64, 0), |sum, (coefficient, factors)| {
        let product = factors.iter().fold(b.bits(Prim::I64, coefficient as u64), |product, factor| {
            let factor = of_factor(b, factor);
            b.mul(factor, product)
        });
        b.add(product, sum)
    })
}

/// The quotient and the remainder, as [`Function`] defines them.
fn floor_divide(b: &mut Builder, x: Value, y: Value) -> [Value; 2] {
    let [zero, one] = [0, 1].map(|number| b.bits(Prim::I64, number));
    let is_by_zero = b.compare(Predicate::Eq, y, zero);
    let (x, y) = (b.select(is_by_zero, zero, x), b.select(is_by_zero, one, y));
    let (quotient, remainder) = (b.binary(Binary::Div, x, y), b.binary(Binary::Rem, x, y));
    let (signs, is_inexact) = (b.xor(remainder, y), b.compare(Predicate::Ne, remainder, zero));
    let signs_differ = b.compare(Predicate::Lt, signs, zero);
    let rounds_down = b.and(signs_differ, is_inexact);
    let (lower, raised) = (b.add(quotient, -1), b.add(remainder, y));
    [b.select(rounds_down, lower, quotient), b.select(rounds_down, raised, remainder)]
}
