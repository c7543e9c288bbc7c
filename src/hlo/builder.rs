//! Builds a computation, one instruction after another.

mod checked;
mod movement;
mod nesting;

use super::*;
use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape};
use std::ops::Index;
use std::sync::Arc;

/// Shapes are inferred. Operands that do not suit an operation are the caller's bug, and panic.
pub struct Builder<'m> {
    pub module: &'m mut Module,
    /// Given to each new instruction.
    pub origin: Arc<Origin>,
    insts: Vec<Inst>,
    parameters: Vec<(usize, InstId)>,
}

/// What a builder has made so far, while it does not hold the module.
#[derive(Clone, Default)]
pub struct Draft {
    insts: Vec<Inst>,
    parameters: Vec<(usize, InstId)>,
}

impl<'m> Builder<'m> {
    pub fn new(module: &'m mut Module) -> Self {
        Self::resume(module, Draft::default())
    }

    pub fn resume(module: &'m mut Module, Draft { insts, parameters }: Draft) -> Self {
        Self { module, origin: Arc::default(), insts, parameters }
    }

    pub fn suspend(self) -> Draft {
        Draft { insts: self.insts, parameters: self.parameters }
    }

    pub fn origin_of(&mut self, id: InstId) -> &mut Arc<Origin> {
        &mut self.insts[id.index()].origin
    }

    pub fn finish(mut self, name: impl Into<String>, root: InstId) -> Computation {
        self.parameters.sort_unstable();
        let parameters = self.parameters.into_iter().map(|(_, id)| id).collect();
        Computation { name: name.into(), insts: self.insts, parameters, root }
    }

    /// Adds a computation to the module, for an instruction of this one to call.
    pub fn computation(
        &mut self,
        name: &str,
        parameters: &[Shape],
        body: impl FnOnce(&mut Builder, &[InstId]) -> InstId,
    ) -> ComputationId {
        let mut inner = Builder::new(self.module);
        inner.origin = Arc::clone(&self.origin);
        let parameters: Vec<InstId> = parameters.iter().map(|shape| inner.parameter(shape.clone())).collect();
        let root = body(&mut inner, &parameters);
        let computation = inner.finish(name, root);
        self.module.add(computation)
    }

    /// Adds an instruction whose shape the caller vouches for.
    pub fn push(&mut self, op: Op, operands: &[InstId], shape: impl Into<Shape>) -> InstId {
        let id = InstId(self.insts.len() as u32);
        if let Op::Parameter(number) = op {
            self.parameters.push((number, id));
        }
        self.insts.push(Inst {
            op,
            operands: operands.to_vec(),
            shape: shape.into(),
            origin: Arc::clone(&self.origin),
        });
        id
    }

    /// Adds an instruction whose operands determine its shape.
    #[track_caller]
    pub fn apply(&mut self, op: Op, operands: &[InstId]) -> InstId {
        let opcode = op.name();
        match self.try_apply(op, operands, None) {
            Ok(id) => id,
            Err(fault) => panic!("building {opcode} for {}: {fault}", self.origin.name),
        }
    }

    /// The shape of a value that is known to be an array.
    #[track_caller]
    pub fn array(&self, id: InstId) -> &ArrayShape {
        self[id].shape.array()
    }

    #[track_caller]
    pub fn dims(&self, id: InstId) -> Vec<i64> {
        self.array(id).dims.clone()
    }

    #[track_caller]
    pub fn ty(&self, id: InstId) -> ElementType {
        self.array(id).ty
    }

    /// The next parameter.
    pub fn parameter(&mut self, shape: impl Into<Shape>) -> InstId {
        self.push(Op::Parameter(self.parameters.len()), &[], shape)
    }

    pub fn constant(&mut self, array: Array) -> InstId {
        let shape = array.shape().clone();
        self.push(Op::Constant(array), &[], shape)
    }

    pub fn int(&mut self, ty: ElementType, value: impl Into<i128>) -> InstId {
        self.constant(Array::scalar(ty, Scalar::Int(value.into())))
    }

    pub fn float(&mut self, ty: ElementType, value: f64) -> InstId {
        self.constant(Array::scalar(ty, Scalar::Float(value)))
    }

    /// An array of `shape` with `value` everywhere.
    pub fn full(&mut self, shape: &ArrayShape, value: f64) -> InstId {
        let scalar = self.float(shape.ty, value);
        self.broadcast(scalar, &shape.dims, &[])
    }

    pub fn full_like(&mut self, like: InstId, value: f64) -> InstId {
        self.full(&self.array(like).clone(), value)
    }

    pub fn iota(&mut self, ty: ElementType, dims: &[i64], dim: usize) -> InstId {
        self.push(Op::Iota { dim }, &[], ArrayShape::new(ty, dims))
    }

    #[track_caller]
    pub fn unary(&mut self, op: UnaryOp, operand: InstId) -> InstId {
        self.apply(Op::Unary(op), &[operand])
    }

    /// A scalar operand is broadcast to the other's sizes, here and in `compare` and `select`.
    #[track_caller]
    pub fn binary(&mut self, op: BinaryOp, lhs: InstId, rhs: InstId) -> InstId {
        self.elementwise(Op::Binary(op), &[lhs, rhs])
    }

    #[track_caller]
    pub fn compare(&mut self, direction: Direction, lhs: InstId, rhs: InstId) -> InstId {
        self.elementwise(Op::Compare { direction, order: CompareOrder::Partial }, &[lhs, rhs])
    }

    #[track_caller]
    pub fn select(&mut self, condition: InstId, on_true: InstId, on_false: InstId) -> InstId {
        self.elementwise(Op::Ternary(TernaryOp::Select), &[condition, on_true, on_false])
    }

    /// Any elementwise operation, with scalars and dimensions of size 1 stretched to the other operands' sizes.
    #[track_caller]
    pub fn elementwise(&mut self, op: Op, operands: &[InstId]) -> InstId {
        let mut dims = vec![1; operands.iter().map(|&id| self.array(id).rank()).max().unwrap_or(0)];
        for &id in operands {
            for (widest, &size) in dims.iter_mut().zip(&self.array(id).dims).filter(|(widest, _)| **widest == 1) {
                *widest = size;
            }
        }
        let widened: Vec<InstId> = operands.iter().map(|&id| self.stretch(id, &dims)).collect();
        self.apply(op, &widened)
    }

    /// Broadcasts a scalar, or the dimensions of size 1 of an array, to `dims`.
    #[track_caller]
    pub fn stretch(&mut self, operand: InstId, dims: &[i64]) -> InstId {
        let own = self.dims(operand);
        if own == dims {
            return operand;
        }
        let (kept, sizes): (Vec<usize>, Vec<i64>) = own.iter().enumerate().filter(|&(_, &size)| size != 1).unzip();
        let fits = (own.is_empty() || own.len() == dims.len()) && kept.iter().all(|&dim| own[dim] == dims[dim]);
        assert!(fits, "stretching {own:?} to {dims:?} for {}", self.origin.name);
        let squeezed = self.reshape(operand, &sizes);
        self.broadcast(squeezed, dims, &kept)
    }

    pub fn convert(&mut self, operand: InstId, ty: ElementType) -> InstId {
        if self.ty(operand) == ty {
            return operand;
        }
        self.push(Op::Convert, &[operand], self.array(operand).with_type(ty))
    }

    /// Places the operand's dimensions at `positions` in an array of sizes `dims`.
    pub fn broadcast(&mut self, operand: InstId, dims: &[i64], positions: &[usize]) -> InstId {
        if dims.is_empty() {
            return operand;
        }
        self.push(Op::Broadcast { dims: positions.to_vec() }, &[operand], ArrayShape::new(self.ty(operand), dims))
    }

    pub fn reshape(&mut self, operand: InstId, dims: &[i64]) -> InstId {
        if self.array(operand).dims == dims {
            return operand;
        }
        self.push(Op::Reshape, &[operand], ArrayShape::new(self.ty(operand), dims))
    }

    #[track_caller]
    pub fn transpose(&mut self, operand: InstId, permutation: &[usize]) -> InstId {
        self.apply(Op::Transpose { permutation: permutation.to_vec() }, &[operand])
    }

    /// Takes an integer `value` through each operation in turn, with that constant on the right.
    pub fn integer_steps(&mut self, value: InstId, steps: &[(BinaryOp, i64)]) -> InstId {
        steps.iter().fold(value, |value, &(op, constant)| {
            let constant = self.int(self.ty(value), constant);
            self.binary(op, value, constant)
        })
    }

    /// Keeps `start..limit` of one dimension.
    #[track_caller]
    pub fn slice_in_dim(&mut self, operand: InstId, dim: usize, start: i64, limit: i64) -> InstId {
        self.strided_slice_in_dim(operand, dim, SliceDim { start, limit, stride: 1 })
    }

    /// Keeps `part` of one dimension.
    #[track_caller]
    pub fn strided_slice_in_dim(&mut self, operand: InstId, dim: usize, part: SliceDim) -> InstId {
        let mut slice: Vec<SliceDim> =
            self.dims(operand).into_iter().map(|limit| SliceDim { start: 0, limit, stride: 1 }).collect();
        slice[dim] = part;
        self.apply(Op::Slice(slice), &[operand])
    }

    pub fn dynamic_slice(&mut self, operand: InstId, starts: &[InstId], sizes: &[i64]) -> InstId {
        self.push(Op::DynamicSlice, &[&[operand], starts].concat(), ArrayShape::new(self.ty(operand), sizes))
    }

    #[track_caller]
    pub fn dynamic_update_slice(&mut self, operand: InstId, update: InstId, starts: &[InstId]) -> InstId {
        self.apply(Op::DynamicUpdateSlice, &[&[operand, update], starts].concat())
    }

    /// The computation that applies `op` to two scalars.
    pub fn combiner(&mut self, op: BinaryOp, ty: ElementType) -> ComputationId {
        let scalar = Shape::from(ArrayShape::scalar(ty));
        self.computation(op.name(), &[scalar.clone(), scalar], |b, sides| b.binary(op, sides[0], sides[1]))
    }

    /// The computation that gives the second of two scalars.
    pub fn overwriting_combiner(&mut self, ty: ElementType) -> ComputationId {
        let scalar = Shape::from(ArrayShape::scalar(ty));
        self.computation("overwrite", &[scalar.clone(), scalar], |_, sides| sides[1])
    }

    #[track_caller]
    pub fn reduce(&mut self, op: BinaryOp, operand: InstId, init: InstId, dims: &[usize]) -> InstId {
        let combiner = self.combiner(op, self.ty(operand));
        self.apply(Op::Reduce { dims: dims.to_vec(), combiner }, &[operand, init])
    }

    #[track_caller]
    pub fn sum(&mut self, operand: InstId, dims: &[usize]) -> InstId {
        let zero = self.float(self.ty(operand), 0.0);
        self.reduce(BinaryOp::Add, operand, zero, dims)
    }

    pub fn tuple(&mut self, elements: &[InstId]) -> InstId {
        let shape = Shape::Tuple(elements.iter().map(|&id| self[id].shape.clone()).collect());
        self.push(Op::Tuple, elements, shape)
    }

    /// An element of a tuple, taken straight from the `tuple` instruction where there is one.
    #[track_caller]
    pub fn element(&mut self, tuple: InstId, position: usize) -> InstId {
        match self[tuple].op {
            Op::Tuple => self[tuple].operands[position],
            _ => self.apply(Op::GetTupleElement(position), &[tuple]),
        }
    }

    /// Every element of a tuple, or the value itself if it is no tuple.
    pub fn elements(&mut self, value: InstId) -> Vec<InstId> {
        match &self[value].shape {
            Shape::Tuple(shapes) => (0..shapes.len()).map(|position| self.element(value, position)).collect(),
            Shape::Array(_) | Shape::Token => vec![value],
        }
    }

    /// A `while` over the values in `state`; returns their final values. The closures see no other value of this builder.
    pub fn while_loop(
        &mut self,
        state: &[InstId],
        condition: impl FnOnce(&mut Builder, &[InstId]) -> InstId,
        body: impl FnOnce(&mut Builder, &[InstId]) -> Vec<InstId>,
    ) -> Vec<InstId> {
        let initial = self.tuple(state);
        let shape = [self[initial].shape.clone()];
        let condition = self.computation("condition", &shape, |b, parameters| {
            let state = b.elements(parameters[0]);
            condition(b, &state)
        });
        let body = self.computation("body", &shape, |b, parameters| {
            let state = b.elements(parameters[0]);
            let next = body(b, &state);
            b.tuple(&next)
        });
        let last = self.apply(Op::while_loop(condition, body), &[initial]);
        self.elements(last)
    }

    /// Runs `body` on `state` for each s32 counter in `0..count`.
    pub fn counted_loop(
        &mut self,
        count: i64,
        state: &[InstId],
        body: impl FnOnce(&mut Builder, InstId, &[InstId]) -> Vec<InstId>,
    ) -> Vec<InstId> {
        let zero = self.int(ElementType::S32, 0);
        let mut last = self.while_loop(
            &[&[zero], state].concat(),
            |b, state| {
                let limit = b.int(ElementType::S32, count);
                b.compare(Direction::Lt, state[0], limit)
            },
            |b, state| {
                let one = b.int(ElementType::S32, 1);
                let next = b.binary(BinaryOp::Add, state[0], one);
                [vec![next], body(b, state[0], &state[1..])].concat()
            },
        );
        last.split_off(1)
    }

    /// Copies the instructions of `callee` here, with `arguments` for its parameters; returns its root.
    pub fn inline(&mut self, callee: &Computation, arguments: &[InstId]) -> InstId {
        self.inline_with(callee, arguments, |_, _, _| None)
    }

    /// The same, where `replace` may give another value for an instruction.
    pub fn inline_with(
        &mut self,
        callee: &Computation,
        arguments: &[InstId],
        replace: fn(&mut Builder, &Inst, &[InstId]) -> Option<InstId>,
    ) -> InstId {
        let caller = Arc::clone(&self.origin);
        let mut copies: Vec<InstId> = Vec::with_capacity(callee.insts.len());
        for inst in &callee.insts {
            let copy = if let Op::Parameter(number) = inst.op {
                arguments[number]
            } else {
                self.origin = Arc::clone(&inst.origin);
                let operands: Vec<InstId> = inst.operands.iter().map(|operand| copies[operand.index()]).collect();
                replace(self, inst, &operands)
                    .unwrap_or_else(|| self.push(inst.op.clone(), &operands, inst.shape.clone()))
            };
            copies.push(copy);
        }
        self.origin = caller;
        copies[callee.root.index()]
    }
}

impl Index<InstId> for Builder<'_> {
    type Output = Inst;

    fn index(&self, id: InstId) -> &Inst {
        &self.insts[id.index()]
    }
}
