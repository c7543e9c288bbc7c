//! Loops, branches and the other operations that have computations of their own.

use super::padded::{Context, Padded, Value};
use super::{Fault, Refiner, declared};
use crate::array::{ElementType, Shape};
use crate::hlo::{Builder, ComputationId, Op};
use crate::import::raw::{Action, RawComputation};
use std::sync::Arc;

/// For each element of a loop's state, whether the body gives it back as it is.
fn invariant_state(body: &RawComputation) -> Vec<bool> {
    let is_own_element = |(position, &next): (usize, &usize)| {
        let inst = &body.insts[next];
        matches!(inst.action, Action::Op(Op::GetTupleElement(own)) if own == position)
            && matches!(body.insts[inst.operands[0]].action, Action::Op(Op::Parameter(_)))
    };
    body.insts[body.root].operands.iter().enumerate().map(is_own_element).collect()
}

fn forget_elements(value: &Value) -> Value {
    value.map_arrays(&mut |array| Padded::new(array.id, array.sizes.clone()))
}

impl Refiner<'_> {
    /// A computation of one parameter, which is given `argument`. Its result is conformed to `like`.
    fn closure(
        &mut self,
        cx: &mut Context,
        id: ComputationId,
        argument: &Value,
        like: Option<&Value>,
    ) -> Result<(ComputationId, Value), Fault> {
        let (packed, origin) = (cx.pack(argument), Arc::clone(&cx.b.origin));
        let shape = cx.b[packed].shape.clone();
        let mut inner = Context { b: Builder::new(cx.b.module), domain: cx.domain };
        inner.b.origin = origin;
        let parameter = inner.b.parameter(shape);
        let argument = inner.unpack_like(parameter, argument);
        let result = self.inline(&mut inner, id, &[argument]).map_err(Fault::Placed)?;
        let result = like.map_or(result.clone(), |like| inner.conform_all(&result, like));
        let root = inner.pack(&result);
        let computation = inner.b.finish(&self.raw.computations[id.index()].name, root);
        Ok((cx.b.module.add(computation), forget_elements(&result)))
    }

    /// A combiner or a comparator, whose parameters have static shapes.
    pub(super) fn callee(&mut self, cx: &mut Context, id: ComputationId) -> Result<ComputationId, Fault> {
        if let Some(&callee) = self.callees.get(&id) {
            return Ok(callee);
        }
        let mut inner = Context { b: Builder::new(cx.b.module), domain: cx.domain };
        let mut arguments = Vec::new();
        for inst in self.parameters(id) {
            if declared(inst).has_unknown_size() {
                return Err(format!("its computation cannot take {}", declared(inst)).into());
            }
            inner.b.origin = Arc::new(inst.origin.clone());
            let parameter = inner.b.parameter(declared(inst).clone());
            arguments.push(inner.unpack(parameter));
        }
        let first = self.outside.len();
        let result = self.inline(&mut inner, id, &arguments).map_err(Fault::Placed)?;
        let root = inner.pack(&result);
        let computation = inner.b.finish(&self.raw.computations[id.index()].name, root);
        let is_read = |value| value == root || computation.insts.iter().any(|inst| inst.operands.contains(&value));
        if self.outside.drain(first..).any(is_read) {
            return Err("its computation uses a value from outside that is not a constant".into());
        }
        Ok(*self.callees.entry(id).or_insert(cx.b.module.add(computation)))
    }

    /// The state keeps its sizes from trip to trip.
    pub(super) fn while_loop(
        &mut self,
        cx: &mut Context,
        [condition, body]: [ComputationId; 2],
        operands: &[Value],
    ) -> Result<Value, Fault> {
        let [Value::Tuple(initial)] = operands else { return Err("the state must be one tuple".into()) };
        let mut is_invariant = invariant_state(&self.raw.computations[body.index()]).into_iter();
        let state =
            |value: &Value| if is_invariant.next() == Some(true) { value.clone() } else { forget_elements(value) };
        let state = Value::Tuple(initial.iter().map(state).collect());
        let (condition, _) = self.closure(cx, condition, &state, None)?;
        let (body, _) = self.closure(cx, body, &state, Some(&state))?;
        let first = cx.pack(&state);
        let last = cx.b.try_apply(Op::while_loop(condition, body), &[first], None)?;
        Ok(cx.unpack_like(last, &state))
    }

    /// A branch that the sizes rule out is not refined, as it may not be valid for them.
    pub(super) fn conditional(
        &mut self,
        cx: &mut Context,
        branches: &[ComputationId],
        operands: &[Value],
    ) -> Result<Value, Fault> {
        let (Some((Value::Array(selector), arguments)), Some(last)) =
            (operands.split_first(), branches.len().checked_sub(1))
        else {
            return Err("expected a selector and at least one branch".into());
        };
        if arguments.len() != branches.len() {
            return Err(format!("expected an operand for each of {} branches", branches.len()).into());
        }
        if let Some([choice]) = selector.elements.as_deref()
            && let Some(choice) = choice.as_constant()
        {
            let choice = if cx.b.ty(selector.id) == ElementType::Pred { 1 - choice } else { choice };
            let taken = usize::try_from(choice).map_or(last, |choice| choice.min(last));
            return self.inline(cx, branches[taken], &arguments[taken..=taken]).map_err(Fault::Placed);
        }
        let (mut callees, mut like, mut packed) = (Vec::new(), None, vec![selector.id]);
        for (&branch, argument) in branches.iter().zip(arguments) {
            let (callee, result) = self.closure(cx, branch, argument, like.as_ref())?;
            callees.push(callee);
            like.get_or_insert(result);
            packed.push(cx.pack(argument));
        }
        let chosen = cx.b.try_apply(Op::Conditional(callees), &packed, None::<&Shape>)?;
        Ok(cx.unpack_like(chosen, &like.expect("a branch")))
    }
}
