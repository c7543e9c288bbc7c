//! The work on constants of all the modules' entries, as one computation that has each distinct value once.

use crate::array::Shape;
use crate::hlo::{Builder, ComputationId, Inst, InstId, Module, Op, ops};
use crate::passes::weights::is_weight;
use rustc_hash::FxHashMap;

pub struct Merged {
    /// Its entry's root is a tuple of the values that something which runs later reads.
    pub module: Module,
    /// For each module, and each instruction of its entry that depends on constants alone, that value in `module`.
    pub values: Vec<Vec<Option<InstId>>>,
}

/// An instruction, without its origin.
type Structure = (Op, Vec<InstId>, Shape);

struct Merger<'m> {
    b: Builder<'m>,
    values: FxHashMap<Structure, InstId>,
    callees: FxHashMap<(Vec<Structure>, InstId), ComputationId>,
}

impl Merged {
    pub fn of(modules: &[Module]) -> Self {
        let mut merged = Module::new("weights");
        let mut merger =
            Merger { b: Builder::new(&mut merged), values: FxHashMap::default(), callees: FxHashMap::default() };
        let mut read = Vec::new();
        let values = modules.iter().map(|module| merger.add_module(module, &mut read)).collect();
        read.sort_unstable();
        read.dedup();
        let root = merger.b.tuple(&read);
        let entry = merger.b.finish("weights", root);
        merged.entry = merged.add(entry);
        Self { module: merged, values }
    }
}

impl Merger<'_> {
    /// Returns the value of each instruction of the entry, and adds to `read` those that the rest of the module needs.
    fn add_module(&mut self, module: &Module, read: &mut Vec<InstId>) -> Vec<Option<InstId>> {
        let mut values: Vec<Option<InstId>> = Vec::new();
        for inst in &module.entry().insts {
            let operands: Vec<InstId> = inst.operands.iter().filter_map(|operand| values[operand.index()]).collect();
            if operands.len() == inst.operands.len() && may_run_early(&inst.op) {
                values.push(Some(self.add(module, inst, operands)));
            } else {
                read.extend(operands);
                values.push(None);
            }
        }
        read.extend(values[module.entry().root.index()]);
        let callees = module.post_order().into_iter().filter(|&id| id != module.entry);
        for inst in callees.flat_map(|id| &module[id].insts).filter(|inst| is_weight(&inst.op)) {
            read.push(self.add(module, inst, Vec::new()));
        }
        values
    }

    fn add(&mut self, module: &Module, inst: &Inst, operands: Vec<InstId>) -> InstId {
        let op = self.with_own_callees(module, &inst.op);
        self.b.origin = inst.origin.clone();
        let known = self.values.entry((op, operands, inst.shape.clone()));
        *known.or_insert_with_key(|(op, operands, shape)| self.b.push(op.clone(), operands, shape.clone()))
    }

    /// Equal callees become one, so that their callers compare equal.
    fn with_own_callees(&mut self, module: &Module, op: &Op) -> Op {
        let mut op = op.clone();
        for callee in op.callees_mut() {
            let mut copy = module[*callee].clone();
            copy.insts.iter_mut().for_each(|inst| inst.op = self.with_own_callees(module, &inst.op));
            let insts = copy.insts.iter().map(|inst| (inst.op.clone(), inst.operands.clone(), inst.shape.clone()));
            *callee = *self.callees.entry((insts.collect(), copy.root)).or_insert_with(|| self.b.module.add(copy));
        }
        op
    }
}

fn may_run_early(op: &Op) -> bool {
    !matches!(op, Op::Parameter(_) | Op::Size(_) | Op::CustomCall(_) | Op::AfterAll | Op::Tuple | ops!(ControlFlow))
        && !op.addresses_devices()
        && !op.has_side_effect()
}
