//! Rewrites what has no rule of its own in terms of what has.

use crate::array::{Array, ArrayShape, ElementType, row_major_strides};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::{BinaryOp, Builder, Grid, Inst, InstId, Module, Op, Origin, PadDim, ops};
use crate::interpreter;
use crate::passes::expand::{batch_norm, random_bits};
use crate::passes::remove_dead_code;
use crate::passes::rewrite::rewrite_module;
use std::sync::Arc;

/// JAX makes a constant index in fewer steps than this.
const DEEPEST_INDEX: usize = 6;
/// An index has a part for each dimension.
const LONGEST_INDEX: usize = 8;

pub fn prepare(module: &Module, grid: Grid) -> Module {
    let mut module = Module { partition_count: grid.partitions, ..module.clone() };
    rewrite_module(&mut module, expansion);
    rewrite_module(&mut module, |b, inst, operands| {
        let form: fn(&mut Builder, &Inst, &[InstId]) -> Option<InstId> = match inst.op {
            Op::Reshape => row_major_positions,
            Op::DynamicUpdateSlice | Op::Scatter(_) => update_in_known_place,
            _ => return None,
        };
        as_steps(b, inst, operands, |b| form(b, inst, operands))
    });
    remove_dead_code(&mut module);
    module
}

fn expansion(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let shapes = || operands.iter().map(|&operand| &b[operand].shape);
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
    as_steps(b, inst, operands, |b| Some(expand(b)))
}

/// What `steps` make of an instruction on static arrays. Only the last keeps its annotations, which speak of its result.
fn as_steps(
    b: &mut Builder,
    inst: &Inst,
    operands: &[InstId],
    steps: impl FnOnce(&mut Builder) -> Option<InstId>,
) -> Option<InstId> {
    if operands.iter().map(|&operand| &b[operand].shape).chain([&inst.shape]).any(|shape| *shape != shape.at_bounds()) {
        return None;
    }
    b.origin =
        Arc::new(Origin { sharding: None, frontend_attributes: Default::default(), ..Origin::clone(&inst.origin) });
    let value = steps(b);
    b.origin = Arc::clone(&inst.origin);
    value.inspect(|&value| *b.origin_of(value) = Arc::clone(&inst.origin))
}

/// A reshaped iota, such as the counters of random bits, as a sum of iotas. A device can make any tile of that itself.
fn row_major_positions(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let shape = inst.shape.array();
    if !shape.ty.is_integer() || !matches!(b[operands[0]].op, Op::Iota { .. }) || b.array(operands[0]).rank() != 1 {
        return None;
    }
    let term = |(dim, stride): (usize, i64)| {
        let positions = b.iota(shape.ty, &shape.dims, dim);
        b.integer_steps(positions, &[(BinaryOp::Multiply, stride)])
    };
    let terms = Vec::from_iter(row_major_strides(&shape.dims).into_iter().enumerate().map(term));
    terms.into_iter().reduce(|sum, term| b.binary(BinaryOp::Add, sum, term))
}

/// An update of most of an array at a constant place, as a stencil's interior gets, as a `select` of the padded update.
/// A device then needs only a halo of it, where for any place it would need all.
fn update_in_known_place(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let (shape, target) = (inst.shape.as_array()?, operands[0]);
    let (update, sizes) = match &inst.op {
        Op::Scatter(spec) => (operands[2], spec.indexing.window_sizes(shape.rank(), &b.dims(operands[2]))),
        _ => (operands[1], b.dims(operands[1])),
    };
    let count = b.array(update).element_count();
    if count * 2 <= shape.element_count() || count != sizes.iter().product::<i64>() {
        return None;
    }
    let (room, mut starts) = (|dim: usize| i128::from(shape.dims[dim] - sizes[dim]), vec![0; shape.rank()]);
    if let Op::Scatter(spec) = &inst.op {
        for (&dim, start) in spec.indexing.indexed_dims.iter().zip(constant(b, operands[1], DEEPEST_INDEX)?.values()) {
            starts[dim] = start.as_int().filter(|start| (0..=room(dim)).contains(start))? as i64;
        }
    } else {
        for (dim, &start) in operands[2..].iter().enumerate() {
            starts[dim] = constant(b, start, DEEPEST_INDEX)?.get(0).as_int()?.clamp(0, room(dim)) as i64;
        }
    }

    let edges = |dim: usize| PadDim { low: starts[dim], high: room(dim) as i64 - starts[dim], interior: 0 };
    let padded = |b: &mut Builder, part: InstId| {
        let zero = b.float(b.ty(part), 0.0);
        b.apply(Op::Pad((0..shape.rank()).map(edges).collect()), &[part, zero])
    };
    let (update, everywhere) =
        (b.reshape(update, &sizes), b.full(&ArrayShape::new(ElementType::Pred, &sizes[..]), 1.0));
    let (mut new, is_within) = (padded(b, update), padded(b, everywhere));
    if let Op::Scatter(spec) = &inst.op {
        new = b.apply(Op::Map(spec.combiner), &[target, new]);
    }
    Some(b.select(is_within, new, target))
}

/// The value of a few integers that follow from constants in at most `depth` steps.
fn constant(b: &Builder, id: InstId, depth: usize) -> Option<Array> {
    let Inst { op, operands, shape, .. } = &b[id];
    shape
        .as_array()
        .filter(|array| array.element_count() <= LONGEST_INDEX as i64 && operands.len() <= LONGEST_INDEX)?;
    match op {
        Op::Constant(array) => Some(array.clone()),
        ops!(Elementwise | View) | Op::Concatenate { .. } => {
            let depth = depth.checked_sub(1)?;
            let operands: Vec<Array> = operands.iter().map(|&it| constant(b, it, depth)).collect::<Option<_>>()?;
            interpreter::evaluate(b.module, op, &operands, shape).ok()?.pop()
        }
        _ => None,
    }
}
