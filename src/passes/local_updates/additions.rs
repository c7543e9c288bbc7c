//! The addition of an array that is zero but for a few elements, as the gradient of a slice or a gather is.
//!
//! Only those elements are added. As in XLA, a -0 elsewhere stays -0, and terms that meet in one element are added to
//! it one after another.
//!
//! If the sparse array comes from a branch or an inner loop, the dense one is passed in, and is added to there.

use super::sparsity::Sparsity;
use crate::array::ElementType;
use crate::hlo::{
    BinaryOp, Builder, Computation, ComputationId, Inst, InstId, Module, Op, ScatterSpec, UnaryOp, splat_value,
    state_position,
};
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// Callers go first, as they add sums to their branches.
pub fn localise_additions(module: &mut Module) {
    let mut pending = vec![module.entry];
    while let Some(id) = pending.pop() {
        localise_in(module, id);
        let control_flow =
            module[id].insts.iter().filter(|inst| matches!(inst.op, Op::While { .. } | Op::Conditional(_)));
        pending.extend(control_flow.flat_map(|inst| inst.op.callees()));
    }
}

/// A result of a loop or a branch that is a term of a sum.
struct Term {
    position: usize,
    sum: InstId,
}

fn localise_in(module: &mut Module, id: ComputationId) {
    let mut sides = Sparsity::of(module, &module[id]).sparse_sides;
    if sides.iter().all(Option::is_none) {
        return;
    }
    let old = module[id].clone();
    let terms = terms_from_control_flow(&old, &mut sides);
    // Each sum that a loop or a branch has begun, as far as it has got.
    let mut begun: FxHashMap<InstId, InstId> = FxHashMap::default();
    let mut values: Vec<InstId> = Vec::new();
    rewrite_computation(module, id, |b, inst, operands| {
        let here = InstId(values.len() as u32);
        let dense_side = |b: &mut Builder, sum: InstId| {
            let dense = old[sum].operands[1 - sides[sum.index()].expect("a sparse sum")];
            begun.get(&sum).or(values.get(dense.index())).copied().unwrap_or_else(|| {
                let position = state_position(&old, dense).expect("a value that is ready at any time");
                b.element(values[old.parameters[0].index()], position)
            })
        };
        let value = if let Some(side) = sides[here.index()] {
            let scaling = if inst.op == Op::Binary(BinaryOp::Subtract) { vec![Scaling::Negate] } else { Vec::new() };
            let dense = dense_side(b, here);
            add_sparse(b, dense, operands[side], scaling)
        } else if let Some(terms) = terms.get(&here) {
            let starts = Vec::from_iter(terms.iter().map(|term| (term.position, dense_side(b, term.sum))));
            let results = start_results_from(b, inst, operands, &starts);
            let mut results = b.elements(results);
            // What is left of each term for its sum to add is nothing.
            for &Term { position, sum } in terms {
                let zeros = b.full_like(results[position], 0.0);
                begun.insert(sum, std::mem::replace(&mut results[position], zeros));
            }
            b.tuple(&results)
        } else if let Op::GetTupleElement(position) = inst.op {
            b.element(operands[0], position)
        } else {
            b.push(inst.op.clone(), operands, inst.shape.clone())
        };
        values.push(value);
        Some(value)
    });
}

/// For each loop and branch, its results that are terms of sparse sums. A sum is dropped from `sides` if its dense
/// operand is not ready before them, or two of its terms come from one instruction.
fn terms_from_control_flow(computation: &Computation, sides: &mut [Option<usize>]) -> FxHashMap<InstId, Vec<Term>> {
    let mut terms: FxHashMap<InstId, Vec<Term>> = FxHashMap::default();
    for (sum, inst) in computation.iter() {
        let Some(side) = sides[sum.index()] else { continue };
        let (mut pending, mut found) = (vec![inst.operands[side]], Vec::new());
        while let Some(term) = pending.pop().map(|id| &computation[id]) {
            match term.op {
                Op::Binary(BinaryOp::Add) => pending.extend(&term.operands),
                Op::GetTupleElement(position) => found.push((term.operands[0], position)),
                _ => {}
            }
        }
        found.sort_unstable();
        let dense = inst.operands[1 - side];
        let is_ready = |&(producer, _): &(InstId, usize)| {
            dense < producer || state_position(computation, dense).is_some() && computation.parameters[0] < producer
        };
        if !found.iter().all(is_ready) || found.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            sides[sum.index()] = None;
            continue;
        }
        found
            .into_iter()
            .for_each(|(producer, position)| terms.entry(producer).or_default().push(Term { position, sum }));
    }
    terms
}

/// A loop or a branch whose results at some positions are added to the arrays that `starts` gives for them.
fn start_results_from(b: &mut Builder, inst: &Inst, operands: &[InstId], starts: &[(usize, InstId)]) -> InstId {
    let Op::Conditional(branches) = &inst.op else {
        let mut state = b.elements(operands[0]);
        starts.iter().for_each(|&(position, start)| state[position] = start);
        let state = b.tuple(&state);
        return b.apply(inst.op.clone(), &[state]);
    };
    let (mut operands, mut branches) = (operands.to_vec(), branches.clone());
    for (operand, branch) in operands[1..].iter_mut().zip(&mut branches) {
        let (own, code) = (b.elements(*operand), b.module[*branch].clone());
        *operand = b.tuple(&Vec::from_iter(own.iter().copied().chain(starts.iter().map(|&(_, start)| start))));
        let shape = b[*operand].shape.clone();
        *branch = b.computation(&code.name, &[shape], |b, parameters| {
            let arrays = b.elements(parameters[0]);
            let argument = b.tuple(&arrays[..own.len()]);
            let results = b.inline(&code, &[argument]);
            let mut results = b.elements(results);
            for (&(position, _), &start) in starts.iter().zip(&arrays[own.len()..]) {
                let is_zero = splat_value(b, results[position]).is_some();
                results[position] = if is_zero { start } else { b.binary(BinaryOp::Add, start, results[position]) };
            }
            b.tuple(&results)
        });
    }
    b.apply(Op::Conditional(branches), &operands)
}

/// Linear work on a sparse array, which is done on its few elements instead.
#[derive(Clone, Copy)]
enum Scaling {
    Negate,
    Convert(ElementType),
    /// By this scalar.
    Multiply(InstId),
}

/// `dense` plus `sparse`, where the latter first goes through `scaling`, from its end to its start.
fn add_sparse(b: &mut Builder, mut dense: InstId, sparse: InstId, scaling: Vec<Scaling>) -> InstId {
    let dims = b.dims(dense);
    let mut pending = vec![(sparse, scaling)];
    while let Some((id, scaling)) = pending.pop() {
        let inst = b[id].clone();
        let with = |step: Scaling| [&scaling[..], &[step]].concat();
        let scaled = |b: &mut Builder, values: InstId| {
            scaling.iter().rev().fold(values, |values, step| match *step {
                Scaling::Negate => b.unary(UnaryOp::Negate, values),
                Scaling::Convert(ty) => b.convert(values, ty),
                Scaling::Multiply(factor) => b.binary(BinaryOp::Multiply, values, factor),
            })
        };
        dense = b.reshape(dense, &inst.shape.array().dims);
        match (&inst.op, &inst.operands[..]) {
            _ if splat_value(b, id).is_some() => {}
            (Op::DynamicUpdateSlice, [_, values, starts @ ..]) => {
                let values = scaled(b, *values);
                dense = add_at(b, dense, values, starts);
            }
            (Op::Pad(padding), &[values, _]) => {
                let starts = Vec::from_iter(padding.iter().map(|dim| b.int(ElementType::S64, dim.low)));
                let values = scaled(b, values);
                dense = add_at(b, dense, values, &starts);
            }
            (Op::Scatter(spec), &[earlier, indices, values]) => {
                let (values, combiner) = (scaled(b, values), b.combiner(BinaryOp::Add, b.ty(dense)));
                let scatter = Op::Scatter(Box::new(ScatterSpec { combiner, ..(**spec).clone() }));
                dense = b.apply(scatter, &[dense, indices, values]);
                pending.push((earlier, scaling));
            }
            (Op::Binary(BinaryOp::Add), &[lhs, rhs]) => pending.extend([(rhs, scaling.clone()), (lhs, scaling)]),
            (Op::Binary(BinaryOp::Subtract), &[lhs, rhs]) => {
                pending.extend([(rhs, with(Scaling::Negate)), (lhs, scaling)])
            }
            (Op::Binary(BinaryOp::Multiply), factors) => {
                let side = factors.iter().rposition(|&factor| splat_value(b, factor).is_some()).expect("a constant");
                let scalar = b[factors[side]].operands.first().copied().unwrap_or(factors[side]);
                pending.push((factors[1 - side], with(Scaling::Multiply(scalar))));
            }
            (Op::Unary(UnaryOp::Negate), &[operand]) => pending.push((operand, with(Scaling::Negate))),
            (Op::Convert, &[operand]) => pending.push((operand, with(Scaling::Convert(inst.shape.array().ty)))),
            (Op::Reshape, &[operand]) => pending.push((operand, scaling)),
            (op, _) => unreachable!("{} gives no sparse array", op.name()),
        }
    }
    b.reshape(dense, &dims)
}

fn add_at(b: &mut Builder, array: InstId, values: InstId, starts: &[InstId]) -> InstId {
    let old = b.dynamic_slice(array, starts, &b.dims(values));
    let sum = b.binary(BinaryOp::Add, old, values);
    b.dynamic_update_slice(array, sum, starts)
}
