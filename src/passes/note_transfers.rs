//! Records the shapes that each transfer, callback and handler declares, before passes turn complex and dynamic
//! arrays into plainer ones.

use crate::hlo::custom_call::Interface;
use crate::hlo::{CustomCallSpec, Module, Op};
use std::sync::Arc;

pub fn note_transfers(module: &mut Module) {
    for computation in &mut module.computations {
        for id in computation.ids() {
            let data = match computation[id].op {
                Op::Infeed | Op::Recv(_) => id,
                Op::Outfeed | Op::Send(_) => computation[id].operands[0],
                Op::CustomCall(ref spec) if spec.interface.is_none() && (spec.is_callback() || spec.is_handler()) => {
                    let inst = &computation[id];
                    let operands = Vec::from_iter(inst.operands.iter().map(|&operand| &computation[operand].shape));
                    // The check of what is supported has refused those that have none.
                    let interface = Interface::of(spec, &operands, &inst.shape).ok().map(Arc::new);
                    let spec = CustomCallSpec { interface, ..CustomCallSpec::clone(spec) };
                    computation.insts[id.index()].op = Op::CustomCall(Box::new(spec));
                    continue;
                }
                _ => continue,
            };
            let arrays = computation[data].shape.arrays().into_iter().cloned().collect();
            Arc::make_mut(&mut computation.insts[id.index()].origin).transferred = arrays;
        }
    }
}
