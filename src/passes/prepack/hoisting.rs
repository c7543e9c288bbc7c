//! Packs a matrix that every trip of a loop multiplies by once, before the loop, and carries the panels in its state.

use super::layout::Layout;
use super::uses::unreshaped;
use super::versions::Versions;
use crate::array::Shape;
use crate::hlo::{Builder, Computation, FusionSpec, Inst, InstId, Op, invariant_state, state_position};
use crate::passes::rewrite::rewrite_computation;
use crate::passes::weights::per_word;

/// With fewer trips, a pass over the matrix to pack it does not pay. It is a guess, as is the next.
const FEWEST_TRIPS: u64 = 4;
/// The panels are scratch memory. Larger ones would not stay in the cache from trip to trip anyway.
const MOST_BYTES: usize = 2 << 20;

/// Gives the loop that stands for `inst`, if any packing is hoisted.
pub fn hoist_packing(b: &mut Builder, inst: &Inst, initial: InstId, versions: &mut Versions) -> Option<InstId> {
    let Op::While { condition, body, trip_count } = inst.op else { return None };
    let old = b.module[body].clone();
    if trip_count.is_some_and(|trips| trips < FEWEST_TRIPS)
        || ![&old, &b.module[condition]].into_iter().all(only_picks_from_state)
    {
        return None;
    }
    let (invariant, mut state) = (invariant_state(&old), b.elements(initial));
    let position_of = |id: InstId| state_position(&old, unreshaped(&old, id)).filter(|&position| invariant[position]);

    // The state's new arrays; and for each instruction, the version of it that reads one of them.
    let (mut hoisted, mut bytes): (Vec<(usize, Layout)>, _) = (Vec::new(), 0);
    let choose = |inst: &Inst| {
        let Op::Fusion(spec) = &inst.op else { return None };
        let positions: Vec<Option<usize>> = inst.operands.iter().map(|&operand| position_of(operand)).collect();
        let version = versions.best(b.module, spec, positions.iter().map(Option::is_some).collect())?;
        let is_plain = versions.scales(b.module, &version.spec).is_empty()
            && per_word(old.array(inst.operands[version.parameter]).ty) == 1;
        if !is_plain || versions.cycles(b.module, &version.spec) > versions.cycles(b.module, spec) {
            return None;
        }
        let matrix = (positions[version.parameter]?, version.layout.clone());
        if !hoisted.contains(&matrix) {
            let source = state[matrix.0];
            let size = matrix.1.packed_shape(b.ty(source)).byte_size();
            bytes = Some(bytes + size).filter(|&bytes| bytes <= MOST_BYTES)?;
            state.push(matrix.1.packing_kernel(b, source));
            hoisted.push(matrix.clone());
        }
        Some((version.spec, version.parameter, invariant.len() + hoisted.iter().position(|known| *known == matrix)?))
    };
    let choices: Vec<Option<(FusionSpec, usize, usize)>> = old.insts.iter().map(choose).collect();
    if hoisted.is_empty() {
        return None;
    }

    let state = b.tuple(&state);
    let (shape, width) = (b[state].shape.clone(), invariant.len() + hoisted.len());
    let widen = |b: &mut Builder, shape: &Shape| b.push(Op::Parameter(0), &[], shape.clone());
    let (condition, body) = (b.module.add(b.module[condition].clone()), b.module.add(old.clone()));
    rewrite_computation(b.module, condition, |b, inst, _| (inst.op == Op::Parameter(0)).then(|| widen(b, &shape)));
    let (mut steps, mut parameter) = (old.ids().zip(choices), None);
    rewrite_computation(b.module, body, |b, inst, operands| match steps.next()? {
        _ if inst.op == Op::Parameter(0) => Some(*parameter.insert(widen(b, &shape))),
        (id, _) if id == old.root => {
            let parameter = parameter?;
            let panels: Vec<InstId> = (invariant.len()..width).map(|position| b.element(parameter, position)).collect();
            Some(b.tuple(&[operands, &panels].concat()))
        }
        (_, choice) => {
            let ((spec, replaced, position), mut operands) = (choice?, operands.to_vec());
            operands[replaced] = b.element(parameter?, position);
            Some(b.push(Op::Fusion(Box::new(spec)), &operands, inst.shape.clone()))
        }
    });
    let last = b.push(Op::While { condition, body, trip_count }, &[state], shape);
    let results = b.elements(last);
    Some(b.tuple(&results[..invariant.len()]))
}

/// Whether the state can grow without changing any other shape.
fn only_picks_from_state(callee: &Computation) -> bool {
    let state = callee.parameters[0];
    callee.root != state
        && callee.insts.iter().all(|inst| matches!(inst.op, Op::GetTupleElement(_)) || !inst.operands.contains(&state))
}
