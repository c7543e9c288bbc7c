//! The addresses in a CPU's innermost loops, in the form that LLVM's strength reduction is quickest to work on.
//!
//! That pass tries many ways to regroup the terms of each address, which would take a quarter of the time to generate
//! code. So what does not change in the loop is summed before it and hidden behind a `freeze`, and accesses that differ
//! by a constant share one pointer. The pass still chooses the induction variables and the addressing modes.
//!
//! WebAssembly adds an access's constant offset without wrapping round, so LLVM uses one only from an address that it
//! knows to be in bounds. There, accesses start from their stream's *anchor*: the first element that every trip touches.

use super::Translator;
use crate::kernel::{Binary, Block, BufferId, Loop, Node, Statement, Storage, Value};
use anyhow::Result;
use inkwell::llvm_sys::core::LLVMBuildFreeze;
use inkwell::values::{AsValueRef, BasicValueEnum, IntValue, PointerValue};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A value and its coefficient.
type Term = (Value, i64);

/// An offset as a sum, in elements.
#[derive(Default)]
struct Sum {
    /// The terms that are the same in every trip.
    invariant: Vec<Term>,
    /// The coefficient of the counter.
    stride: i64,
    /// The terms that the body computes in other ways.
    varying: Vec<Term>,
    constant: i64,
}

/// What the body of an innermost loop defines, and what it reads and writes.
#[derive(Default)]
struct Body {
    defined: FxHashSet<Value>,
    accesses: Vec<(BufferId, Value)>,
    /// Those that every trip makes in full.
    certain: FxHashSet<(BufferId, Value)>,
}

/// The accesses of a loop, each with the number of its stream: a pointer that moves by a fixed stride in each trip.
#[derive(Default)]
pub struct Streams<'c> {
    accesses: FxHashMap<(BufferId, Value), (usize, Sum)>,
    /// Each one's buffer, its stride, and where it points.
    pointers: Vec<(BufferId, i64, PointerValue<'c>)>,
    /// By stream: the constant of its anchor's offset, and the anchor.
    anchors: BTreeMap<usize, (i64, PointerValue<'c>)>,
    anchored: FxHashSet<(BufferId, Value)>,
}

impl<'c> Translator<'c, '_> {
    /// Before a loop: where its streams are when the counter is zero. A loop with others within it has none.
    pub(super) fn start_streams(&self, looped: &Loop) -> Result<Streams<'c>> {
        let mut body = Body { defined: looped.carried.iter().copied().collect(), ..Body::default() };
        let (mut streams, mut numbers) = (Streams::default(), FxHashMap::default());
        if self.survey(&looped.body, &mut body, true).is_none() {
            return Ok(streams);
        }
        let wants_anchors = self.is_webassembly();
        for &(buffer, offset) in &body.accesses {
            if self.kernel.buffers[buffer.0 as usize].storage == Storage::Variable {
                continue;
            }
            let mut sum = Sum::default();
            self.add_to(&mut sum, (offset, 1), looped.counter, &body);
            let number = *numbers.entry((buffer, sum.invariant.clone(), sum.stride)).or_insert(streams.pointers.len());
            if number == streams.pointers.len() {
                let mut pointer = self.buffers[buffer.0 as usize];
                if let Some(count) = self.total(&sum.invariant)? {
                    pointer = self.advance_in(buffer, pointer, self.freeze(count))?;
                }
                streams.pointers.push((buffer, sum.stride, pointer));
            }
            if wants_anchors && sum.varying.is_empty() && body.certain.contains(&(buffer, offset)) {
                let (least, _) = streams.anchors.entry(number).or_insert((sum.constant, streams.pointers[number].2));
                *least = sum.constant.min(*least);
                streams.anchored.insert((buffer, offset));
            }
            streams.accesses.insert((buffer, offset), (number, sum));
        }
        Ok(streams)
    }

    /// At the top of the body: where the streams are in this trip.
    pub(super) fn move_streams(&self, mut streams: Streams<'c>, counter: Value) -> Result<Streams<'c>> {
        for (buffer, stride, pointer) in &mut streams.pointers {
            *pointer = self.advance_by(*buffer, *pointer, &[(counter, *stride)])?;
        }
        for (&number, (constant, anchor)) in &mut streams.anchors {
            let (buffer, _, pointer) = streams.pointers[number];
            // Or strength reduction would work out each address afresh, and forget that it is in bounds.
            *anchor = self.frozen(self.advance_in(buffer, pointer, self.long(*constant))?.into()).into_pointer_value();
        }
        Ok(streams)
    }

    /// The address of an element, if the current loop has a stream for it.
    pub(super) fn address_in_stream(&self, buffer: BufferId, offset: Value) -> Result<Option<PointerValue<'c>>> {
        let Some((number, sum)) = self.streams.accesses.get(&(buffer, offset)) else { return Ok(None) };
        if self.streams.anchored.contains(&(buffer, offset)) {
            let (least, anchor) = self.streams.anchors[number];
            let element = self.scalar_type(self.kernel.buffers[buffer.0 as usize].prim);
            // SAFETY: there is one index on a scalar type, and the trip touches both elements of the one buffer.
            return Ok(Some(unsafe {
                self.builder.build_in_bounds_gep(element, anchor, &[self.long(sum.constant - least)], "")
            }?));
        }
        let pointer = self.advance_by(buffer, self.streams.pointers[*number].2, &sum.varying)?;
        Ok(Some(if sum.constant == 0 { pointer } else { self.advance_in(buffer, pointer, self.long(sum.constant))? }))
    }

    /// Gives nothing if the block holds a loop.
    fn survey(&self, block: &Block, body: &mut Body, always_runs: bool) -> Option<()> {
        for statement in &block.statements {
            match *statement {
                Statement::Let(value) => {
                    body.defined.insert(value);
                    if let Node::Load { buffer, offset, mask } = self.kernel.values[value.index()].0 {
                        body.accesses.push((buffer, offset));
                        body.certain.extend((always_runs && mask.is_none()).then_some((buffer, offset)));
                    }
                }
                Statement::Store { buffer, offset, .. } => {
                    body.accesses.push((buffer, offset));
                    body.certain.extend(always_runs.then_some((buffer, offset)));
                }
                Statement::Prefetch { buffer, offset } => body.accesses.push((buffer, offset)),
                Statement::If { ref then, ref otherwise, ref results, .. } => {
                    body.defined.extend(results);
                    self.survey(then, body, false)?;
                    self.survey(otherwise, body, false)?;
                }
                Statement::Loop(_) => return None,
                Statement::Call(_) | Statement::Barrier | Statement::AsyncCopy(_) | Statement::Hopper(_) => {}
            }
        }
        Some(())
    }

    /// Takes a term apart as far as the body built it from sums and multiples. Like the code, it wraps round.
    fn add_to(&self, sum: &mut Sum, (value, coefficient): Term, counter: Value, body: &Body) {
        let node = |value: Value| &self.kernel.values[value.index()].0;
        match *node(value) {
            Node::Constant(bits) => sum.constant = sum.constant.wrapping_add(coefficient.wrapping_mul(bits as i64)),
            _ if value == counter => sum.stride = sum.stride.wrapping_add(coefficient),
            _ if !body.defined.contains(&value) => sum.invariant.push((value, coefficient)),
            Node::Binary(Binary::Add, lhs, rhs) => {
                [lhs, rhs].into_iter().for_each(|operand| self.add_to(sum, (operand, coefficient), counter, body))
            }
            Node::Binary(Binary::Mul, lhs, rhs) if let Node::Constant(factor) = *node(rhs) => {
                self.add_to(sum, (lhs, coefficient.wrapping_mul(factor as i64)), counter, body)
            }
            _ => sum.varying.push((value, coefficient)),
        }
    }

    fn long(&self, value: i64) -> IntValue<'c> {
        self.context.i64_type().const_int(value as u64, true)
    }

    fn total(&self, terms: &[Term]) -> Result<Option<IntValue<'c>>> {
        let mut total = None;
        for &(value, coefficient) in terms.iter().filter(|term| term.1 != 0) {
            let mut term = self.get(value).into_int_value();
            if coefficient != 1 {
                term = self.builder.build_int_mul(term, self.long(coefficient), "")?;
            }
            total = Some(total.map_or(Ok(term), |total| self.builder.build_int_add(total, term, ""))?);
        }
        Ok(total)
    }

    fn advance_by(&self, buffer: BufferId, pointer: PointerValue<'c>, terms: &[Term]) -> Result<PointerValue<'c>> {
        self.total(terms)?.map_or(Ok(pointer), |count| self.advance_in(buffer, pointer, count))
    }

    pub(super) fn advance_in(
        &self,
        buffer: BufferId,
        pointer: PointerValue<'c>,
        count: IntValue<'c>,
    ) -> Result<PointerValue<'c>> {
        self.advance(pointer, self.kernel.buffers[buffer.0 as usize].prim, count.into())
    }

    /// The same value, of which LLVM's analyses know nothing.
    pub(super) fn freeze(&self, value: IntValue<'c>) -> IntValue<'c> {
        self.frozen(value.into()).into_int_value()
    }

    fn frozen(&self, value: BasicValueEnum<'c>) -> BasicValueEnum<'c> {
        // SAFETY: `freeze` takes any value, and gives one of the same type.
        unsafe { BasicValueEnum::new(LLVMBuildFreeze(self.builder.as_mut_ptr(), value.as_value_ref(), c"".as_ptr())) }
    }
}
