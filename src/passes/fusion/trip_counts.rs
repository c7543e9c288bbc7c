//! Notes on each loop how often it runs, while its counter can still be seen.

use crate::hlo::{Effects, Module, Op, splat_value, trip_count};

pub fn count_trips(module: &mut Module) {
    let effects = Effects::of(module);
    for caller in module.post_order() {
        for id in module[caller].ids() {
            let (computation, inst) = (&module[caller], &module[caller][id]);
            let Op::While { condition, body, .. } = inst.op else { continue };
            let initial = |position: usize| splat_value(computation, computation[inst.operands[0]].operands[position]);
            // A counted loop never runs its condition.
            let count = trip_count(&module[condition], &module[body], initial);
            let trip_count = count.filter(|_| !effects.has(&Op::Call(condition)));
            module[caller].insts[id.index()].op = Op::While { condition, body, trip_count };
        }
    }
}
