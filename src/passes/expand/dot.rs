//! Two variants of `dot`: scaled, and with a required algorithm.

use crate::array::{ArrayShape, ElementType};
use crate::hlo::{BinaryOp, Builder, DotSpec, InstId, Op, Precision};

/// Rounds the operands as the algorithm does, and leaves a dot that names none.
pub fn with_algorithm(
    b: &mut Builder,
    spec: &DotSpec,
    algorithm: &str,
    operands: &[InstId],
    result: &ArrayShape,
) -> InstId {
    let input = match algorithm {
        "dot_f16_f16_f16" | "dot_f16_f16_f32" => Some(ElementType::F16),
        "dot_bf16_bf16_bf16" | "dot_bf16_bf16_f32" => Some(ElementType::Bf16),
        "dot_f32_f32_f32" => Some(ElementType::F32),
        "dot_f64_f64_f64" => Some(ElementType::F64),
        // The others take their operands as they are, or approach f32 in several passes.
        _ => None,
    };
    // TF32 is what the default precision means on the targets that have it.
    let precision = if algorithm == "dot_tf32_tf32_f32" { Precision::Default } else { Precision::Highest };
    let plain = Op::Dot(Box::new(DotSpec { algorithm: None, precision, ..spec.clone() }));
    let Some(input) = input.filter(|_| result.ty.is_float()) else { return b.push(plain, operands, result.clone()) };
    let rounded = [operands[0], operands[1]].map(|operand| b.convert(operand, input));
    let sum_type = if input == ElementType::F64 { input } else { result.ty };
    let product = b.push(plain, &rounded, result.with_type(sum_type));
    b.convert(product, result.ty)
}

/// The operands are the two sides and then their scales, each of which covers a block. A scalar stands for no scale.
pub fn scaled(b: &mut Builder, spec: &DotSpec, operands: &[InstId], result: &ArrayShape) -> InstId {
    let ty = result.ty.accumulator();
    let sides = [0, 1].map(|side| {
        let (values, scale) = (b.convert(operands[side], ty), operands[side + 2]);
        if b.array(scale).rank() == 0 {
            return values;
        }
        let dims = b.dims(values);
        let blocked: Vec<i64> =
            std::iter::zip(&dims, b.dims(scale)).flat_map(|(size, blocks)| [blocks, size / blocks.max(1)]).collect();
        let scale = b.convert(scale, ty);
        let repeated = b.broadcast(scale, &blocked, &Vec::from_iter((0..blocked.len()).step_by(2)));
        let repeated = b.reshape(repeated, &dims);
        b.binary(BinaryOp::Multiply, values, repeated)
    });
    b.push(Op::Dot(Box::new(spec.clone())), &sides, result.clone())
}
