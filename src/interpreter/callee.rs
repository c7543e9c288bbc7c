//! Computations that are called on scalars, once an element: combiners, comparators and the bodies of `map`.

use super::element::{Element, collect};
use super::elementwise;
use super::machine::Machine;
use crate::array::{Array, ArrayShape, ElementType};
use crate::hlo::{Computation, ComputationId, Module, Op, accumulating_types};
use anyhow::Result;

pub struct Callee<'m> {
    id: ComputationId,
    /// Absent if the computation does more than elementwise operations on scalars.
    straight_line: Option<StraightLine<'m>>,
    results: Vec<Element>,
}

impl<'m> Callee<'m> {
    pub fn new(module: &'m Module, id: ComputationId) -> Self {
        Self { id, straight_line: StraightLine::of(module, id, &|ty| ty), results: Vec::new() }
    }

    /// The combiner of a reduction, and for each of its results the type in which it takes and gives that.
    pub fn accumulating(module: &'m Module, id: ComputationId) -> (Self, Vec<ElementType>) {
        let wide = accumulating_types(&module[id]);
        let straight_line = StraightLine::of(module, id, &wide);
        let types = module[id].result_shape().arrays().into_iter().map(|shape| shape.ty);
        let types = if straight_line.is_some() { types.map(wide).collect() } else { types.collect() };
        (Self { id, straight_line, results: Vec::new() }, types)
    }

    pub fn call(&mut self, machine: &mut Machine, arguments: impl IntoIterator<Item = Element>) -> Result<&[Element]> {
        let arguments = arguments.into_iter();
        self.results.clear();
        if let Some(code) = &mut self.straight_line {
            code.run(arguments, &mut self.results)?;
        } else {
            let arrays = arguments.map(|argument| collect(argument.ty, &[], [argument])).collect();
            self.results.extend(machine.call_on_arrays(self.id, arrays)?.iter().map(|array| Element::at(array, 0)));
        }
        Ok(&self.results)
    }

    /// Calls a computation that gives a `pred`.
    pub fn holds(&mut self, machine: &mut Machine, arguments: impl IntoIterator<Item = Element>) -> Result<bool> {
        Ok(self.call(machine, arguments)?[0].bits != 0)
    }
}

pub fn map(machine: &mut Machine, body: ComputationId, operands: &[Array], shape: &ArrayShape) -> Result<Array> {
    let mut body = Callee::new(machine.module, body);
    let mut result =
        Array::zeroed(ArrayShape::new(shape.ty, operands.first().map_or(shape, Array::shape).dims.clone()));
    for position in 0..result.element_count() {
        let arguments = operands.iter().map(|operand| Element::at(operand, position));
        body.call(machine, arguments)?[0].store(&mut result, position);
    }
    Ok(result)
}

/// A computation as steps over registers, which run without allocating. The first registers are its parameters.
struct StraightLine<'m> {
    registers: Vec<Element>,
    steps: Vec<Step<'m>>,
    results: Vec<usize>,
}

struct Step<'m> {
    op: &'m Op,
    operands: Vec<usize>,
    ty: ElementType,
    result: usize,
}

impl<'m> StraightLine<'m> {
    /// Each value has the type that `wide` gives for its own.
    fn of(module: &'m Module, id: ComputationId, wide: &dyn Fn(ElementType) -> ElementType) -> Option<Self> {
        let count = module[id].parameters.len();
        let mut code = Self { registers: vec![Element::UNSET; count], steps: Vec::new(), results: Vec::new() };
        code.results =
            code.inline(module, &module[id], &Vec::from_iter((0..count).map(|number| vec![number])), wide)?;
        Some(code)
    }

    /// Appends the steps of a computation. Arguments and the result are the registers that hold their arrays.
    fn inline(
        &mut self,
        module: &'m Module,
        computation: &'m Computation,
        arguments: &[Vec<usize>],
        wide: &dyn Fn(ElementType) -> ElementType,
    ) -> Option<Vec<usize>> {
        let mut held: Vec<Vec<usize>> = Vec::with_capacity(computation.insts.len());
        for inst in &computation.insts {
            if inst.shape.arrays().iter().any(|shape| shape.rank() != 0) {
                return None;
            }
            let arguments_here: Vec<Vec<usize>> = inst.operands.iter().map(|id| held[id.index()].clone()).collect();
            let operands = arguments_here.concat();
            held.push(match &inst.op {
                Op::Parameter(number) => arguments[*number].clone(),
                Op::Constant(array) => vec![self.register(Element::at(array, 0).convert(wide(array.shape().ty)))],
                Op::Tuple | Op::Copy | Op::KeptRow | Op::Reshape | Op::Broadcast { .. } => operands,
                op if let Some(callee) = op.called_body() => {
                    self.inline(module, &module[callee], &arguments_here, wide)?
                }
                // It works on the bits of its own types.
                Op::StochasticConvert => return None,
                op if op.is_elementwise() => {
                    let result = self.register(Element::UNSET);
                    self.steps.push(Step { op, operands, ty: wide(inst.shape.as_array()?.ty), result });
                    vec![result]
                }
                _ => return None,
            });
        }
        Some(held.swap_remove(computation.root.index()))
    }

    fn register(&mut self, initial: Element) -> usize {
        self.registers.push(initial);
        self.registers.len() - 1
    }

    fn run(&mut self, arguments: impl Iterator<Item = Element>, results: &mut Vec<Element>) -> Result<()> {
        for (register, argument) in self.registers.iter_mut().zip(arguments) {
            *register = argument;
        }
        let mut operands = [Element::UNSET; 3];
        for step in &self.steps {
            for (operand, &register) in operands.iter_mut().zip(&step.operands) {
                *operand = self.registers[register];
            }
            self.registers[step.result] = elementwise::apply(step.op, &operands, step.ty)?;
        }
        results.extend(self.results.iter().map(|&register| self.registers[register]));
        Ok(())
    }
}
