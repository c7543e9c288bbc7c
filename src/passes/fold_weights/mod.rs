//! Does the entries' work on large constants at compile time, where that does not make the artifact larger.
//!
//! The interpreter is too slow for gigabytes, so the work becomes a module of its own, which is compiled and run. What
//! several modules have in common is done once.

mod choice;
mod merged;

use super::weights::Allowance;
use crate::array::Array;
use crate::hlo::{Builder, InstId, Module, Op};
use anyhow::Result;
use choice::values_to_fold;
use merged::Merged;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Gives the results of a module for its arguments.
pub type Evaluator<'a> = &'a dyn Fn(Module, &[Array]) -> Result<Vec<Array>>;

/// An evaluation holds a few copies of its arrays, so it takes on no more values once it has this much.
const BATCH_BYTES: usize = 256 << 20;

pub fn fold_weights(modules: &mut [Module], evaluate: Evaluator) -> Result<()> {
    let Merged { module: mut work, values } = Merged::of(modules);
    let chosen = values_to_fold(work.entry(), Allowance::for_folding(modules));
    fold(&mut work, chosen, evaluate)?;
    for (module, values) in modules.iter_mut().zip(values) {
        let entry = module.entry;
        for (inst, value) in module[entry].insts.iter_mut().zip(values) {
            if let Some(constant @ Op::Constant(_)) = value.map(|value| &work.entry()[value].op) {
                (inst.op, inst.operands) = (constant.clone(), Vec::new());
            }
        }
    }
    Ok(())
}

/// Makes constants of these values of the entry.
fn fold(module: &mut Module, values: Vec<InstId>, evaluate: Evaluator) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let mut values = values.into_iter().peekable();
    while let Some(id) = values.next() {
        batch.push(id);
        bytes += module.entry().array(id).byte_size();
        if bytes < BATCH_BYTES && values.peek().is_some() {
            continue;
        }
        let (part, arguments) = extract(module, &batch);
        let entry = module.entry;
        for (id, array) in batch.drain(..).zip(evaluate(part, &arguments)?) {
            let inst = &mut module[entry].insts[id.index()];
            (inst.op, inst.operands) = (Op::Constant(array), Vec::new());
        }
        bytes = 0;
    }
    Ok(())
}

/// A module that gives `outputs`, and its arguments: the constants that they are made from.
fn extract(module: &Module, outputs: &[InstId]) -> (Module, Vec<Array>) {
    let entry = module.entry();
    let (mut needed, mut pending) = (BTreeSet::new(), outputs.to_vec());
    while let Some(id) = pending.pop() {
        if needed.insert(id) {
            pending.extend(&entry[id].operands);
        }
    }
    let mut part = module.clone();
    let mut b = Builder::new(&mut part);
    let (mut values, mut arguments) = (FxHashMap::<InstId, InstId>::default(), Vec::new());
    for id in needed {
        let inst = &entry[id];
        let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand]).collect();
        let value = match &inst.op {
            Op::Constant(array) if array.element_count() > 1 => {
                arguments.push(array.clone());
                b.parameter(inst.shape.clone())
            }
            op => b.push(op.clone(), &operands, inst.shape.clone()),
        };
        values.insert(id, value);
    }
    let root = b.tuple(&outputs.iter().map(|output| values[output]).collect::<Vec<_>>());
    part[module.entry] = b.finish("weights", root);
    (part, arguments)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::parse_text;

    #[test]
    fn only_values_no_larger_than_their_sources_are_folded() {
        let module = parse_text(
            "ENTRY main {
               x = f32[3,2] parameter(0)
               w = f32[2,3] constant({{1, 2, 3}, {4, 5, 6}})
               halves = bf16[3,2] constant({{1, 2}, {3, 4}, {5, 6}})
               variance = f32[2] constant({1, 4})
               turned = f32[3,2] transpose(w), dimensions={1,0}
               narrowed = bf16[3,2] convert(turned)
               widened = f32[3,2] convert(halves)
               negated = f32[3,2] negate(widened)
               diamond = f32[3,2] multiply(widened, negated)
               scale = f32[2] rsqrt(variance)
               spread = f32[3,2] broadcast(scale), dimensions={1}
               scaled = f32[3,2] multiply(x, spread)
               ROOT all = tuple(narrowed, diamond, scaled)
             }",
        );
        let modules = [module.unwrap()];
        let merged = Merged::of(&modules);
        let work = merged.module.entry();
        let folded = values_to_fold(work, Allowance::for_folding(&modules));
        assert_eq!(Vec::from_iter(folded.iter().map(|&id| work[id].origin.name.as_str())), ["narrowed", "scale"]);
    }
}
