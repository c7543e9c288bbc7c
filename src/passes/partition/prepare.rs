//! Rewrites what has no rule of its own in terms of what has.

use crate::array::{ArrayShape, row_major_strides};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::{BinaryOp, Builder, Grid, Inst, InstId, Module, Op, Origin};
use crate::passes::expand::{batch_norm, random_bits};
use crate::passes::remove_dead_code;
use crate::passes::rewrite::rewrite_module;
use std::sync::Arc;

pub fn prepare(module: &Module, grid: Grid) -> Module {
    let mut module = Module { partition_count: grid.partitions, ..module.clone() };
    rewrite_module(&mut module, expansion);
    // The counters of random bits are such a reshape.
    rewrite_module(&mut module, |b, inst, operands| match (&inst.op, operands) {
        (Op::Reshape, &[flat]) if matches!(b[flat].op, Op::Iota { .. }) && b.array(flat).rank() == 1 => {
            row_major_positions(b, inst.shape.array())
        }
        _ => None,
    });
    remove_dead_code(&mut module);
    module
}

fn expansion(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let shapes = || operands.iter().map(|&operand| &b[operand].shape);
    if shapes().chain([&inst.shape]).any(|shape| *shape != shape.at_bounds()) {
        return None;
    }
    let expand: &dyn Fn(&mut Builder) -> InstId = match inst.op {
        Op::BatchNormInference(spec) => &move |b| batch_norm::inference(b, spec, operands),
        Op::BatchNormTraining(spec) => &move |b| batch_norm::training(b, spec, operands, None),
        Op::BatchNormGrad(spec) => &move |b| batch_norm::gradient(b, spec, operands, None),
        Op::RngBitGenerator(algorithm) => {
            &move |b| random_bits::generate(b, algorithm, operands[0], inst.shape.arrays()[1])
        }
        Op::CustomCall(ref spec) => match classify(spec) {
            Ok(kind) if kind.check(b.module, spec, &Vec::from_iter(shapes()), &inst.shape).is_err() => return None,
            // Within a combiner, it would hide what that computes.
            Ok(CustomCallKind::Annotation) if inst.shape.as_array().is_some_and(|array| array.rank() == 0) => {
                return Some(operands[0]);
            }
            Ok(CustomCallKind::Uninitialized) => &|b| b.zeros(&inst.shape),
            Ok(CustomCallKind::TopK) => &|b| {
                let k = *inst.shape.arrays()[0].dims.last().expect("a checked result");
                b.apply(Op::TopK { k, largest: true }, &operands[..1])
            },
            _ => return None,
        },
        _ => return None,
    };
    // Only the result is what an annotation speaks of.
    b.origin =
        Arc::new(Origin { sharding: None, frontend_attributes: Default::default(), ..Origin::clone(&inst.origin) });
    let value = expand(b);
    *b.origin_of(value) = Arc::clone(&inst.origin);
    Some(value)
}

/// A sum of iotas, of which a device can make any tile by itself.
fn row_major_positions(b: &mut Builder, shape: &ArrayShape) -> Option<InstId> {
    if !shape.ty.is_integer() || !shape.dynamic_dims.is_empty() {
        return None;
    }
    let term = |(dim, stride): (usize, i64)| {
        let positions = b.iota(shape.ty, &shape.dims, dim);
        b.integer_steps(positions, &[(BinaryOp::Multiply, stride)])
    };
    let terms = Vec::from_iter(row_major_strides(&shape.dims).into_iter().enumerate().map(term));
    terms.into_iter().reduce(|sum, term| b.binary(BinaryOp::Add, sum, term))
}
