//! Makes the graph of a module.

use super::{Block, Graph, Kind, Node, NodeId, Recipe, Value, ValueId};
use crate::array::{ArrayShape, Shape};
use crate::artifact::Tiling;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::sharding::{Annotations, AxisSet, Declared, ManualEdge, Mesh};
use crate::hlo::*;
use crate::passes::inline_calls::with_callers_line;
use crate::passes::partition::rule::{Role, Rule};
use crate::passes::partition::rules::{identity, rule_of};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;
use std::sync::Arc;

/// A longer chain of operations is computed once, like any other.
const DEEPEST_RECIPE: u8 = 8;

const CHECKED: &str = "annotations that the grid has checked";

impl<'m> Graph<'m> {
    pub fn of(module: &'m Module, grid: Grid) -> Result<Self, Diagnostic> {
        let mut annotations = Annotations::new(module).expect(CHECKED);
        let mut named = annotations.named_meshes();
        named.retain(|mesh| mesh.devices == grid.count() && !mesh.tiling.is_whole());
        let mesh = mesh_of(module, grid, &mut annotations, &named);
        let named_axes = named.iter().filter_map(|it| mesh.exact(&it.tiling, it.tiling.tiles.len()));
        let named_axes = named_axes.flat_map(|sharding| sharding.dims).collect();

        let mut reader = Reader { module, grid, annotations, mesh, values: Vec::new(), nodes: Vec::new() };
        let mut parameters = Vec::new();
        for &id in &module.entry().parameters {
            let inst = &module.entry()[id];
            let arrays = reader.fresh(&inst.shape, AxisSet::default());
            for (&value, declared) in arrays.iter().zip(reader.annotations.of(inst).expect(CHECKED)) {
                declared.inspect(|declared| reader.declare(value, declared));
            }
            parameters.extend(arrays);
        }
        let entry = reader.block(module.entry, parameters, &Context::default());
        for &Alias { result, parameter } in &module.aliases {
            let (from, to) = (entry.parameters[parameter], entry.results[result]);
            if reader.values[from.0].shape == reader.values[to.0].shape {
                let (computation, context) = (module.entry(), Context::default());
                reader.pass_on(Kind::Donation, &Instance::new(computation, computation.root, &context), from, to);
            }
        }
        let Reader { mesh, values, nodes, .. } = reader;
        let mut graph = Self { mesh, named_axes, values, nodes, entry };
        graph.spread_manual_axes();
        graph.check_foreign_edges().map(|()| graph)
    }

    /// GSPMD's form marks only a region's edges, so whatever is computed from a device's own array is its own too.
    fn spread_manual_axes(&mut self) {
        let mut is_changing = true;
        while std::mem::take(&mut is_changing) {
            for node in &self.nodes {
                let of =
                    |ids: &[ValueId]| ids.iter().fold(AxisSet::default(), |all, id| all | self.values[id.0].manual);
                let mut targets = node.results.clone();
                let axes = match &node.kind {
                    Kind::Operation | Kind::Constraint | Kind::Link => of(&node.operands),
                    &Kind::Edge { enters: true, manual, .. } => of(&node.operands) | manual,
                    &Kind::Edge { enters: false, manual, .. } => of(&node.operands) - manual,
                    // Devices that may part ways must not meet in a collective.
                    Kind::While { condition, .. } => of(&condition.results),
                    Kind::Conditional(branches) => {
                        targets.extend(branches.iter().flat_map(|branch| &branch.parameters));
                        of(&node.operands[..1])
                    }
                    Kind::OnOneDevice(_) | Kind::Donation | Kind::Barrier => continue,
                };
                for target in targets {
                    let manual = &mut self.values[target.0].manual;
                    is_changing |= !(axes - *manual).is_empty();
                    *manual = *manual | axes;
                }
            }
        }
        for Value { declared, manual, .. } in &mut self.values {
            for axes in declared.iter_mut().flat_map(|(sharding, _)| &mut sharding.dims) {
                axes.truncate(axes.iter().take_while(|&&axis| !manual.contains(axis)).count());
            }
        }
    }

    /// A foreign tiling is reached by moving tiles among all devices, which would mix up those of an outer region.
    fn check_foreign_edges(&self) -> Result<(), Diagnostic> {
        let is_nested = |node: &&Node| {
            matches!(node.kind, Kind::Edge { enters: true, foreign: Some(_), .. })
                && !self[node.operands[0]].manual.is_empty()
        };
        let Some(node) = self.nodes.iter().find(is_nested) else { return Ok(()) };
        let why =
            "it is a shard_map within another, on a mesh whose axes cut across those of the module's other meshes";
        Err(Diagnostic::about(node.inst.op.name(), &node.origin, &node.computation.name, why)
            .help("give them one mesh"))
    }
}

fn mesh_of<'m>(module: &'m Module, grid: Grid, annotations: &mut Annotations<'m>, named: &[Declared]) -> Mesh {
    let (mut needed, mut wished) = (Vec::new(), Vec::from_iter(named.iter().map(|mesh| mesh.tiling.clone())));
    let mut seen = FxHashSet::default();
    for computation in &module.computations {
        for inst in &computation.insts {
            let edge = ManualEdge::of(module, computation, inst).expect(CHECKED);
            needed.extend(edge.into_iter().flat_map(|edge| edge.tilings).filter(|it| seen.insert((true, it.clone()))));
            let declared = annotations.of(inst).expect(CHECKED).into_iter().flatten();
            wished.extend(declared.map(|it| it.tiling.clone()).filter(|it| seen.insert((false, it.clone()))));
        }
    }
    Mesh::fitting(grid.count(), &Vec::from_iter(&needed), &Vec::from_iter(&wished))
}

/// What a computation takes from the places that call it.
#[derive(Clone, Default)]
struct Context {
    /// The axes of the `shard_map`s whose body it is in.
    manual: AxisSet,
    line: Option<SourceLine>,
}

/// An instruction in one of the places where its computation is called.
struct Instance<'m> {
    computation: &'m Computation,
    inst: &'m Inst,
    origin: Arc<Origin>,
    manual: AxisSet,
}

impl<'m> Instance<'m> {
    fn new(computation: &'m Computation, id: InstId, context: &Context) -> Self {
        let inst = &computation[id];
        Self {
            computation,
            inst,
            origin: with_callers_line(&inst.origin, context.line.as_ref()),
            manual: context.manual,
        }
    }

    /// That of its callees.
    fn context(&self) -> Context {
        Context { manual: self.manual, line: self.origin.source_line.clone() }
    }
}

struct Reader<'m> {
    module: &'m Module,
    grid: Grid,
    annotations: Annotations<'m>,
    mesh: Mesh,
    values: Vec<Value<'m>>,
    nodes: Vec<Node<'m>>,
}

impl<'m> Reader<'m> {
    fn value(&mut self, shape: &'m ArrayShape, manual: AxisSet) -> ValueId {
        self.values.push(Value { shape, declared: None, manual, recipe: None, is_free: false, uses: 0 });
        ValueId(self.values.len() - 1)
    }

    fn fresh(&mut self, shape: &'m Shape, manual: AxisSet) -> Vec<ValueId> {
        shape.arrays().into_iter().map(|array| self.value(array, manual)).collect()
    }

    fn declare(&mut self, id: ValueId, declared: &Declared) {
        let value = &mut self.values[id.0];
        value.declared = Some((self.mesh.nearest(&declared.tiling, value.shape.rank()), declared.open.clone()));
    }

    fn node(
        &mut self,
        kind: Kind<'m>,
        instance: &Instance<'m>,
        operands: &[ValueId],
        results: &[ValueId],
        rule: Rule,
    ) -> NodeId {
        if !matches!(kind, Kind::Link | Kind::Donation) {
            operands.iter().for_each(|operand| self.values[operand.0].uses += 1);
        }
        let (computation, inst, origin) = (instance.computation, instance.inst, Arc::clone(&instance.origin));
        self.nodes.push(Node {
            kind,
            inst,
            computation,
            origin,
            operands: operands.into(),
            results: results.into(),
            rule,
        });
        self.nodes.len() - 1
    }

    fn pass_on(&mut self, kind: Kind<'m>, instance: &Instance<'m>, from: ValueId, to: ValueId) -> NodeId {
        self.node(kind, instance, &[from], &[to], identity(self.values[to.0].shape))
    }

    fn link(&mut self, instance: &Instance<'m>, from: &[ValueId], to: &[ValueId]) {
        from.iter().zip(to).for_each(|(&from, &to)| _ = self.pass_on(Kind::Link, instance, from, to));
    }

    fn block(&mut self, id: ComputationId, parameters: Vec<ValueId>, context: &Context) -> Block<'m> {
        let mut nodes = Vec::new();
        let results = self.inline(id, &parameters, context, &mut nodes);
        results.iter().for_each(|result| self.values[result.0].uses += 1);
        Block { computation: &self.module[id], parameters, nodes, results }
    }

    /// Adds a computation's nodes to those of a block, and gives the arrays of its root.
    fn inline(
        &mut self,
        id: ComputationId,
        arguments: &[ValueId],
        context: &Context,
        block: &mut Vec<NodeId>,
    ) -> Vec<ValueId> {
        let computation = &self.module[id];
        let mut arrays: Vec<Rc<[ValueId]>> = vec![Rc::default(); computation.insts.len()];
        let mut arguments = arguments.iter().copied();
        for &id in &computation.parameters {
            arrays[id.index()] = arguments.by_ref().take(computation[id].shape.arrays().len()).collect();
        }
        let bodies = self.manual_bodies(computation);
        // For each tuple, where each element's arrays start. Found once, as a loop's state may have thousands.
        let mut starts: FxHashMap<InstId, Vec<usize>> = FxHashMap::default();
        for (id, inst) in computation.iter() {
            let mut instance = Instance::new(computation, id, context);
            instance.manual = instance.manual | bodies.get(&id).copied().unwrap_or_default();
            let mut results = match inst.op {
                Op::Parameter(_) => arrays[id.index()].to_vec(),
                Op::GetTupleElement(position) => {
                    let tuple = inst.operands[0];
                    let starts = starts.entry(tuple).or_insert_with(|| element_starts(&computation[tuple].shape));
                    arrays[tuple.index()][starts[position]..starts[position + 1]].to_vec()
                }
                _ => {
                    let operands = inst.operands.iter().flat_map(|operand| arrays[operand.index()].iter().copied());
                    self.instruction(&instance, Vec::from_iter(operands), block)
                }
            };
            for (result, declared) in results.iter_mut().zip(self.annotations.of(inst).expect(CHECKED)) {
                let shape = self.values[result.0].shape;
                if let Some(declared) = declared.filter(|_| shape.rank() > 0) {
                    let constrained = self.value(shape, context.manual);
                    self.declare(constrained, &declared);
                    block.push(self.pass_on(Kind::Constraint, &instance, *result, constrained));
                    *result = constrained;
                }
            }
            arrays[id.index()] = results.into();
        }
        arrays[computation.root.index()].to_vec()
    }

    /// The calls that are the body of a `shard_map` in Shardy's form, with its manual axes.
    fn manual_bodies(&self, computation: &Computation) -> FxHashMap<InstId, AxisSet> {
        let body = |inst: &Inst| {
            let edge = ManualEdge::of(self.module, computation, inst).expect(CHECKED).filter(|edge| !edge.enters)?;
            let mut id = *inst.operands.first()?;
            if let Op::GetTupleElement(_) = computation[id].op {
                id = computation[id].operands[0];
            }
            matches!(computation[id].op, Op::Call(_)).then(|| (id, self.manual_axes(&edge)))
        };
        computation.insts.iter().filter_map(body).collect()
    }

    fn manual_axes(&self, edge: &ManualEdge) -> AxisSet {
        let is_expressed = edge.tilings.iter().all(|tiling| self.mesh.exact(tiling, tiling.tiles.len()).is_some());
        edge.manual_groups.as_ref().filter(|_| is_expressed).map_or(self.mesh.axes(), |it| self.mesh.spanned_by(it))
    }

    fn instruction(
        &mut self,
        instance: &Instance<'m>,
        operands: Vec<ValueId>,
        block: &mut Vec<NodeId>,
    ) -> Vec<ValueId> {
        let inst = instance.inst;
        let count = inst.shape.arrays().len();
        if let Some(edge) = ManualEdge::of(self.module, instance.computation, inst).expect(CHECKED) {
            let (results, manual) = (self.fresh(&inst.shape, instance.manual), self.manual_axes(&edge));
            for ((&operand, &result), tiling) in operands.iter().zip(&results).zip(&edge.tilings) {
                block.push(self.edge(instance, edge.enters, manual, tiling, [operand, result]));
            }
            return results;
        }
        match &inst.op {
            Op::Tuple | Op::AfterAll | Op::AddDependency | Op::Copy => return operands[..count].to_vec(),
            Op::CustomCall(spec) if classify(spec) == Ok(CustomCallKind::Annotation) && count <= operands.len() => {
                return operands[..count].to_vec();
            }
            op if let Some(callee) = op.called_body() => {
                return self.inline(callee, &operands, &instance.context(), block);
            }
            _ => {}
        }
        let results = self.fresh(&inst.shape, instance.manual | self.addressed_axes(instance));
        let kind = match &inst.op {
            &Op::While { condition, body, .. } => {
                self.link(instance, &operands, &results);
                let [condition, body] =
                    [condition, body].map(|id| self.block(id, results.clone(), &instance.context()));
                self.link(instance, &body.results, &results);
                Kind::While { condition, body }
            }
            Op::Conditional(branches) => {
                let mut arguments = &operands[1..];
                let branch = |&id: &ComputationId| {
                    let callee = &self.module[id];
                    let parameters = self.fresh(&callee[callee.parameters[0]].shape, instance.manual);
                    self.link(instance, arguments.split_off(..parameters.len()).expect("its arguments"), &parameters);
                    let block = self.block(id, parameters, &instance.context());
                    self.link(instance, &block.results, &results);
                    block
                };
                Kind::Conditional(branches.iter().map(branch).collect())
            }
            Op::OptimizationBarrier => {
                self.link(instance, &operands, &results);
                Kind::Barrier
            }
            _ => self.grid.caller(inst).map_or(Kind::Operation, Kind::OnOneDevice),
        };
        let rule = match kind {
            Kind::Operation | Kind::OnOneDevice(_) => {
                let shapes = Vec::from_iter(operands.iter().chain(&results).map(|id| self.values[id.0].shape));
                rule_of(self.module, &inst.op, &shapes, operands.len())
            }
            _ => Rule::default(),
        };
        let node = self.node(kind, instance, &operands, &results, rule);
        if !self.add_recipe(node) {
            block.push(node);
        }
        results
    }

    /// The axes along which an instruction's own result differs between devices.
    fn addressed_axes(&self, instance: &Instance) -> AxisSet {
        match &instance.inst.op {
            Op::Collective(spec) => self.mesh.spanned_by(&self.grid.groups(spec).expect(CHECKED)),
            // In a `shard_map`, JAX takes of the device's number only its place along the manual axes.
            op if op.addresses_devices() && instance.manual.is_empty() => self.mesh.axes(),
            _ => AxisSet::default(),
        }
    }

    /// Each dimension of the global array is its manual axes, and then the dimension of the region's array.
    fn edge(
        &mut self,
        instance: &Instance<'m>,
        enters: bool,
        manual: AxisSet,
        tiling: &Tiling,
        ends: [ValueId; 2],
    ) -> NodeId {
        let (outer, inner) = if enters { (0, 1) } else { (1, 0) };
        let tile = self.values[ends[inner].0].shape;
        let (sharding, mut rule) = (self.mesh.nearest(tiling, tile.rank()), Rule::new([tile.rank(); 2]));
        let foreign = self.mesh.exact(tiling, tile.rank()).is_none().then(|| tiling.clone());
        for (dim, axes) in sharding.dims.into_iter().enumerate().filter(|_| tile.dynamic_dims.is_empty()) {
            rule.add_even(self.mesh.size(&axes), Role::Manual(axes), [(outer, dim)]);
            rule.add_even(tile.dims[dim], Role::Parallel, [(outer, dim), (inner, dim)]);
        }
        self.node(Kind::Edge { enters, manual, foreign }, instance, &ends[..1], &ends[1..], rule)
    }

    /// Leaves a cheap operation to be made where it is used. Says whether it has.
    fn add_recipe(&mut self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let (Kind::Operation, &[result]) = (&node.kind, &node.results[..]) else { return false };
        let operands = || node.operands.iter().map(|operand| &self.values[operand.0]);
        let is_free = operands().all(|operand| operand.is_free || operand.shape.rank() == 0);
        let is_cheap = match node.inst.op {
            Op::Constant(_) => {
                self.values[result.0].is_free = true;
                return false;
            }
            Op::Broadcast { .. } | Op::Iota { .. } => true,
            ops!(Elementwise) | Op::Reshape | Op::Transpose { .. } => is_free,
            _ => false,
        };
        let depth = operands().filter_map(|operand| operand.recipe).map(|recipe| recipe.depth + 1).max().unwrap_or(0);
        let value = &mut self.values[result.0];
        if is_cheap && depth < DEEPEST_RECIPE && value.shape.rank() > 0 {
            (value.recipe, value.is_free) = (Some(Recipe { node: id, depth }), is_free);
        }
        value.recipe.is_some()
    }
}

/// How many arrays come before each element of a tuple, and last how many it has.
fn element_starts(tuple: &Shape) -> Vec<usize> {
    let Shape::Tuple(elements) = tuple else { unreachable!("a verified operand") };
    let mut starts = vec![0];
    elements.iter().for_each(|element| starts.push(starts[starts.len() - 1] + element.arrays().len()));
    starts
}
