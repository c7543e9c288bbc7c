//! Moves a GPU thread's loads ahead of its other work, so that it waits for memory once and not for each in turn.
//!
//! ptxas does so only within straight code, and a barrier, a division's slow path or a store that may alias stops it.

use super::*;
use rustc_hash::FxHashSet;

impl Builder {
    /// Of the statements that `build` adds at this depth, the loads of read-only arguments come first, with the
    /// arithmetic for their addresses. Each holds its registers for longer, so there must be room for all.
    pub fn with_early_loads<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let depth = self.depth();
        let start = self.scopes[depth].statements.len();
        let built = build(self);
        let statements = self.scopes[depth].statements.split_off(start);
        let early = self.early_values(&statements);
        let (first, rest): (Vec<_>, Vec<_>) =
            statements.into_iter().partition(|it| matches!(it, Statement::Let(value) if early.contains(value)));
        self.scopes[depth].statements.extend(first.into_iter().chain(rest));
        built
    }

    /// The loads among `statements` that can come before the others, and what they need.
    fn early_values(&self, statements: &[Statement]) -> FxHashSet<Value> {
        let (mut pinned, mut movable) = (FxHashSet::default(), Vec::new());
        for statement in statements {
            match statement {
                &Statement::Let(value) => {
                    let is_free = self.node(value).operands().iter().all(|operand| !pinned.contains(operand));
                    if is_free && self.can_move(value) { movable.push(value) } else { pinned.extend([value]) }
                }
                Statement::Loop(looped) => pinned.extend(&looped.results),
                Statement::If { results, .. } => pinned.extend(results),
                _ => {}
            }
        }
        let mut early = FxHashSet::default();
        for value in movable.into_iter().rev() {
            if matches!(self.node(value), Node::Load { .. }) || early.contains(&value) {
                early.extend(self.node(value).operands().into_iter().chain([value]));
            }
        }
        early
    }

    fn can_move(&self, value: Value) -> bool {
        match *self.node(value) {
            Node::Load { buffer, .. } => match self.describe(buffer).storage {
                Storage::Argument(number) => !self.kernel.arguments[number].written,
                Storage::Workspace(_) | Storage::Variable => false,
            },
            Node::Coordinate(_) | Node::Binary(..) | Node::Cast(..) | Node::Compare(..) | Node::Select(..) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifact::Architecture;
    use crate::machine::Machine;

    #[test]
    fn only_loads_that_nothing_before_them_can_change_pass_a_barrier() {
        let mut b = Builder::new(Machine::for_gpu(Architecture::DEFAULT, true));
        let [input, output] =
            [false, true].map(|written| b.argument(Prim::I32, 64, Access { written, may_alias: false }));
        let loads = b.with_early_loads(|b| {
            b.barrier();
            let thread = b.threads(32);
            let written = b.load(output, &thread);
            let indirect = b.as_index(written, 0, 63);
            [written, b.load(input, &indirect), b.load(input, &(thread * 2 + 1))]
        });
        let statements = b.finish().body.statements;
        let place = |wanted: Statement| statements.iter().position(|statement| *statement == wanted).unwrap();
        assert_eq!(loads.map(|load| place(Statement::Let(load)) < place(Statement::Barrier)), [false, false, true]);
    }
}
