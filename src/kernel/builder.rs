//! Places values in a kernel: once each, and as far out of loops as their operands allow.

use super::*;
use crate::machine::Machine;
use rustc_hash::FxHashMap;

/// A block that is still being filled.
pub(super) struct Scope {
    id: u32,
    pub(super) statements: Vec<Statement>,
    /// The depth of the innermost branch round this scope. Nothing is hoisted out of a branch.
    floor: usize,
}

#[derive(Clone, Copy)]
struct Home {
    depth: usize,
    scope: u32,
}

pub struct Builder {
    pub machine: Machine,
    pub(super) kernel: Kernel,
    pub(super) scopes: Vec<Scope>,
    /// Where in the workspace the next local buffer starts.
    pub(super) locals_end: u64,
    /// See [`Self::stop_unless`]: each condition, and how many statements come before it.
    pub(super) guards: Vec<(Value, usize)>,
    /// What [`Self::patch_rare_lanes`] gave for a mask and the usual values.
    pub(super) patched: FxHashMap<(Value, Vec<Value>), Vec<Value>>,
    scope_count: u32,
    homes: Vec<Home>,
    known: FxHashMap<(Node, Type), Value>,
}

impl Builder {
    pub fn new(machine: Machine) -> Self {
        let kernel = Kernel {
            arguments: Vec::new(),
            tensor_maps: Vec::new(),
            buffers: Vec::new(),
            values: Vec::new(),
            body: Block::default(),
            callees: Vec::new(),
            tasks: 1,
            finer_divisions: Vec::new(),
            threads: 1,
            workspace_bytes: 0,
            work_varies: false,
        };
        let scopes = vec![Scope { id: 0, statements: Vec::new(), floor: 0 }];
        Self {
            machine,
            kernel,
            scopes,
            locals_end: 0,
            guards: Vec::new(),
            patched: FxHashMap::default(),
            scope_count: 1,
            homes: Vec::new(),
            known: FxHashMap::default(),
        }
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.close_scope(Vec::new());
        for (condition, before) in self.guards.into_iter().rev() {
            let then = Block { statements: self.kernel.body.statements.split_off(before), yields: Vec::new() };
            let (otherwise, results) = (Block::default(), Vec::new());
            let guarded = Statement::If { condition, is_rare: false, then, otherwise, results };
            self.kernel.body.statements.push(guarded);
        }
        self.kernel
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.kernel.values[value.index()].1
    }

    pub fn prim(&self, value: Value) -> Prim {
        self.type_of(value).prim
    }

    pub fn lanes(&self, value: Value) -> u32 {
        self.type_of(value).lanes
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.kernel.values[value.index()].0
    }

    /// How many loops and branches enclose the next statement.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(super) fn depth_of(&self, value: Value) -> usize {
        self.homes[value.index()].depth
    }

    /// The outermost depth at which something that depends only on `values` can be computed.
    pub fn outermost_depth(&self, values: impl IntoIterator<Item = Value>) -> usize {
        values.into_iter().map(|value| self.depth_of(value)).fold(self.scopes[self.depth()].floor, usize::max)
    }

    /// Whether the next statement may use `value`.
    pub fn is_visible(&self, value: Value) -> bool {
        let home = self.homes[value.index()];
        self.scopes.get(home.depth).is_some_and(|scope| scope.id == home.scope)
    }

    /// A value with no use but to tell, by being visible, that the statements so far have run.
    pub fn mark(&mut self) -> Value {
        self.fresh(Node::Bound, Type { prim: Prim::I1, lanes: 1 }, self.depth())
    }

    /// Builds at an enclosing depth, ahead of the loops that are open within it.
    pub fn at_depth<T>(&mut self, depth: usize, build: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.scopes.split_off(depth + 1);
        let built = build(self);
        self.scopes.extend(inner);
        built
    }

    /// A value that depends on its operands alone.
    pub(super) fn pure(&mut self, node: Node, ty: Type) -> Value {
        let depth = match node {
            Node::Constant(_) | Node::Constants(_) => 0,
            _ => self.outermost_depth(node.operands()),
        };
        self.shared(node, ty, depth)
    }

    /// A value at `depth`, unless an equal one is visible already.
    pub(super) fn shared(&mut self, node: Node, ty: Type, depth: usize) -> Value {
        let key = (node, ty);
        if let Some(&value) = self.known.get(&key).filter(|&&value| self.is_visible(value)) {
            return value;
        }
        let value = self.fresh(key.0.clone(), ty, depth);
        self.known.insert(key, value);
        value
    }

    pub(super) fn fresh(&mut self, node: Node, ty: Type, depth: usize) -> Value {
        let value = Value(self.kernel.values.len() as u32);
        if !matches!(node, Node::Constant(_) | Node::Constants(_) | Node::Bound) {
            self.scopes[depth].statements.push(Statement::Let(value));
        }
        self.kernel.values.push((node, ty));
        self.homes.push(Home { depth, scope: self.scopes[depth].id });
        value
    }

    pub(super) fn push(&mut self, statement: Statement) {
        let depth = self.depth();
        self.scopes[depth].statements.push(statement);
    }

    pub(super) fn open_scope(&mut self, is_branch: bool) {
        let floor = if is_branch { self.scopes.len() } else { self.scopes[self.depth()].floor };
        self.scopes.push(Scope { id: self.scope_count, statements: Vec::new(), floor });
        self.scope_count += 1;
    }

    pub(super) fn close_scope(&mut self, yields: Vec<Value>) -> Block {
        Block { statements: self.scopes.pop().expect("an open scope").statements, yields }
    }
}
