//! Runs computations: their instructions in order, with tuples and control flow.

use super::devices::Device;
use super::element::Element;
use super::liveness::Liveness;
use super::value::RuntimeValue;
use super::{collective, custom_call, dispatch, dynamic, movement};
use crate::array::{Array, ArrayShape, ElementType, Shape};
use crate::error::MachineLacks;
use crate::hlo::{ComputationId, Diagnostic, Diagnostics, Inst, Module, Op};
use crate::runtime::HostIo;
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::mem::take;
use std::rc::Rc;

pub struct Machine<'a> {
    pub module: &'a Module,
    /// Absent while folding constants.
    host: Option<&'a mut HostIo>,
    /// Absent where there is only one.
    pub device: Option<Device<'a>>,
    /// The key and the counter of `rng`.
    rng_state: [u64; 2],
    liveness: FxHashMap<ComputationId, Rc<Liveness>>,
}

impl<'a> Machine<'a> {
    pub fn new(module: &'a Module, host: Option<&'a mut HostIo>) -> Self {
        let seed = host.as_ref().map_or(0, |host| host.seed);
        Self { module, host, device: None, rng_state: [seed, 0], liveness: FxHashMap::default() }
    }

    pub fn on(self, device: Option<Device<'a>>) -> Self {
        Self { device, ..self }
    }

    pub fn has_host(&self) -> bool {
        self.host.is_some()
    }

    pub fn host(&mut self) -> Result<&mut HostIo> {
        self.host.as_deref_mut().context("its value is known only at run time")
    }

    pub fn rng_state(&mut self) -> Result<&mut [u64; 2]> {
        self.host()?;
        Ok(&mut self.rng_state)
    }

    pub fn call(&mut self, id: ComputationId, mut arguments: Vec<RuntimeValue>) -> Result<RuntimeValue> {
        let computation = &self.module[id];
        let liveness = Rc::clone(self.liveness.entry(id).or_insert_with(|| Liveness::of(computation).into()));
        let mut values: Vec<RuntimeValue> = Vec::with_capacity(computation.insts.len());
        for (id, inst) in computation.iter() {
            let read = |operand, value: &mut RuntimeValue| {
                if liveness.is_last_read(id, operand) { take(value) } else { value.clone() }
            };
            let value = match inst.op {
                Op::Parameter(number) => take(&mut arguments[number]),
                Op::GetTupleElement(position) => read(0, values[inst.operands[0].index()].element(position)),
                _ => {
                    let operands = inst.operands.iter().enumerate();
                    let operands: Vec<RuntimeValue> =
                        operands.map(|(position, id)| read(position, &mut values[id.index()])).collect();
                    let declared: Vec<&Shape> = inst.operands.iter().map(|&id| &computation[id].shape).collect();
                    let annotated = collective::annotated(self, computation, inst, &operands).transpose();
                    let value = annotated.unwrap_or_else(|| match &inst.op {
                        Op::CustomCall(spec) if spec.is_callback() => collective::once(self, inst, |machine| {
                            custom_call::call_back(machine, spec, inst, operands, &declared)
                        }),
                        op => self.execute(op, operands, &declared, &inst.shape),
                    });
                    value.map_err(|error| locate(error, inst))?
                }
            };
            values.push(if liveness.is_read(id) { value } else { RuntimeValue::Token });
        }
        Ok(values.swap_remove(computation.root.index()))
    }

    pub fn call_on_arrays(&mut self, id: ComputationId, arguments: Vec<Array>) -> Result<Vec<Array>> {
        let mut arrays = arguments.into_iter();
        let arguments = self.module[id].parameter_shapes().map(|shape| RuntimeValue::assemble(shape, &mut arrays));
        Ok(RuntimeValue::flatten([self.call(id, arguments.collect::<Result<_>>()?)?]))
    }

    /// `declared` holds the operands' shapes as the module states them, with bounds for dynamic sizes.
    pub fn execute(
        &mut self,
        op: &Op,
        mut operands: Vec<RuntimeValue>,
        declared: &[&Shape],
        shape: &Shape,
    ) -> Result<RuntimeValue> {
        match op {
            Op::Tuple => Ok(RuntimeValue::Tuple(operands)),
            Op::Call(callee) => self.call(*callee, operands),
            Op::Fusion(spec) => self.call(spec.body, operands),
            Op::While { condition, body, .. } => {
                while self.call(*condition, operands.clone())?.array().bits(0) != 0 {
                    operands = vec![self.call(*body, operands)?];
                }
                Ok(operands.swap_remove(0))
            }
            Op::Conditional(branches) => {
                let selector = Element::at(operands[0].array(), 0);
                let last = branches.len() - 1;
                let branch = match selector.ty {
                    ElementType::Pred => usize::from(selector.bits == 0),
                    _ => usize::try_from(selector.int()).map_or(last, |branch| branch.min(last)),
                };
                let argument = operands.swap_remove(1 + branch);
                drop(operands);
                self.call(branches[branch], vec![argument])
            }
            _ => {
                let operands = RuntimeValue::flatten(operands);
                let bounds: Vec<&ArrayShape> = declared.iter().flat_map(|shape| shape.arrays()).collect();
                let results = shape.arrays();
                results.iter().try_for_each(|result| check_memory(result))?;
                let arrays = if operands.iter().zip(&bounds).all(|(array, bound)| array.shape().dims == bound.dims) {
                    dispatch::apply(self, op, operands, &results)?
                } else {
                    dynamic::apply(self, op, operands, &bounds, &results)?
                };
                RuntimeValue::assemble(shape, &mut arrays.into_iter())
            }
        }
    }

    /// Calls `body` on each slice of the inputs along `dim` and on the carries, and stacks what it gives.
    pub fn scan(
        &mut self,
        body: ComputationId,
        dim: usize,
        reverse: bool,
        inputs: &[Array],
        mut carries: Vec<Array>,
        results: &[&ArrayShape],
    ) -> Result<Vec<Array>> {
        let length = inputs.first().map_or(results[0], Array::shape).dims[dim];
        let outputs = &results[..results.len() - carries.len()];
        let mut slices = vec![Vec::new(); outputs.len()];
        for step in 0..length {
            let index = if reverse { length - 1 - step } else { step };
            let arguments = inputs.iter().map(|input| movement::index(input, dim, index)).chain(carries).collect();
            let mut produced = self.call_on_arrays(body, arguments)?;
            carries = produced.split_off(outputs.len());
            for (slices, slice) in slices.iter_mut().zip(produced) {
                let mut dims = slice.shape().dims.clone();
                dims.insert(dim, 1);
                slices.push(movement::reshape(&slice, &dims));
            }
        }
        let stacked = slices.into_iter().zip(outputs).map(|(mut slices, &output)| {
            if reverse {
                slices.reverse();
            }
            if slices.is_empty() {
                let mut dims = output.dims.clone();
                dims[dim] = 0;
                return Array::zeroed(ArrayShape::new(output.ty, dims));
            }
            movement::concatenate(&dynamic::agree_but_for(slices, dim), dim)
        });
        Ok(stacked.chain(carries).collect())
    }
}

/// Ties an error to the innermost instruction that met it.
fn locate(error: anyhow::Error, inst: &Inst) -> anyhow::Error {
    if error.is::<Diagnostics>() || error.is::<MachineLacks>() {
        return error;
    }
    let message = format!("cannot interpret {} `{}`: {error:#}", inst.op.name(), inst.origin.name);
    Diagnostics::from(Diagnostic::new(inst.origin.span, message)).into()
}

/// Asks for the memory of a large result beforehand, as an allocation that fails would abort the process.
fn check_memory(shape: &ArrayShape) -> Result<(), MachineLacks> {
    const LARGE: usize = 1 << 28;
    let bytes = shape.byte_size();
    if bytes >= LARGE && Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        return Err(MachineLacks(format!("there is not enough memory for {shape}, which takes {bytes} bytes")));
    }
    Ok(())
}
