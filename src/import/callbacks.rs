//! Brings Python callbacks to one form, and applies the options that bear on custom calls.

use super::ImportOptions;
use crate::array::Shape;
use crate::hlo::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub fn prepare(module: &mut Module, options: &ImportOptions) {
    rename_targets(module, &options.custom_call_symbol);
    let mut holds_callback = vec![false; module.computations.len()];
    for id in module.post_order() {
        holds_callback[id.index()] = module[id].insts.iter().any(|inst| {
            callback(inst).is_some() || inst.op.callees().iter().any(|callee| holds_callback[callee.index()])
        });
    }
    if !holds_callback[module.entry.index()] {
        return;
    }
    let mut rewriter = Rewriter {
        holds_callback,
        drops_prints: options.drop_prints,
        copies: FxHashMap::default(),
        indices: FxHashMap::default(),
    };
    module.entry = rewriter.copy(module, module.entry, None);
}

fn callback(inst: &Inst) -> Option<&CustomCallSpec> {
    match &inst.op {
        Op::CustomCall(spec) if spec.is_callback() => Some(spec),
        _ => None,
    }
}

pub fn rename_targets(module: &mut Module, symbols: &[(String, String)]) {
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        if let Op::CustomCall(spec) = &mut inst.op
            && let Some((_, symbol)) = symbols.iter().rfind(|(target, _)| *target == spec.target)
        {
            spec.target.clone_from(symbol);
        }
    }
}

/// A file and a line in it.
type Place = (Arc<str>, u32);

/// JAX's call stacks end at each `jit`, so a callback in a library's function has only the library's lines. The user's
/// line is on the call, and a function is copied for each line that calls it.
struct Rewriter {
    holds_callback: Vec<bool>,
    drops_prints: bool,
    copies: FxHashMap<(ComputationId, Option<Place>), ComputationId>,
    /// A number for each address of a Python function.
    indices: FxHashMap<Vec<u8>, usize>,
}

impl Rewriter {
    fn copy(&mut self, module: &mut Module, id: ComputationId, caller: Option<SourceLine>) -> ComputationId {
        if !self.holds_callback[id.index()] {
            return id;
        }
        let key = (id, caller.as_ref().map(|source| (Arc::clone(&source.path), source.line)));
        if let Some(&copy) = self.copies.get(&key) {
            return copy;
        }
        let old = module[id].clone();
        let mut b = Builder::new(module);
        let mut values: Vec<InstId> = Vec::with_capacity(old.insts.len());
        for inst in &old.insts {
            let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
            let line = SourceLine::of_stack(inst.origin.source_line.iter().chain(&caller).cloned());
            values.push(if let Some(spec) = callback(inst) {
                b.origin = Arc::new(Origin { source_line: line, ..Origin::clone(&inst.origin) });
                self.callback(&mut b, spec.clone(), &operands, &inst.shape)
            } else {
                let mut op = inst.op.clone();
                op.callees_mut().into_iter().for_each(|callee| *callee = self.copy(b.module, *callee, line.clone()));
                b.origin = Arc::clone(&inst.origin);
                b.push(op, &operands, inst.shape.clone())
            });
        }
        let computation = b.finish(old.name, values[old.root.index()]);
        let copy = module.add(computation);
        self.copies.insert(key, copy);
        copy
    }

    fn callback(
        &mut self,
        b: &mut Builder,
        mut spec: CustomCallSpec,
        mut operands: &[InstId],
        result: &Shape,
    ) -> InstId {
        if self.drops_prints && result.arrays().is_empty() && spec.callback(&b.origin).kind.may_print() {
            return b.zeros(result);
        }
        // Older JAX names the function by its address, in the config and as the first operand.
        if spec.callback_index().is_none() {
            let next = self.indices.len();
            let index = *self.indices.entry(spec.config).or_insert(next);
            if spec.api != CustomCallApi::TypedFfi
                && let [first, rest @ ..] = operands
                && b[*first].shape.as_array().is_some_and(|array| array.rank() == 0 && array.ty.bits() == 64)
            {
                operands = rest;
            }
            (spec.config, spec.api) = (format!("{{index = {index} : ui64}}").into(), CustomCallApi::TypedFfi);
        }
        b.push(Op::CustomCall(Box::new(spec)), operands, result.clone())
    }
}
