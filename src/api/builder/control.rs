//! The operations that call a computation or the host.

use super::attributes::CustomCall;
use super::{Builder, Computation, Value};
use crate::api::Shape;
use crate::array;
use crate::hlo::{self, Channel, Op};

impl Builder {
    /// The result of `computation` for these arguments.
    #[track_caller]
    pub fn call(&self, computation: &Computation, arguments: &[Value<'_>]) -> Value<'_> {
        self.apply("call", Op::Call(self.callee(computation)), arguments, None)
    }

    /// A call of `decomposition`, marked as the composite operation `name`. `attributes` is an MLIR dictionary.
    #[track_caller]
    pub fn composite(
        &self,
        name: &str,
        attributes: &str,
        version: u32,
        decomposition: &Computation,
        arguments: &[Value<'_>],
    ) -> Value<'_> {
        (self.call(decomposition, arguments).set_frontend_attribute("composite.name", name))
            .set_frontend_attribute("composite.attributes", attributes)
            .set_frontend_attribute("composite.version", &version.to_string())
    }

    /// Applies a computation on scalars to the elements at each index of the arrays.
    #[track_caller]
    pub fn map(&self, arrays: &[Value<'_>], computation: &Computation) -> Value<'_> {
        self.apply("map", Op::Map(self.callee(computation)), arrays, None)
    }

    /// A custom call whose result has this shape.
    #[track_caller]
    pub fn custom_call(&self, call: &CustomCall, operands: &[Value<'_>], result: &Shape) -> Value<'_> {
        let callees = call.computations.iter().map(|computation| self.callee(computation)).collect();
        let op = Op::CustomCall(Box::new(hlo::CustomCallSpec { callees, ..call.spec.clone() }));
        self.add("custom_call", operands, |b, operands| match &call.layouts {
            Some([given, taken]) => crate::import::call_with_layouts(b, op, operands, &result.0, given, taken),
            None => b.try_apply(op, operands, Some(&result.0)),
        })
    }

    /// A token that follows all of `tokens`. With none, it is a new one.
    #[track_caller]
    pub fn after_all(&self, tokens: &[Value<'_>]) -> Value<'_> {
        self.add("after_all", tokens, |b, tokens| {
            match tokens.iter().find(|&&token| b[token].shape != array::Shape::Token) {
                Some(&other) => Err(format!("each operand must be a token, but one is {}", b[other].shape)),
                None => b.try_apply(Op::AfterAll, tokens, None),
            }
        })
    }

    /// Reads from the infeed after `token`. Gives a tuple of the data and a token.
    #[track_caller]
    pub fn infeed(&self, token: Value<'_>, shape: &Shape) -> Value<'_> {
        self.apply("infeed", Op::Infeed, &[token], with_token(shape))
    }

    /// As [`infeed`](Self::infeed), from another device's [`Value::send`].
    #[track_caller]
    pub fn recv(&self, token: Value<'_>, shape: &Shape, channel: i64) -> Value<'_> {
        self.apply("recv", Op::Recv(Channel { id: Some(channel), is_host: false }), &[token], with_token(shape))
    }

    /// As [`infeed`](Self::infeed), from a channel of the host.
    #[track_caller]
    pub fn recv_from_host(&self, token: Value<'_>, shape: &Shape, channel: i64) -> Value<'_> {
        self.apply(
            "recv_from_host",
            Op::Recv(Channel { id: Some(channel), is_host: true }),
            &[token],
            with_token(shape),
        )
    }
}

fn with_token(data: &Shape) -> Option<array::Shape> {
    Some(array::Shape::Tuple(vec![data.0.clone(), array::Shape::Token]))
}

/// # Control flow and transfers
impl<'b> Value<'b> {
    /// Replaces this state by `body` of it for as long as `condition` of it holds, and gives the last.
    #[track_caller]
    pub fn while_loop(self, condition: &Computation, body: &Computation) -> Self {
        self.apply("while_loop", Op::while_loop(self.builder.callee(condition), self.builder.callee(body)), &[])
    }

    /// Runs one computation on its operand. If this is a `pred`, true chooses the first of two. If it is an `s32`, it
    /// is the branch's position, and one out of range chooses the last.
    #[track_caller]
    pub fn conditional(self, branches: &[(&Computation, Value<'b>)]) -> Self {
        let (callees, operands): (_, Vec<Value>) =
            branches.iter().map(|&(branch, operand)| (self.builder.callee(branch), operand)).unzip();
        self.apply("conditional", Op::Conditional(callees), &operands)
    }

    /// Writes this value to the outfeed after `token`, and gives a token.
    #[track_caller]
    pub fn outfeed(self, token: Value<'b>) -> Self {
        self.apply("outfeed", Op::Outfeed, &[token])
    }

    /// As [`outfeed`](Self::outfeed), to another device's [`Builder::recv`].
    #[track_caller]
    pub fn send(self, token: Value<'b>, channel: i64) -> Self {
        self.apply("send", Op::Send(Channel { id: Some(channel), is_host: false }), &[token])
    }

    /// As [`outfeed`](Self::outfeed), to a channel of the host.
    #[track_caller]
    pub fn send_to_host(self, token: Value<'b>, channel: i64) -> Self {
        self.apply("send_to_host", Op::Send(Channel { id: Some(channel), is_host: true }), &[token])
    }
}
