//! `reduce`, `reduce-window` and `select-and-scatter`. Padding takes no part in any of them.

use super::callee::Callee;
use super::element::Element;
use super::elementwise::unrounded_binary;
use super::machine::Machine;
use super::movement;
use super::walk::{Walk, other_dims, sizes_of};
use super::window::Sliding;
use crate::array::{Array, ArrayShape, ElementType};
use crate::hlo::{BinaryOp, Computation, ComputationId, Op, WindowDim, computes_floats};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

pub fn reduce(
    machine: &mut Machine,
    combiner: ComputationId,
    reduced: &[usize],
    operands: &[Array],
    results: &[&ArrayShape],
) -> Result<Vec<Array>> {
    let dims = &operands[0].shape().dims;
    let kept = other_dims(dims.len(), reduced);
    let mut fold = Fold::new(machine, combiner, operands, results, &sizes_of(&operands[0], &kept));
    let mut group = Walk::along(dims, &other_dims(dims.len(), &kept));
    for (output, start) in Walk::along(dims, &kept).enumerate() {
        fold.combine(machine, group.restart(start), output)?;
    }
    Ok(fold.results)
}

pub fn reduce_window(
    machine: &mut Machine,
    combiner: ComputationId,
    window: &[WindowDim],
    operands: &[Array],
    results: &[&ArrayShape],
) -> Result<Vec<Array>> {
    let mut sliding = Sliding::new(window, &operands[0].shape().dims);
    let mut fold = Fold::new(machine, combiner, operands, results, &sliding.dims);
    for output in 0..sliding.place_count() {
        fold.combine(machine, sliding.next_taps().iter().map(|tap| tap.array), output)?;
    }
    Ok(fold.results)
}

/// In each window an element stays selected while `select` holds for it and the next one.
pub fn select_and_scatter(
    machine: &mut Machine,
    select: ComputationId,
    scatter: ComputationId,
    window: &[WindowDim],
    operands: &[Array],
) -> Result<Array> {
    let (operand, source, init) = (&operands[0], &operands[1], &operands[2]);
    // As in a reduction, a sum of floats is kept in f64 and rounded once.
    let sum = sum_or_product(&machine.module[scatter]).filter(|&(op, _)| op == BinaryOp::Add);
    let mut totals = FxHashMap::default();
    let (mut select, mut scatter) = (Callee::new(machine.module, select), Callee::new(machine.module, scatter));
    let mut sliding = Sliding::new(window, &operand.shape().dims);
    let mut result = movement::broadcast(init, &operand.shape().dims, &[]);
    for place in 0..sliding.place_count() {
        let mut candidates = sliding.next_taps().iter().map(|tap| tap.array);
        let Some(mut selected) = candidates.next() else { continue };
        for candidate in candidates {
            if !select.holds(machine, [selected, candidate].map(|position| Element::at(operand, position)))? {
                selected = candidate;
            }
        }
        let (held, scattered) = (Element::at(&result, selected), Element::at(source, place));
        if let Some((op, ty)) = sum {
            let total = totals.entry(selected).or_insert(held.value());
            *total = unrounded_binary(op, *total, scattered.value(), ty).context("its scatter has no meaning")?;
            Element::rounded(ty, *total).store(&mut result, selected);
        } else {
            scatter.call(machine, [held, scattered])?[0].store(&mut result, selected);
        }
    }
    Ok(result)
}

/// Up to this many terms are combined from left to right. If the combiner rounds, more are halved, which is the same
/// for an associative one but for rounding less.
const LONGEST_RUN: usize = 32;

/// Combines elements in their order, starting once from the initial values.
struct Fold<'a> {
    inputs: &'a [Array],
    inits: Vec<Element>,
    combiner: Callee<'a>,
    /// Those in which the combiner works.
    types: Vec<ElementType>,
    rounds: bool,
    /// Set where the combiner only adds or multiplies floats. Those are kept in f64 and rounded once.
    wide: Option<(BinaryOp, ElementType)>,
    state: Vec<Element>,
    results: Vec<Array>,
}

impl<'a> Fold<'a> {
    fn new<'m: 'a>(
        machine: &Machine<'m>,
        combiner: ComputationId,
        operands: &'a [Array],
        results: &[&ArrayShape],
        dims: &[i64],
    ) -> Self {
        let (inputs, inits) = operands.split_at(results.len());
        let (callee, types) = Callee::accumulating(machine.module, combiner);
        Self {
            inputs,
            types,
            rounds: computes_floats(&machine.module[combiner]),
            inits: inits.iter().map(|init| Element::at(init, 0)).collect(),
            combiner: callee,
            wide: sum_or_product(&machine.module[combiner]),
            state: Vec::new(),
            results: results.iter().map(|result| Array::zeroed(ArrayShape::new(result.ty, dims))).collect(),
        }
    }

    fn combine(&mut self, machine: &mut Machine, positions: impl Iterator<Item = usize>, output: usize) -> Result<()> {
        self.state.clone_from(&self.inits);
        if let Some((op, ty)) = self.wide {
            let mut total = None;
            for position in positions {
                let (so_far, next) =
                    (total.unwrap_or_else(|| self.inits[0].value()), Element::at(&self.inputs[0], position));
                total = Some(unrounded_binary(op, so_far, next.value(), ty).context("its combiner has no meaning")?);
            }
            self.state[0] = total.map_or(self.inits[0], |total| Element::rounded(ty, total));
        } else {
            let positions = Vec::from_iter(positions);
            if !positions.is_empty() {
                let inits = self.inits.iter().zip(&self.types).map(|(init, &ty)| init.convert(ty)).collect();
                let totals = self.fold(machine, Some(inits), &positions)?;
                self.state.iter_mut().zip(totals).for_each(|(state, total)| *state = total.convert(state.ty));
            }
        }
        self.state.iter().zip(&mut self.results).for_each(|(element, result)| element.store(result, output));
        Ok(())
    }

    /// Combines `start`, if there is one, and the terms at `positions`, of which there is at least one.
    fn fold(
        &mut self,
        machine: &mut Machine,
        start: Option<Vec<Element>>,
        positions: &[usize],
    ) -> Result<Vec<Element>> {
        if self.rounds && positions.len() > LONGEST_RUN {
            let (first, second) = positions.split_at(positions.len() / 2);
            let halves = [self.fold(machine, start, first)?, self.fold(machine, None, second)?];
            return Ok(self.combiner.call(machine, halves.concat())?.to_vec());
        }
        let term = |position: usize| {
            self.inputs.iter().zip(&self.types).map(move |(input, &ty)| Element::at(input, position).convert(ty))
        };
        let (mut state, rest) = match start {
            Some(start) => (start, positions),
            None => (term(positions[0]).collect(), &positions[1..]),
        };
        for &position in rest {
            let combined = self.combiner.call(machine, state.iter().copied().chain(term(position)))?;
            state.copy_from_slice(combined);
        }
        Ok(state)
    }
}

fn sum_or_product(combiner: &Computation) -> Option<(BinaryOp, ElementType)> {
    let root = &combiner[combiner.root];
    let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Multiply)) = root.op else { return None };
    let ty = root.shape.array().ty;
    let of_parameters = combiner.parameters.iter().all(|parameter| root.operands.contains(parameter));
    (of_parameters && ty.part().is_float()).then_some((op, ty))
}
