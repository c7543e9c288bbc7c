//! Quantized arrays. They are stored as integers; arithmetic dequantizes its operands and quantizes its results.

use super::site::{Site, Translated};
use super::types::{Quantization, Type};
use crate::array::{Array, ArrayShape, Scalar, Shape};
use crate::hlo::{BinaryOp, Builder, InstId, Op, TernaryOp, UnaryOp};
use crate::import::raw::Action;
use std::rc::Rc;

/// The operations that take the stored integers as they are. Regions do their own arithmetic.
const ON_STORAGE: &[&str] = &[
    "all_gather",
    "all_to_all",
    "bitcast_convert",
    "broadcast_in_dim",
    "case",
    "collective_broadcast",
    "collective_permute",
    "composite",
    "concatenate",
    "custom_call",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "get_tuple_element",
    "infeed",
    "optimization_barrier",
    "outfeed",
    "pad",
    "recv",
    "reshape",
    "reverse",
    "send",
    "slice",
    "transpose",
    "tuple",
];

impl Quantization {
    /// Applies `op` to `operand` and the scales or the zero points.
    fn with(&self, b: &mut Builder, op: BinaryOp, operand: InstId, values: &[f64]) -> Result<InstId, String> {
        let dims = if self.axis.is_none() && values.len() == 1 { Vec::new() } else { vec![values.len() as i64] };
        let values = b.constant(Array::from_values(
            ArrayShape::new(self.expressed, dims),
            values.iter().copied().map(Scalar::Float),
        ));
        b.try_elementwise(Op::Binary(op), &[operand, values], self.axis.as_slice())
    }

    fn dequantize(&self, b: &mut Builder, stored: InstId) -> Result<InstId, String> {
        let steps = b.convert(stored, self.expressed);
        let centred = self.with(b, BinaryOp::Subtract, steps, &self.zero_points)?;
        self.with(b, BinaryOp::Multiply, centred, &self.scales)
    }

    fn quantize(&self, b: &mut Builder, real: InstId) -> Result<InstId, String> {
        let centred = self.with(b, BinaryOp::Divide, real, &self.scales)?;
        let steps = self.with(b, BinaryOp::Add, centred, &self.zero_points)?;
        let [least, greatest] = [self.range.0, self.range.1].map(|bound| b.int(self.expressed, bound));
        let clamped = b.elementwise(Op::Ternary(TernaryOp::Clamp), &[least, steps, greatest]);
        let rounded = b.unary(UnaryOp::RoundToEven, clamped);
        Ok(b.convert(rounded, self.stored))
    }
}

/// The type of the real numbers that a value stands for.
fn expressed(ty: &Type) -> Type {
    match (&ty.shape, &ty.quantization) {
        (Shape::Array(array), Some(quantization)) => Shape::from(array.with_type(quantization.expressed)).into(),
        _ => ty.clone(),
    }
}

impl Site<'_, '_, '_> {
    /// Runs `translate` with any quantized operands and results as the real numbers that they stand for.
    pub fn with_real_numbers(&mut self, name: &str, translate: impl FnOnce(&mut Self) -> Translated) -> Translated {
        if !self.regions.is_empty() || ON_STORAGE.contains(&name) {
            return translate(self);
        }
        for operand in &mut self.operands {
            if let Some(quantization) = operand.ty.quantization.clone() {
                operand.ty = expressed(&operand.ty);
                let action = Action::Elementwise(Rc::new(move |b, stored, _| quantization.dequantize(b, stored[0])));
                operand.at = self.scope.push(action, &[operand.at], Some(operand.ty.shape.clone()));
            }
        }
        let real = self.results.iter().map(expressed).collect();
        let declared = std::mem::replace(&mut self.results, real);
        let Some(mut positions) = translate(self)? else { return Ok(None) };
        for (at, Type { shape, quantization }) in positions.iter_mut().zip(declared) {
            if let Some(quantization) = quantization {
                let action = Action::Elementwise(Rc::new(move |b, real, _| quantization.quantize(b, real[0])));
                *at = self.scope.push(action, &[*at], Some(shape));
            }
        }
        Ok(Some(positions))
    }
}
