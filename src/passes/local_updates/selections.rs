//! A choice among updated copies of one array, as in `where(p, x.at[i].set(v), x)`, or a batched `cond` or `switch`.
//!
//! One alternative's updates are made as written, and then undone wherever it is not chosen. Those of each other
//! alternative follow, and are undone in the same way. This is exact, for any mask and any combiner.

use super::Update;
use crate::array::{ArrayShape, Shape};
use crate::hlo::{BinaryOp, Builder, GatherSpec, InstId, Module, Op, ScatterSpec, TernaryOp, UnaryOp, is_small_part};
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// An array, and the mask that says where it is chosen.
struct Alternative {
    array: InstId,
    mask: InstId,
}

pub fn localise_selections(module: &mut Module) {
    for id in module.post_order() {
        // What each rewritten `select` chose among, so that a tree of them is taken as one choice.
        let mut choices: FxHashMap<InstId, Vec<Alternative>> = FxHashMap::default();
        rewrite_computation(module, id, |b, inst, operands| {
            let (Op::Ternary(TernaryOp::Select), &[mask, on_true, on_false]) = (&inst.op, operands) else {
                return None;
            };
            Update::of(&b[on_true]).or(Update::of(&b[on_false]))?;
            // An earlier choice that the other side goes on from is no part of this one.
            let is_start = |(own, side): (&Vec<InstId>, InstId)| own.is_empty() && choices.contains_key(&side);
            let is_sequel = updates_since_common_array(b, vec![on_true, on_false])
                .is_some_and(|updates| updates.iter().zip([on_true, on_false]).any(is_start));
            let mut alternatives = Vec::new();
            for (array, mask) in [(on_true, mask), (on_false, b.unary(UnaryOp::Not, mask))] {
                match choices.get(&array).filter(|_| !is_sequel) {
                    Some(inner) => alternatives.extend(
                        inner
                            .iter()
                            .map(|inner| Alternative { mask: b.binary(BinaryOp::And, mask, inner.mask), ..*inner }),
                    ),
                    None => alternatives.push(Alternative { array, mask }),
                }
            }
            let result = choose(b, &alternatives)?;
            choices.insert(result, alternatives);
            Some(result)
        });
    }
}

fn choose(b: &mut Builder, alternatives: &[Alternative]) -> Option<InstId> {
    let updates = updates_since_common_array(b, alternatives.iter().map(|alternative| alternative.array).collect())?;
    let mut alternatives = Vec::from_iter(alternatives.iter().zip(updates));
    // An update that is made again may still read the array that it first had, so the fewer of those, the better.
    alternatives.sort_by_key(|(_, updates)| updates.len());
    let (longest, updates) = alternatives.pop()?;
    let mut array = undo_all(b, longest.array, &updates, longest.mask);
    for (alternative, mut updates) in alternatives {
        for update in updates.iter_mut().rev() {
            let inst = b[*update].clone();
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
    let (mut updates, mut changed) = (vec![Vec::new(); arrays.len()], 0);
    while arrays.iter().any(|&array| array != arrays[0]) {
        let latest = (0..arrays.len()).max_by_key(|&number| arrays[number])?;
        let Update { destination, values } = Update::of(&b[arrays[latest]])?;
        changed += b.array(values).element_count();
        if !is_small_part(changed, b.array(destination)) {
            return None;
        }
        updates[latest].push(std::mem::replace(&mut arrays[latest], destination));
    }
    Some(updates)
}

/// Puts back what each of the `updates` overwrote, except where `mask` holds.
fn undo_all(b: &mut Builder, array: InstId, updates: &[InstId], mask: InstId) -> InstId {
    updates.iter().fold(array, |array, &update| {
        let before = b[update].operands[0];
        let [mask, new, old] = [mask, array, before].map(|source| read_part(b, source, update));
        let chosen = b.select(mask, new, old);
        write_part(b, array, update, chosen)
    })
}

/// The elements of `source` at the places that `update` writes. For a scatter's window that is out of bounds, any.
fn read_part(b: &mut Builder, source: InstId, update: InstId) -> InstId {
    let update = b[update].clone();
    let dims = b.dims(Update::of(&update).expect("an update").values);
    let Op::Scatter(spec) = &update.op else { return b.dynamic_slice(source, &update.operands[2..], &dims) };
    let slice_sizes = spec.indexing.window_sizes(b.array(source).rank(), &dims);
    let gather = Op::Gather(Box::new(GatherSpec { indexing: spec.indexing.clone(), slice_sizes }));
    b.push(gather, &[source, update.operands[1]], ArrayShape::new(b.ty(source), dims))
}

/// `array`, with `values` at the places that `update` writes.
fn write_part(b: &mut Builder, array: InstId, update: InstId, values: InstId) -> InstId {
    let update = b[update].clone();
    let Op::Scatter(spec) = update.op else { return b.dynamic_update_slice(array, values, &update.operands[2..]) };
    let scalar = Shape::from(ArrayShape::scalar(b.ty(array)));
    let combiner = b.computation("overwrite", &[scalar.clone(), scalar], |_, sides| sides[1]);
    b.apply(Op::Scatter(Box::new(ScatterSpec { combiner, ..*spec })), &[array, update.operands[1], values])
}
