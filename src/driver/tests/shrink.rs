//! Makes a failing case small, by dropping results and by giving values as arguments.

use crate::array::{Array, write_arrays};
use crate::hlo::{Alias, Builder, InstId, Module, Op};
use crate::interpreter;
use crate::passes::remove_dead_code;
use crate::runtime::HostIo;
use std::path::Path;
use std::sync::Arc;

/// The entry takes arrays, and its root is a `tuple` of arrays.
#[derive(Clone)]
pub struct Case {
    pub module: Module,
    pub arguments: Vec<Array>,
}

impl Case {
    /// Writes `NAME.hlo`, with the arguments and the interpreter's results beside it.
    pub fn save(&self, folder: &Path, name: &str) {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join(format!("{name}.hlo")), crate::hlo::print(&self.module)).unwrap();
        write_arrays(&folder.join(format!("{name}.in.npz")), &self.arguments).unwrap();
        write_arrays(&folder.join(format!("{name}.out.npz")), &self.results()).unwrap();
    }

    pub fn results(&self) -> Vec<Array> {
        interpreter::run(&self.module, &self.arguments, &mut HostIo::default()).unwrap()
    }

    /// What those results need, where `given` is a parameter.
    fn cut(&self, results: &[InstId], given: Option<(InstId, Array)>) -> Self {
        let (old, mut module) = (self.module.entry(), self.module.clone());
        let value_of = |id: InstId| match (&given, &old[id].op) {
            (Some((given, value)), _) if *given == id => Some(value.clone()),
            (_, &Op::Parameter(number)) => Some(self.arguments[number].clone()),
            _ => None,
        };
        let mut is_needed = vec![false; old.insts.len()];
        results.iter().for_each(|id| is_needed[id.index()] = true);
        for (id, inst) in old.iter().rev() {
            if is_needed[id.index()] && value_of(id).is_none() {
                inst.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        let (mut b, mut copies, mut arguments) = (Builder::new(&mut module), vec![None; old.insts.len()], Vec::new());
        for (id, inst) in old.iter().filter(|(id, _)| is_needed[id.index()]) {
            b.origin = Arc::clone(&inst.origin);
            copies[id.index()] = Some(match value_of(id) {
                Some(value) => {
                    arguments.push(value);
                    b.parameter(inst.shape.clone())
                }
                None => {
                    let operands = Vec::from_iter(inst.operands.iter().map(|operand| copies[operand.index()].unwrap()));
                    b.push(inst.op.clone(), &operands, inst.shape.clone())
                }
            });
        }
        let root = b.tuple(&Vec::from_iter(results.iter().map(|id| copies[id.index()].unwrap())));
        let entry = b.finish("main", root);
        let moved = |alias: &Alias| {
            let (result, parameter) = (old.outputs()[alias.result], copies[old.parameters[alias.parameter].index()]?);
            let position = |ids: &[InstId], id| ids.iter().position(|&other| other == id);
            Some(Alias { result: position(results, result)?, parameter: position(&entry.parameters, parameter)? })
        };
        module.aliases = self.module.aliases.iter().filter_map(moved).collect();
        module.aliases.sort_by_key(|alias| alias.result);
        module.aliases.dedup_by_key(|alias| alias.result);
        module.entry = module.add(entry);
        remove_dead_code(&mut module);
        Self { module, arguments }
    }

    /// Each has fewer results or fewer instructions that compute.
    fn smaller(&self) -> impl Iterator<Item = Self> {
        let (entry, results) = (self.module.entry(), self.module.entry().outputs());
        let computed =
            move || entry.ids().filter(|&id| entry[id].shape.as_array().is_some() && !entry[id].operands.is_empty());
        let without_one = (0..results.len())
            .filter(|_| results.len() > 1)
            .map(move |dropped| self.cut(&[&results[..dropped], &results[dropped + 1..]].concat(), None));
        let ending_early = computed().filter(|id| !results.contains(id)).map(|id| self.cut(&[id], None));
        let starting_late =
            computed().rev().map(|id| self.cut(results, Some((id, self.cut(&[id], None).results().remove(0)))));
        without_one.chain(ending_early).chain(starting_late)
    }
}

pub fn shrink(mut case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    loop {
        let smaller = case.smaller().find(&fails);
        let Some(smaller) = smaller else { return case };
        case = smaller;
    }
}

#[test]
fn only_the_instruction_at_fault_is_left() {
    let has_sort = |case: &Case| case.module.entry().insts.iter().any(|inst| matches!(inst.op, Op::Sort { .. }));
    let is_long = |case: &Case| case.module.entry().insts.len() > 30;
    let case = (0..).map(super::generator::random_case).find(|case| has_sort(case) && is_long(case)).unwrap();
    let small = shrink(case, has_sort);
    crate::hlo::verify(&small.module).unwrap();
    let is_work = |op: &&Op| {
        !matches!(op, Op::Parameter(_) | Op::Constant(_) | Op::Iota { .. } | Op::Tuple | Op::GetTupleElement(_))
    };
    assert_eq!(small.module.entry().insts.iter().map(|inst| &inst.op).filter(is_work).count(), 1);
}
