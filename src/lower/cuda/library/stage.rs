//! The parts of a fusion that come before and after its dot, as kernels of their own.

use crate::array::{ArrayShape, ElementType};
use crate::hlo::{Builder, Computation, FusionKind, InstId, Module, Op};
use crate::lower::{Argument, Fusion, Lowered};
use std::sync::Arc;

pub struct Stage<'a> {
    whole: Fusion<'a>,
    computation: Computation,
    /// What each of its parameters is to the whole.
    operands: Vec<Argument>,
}

/// Stores a value in type `ty`, with its dimensions in that order.
pub fn prologue<'a>(whole: Fusion<'a>, value: InstId, order: &[usize], ty: ElementType) -> Stage<'a> {
    Stage::new(whole, value, None, |b, value| {
        let converted = b.convert(value, ty);
        b.transpose(converted, order)
    })
}

/// Computes the outputs from the dot's `sums`, which lie at `place`.
pub fn epilogue(whole: Fusion, dot: InstId, sums: ArrayShape, place: Argument) -> Stage {
    Stage::new(whole, whole.computation.root, Some((dot, sums, place)), |_, root| root)
}

impl<'a> Stage<'a> {
    /// What `root` needs, other than a value that is `stored` already.
    fn new(
        whole: Fusion<'a>,
        root: InstId,
        stored: Option<(InstId, ArrayShape, Argument)>,
        finish: impl FnOnce(&mut Builder, InstId) -> InstId,
    ) -> Self {
        let (old, stored_id) = (whole.computation, stored.as_ref().map(|(id, ..)| *id));
        let mut is_needed = vec![false; old.insts.len()];
        is_needed[root.index()] = true;
        for (id, inst) in old.iter().rev().filter(|&(id, _)| Some(id) != stored_id) {
            if is_needed[id.index()] {
                inst.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        // The builder adds no computation, so the callees remain those of the whole's module.
        let mut unused = Module::new("");
        let mut b = Builder::new(&mut unused);
        let (mut operands, mut values) = (Vec::new(), vec![None; old.insts.len()]);
        // In their order, since one that is updated in place must stay first.
        for (number, &id) in old.parameters.iter().enumerate().filter(|(_, id)| is_needed[id.index()]) {
            operands.push(Argument::Operand(number));
            values[id.index()] = Some(b.parameter(old[id].shape.clone()));
        }
        if let Some((id, shape, place)) = stored {
            operands.push(place);
            let sums = b.parameter(shape);
            values[id.index()] = Some(b.convert(sums, old.array(id).ty));
        }
        for (id, inst) in old.iter().filter(|&(id, _)| is_needed[id.index()] && Some(id) != stored_id) {
            if !matches!(inst.op, Op::Parameter(_)) {
                let operands = inst.operands.iter().map(|operand| values[operand.index()].expect("a needed value"));
                b.origin = Arc::clone(&inst.origin);
                values[id.index()] = Some(b.push(inst.op.clone(), &Vec::from_iter(operands), inst.shape.clone()));
            }
        }
        let root = finish(&mut b, values[root.index()].expect("a needed value"));
        Self { whole, computation: b.finish(&old.name, root), operands }
    }

    pub fn add_to(self, lowered: &mut Lowered, outputs: &[Argument]) {
        let Lowered { mut launches, temporaries, may_share, .. } =
            Fusion { computation: &self.computation, kind: &FusionKind::Loop, ..self.whole }.lower(None);
        for argument in launches.iter_mut().flat_map(|launch| &mut launch.arguments) {
            *argument = match *argument {
                Argument::Operand(number) => self.operands[number],
                Argument::Output(number) => outputs[number],
                Argument::Temporary(number) => Argument::Temporary(lowered.temporaries.len() + number),
            };
        }
        // Only the last stage writes outputs, and by then the others have read all that they need.
        for (output, operand) in may_share {
            if let (Argument::Output(output), Argument::Operand(operand)) = (outputs[output], self.operands[operand]) {
                lowered.may_share.push((output, operand));
            }
        }
        lowered.launches.extend(launches);
        lowered.temporaries.extend(temporaries);
    }
}
