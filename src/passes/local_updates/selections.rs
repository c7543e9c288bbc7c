//! A choice among updated copies of one array, as in `where(p, x.at[i].set(v), x)`, or a batched `cond` or `switch`.
//!
//! One alternative's updates are made as written, and then undone wherever it is not chosen. Those of each other
//! alternative follow, and are undone in the same way. This is exact, for any mask and any combiner.

use super::part::{Part, destination_and_values};
use crate::hlo::{BinaryOp, Builder, InstId, Module, Op, TernaryOp, UnaryOp, is_small_part};
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// Of one choice. Each becomes a few kernels, and the result may be part of the next choice, so this bounds the code.
const MOST_UPDATES: usize = 48;

/// An array, and the mask that says where it is chosen.
struct Alternative {
    array: InstId,
    mask: InstId,
}

pub fn localise_selections(module: &mut Module) {
    for id in module.post_order() {
        if !module[id].insts.iter().any(|inst| destination_and_values(inst).is_some()) {
            continue;
        }
        let mut users = module[id].users().into_iter();
        // What a rewritten `select` chose among. If its only user is another, the two are taken as one choice.
        let mut choices: FxHashMap<InstId, Vec<Alternative>> = FxHashMap::default();
        rewrite_computation(module, id, |b, inst, operands| {
            let has_one_user = users.next()?.len() == 1;
            let (Op::Ternary(TernaryOp::Select), &[mask, on_true, on_false]) = (&inst.op, operands) else {
                return None;
            };
            let mut alternatives = Vec::new();
            for (array, mask) in [(on_true, mask), (on_false, b.unary(UnaryOp::Not, mask))] {
                let Some(inner) = choices.remove(&array) else {
                    alternatives.push(Alternative { array, mask });
                    continue;
                };
                let within =
                    |inner: Alternative| Alternative { mask: b.binary(BinaryOp::And, mask, inner.mask), ..inner };
                alternatives.extend(inner.into_iter().map(within));
            }
            let chosen = choose(b, &alternatives)?;
            let chosen = b.reshape(chosen, &inst.shape.array().dims);
            if has_one_user {
                choices.insert(chosen, alternatives);
            }
            Some(chosen)
        });
    }
}

fn choose(b: &mut Builder, alternatives: &[Alternative]) -> Option<InstId> {
    let updates = updates_since_common_array(b, alternatives.iter().map(|alternative| alternative.array).collect())?;
    let mut alternatives = Vec::from_iter(alternatives.iter().zip(updates));
    // An update that is made again may still read the array that it first had, so the fewer of those, the better.
    alternatives.sort_by_key(|(_, updates)| updates.len());
    let (longest, updates) = alternatives.pop().filter(|(_, updates)| !updates.is_empty())?;
    let mut array = undo_all(b, longest.array, &updates, longest.mask);
    for (alternative, mut updates) in alternatives {
        for update in updates.iter_mut().rev() {
            let inst = b[*update].clone();
            array = b.reshape(array, &inst.shape.array().dims);
            array = b.push(inst.op, &[&[array], &inst.operands[1..]].concat(), inst.shape);
            *update = array;
        }
        array = undo_all(b, array, &updates, alternative.mask);
    }
    Some(array)
}

/// For each of the `arrays`, the updates that lead to it from an array that all start as, the last first.
/// `None` if there is no such array, or they change too much of it.
fn updates_since_common_array(b: &Builder, mut arrays: Vec<InstId>) -> Option<Vec<Vec<InstId>>> {
    let (mut updates, mut count, mut changed) = (vec![Vec::new(); arrays.len()], arrays.len(), 0);
    while arrays.iter().any(|&array| array != arrays[0]) {
        let latest = (0..arrays.len()).max_by_key(|&number| arrays[number])?;
        let inst = &b[arrays[latest]];
        if inst.op == Op::Reshape {
            arrays[latest] = inst.operands[0];
            continue;
        }
        let [destination, values] = destination_and_values(inst)?;
        (count, changed) = (count + 1, changed + b.array(values).element_count());
        if count > MOST_UPDATES || !is_small_part(changed, b.array(destination)) {
            return None;
        }
        updates[latest].push(std::mem::replace(&mut arrays[latest], destination));
    }
    Some(updates)
}

/// Puts back what each of the `updates` overwrote, except where `mask` holds.
fn undo_all(b: &mut Builder, array: InstId, updates: &[InstId], mask: InstId) -> InstId {
    updates.iter().fold(array, |array, &update| {
        let part = Part::of_update(b, update);
        let [mask, new, old] = [mask, array, b[update].operands[0]].map(|source| part.read(b, source));
        let chosen = b.select(mask, new, old);
        part.write(b, array, chosen)
    })
}
