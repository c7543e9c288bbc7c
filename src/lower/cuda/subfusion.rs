//! Cuts the operations before and after a dot out of its fusion, and lowers them as loop fusions of their own.

use crate::array::ArrayShape;
use crate::hlo::{Builder, Computation, FusionKind, InstId, Limits, Module, Op};
use crate::lower::{Argument, Fusion, Lowered};
use std::sync::Arc;

/// A part of a fusion, with parameters of its own.
pub struct Subfusion<'a> {
    parent: Fusion<'a>,
    computation: Computation,
    /// Where the parent has each of its parameters.
    operands: Vec<Argument>,
}

/// A value that is in memory already, so that the subfusion need not compute it.
struct Stored {
    id: InstId,
    /// As it is stored, which may be in another type than the value's.
    shape: ArrayShape,
    buffer: Argument,
}

/// Computes a dot's operand, and stores what `arrange` makes of it.
pub fn prologue(parent: Fusion, operand: InstId, arrange: impl FnOnce(&mut Builder, InstId) -> InstId) -> Subfusion {
    Subfusion::new(parent, operand, None, arrange)
}

/// Computes the fusion's outputs from the dot's result, which the library has stored in `buffer` with that `shape`.
pub fn epilogue(parent: Fusion, dot: InstId, shape: ArrayShape, buffer: Argument) -> Subfusion {
    Subfusion::new(parent, parent.computation.root, Some(Stored { id: dot, shape, buffer }), |_, root| root)
}

impl<'a> Subfusion<'a> {
    /// Copies the instructions that `root` needs, back to parameters or the `stored` value. `finish` may add more.
    fn new(
        parent: Fusion<'a>,
        root: InstId,
        stored: Option<Stored>,
        finish: impl FnOnce(&mut Builder, InstId) -> InstId,
    ) -> Self {
        let (old, stored_id) = (parent.computation, stored.as_ref().map(|stored| stored.id));
        let mut is_needed = vec![false; old.insts.len()];
        is_needed[root.index()] = true;
        for (id, inst) in old.iter().rev().filter(|&(id, _)| Some(id) != stored_id) {
            if is_needed[id.index()] {
                inst.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        // The builder adds no computation, so the callees remain those of the parent's module.
        let mut unused = Module::new("");
        let mut b = Builder::new(&mut unused);
        let (mut operands, mut values) = (Vec::new(), vec![None; old.insts.len()]);
        // Parameters keep their order, since one that is updated in place must stay first.
        for (number, &id) in old.parameters.iter().enumerate().filter(|(_, id)| is_needed[id.index()]) {
            operands.push(Argument::Operand(number));
            values[id.index()] = Some(b.parameter(old[id].shape.clone()));
        }
        if let Some(Stored { id, shape, buffer }) = stored {
            operands.push(buffer);
            let parameter = b.parameter(shape);
            values[id.index()] = Some(b.convert(parameter, old.array(id).ty));
        }
        for (id, inst) in old.iter().filter(|&(id, _)| is_needed[id.index()] && Some(id) != stored_id) {
            if !matches!(inst.op, Op::Parameter(_)) {
                let operands = inst.operands.iter().map(|operand| values[operand.index()].expect("a needed value"));
                b.origin = Arc::clone(&inst.origin);
                values[id.index()] = Some(b.push(inst.op.clone(), &Vec::from_iter(operands), inst.shape.clone()));
            }
        }
        let root = finish(&mut b, values[root.index()].expect("a needed value"));
        Self { parent, computation: b.finish(&old.name, root), operands }
    }

    /// Appends its launches to the parent's, with its results going to `outputs`.
    pub fn add_to(self, lowered: &mut Lowered, outputs: &[Argument]) {
        let Lowered { mut launches, temporaries, may_share, .. } =
            Fusion { computation: &self.computation, kind: &FusionKind::Loop, limits: Limits::NONE, ..self.parent }
                .lower(None);
        for argument in launches.iter_mut().flat_map(|launch| &mut launch.arguments) {
            *argument = match *argument {
                Argument::Operand(number) => self.operands[number],
                Argument::Output(number) => outputs[number],
                Argument::Temporary(number) => Argument::Temporary(lowered.temporaries.len() + number),
                Argument::Sizes => Argument::Sizes,
            };
        }
        // Only the epilogue writes outputs, and by then the earlier kernels have read all that they need.
        for (output, operand) in may_share {
            if let (Argument::Output(output), Argument::Operand(operand)) = (outputs[output], self.operands[operand]) {
                lowered.may_share.push((output, operand));
            }
        }
        lowered.launches.extend(launches);
        lowered.temporaries.extend(temporaries);
    }
}
