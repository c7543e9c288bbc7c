//! What a finished kernel holds.

use super::*;

impl Block {
    /// Its statements, and all within them.
    pub fn all_statements(&self) -> Vec<&Statement> {
        self.statements.iter().flat_map(Statement::all_statements).collect()
    }
}

impl Statement {
    /// Itself, and all within it.
    pub fn all_statements(&self) -> Vec<&Self> {
        let (mut statements, mut pending) = (Vec::new(), vec![self]);
        while let Some(statement) = pending.pop() {
            statements.push(statement);
            match statement {
                Self::Loop(looped) => pending.extend(&looped.body.statements),
                Self::If { then, otherwise, .. } => pending.extend(then.statements.iter().chain(&otherwise.statements)),
                _ => {}
            }
        }
        statements
    }
}

impl Kernel {
    /// Whether it or a callee has one.
    pub fn has_barrier(&self) -> bool {
        self.body.all_statements().contains(&&Statement::Barrier) || self.callees.iter().any(Self::has_barrier)
    }

    /// Whether it or a callee calls libm or libdevice.
    pub fn calls_library(&self) -> bool {
        self.values.iter().any(|(node, _)| matches!(node, Node::Library(..)))
            || self.callees.iter().any(Self::calls_library)
    }

    /// For each argument, whether the kernel itself loads from it.
    pub fn loaded_arguments(&self) -> Vec<bool> {
        let mut is_loaded = vec![false; self.arguments.len()];
        for (node, _) in &self.values {
            if let Node::Load { buffer, .. } = node
                && let Storage::Argument(number) = self.buffers[buffer.0 as usize].storage
            {
                is_loaded[number] = true;
            }
        }
        is_loaded
    }
}
