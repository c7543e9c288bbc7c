//! A rough count of the cycles that a kernel takes, to choose between schedules.
//!
//! Each statement costs some number of simple instructions. The numbers are round guesses from the usual throughputs
//! of x86 cores, and they know nothing of caches.

use super::*;
use crate::machine::Machine;

impl Kernel {
    /// Summed over all tasks.
    pub fn cycles(&self, machine: &Machine) -> f64 {
        self.block_cost(&self.body, machine) * self.tasks as f64 / machine.issue_width
    }

    fn block_cost(&self, block: &Block, machine: &Machine) -> f64 {
        let cost = |statement: &Statement| match statement {
            Statement::Let(value) => self.value_cost(*value, machine),
            Statement::Store { value, .. } => 2.0 * self.registers(*value, machine),
            Statement::Prefetch { .. } | Statement::Barrier | Statement::AsyncCopy(_) | Statement::Hopper(_) => 1.0,
            Statement::Call(call) => {
                let callee = &self.callees[call.callee];
                callee.block_cost(&callee.body, machine)
            }
            Statement::Loop(looped) => {
                // A carried value waits for the trip before, however little else there is to do.
                let latency = if looped.carried.is_empty() { 0.0 } else { 3.0 * machine.issue_width };
                4.0 + looped.trips as f64 * (1.0 + self.block_cost(&looped.body, machine)).max(latency)
            }
            Statement::If { is_rare: true, otherwise, .. } => 2.0 + self.block_cost(otherwise, machine),
            Statement::If { then, otherwise, .. } => {
                2.0 + self.block_cost(then, machine).max(self.block_cost(otherwise, machine))
            }
        };
        block.statements.iter().map(cost).sum()
    }

    fn value_cost(&self, value: Value, machine: &Machine) -> f64 {
        let (node, ty) = &self.values[value.index()];
        let registers = self.registers(value, machine);
        match node {
            Node::FirstLane(_) => 0.0,
            // A splat of that is part of the instruction that reads it.
            Node::Shuffle(source, ..) if matches!(self.values[source.index()].0, Node::FirstLane(_)) => 0.0,
            Node::Library(..) => 80.0,
            Node::Vector(scalars) => scalars.len() as f64,
            Node::Load { mask: Some(_), .. } if ty.prim.bytes() < 4 => 3.0 * f64::from(ty.lanes),
            Node::Load { mask: Some(_), .. } => 3.0 * registers,
            Node::Load { .. } => 1.5 * (registers + f64::from(ty.lanes.count_ones() - 1)),
            Node::Shuffle(source, ..) => 2.0 * registers.max(self.registers(*source, machine)),
            Node::Unary(Unary::Sqrt, _) => 12.0 * registers,
            Node::Binary(Binary::Div | Binary::UDiv | Binary::Rem | Binary::URem, ..) => 7.0 * registers,
            // Scalar index arithmetic mostly folds into addresses.
            Node::Binary(Binary::Add | Binary::Mul, ..) if *ty == (Type { prim: Prim::I64, lanes: 1 }) => 0.25,
            _ => registers,
        }
    }

    fn registers(&self, value: Value, machine: &Machine) -> f64 {
        let ty = self.values[value.index()].1;
        let bytes = if ty.prim == Prim::I1 { 4 } else { ty.prim.bytes() };
        f64::from((ty.lanes * bytes).div_ceil(machine.vector_bytes))
    }
}
