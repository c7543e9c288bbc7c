//! Writes the steps of each computation, once it is scheduled and its buffers are assigned.

mod constants;
mod control_flow;
mod copies;
mod exchange;
mod kernels;

use super::arena::Arena;
use super::assignment::{Input, assign_buffers};
use super::audit::Claim;
use super::graph::{ArrayId, Graph, Node, NodeKind};
use super::host_call::host_step;
use super::latency_hiding::{cycles, hide_latency, split_exchanges};
use super::schedule::schedule;
use super::waves::gather_waves;
use super::work::{copies_site, instruction_site};
use super::{LoweredFusions, profile};
use crate::array::ArrayShape;
use crate::artifact::{Site, Slice, Space, Step};
use crate::hlo::{Computation, ComputationId, Effects, Module, Op, ops};
use crate::kernel::Kernel;
use crate::options::Flags;
use constants::ConstantPool;
use copies::{copy, parallel_copy};
use exchange::Exchanges;
use kernels::KernelTable;
use rustc_hash::FxHashMap;

/// What the routines of one program share.
#[derive(Default)]
pub struct Pools<'a> {
    kernels: KernelTable<'a>,
    constants: ConstantPool<'a>,
}

impl Pools<'_> {
    /// The kernels, and the bytes of the constants.
    pub fn finish(self) -> (Vec<(String, Kernel)>, Vec<u8>) {
        (self.kernels.kernels, self.constants.bytes)
    }
}

/// A whole routine whose arena is not yet packed.
pub struct Draft {
    pub steps: Vec<Step>,
    pub claim: Claim,
    pub arena: Arena,
}

impl Draft {
    /// `sites` is as for [`plan`](super::plan).
    pub fn of<'a>(
        module: &'a Module,
        lowered: &'a LoweredFusions,
        flags: &'a Flags,
        pools: &mut Pools<'a>,
        sites: Option<&mut Vec<Site>>,
    ) -> Self {
        let (arena, effects, Pools { kernels, constants }) = (Arena::default(), Effects::of(module), pools);
        let mut planner =
            Planner { module, lowered, flags, effects, arena, kernels, constants, exchange_count: 0, sites };
        let Block { steps, claim } = planner.entry();
        Self { steps, claim, arena: planner.arena }
    }
}

/// What the computations of one routine share.
struct Planner<'a, 'p> {
    module: &'a Module,
    lowered: &'a LoweredFusions,
    flags: &'a Flags,
    effects: Effects,
    arena: Arena,
    kernels: &'p mut KernelTable<'a>,
    constants: &'p mut ConstantPool<'a>,
    exchange_count: u64,
    sites: Option<&'p mut Vec<Site>>,
}

/// The steps of one computation, and what the audit is told about them.
struct Block {
    steps: Vec<Step>,
    claim: Claim,
}

/// A computation with its schedule and its buffer assignment.
struct Assigned<'a> {
    computation: &'a Computation,
    graph: Graph,
    /// By array.
    slices: Vec<Slice>,
}

impl Assigned<'_> {
    fn slices_of(&self, arrays: &[ArrayId]) -> Vec<Slice> {
        arrays.iter().map(|&array| self.slices[array]).collect()
    }
}

impl<'a> Planner<'a, '_> {
    fn entry(&mut self) -> Block {
        let entry = self.module.entry();
        let whole = |space, shape: &ArrayShape| Slice { space, offset: 0, bytes: shape.byte_size() as u64 };
        let results = entry.result_shape().arrays().into_iter().enumerate();
        let results: Vec<Slice> = results.map(|(number, shape)| whole(Space::Result(number), shape)).collect();
        let parameters = entry.parameter_shapes().enumerate();
        let mut parameters: Vec<Input> = parameters
            .map(|(number, shape)| Input::read_only(whole(Space::Parameter(number), shape.array())))
            .collect();

        // A donated parameter lives in its result's memory. The copy does nothing if the caller has put it there.
        let mut steps = Vec::new();
        for alias in &self.module.aliases {
            copy(&mut steps, parameters[alias.parameter].slice, results[alias.result]);
            parameters[alias.parameter] = Input { slice: results[alias.result], is_writable: true };
        }
        let body = self.computation(self.module.entry, &parameters, &results);
        steps.extend(body.steps);
        Block { steps, claim: body.claim }
    }

    /// The steps that leave a computation's outputs at `destinations`. A parameter that lies at a destination must be
    /// writable, unless it is that output itself.
    fn computation(&mut self, id: ComputationId, parameters: &[Input], destinations: &[Slice]) -> Block {
        let assigned = self.schedule_and_assign(&self.module[id], parameters, destinations);
        let Assigned { computation, graph, .. } = &assigned;
        let claim = Claim {
            order: graph.nodes.iter().filter(|node| node.kind != NodeKind::ExchangeEnd).map(|node| node.inst).collect(),
            parameters: parameters.iter().map(|input| input.slice).collect(),
            results: destinations.to_vec(),
            callees: Vec::new(),
        };
        let (mut block, mut exchanges) = (Block { steps: Vec::new(), claim }, Exchanges::default());
        for (position, node) in graph.nodes.iter().enumerate() {
            self.mark(&mut block.steps, |module| instruction_site(module, &computation[node.inst]));
            match node.kind {
                NodeKind::Plain | NodeKind::Conditional => self.instruction(&mut block, &assigned, node),
                NodeKind::ExchangeStart => block.steps.push(self.start_exchange(&mut exchanges, &assigned, position)),
                NodeKind::ExchangeEnd => exchanges.end(&mut block.steps, &assigned, node),
            }
            // The kernels of a wave run together, so none may take the memory that another has finished with.
            if node.wave.is_some() && graph.nodes.get(position + 1).is_none_or(|next| next.wave != node.wave) {
                let wave = graph.nodes[..position].iter().rev().take_while(|earlier| earlier.wave == node.wave);
                let arrays = wave.flat_map(|node| node.reads.iter().chain(&node.writes));
                block.steps.extend(arrays.map(|&array| Arena::keep_alive(assigned.slices[array])));
            }
        }

        let outputs = assigned.slices_of(&graph.outputs);
        let misplaced = outputs.iter().zip(destinations).filter(|(output, destination)| output != destination);
        if let bytes @ 1.. = misplaced.map(|(output, _)| output.bytes).sum::<u64>() {
            self.mark(&mut block.steps, |_| copies_site(computation, bytes));
        }
        parallel_copy(&mut block.steps, &outputs, destinations, &mut self.arena);
        block
    }

    fn schedule_and_assign(
        &mut self,
        computation: &'a Computation,
        parameters: &[Input],
        destinations: &[Slice],
    ) -> Assigned<'a> {
        let parameter_slices: Vec<Slice> = parameters.iter().map(|input| input.slice).collect();
        let mut graph = Graph::of(self.module, computation, self.lowered, &parameter_slices);
        let mut inputs: FxHashMap<ArrayId, Input> =
            graph.parameters.iter().copied().zip(parameters.iter().copied()).collect();
        let writable: FxHashMap<Slice, ArrayId> =
            inputs.iter().filter(|(_, input)| input.is_writable).map(|(&array, input)| (input.slice, array)).collect();
        for (id, inst) in computation.iter() {
            if let Op::Constant(array) = &inst.op {
                inputs.insert(graph.arrays[id.index()][0], Input::read_only(self.constants.slice_of(array)));
            }
        }

        let op = |node: &Node| &computation[node.inst].op;
        let overwritten: Vec<Option<ArrayId>> = destinations.iter().map(|slice| writable.get(slice).copied()).collect();
        schedule(&mut graph, &overwritten, |node| self.effects.has(op(node)));
        if self.flags.xla_gpu_experimental_share_launches {
            let is_small = |node: &Node| matches!(op(node), Op::Fusion(spec) if self.lowered[&**spec].is_small);
            gather_waves(&mut graph, &overwritten, is_small);
        }
        split_exchanges(&mut graph);
        let has_exchange = graph.nodes.iter().any(|node| node.kind == NodeKind::ExchangeStart);
        if has_exchange && self.flags.xla_gpu_enable_latency_hiding_scheduler {
            // Collectives may take any order, as it is the same on every device.
            let is_collective = |node: &Node| matches!(op(node), Op::Exchange(spec) if spec.channel.is_none());
            let time = |node: &Node| {
                let Site { flops, bytes, .. } = instruction_site(self.module, &computation[node.inst]);
                cycles(flops, bytes)
            };
            hide_latency(&mut graph, |node| self.effects.has(op(node)) && !is_collective(node), time);
        }

        let slices = assign_buffers(computation, &graph, &inputs, destinations, &mut self.arena);
        Assigned { computation, graph, slices }
    }

    /// Adds a profile's mark, if one was asked for.
    fn mark(&mut self, steps: &mut Vec<Step>, site: impl FnOnce(&Module) -> Site) {
        if let Some(sites) = &mut self.sites {
            steps.push(profile::mark(sites, site(self.module)));
        }
    }

    fn instruction(&mut self, block: &mut Block, assigned: &Assigned, node: &Node) {
        let inst = &assigned.computation[node.inst];
        let (mut reads, writes) = (assigned.slices_of(&node.reads), assigned.slices_of(&node.writes));
        if node.kind != NodeKind::Conditional {
            for update in &node.updates {
                let written = assigned.slices[update.written];
                copy(&mut block.steps, reads[update.operand], written);
                reads[update.operand] = written;
            }
        }
        match &inst.op {
            Op::Fusion(spec) => self.launch(&mut block.steps, spec, &reads, &writes),
            &Op::While { condition, body, trip_count } => {
                let state = control_flow::loop_state(node, &reads);
                match trip_count {
                    Some(count) => self.counted_loop(block, count, body, &state),
                    None => self.while_loop(block, condition, body, &state),
                }
            }
            Op::Conditional(branches) => self.conditional(block, assigned, node, branches),
            ops!(HostCall) => block.steps.push(host_step(assigned.computation, inst, &reads, &writes)),
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Tuple
            | Op::GetTupleElement(_)
            | Op::AfterAll
            | ops!(InKernel | Removed) => {
                unreachable!("{} is no node of a graph", inst.op.name())
            }
        }
        // An instruction may be many steps, which mention some of its arrays only early, or never.
        block.steps.extend(reads.into_iter().chain(writes).map(Arena::keep_alive));
    }
}
