//! The `chlo` dialect: operations that front ends leave for the compiler to spell out.

use super::attributes::{dims, untyped};
use super::constants::Constant;
use super::site::{Site, Translated};
use super::special;
use super::types::one_or_tuple;
use crate::array::{ArrayShape, Shape, TypeClass};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::{Builder, InstId, Op, RaggedDotSpec};
use crate::import::literal::read_dense;

/// Applies `formula` to operands that are all of one shape, and of one of `classes`.
fn apply<const N: usize>(
    b: &mut Builder,
    operands: [InstId; N],
    classes: &[TypeClass],
    formula: impl for<'f> FnOnce([Term<'f>; N]) -> Term<'f>,
) -> Result<InstId, String> {
    let first = b.array(operands[0]);
    if !classes.contains(&first.ty.class()) {
        return Err(format!("the operand cannot be {first}"));
    }
    if let Some(other) = operands.iter().map(|&operand| b.array(operand)).find(|&other| other != first) {
        return Err(format!("the operands must have one shape, but are {first} and {other}"));
    }
    let lender = Formula::new(b);
    Ok(formula(operands.map(|operand| lender.term(operand))).id)
}

const REAL: &[TypeClass] = &[TypeClass::Float];
const NUMBERS: &[TypeClass] = &[TypeClass::Signed, TypeClass::Unsigned, TypeClass::Float, TypeClass::Complex];

impl Site<'_, '_, '_> {
    pub fn chlo(&mut self, name: &str) -> Translated {
        if let Some(name) = name.strip_prefix("broadcast_") {
            self.broadcast_operands()?;
            return if name == "compare" { self.stablehlo(name) } else { self.chlo(name) };
        }
        let mut unary = |classes, formula: fn(Term) -> Term| {
            self.expand_elementwise(move |b, x| apply(b, x, classes, |[x]| formula(x)))
        };
        Ok(Some(match name {
            "square" => unary(NUMBERS, special::square),
            "conj" => unary(NUMBERS, |x| x.conj()),
            "is_inf" => unary(REAL, |x| special::is(x.abs(), f64::INFINITY)),
            "is_pos_inf" => unary(REAL, |x| special::is(x, f64::INFINITY)),
            "is_neg_inf" => unary(REAL, |x| special::is(x, f64::NEG_INFINITY)),
            "lgamma" => unary(REAL, special::lgamma),
            "digamma" => unary(REAL, special::digamma),
            "erfc" => unary(REAL, special::erfc),
            "erf_inv" => unary(REAL, special::erf_inv),
            "bessel_i1e" => unary(REAL, special::bessel_i1e),
            "zeta" => self.expand_elementwise(|b, operands| apply(b, operands, REAL, |[x, q]| special::zeta(x, q))),
            "polygamma" => {
                self.expand_elementwise(|b, operands| apply(b, operands, REAL, |[n, x]| special::polygamma(n, x)))
            }
            "next_after" => self
                .expand_elementwise(|b, operands| apply(b, operands, REAL, |[from, to]| special::next_after(from, to))),
            "constant_like" => {
                let (shape, text) = (self.result()?, untyped(self.attributes.text("value")?));
                if Shape::from(shape.clone()).has_unknown_size() {
                    return Err("its sizes must be known".into());
                }
                let offset = self.reader.file.span(text).map_or(0, |span| span.start);
                let elements = read_dense(text, offset, &ArrayShape::scalar(shape.ty))?;
                vec![self.scope.constant(&Constant { shape, elements })]
            }
            "top_k" => {
                // Ties always keep their order.
                self.attributes.take("is_stable");
                let largest = self.attributes.take("largest") != Some("false");
                let k = self.attributes.number("k")?;
                self.direct(Op::TopK { k, largest })
            }
            "ragged_dot" => {
                self.attributes.open("ragged_dot_dimension_numbers")?;
                let (lhs_ragged, rhs_group) =
                    (self.attributes.dims("lhs_ragged_dimensions")?, self.attributes.dims("rhs_group_dimensions")?);
                let dot = self.dot()?;
                self.direct(Op::RaggedDot(Box::new(RaggedDotSpec { dot, lhs_ragged, rhs_group })))
            }
            "scan" => {
                // The pretty form's keywords.
                while self.attributes.take("").is_some() {}
                let arguments = self.region(0)?.arguments.iter().map(|argument| argument.ty).collect::<Vec<_>>();
                let arguments = self.reader.file.read_types(&arguments)?;
                let carry_count =
                    self.operands.iter().zip(&arguments).filter(|(operand, argument)| operand.ty == **argument).count();
                let (dim, reverse) = (self.attributes.number("dimension")?, self.attributes.flag("is_reverse")?);
                let body = self.callee(0)?;
                self.direct(Op::Scan { dim, carry_count, reverse, body })
            }
            _ => return self.plain(name),
        }))
    }

    /// Gives every operand the result's sizes. Dimensions align at the end, unless they are listed.
    fn broadcast_operands(&mut self) -> super::Read<()> {
        let listed = self.attributes.optional("broadcast_dimensions", dims)?;
        let result = one_or_tuple(&self.results).as_array().cloned().ok_or("the result must be an array")?;
        for position in 0..self.operands.len() {
            let (own, rank) = (self.operand(position)?, result.rank());
            let listed = listed.clone().filter(|listed| own.rank() < rank && listed.len() == own.rank());
            let dims = listed.unwrap_or_else(|| (rank.saturating_sub(own.rank())..rank).collect());
            let value = &mut self.operands[position];
            value.ty.shape = result.with_type(own.ty).into();
            value.at = self.scope.add(Op::Broadcast { dims }, &[value.at], value.ty.shape.clone());
        }
        Ok(())
    }
}
