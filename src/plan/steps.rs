//! Writes the steps of each computation, with the record of reads and writes that the audit replays.

use super::Program;
use super::arena::Arena;
use super::audit::{Event, Tag, audit};
use super::chains::{Binding, place_arrays};
use super::graph::{ArrayId, Graph, Half, Node};
use super::host_call::host_step;
use super::order::order;
use super::survey::kernel_work;
use super::{exchange, overlap, profile};
use crate::array::Array;
use crate::artifact::{Matmul, Site, Slice, Space, Step};
use crate::hlo::{BlockLoop, Computation, ComputationId, Effects, FusionSpec, Grid, Inst, InstId, Module, Op};
use crate::kernel::Kernel;
use crate::lower::{Argument, LibraryCall, Lowered};
use crate::options::Flags;
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Planner<'a> {
    module: &'a Module,
    lowered: &'a FxHashMap<FusionSpec, Lowered>,
    flags: &'a Flags,
    effects: Effects,
    arena: Arena,
    kernels: Vec<(String, Kernel)>,
    kernel_numbers: FxHashMap<&'a Kernel, usize>,
    constants: Vec<u8>,
    constant_bindings: FxHashMap<&'a Array, Binding>,
    events: Vec<Event>,
    tag_count: usize,
    sites: Option<&'a mut Vec<Site>>,
    exchange_count: u64,
}

/// An exchange that has started.
struct InFlight {
    id: u64,
    /// What must be as the start left it.
    held: Vec<Binding>,
    received: Vec<Binding>,
}

impl<'a> Planner<'a> {
    pub fn new(
        module: &'a Module,
        lowered: &'a FxHashMap<FusionSpec, Lowered>,
        flags: &'a Flags,
        effects: Effects,
        sites: Option<&'a mut Vec<Site>>,
    ) -> Self {
        Self {
            module,
            lowered,
            flags,
            effects,
            arena: Arena::default(),
            kernels: Vec::new(),
            kernel_numbers: FxHashMap::default(),
            constants: Vec::new(),
            constant_bindings: FxHashMap::default(),
            events: Vec::new(),
            tag_count: 0,
            sites,
            exchange_count: 0,
        }
    }

    pub fn finish(self, mut steps: Vec<Step>) -> Result<Program> {
        let (offsets, scratch_bytes) = self.arena.pack(&mut steps);
        audit(&self.events, &offsets)?;
        let work = kernel_work(self.module).into_values().collect();
        let devices = Grid::declared(self.module).count();
        Ok(Program { kernels: self.kernels, steps, constants: self.constants, scratch_bytes, work, devices })
    }

    pub fn into_arena(self) -> Arena {
        self.arena
    }

    fn tag(&mut self) -> Tag {
        self.tag_count += 1;
        Tag(self.tag_count)
    }

    /// Memory whose contents come from outside the program.
    pub fn bind(&mut self, slice: Slice) -> Binding {
        let tag = self.tag();
        self.events.push(Event::Write(slice, tag));
        Binding { slice, tag, is_writable: false }
    }

    fn constant(&mut self, array: &'a Array) -> Binding {
        if let Some(&binding) = self.constant_bindings.get(array) {
            return binding;
        }
        let offset = self.constants.len().next_multiple_of(if array.bytes().len() < 64 { 16 } else { 64 });
        self.constants.resize(offset, 0);
        self.constants.extend_from_slice(array.bytes());
        let binding =
            self.bind(Slice { space: Space::Constants, offset: offset as u64, bytes: array.bytes().len() as u64 });
        self.constant_bindings.insert(array, binding);
        binding
    }

    pub fn copy(&mut self, steps: &mut Vec<Step>, from: Slice, to: Slice) {
        if from != to && to.bytes > 0 {
            self.events.push(Event::Copy { from, to });
            steps.push(Step::Copy { from, to });
        }
    }

    fn expect(&mut self, bindings: impl IntoIterator<Item = Binding>) {
        self.events.extend(bindings.into_iter().map(|binding| Event::Read(binding.slice, binding.tag)));
    }

    fn define(&mut self, bindings: impl IntoIterator<Item = Binding>) {
        self.events.extend(bindings.into_iter().map(|binding| Event::Write(binding.slice, binding.tag)));
    }

    /// The steps that leave a computation's outputs at `targets`. A parameter at a target must be writable, or that output.
    pub fn computation(&mut self, id: ComputationId, parameters: &[Binding], targets: &[Slice]) -> Vec<Step> {
        let computation = &self.module[id];
        let tags: Vec<Tag> = parameters.iter().map(|binding| binding.tag).collect();
        let mut graph = Graph::of(self.module, computation, self.lowered, &tags);
        let mut bound: FxHashMap<ArrayId, Binding> =
            graph.parameters.iter().copied().zip(parameters.iter().copied()).collect();
        let writable: FxHashMap<Slice, ArrayId> = bound
            .iter()
            .filter(|(_, binding)| binding.is_writable)
            .map(|(&array, binding)| (binding.slice, array))
            .collect();
        for (id, inst) in computation.iter() {
            if let Op::Constant(array) = &inst.op {
                bound.insert(graph.arrays[id.index()][0], self.constant(array));
            }
        }
        let replaced: Vec<Option<ArrayId>> = targets.iter().map(|target| writable.get(target).copied()).collect();
        order(&mut graph, &replaced, |node| self.effects.has(&computation[node.inst].op));
        self.part_exchanges(computation, &mut graph);
        let places = place_arrays(&graph, &bound, targets, &mut self.arena);
        let binding = |(array, slice)| Binding {
            slice,
            tag: bound.get(&array).map_or_else(|| self.tag(), |binding| binding.tag),
            is_writable: false,
        };
        let arrays: Vec<Binding> = places.into_iter().enumerate().map(binding).collect();

        let (mut steps, mut in_flight) = (Vec::new(), FxHashMap::default());
        for (position, node) in graph.nodes.iter().enumerate() {
            if let Some(sites) = &mut self.sites {
                steps.push(profile::mark(sites, profile::instruction_site(self.module, &computation[node.inst])));
            }
            match node.half {
                None => self.node(&mut steps, computation, &graph, node, &arrays),
                Some(Half::Start) => {
                    let overlaps = graph.nodes[position + 1].inst != node.inst;
                    in_flight.insert(node.inst, self.start_exchange(&mut steps, computation, node, &arrays, overlaps));
                }
                Some(Half::End) => self.end_exchange(&mut steps, in_flight.remove(&node.inst).expect("its start")),
            }
        }
        let outputs: Vec<Binding> = graph.outputs.iter().map(|&output| arrays[output]).collect();
        if let Some(sites) = &mut self.sites {
            let moved = outputs.iter().zip(targets).filter(|&(output, target)| output.slice != *target);
            if let bytes @ 1.. = moved.map(|(_, target)| target.bytes).sum::<u64>() {
                steps.push(profile::mark(sites, profile::copies_site(computation, bytes)));
            }
        }
        self.move_all(&mut steps, outputs.iter().map(|output| output.slice).zip(targets.iter().copied()).collect());
        self.expect(outputs.iter().zip(targets).map(|(output, &slice)| Binding { slice, ..*output }));
        steps
    }

    fn part_exchanges(&self, computation: &Computation, graph: &mut Graph) {
        let op = |node: &Node| &computation[node.inst].op;
        overlap::part_exchanges(graph, |node| matches!(op(node), Op::Exchange(_)));
        if self.flags.xla_gpu_enable_latency_hiding_scheduler && graph.nodes.iter().any(|node| node.half.is_some()) {
            // Collectives may take any order, as it is the same on every device.
            let is_collective = |node: &Node| matches!(op(node), Op::Exchange(spec) if spec.channel.is_none());
            let cycles = |node: &Node| {
                let Site { flops, bytes, .. } = profile::instruction_site(self.module, &computation[node.inst]);
                overlap::cycles(flops, bytes)
            };
            overlap::hide_latency(graph, |node| self.effects.has(op(node)) && !is_collective(node), cycles);
        }
    }

    fn start_exchange(
        &mut self,
        steps: &mut Vec<Step>,
        computation: &Computation,
        node: &Node,
        arrays: &[Binding],
        overlaps: bool,
    ) -> InFlight {
        let inst = &computation[node.inst];
        let Op::Exchange(spec) = &inst.op else { unreachable!("only exchanges are parted") };
        let [sent, received] =
            [&node.reads, &node.writes].map(|ids| ids.iter().map(|&array| arrays[array]).collect::<Vec<_>>());
        let (id, slices) =
            (self.exchange_count, [&sent, &received].map(|all| all.iter().map(|array| array.slice).collect()));
        self.exchange_count += 1;
        let exchange = exchange::describe(computation, inst, spec, slices, id, overlaps, &mut self.arena);
        // Until the end its results hold something else, so that the audit catches a read of them.
        let partial: Vec<Binding> = received.iter().map(|&array| Binding { tag: self.tag(), ..array }).collect();
        self.define(partial.iter().copied());
        self.events.push(Event::Write(exchange.table, Tag(0)));
        self.expect(sent.iter().copied());
        steps.push(Step::StartExchange(Box::new(exchange)));
        InFlight { id, held: [sent, partial].concat(), received }
    }

    fn end_exchange(&mut self, steps: &mut Vec<Step>, InFlight { id, held, received }: InFlight) {
        steps.push(Step::EndExchange { id });
        steps.extend(held.iter().map(|binding| Arena::keep_alive(binding.slice)));
        self.expect(held);
        self.define(received);
    }

    /// Copies as if all at once: a source that is also a target is read before it is written.
    fn move_all(&mut self, steps: &mut Vec<Step>, mut moves: Vec<(Slice, Slice)>) {
        moves.retain(|(from, to)| from != to);
        let sources: FxHashSet<Slice> = moves.iter().map(|&(from, _)| from).collect();
        let (mut blocked, free): (Vec<_>, Vec<_>) = moves.into_iter().partition(|(_, to)| sources.contains(to));
        free.into_iter().for_each(|(from, to)| self.copy(steps, from, to));
        let targets: FxHashSet<Slice> = blocked.iter().map(|&(_, to)| to).collect();
        for (from, _) in blocked.iter_mut().filter(|(from, _)| targets.contains(from)) {
            let saved = self.arena.buffer(from.bytes);
            self.copy(steps, std::mem::replace(from, saved), saved);
        }
        blocked.into_iter().for_each(|(from, to)| self.copy(steps, from, to));
    }

    fn node(
        &mut self,
        steps: &mut Vec<Step>,
        computation: &Computation,
        graph: &Graph,
        node: &Node,
        arrays: &[Binding],
    ) {
        let inst = &computation[node.inst];
        let [mut reads, writes] =
            [&node.reads, &node.writes].map(|ids| ids.iter().map(|&array| arrays[array]).collect::<Vec<_>>());
        let mut is_consumed: Vec<bool> = node
            .reads
            .iter()
            .map(|&read| {
                node.may_share
                    .iter()
                    .any(|&(written, shared)| shared == read && arrays[written].slice == arrays[read].slice)
            })
            .collect();
        let mut taken_over = FxHashSet::default();
        for &(written, position) in &node.updates {
            if !node.is_branching {
                self.copy(steps, reads[position].slice, arrays[written].slice);
                (reads[position].slice, is_consumed[position]) = (arrays[written].slice, true);
            } else if reads[position].slice == arrays[written].slice {
                taken_over.insert(node.reads[position]);
            }
        }
        is_consumed.iter_mut().zip(&node.reads).for_each(|(consumed, read)| *consumed |= taken_over.contains(read));
        self.expect(reads.iter().copied());
        let slices = |bindings: &[Binding]| bindings.iter().map(|binding| binding.slice).collect::<Vec<_>>();
        match &inst.op {
            Op::Fusion(fused) => self.launch(steps, fused, &slices(&reads), &slices(&writes)),
            Op::While { condition, body, trip_count } => {
                let mut state = reads.clone();
                node.updates.iter().for_each(|&(written, position)| {
                    state[position] = Binding { is_writable: true, ..arrays[written] }
                });
                self.define(writes.iter().copied());
                steps.push(self.while_loop(*condition, *body, *trip_count, &state));
            }
            Op::Conditional(branches) => {
                let branch = |(&id, operand): (&ComputationId, &InstId)| {
                    let bind = |array: &ArrayId| Binding { is_writable: taken_over.contains(array), ..arrays[*array] };
                    let parameters: Vec<Binding> = graph.arrays[operand.index()].iter().map(bind).collect();
                    // The audit goes through all branches, but only one runs, so each finds these as they were.
                    self.define(parameters.iter().copied().filter(|parameter| parameter.is_writable));
                    self.computation(id, &parameters, &slices(&writes))
                };
                steps.push(Step::Branch {
                    selector: reads[0].slice,
                    branches: branches.iter().zip(&inst.operands[1..]).map(branch).collect(),
                });
            }
            _ => steps.push(host_step(computation, inst, &slices(&reads), &slices(&writes))),
        }
        // A node may be many steps, which touch some of its arrays only early, or never.
        steps.extend(reads.iter().chain(&writes).map(|binding| Arena::keep_alive(binding.slice)));
        self.define(writes);
        self.expect(reads.into_iter().zip(is_consumed).filter(|&(_, is_consumed)| !is_consumed).map(|(read, _)| read));
    }

    fn launch(&mut self, steps: &mut Vec<Step>, fused: &FusionSpec, operands: &[Slice], outputs: &[Slice]) {
        let lowered = &self.lowered[fused];
        let temporaries: Vec<Slice> = lowered.temporaries.iter().map(|&bytes| self.arena.buffer(bytes)).collect();
        let slice = |argument: &Argument| match *argument {
            Argument::Operand(number) => operands[number],
            Argument::Output(number) => outputs[number],
            Argument::Temporary(number) => temporaries[number],
        };
        let first = steps.len();
        for launch in &lowered.launches {
            let kernel = *self.kernel_numbers.entry(&launch.kernel).or_insert_with(|| {
                self.kernels.push((kernel_name(self.module, &self.module[fused.body]), launch.kernel.clone()));
                self.kernels.len() - 1
            });
            steps.push(Step::Launch { kernel, args: launch.arguments.iter().map(slice).collect() });
        }
        if let Some(LibraryCall { position, gemm, arguments }) = lowered.library {
            steps.insert(
                first + position,
                Step::Matmul(Box::new(Matmul { gemm, slices: arguments.each_ref().map(slice) })),
            );
        }
    }

    fn while_loop(
        &mut self,
        condition: ComputationId,
        body: ComputationId,
        trip_count: Option<u64>,
        state: &[Binding],
    ) -> Step {
        let targets: Vec<Slice> = state.iter().map(|binding| binding.slice).collect();
        if let Some(count) = trip_count {
            return Step::Repeat { count, body: self.computation(body, state, &targets) };
        }
        let predicate = self.arena.buffer(1);
        let read_only: Vec<Binding> = state.iter().map(|&binding| Binding { is_writable: false, ..binding }).collect();
        let condition = self.computation(condition, &read_only, &[predicate]);
        Step::While { condition, predicate, body: self.computation(body, state, &targets) }
    }
}

fn kernel_name(module: &Module, fused: &Computation) -> String {
    main_instruction(module, fused).op.name().replace('-', "_")
}

/// The one that does the most to shape a fusion's kernel.
pub fn main_instruction<'m>(module: &'m Module, fused: &'m Computation) -> &'m Inst {
    let fused = BlockLoop::in_body(fused)
        .and_then(|looped| looped.kernels(module).max_by_key(|kernel| kernel.insts.iter().map(weight).max()))
        .unwrap_or(fused);
    fused.insts.iter().max_by_key(|inst| weight(inst)).expect("a root")
}

fn weight(inst: &Inst) -> u32 {
    match inst.op {
        Op::Dot(_) | Op::Convolution(_) => 3,
        _ if !inst.op.callees().is_empty() => 2,
        Op::Tuple => 0,
        _ => 1,
    }
}
