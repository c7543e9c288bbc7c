//! Follows a host program on any [`CommandQueue`].

use super::cublas::WORKSPACE_ALIGNMENT;
use super::dispatch::Dispatch;
use super::queue::CommandQueue;
use super::replay::{Graphs, Sequence};
use crate::array::ArrayShape;
use crate::artifact::{Callee, CudaBuild, Entry, Exchange, HostCall, Manifest, Slice, Space, Step};
use crate::runtime::backend::{Addresses, Backend, Selection};
use crate::runtime::buffer;
use crate::runtime::collectives::{Communicator, ExchangeStart};
use crate::runtime::device::{Device, Memory, gpu};
use crate::runtime::host_io::HostIo;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// Graphs are kept for so many sets of addresses a routine. A guess: a loop that frees its results gets the same few
/// again and again.
const MOST_GRAPH_SETS: usize = 8;

/// What a call's graphs were recorded on.
#[derive(PartialEq, Eq, Hash)]
struct GraphKey {
    addresses: Addresses,
    /// [`gpu::releases`] at the time.
    releases: u64,
}

/// What a call has to itself.
struct State<Q: CommandQueue> {
    /// First, so that they are dropped before their queue.
    graphs: FxHashMap<GraphKey, Graphs<Q>>,
    queue: Q,
}

pub struct Executor<Q: CommandQueue> {
    state: Mutex<State<Q>>,
    /// Each with the steps of its routines.
    entries: Vec<(Entry, Vec<Vec<Step>>)>,
    /// The library's workspace lies after these, so that calls on different streams have one each.
    planned_bytes: u64,
    scratch_bytes: usize,
    most_graph_sets: usize,
    constants: Memory,
    communicator: Option<Arc<Communicator>>,
}

struct Call<'a, Q: CommandQueue> {
    executor: &'a Executor<Q>,
    queue: &'a Q,
    addresses: &'a Addresses,
    /// None on the caller's stream, which may be recording a graph of its own.
    graphs: Option<&'a Graphs<Q>>,
}

impl<Q: CommandQueue> Executor<Q> {
    /// The manifest must have passed [`super::check::program`] with the queue's kernels, and the queue must be for
    /// `device`.
    pub fn new(
        queue: Q,
        device: &Device,
        manifest: &Manifest,
        build: &CudaBuild,
        constants: &[u8],
        communicator: Option<Arc<Communicator>>,
    ) -> Result<Self> {
        let (mut routines, planned_bytes) = (build.routines.iter().cloned(), manifest.scratch_bytes);
        let with_routines = |entry: &Entry| (entry.clone(), routines.by_ref().take(entry.routine_count()).collect());
        let entries = manifest.entries.iter().map(with_routines).collect();
        let memory = device.allocate(constants.len())?;
        // SAFETY: nothing else has the memory yet.
        unsafe { memory.upload(constants) }?;
        let workspace = Some(queue.workspace_bytes()).filter(|&bytes| bytes > 0);
        let scratch_bytes =
            planned_bytes.saturating_add(workspace.map_or(0, |bytes| bytes + WORKSPACE_ALIGNMENT)) as usize;
        let most_graph_sets = MOST_GRAPH_SETS * build.routines.len();
        let state = Mutex::new(State { graphs: FxHashMap::default(), queue });
        Ok(Self { state, entries, planned_bytes, scratch_bytes, most_graph_sets, constants: memory, communicator })
    }
}

impl<Q: CommandQueue> Backend for Executor<Q> {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn execute(
        &self,
        selection: &Selection,
        addresses: &Addresses,
        host: &mut HostIo,
        stream: Option<usize>,
    ) -> Result<()> {
        let (entry, routines) = &self.entries[selection.entry];
        let dispatch = entry.ranges.as_ref().map(|ranges| Dispatch::new(entry, ranges, &selection.sizes, addresses));
        let dispatch = dispatch.transpose()?;
        let (routine, addresses) = dispatch.as_ref().map_or((0, addresses), |it| (it.variant, &it.addresses));

        let State { graphs, queue } = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise, and every call sets the stream anew.
        unsafe { queue.use_stream(stream) };
        let graphs = stream.is_none().then(|| {
            let key = GraphKey { addresses: addresses.clone(), releases: gpu::releases() };
            if graphs.len() >= self.most_graph_sets && !graphs.contains_key(&key) {
                graphs.clear();
            }
            &*graphs.entry(key).or_default()
        });
        let call = Call { executor: self, queue, addresses, graphs };
        let mut run = || {
            // SAFETY: the caller's promise.
            dispatch.iter().try_for_each(|dispatch| unsafe { dispatch.fill_parameters(call.queue) })?;
            call.run(&routines[routine], 0, host)?;
            // SAFETY: likewise.
            dispatch.iter().try_for_each(|dispatch| unsafe { dispatch.fill_results(call.queue) })
        };
        // It waits after a failure too, as the caller may then free the memory.
        run().and(if matches!(stream, None | Some(0)) { call.queue.synchronize() } else { Ok(()) })
    }
}

impl<Q: CommandQueue> Call<'_, Q> {
    fn address(&self, slice: &Slice) -> u64 {
        let start = match slice.space {
            Space::Parameter(index) => self.addresses.parameters[index],
            Space::Result(index) => self.addresses.results[index],
            Space::Constants => self.executor.constants.address(),
            Space::Scratch => self.addresses.scratch,
        };
        start + slice.offset
    }

    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() as u64 <= to.bytes);
        // SAFETY: checked slices lie within their allocations, and the bytes fit this one.
        if bytes.is_empty() { Ok(()) } else { unsafe { self.queue.upload(self.address(to), bytes) } }
    }

    /// Unlike `write`, this does not wait.
    fn set_words(&self, to: &Slice, words: &[u32]) -> Result<()> {
        assert!(size_of_val(words) as u64 <= to.bytes);
        let mut placed = (self.address(to)..).step_by(size_of::<u32>()).zip(words);
        // SAFETY: the slice was checked to be aligned and within its allocation, and the words fit it.
        placed.try_for_each(|(address, &word)| unsafe { self.queue.set_word(address, word) })
    }

    fn read(&self, from: &Slice, count: usize) -> Result<Vec<u8>> {
        assert!(count as u64 <= from.bytes);
        let mut bytes = vec![0; count];
        if count > 0 {
            // SAFETY: checked slices lie within their allocations, and this one holds that many bytes.
            unsafe { self.queue.download(self.address(from), &mut bytes) }?;
        }
        Ok(bytes)
    }

    /// `trip` counts those that the innermost `repeat` has made.
    fn run(&self, mut steps: &[Step], trip: u64, host: &mut HostIo) -> Result<()> {
        while let [first, rest @ ..] = steps {
            let Some((graphs, sequence)) = self.graphs.and_then(|graphs| Some((graphs, Sequence::leading(steps)?)))
            else {
                self.step(first, trip, host)?;
                steps = rest;
                continue;
            };
            let enqueue = || sequence.steps.iter().try_for_each(|step| self.enqueue(step, trip));
            // SAFETY: a sequence does not depend on the trip, and these graphs are those of the call's addresses.
            unsafe { graphs.submit(self.queue, sequence, enqueue) }?;
            steps = &steps[sequence.steps.len()..];
        }
        Ok(())
    }

    /// For a step that needs nothing of the host.
    fn enqueue(&self, step: &Step, trip: u64) -> Result<()> {
        let queue = self.queue;
        match step {
            Step::Launch { kernel, args } => {
                let addresses: Vec<u64> = args.iter().map(|slice| self.address(slice)).collect();
                // SAFETY: the slices were checked against what the kernel asks for.
                unsafe { queue.launch(*kernel, &addresses) }
            }
            Step::Matmul(call) => {
                let address =
                    |number: usize| self.address(&call.slices[number]) + call.gemm.matrices()[number].0.start(trip);
                let workspace =
                    (self.addresses.scratch + self.executor.planned_bytes).next_multiple_of(WORKSPACE_ALIGNMENT);
                // SAFETY: the matrices were checked to lie within their slices on every trip.
                unsafe { queue.matmul(call, std::array::from_fn(address), workspace) }
            }
            Step::Copy { from, to } if self.address(from) == self.address(to) || from.bytes == 0 => Ok(()),
            // SAFETY: the slices were checked to be in bounds, of one size and disjoint.
            Step::Copy { from, to } => unsafe { queue.copy(self.address(from), self.address(to), from.bytes) },
            Step::Repeat { count, body } => {
                (0..*count).try_for_each(|trip| body.iter().try_for_each(|step| self.enqueue(step, trip)))
            }
            _ => unreachable!("{step:?} needs the host"),
        }
    }

    fn communicator(&self) -> &Communicator {
        self.executor.communicator.as_ref().expect("the check allows exchanges only among devices")
    }

    fn start_exchange(&self, exchange: &Exchange) -> Result<()> {
        let rank = self.communicator().rank;
        let addresses = |slices: &[Slice]| slices.iter().map(|slice| self.address(slice)).collect::<Vec<_>>();
        let start = ExchangeStart {
            name: &exchange.name,
            signature: exchange.signature,
            id: exchange.id,
            channel: exchange.channel,
            is_split: exchange.is_split,
            overlaps: exchange.overlaps,
            part_bytes: &exchange.part_bytes,
            targets: exchange.targets(rank),
            sources: exchange.sources(rank),
            sent: &addresses(&exchange.sent),
            received: &addresses(&exchange.received),
            reduction: exchange.reduction,
            operands: &addresses(&exchange.operands),
        };
        // SAFETY: the slices were checked to hold their parts, and the call's memory outlives the execution.
        unsafe { self.communicator().start(&start) }
    }

    fn step(&self, step: &Step, trip: u64, host: &mut HostIo) -> Result<()> {
        match step {
            Step::Launch { .. } | Step::Matmul(_) | Step::Copy { .. } => self.enqueue(step, trip),
            Step::Repeat { count, body } => (0..*count).try_for_each(|trip| self.run(body, trip, host)),
            Step::While { condition, predicate, body } => loop {
                self.run(condition, trip, host)?;
                if self.read(predicate, 1)? == [0] {
                    return Ok(());
                }
                self.run(body, trip, host)?;
            },
            Step::Branch { selector, branches } => {
                // Unsigned, so that a negative number is past the last branch too.
                let number = u32::from_le_bytes(self.read(selector, size_of::<u32>())?.as_chunks().0[0]);
                self.run(&branches[(number as usize).min(branches.len() - 1)], trip, host)
            }
            Step::Seed { to } => self.set_words(to, &[host.seed as u32, (host.seed >> 32) as u32]),
            Step::DeviceNumber { to } => {
                let rank = self.executor.communicator.as_ref().map_or(0, |communicator| communicator.rank as u32);
                self.set_words(to, &[rank])
            }
            Step::StartExchange(exchange) => self.start_exchange(exchange),
            Step::EndExchange { id } => self.communicator().end(*id),
            Step::Receive { channel, arrays } => arrays.iter().try_for_each(|transfer| {
                let array = host.receive(*channel, &transfer.shape)?;
                self.write(&transfer.slice, &buffer::encode(&transfer.shape, &array))
            }),
            Step::Send { channel, arrays } => arrays.iter().try_for_each(|transfer| {
                let bytes = self.read(&transfer.slice, transfer.shape.buffer_size())?;
                host.send(*channel, buffer::decode(&transfer.shape, bytes)?)
            }),
            Step::HostCall(call) => self.call_back(call, host),
            Step::CustomCall(_) => unreachable!("the check refuses custom calls"),
        }
    }

    fn call_back(&self, call: &HostCall, host: &HostIo) -> Result<()> {
        let Callee::Callback(callback) = &call.callee else { unreachable!("the check refuses handlers") };
        let mut shapes = Vec::from_iter(call.arrays().map(|array| ArrayShape::new(array.shape.ty, &*array.shape.dims)));
        if let Some(sizes) = &call.sizes {
            let sizes = self.read(sizes, sizes.bytes as usize)?;
            for (dim, &size) in shapes.iter_mut().flat_map(|shape| &mut shape.dims).zip(sizes.as_chunks().0) {
                *dim = i64::from_le_bytes(size).clamp(0, *dim);
            }
        }
        let results = shapes.split_off(call.operands.iter().flatten().count());
        let operands = (call.operands.iter().flatten().zip(&shapes))
            .map(|(operand, shape)| buffer::decode(shape, self.read(&operand.slice, shape.byte_size())?));
        let given = host.call_back(callback, operands.collect::<Result<_>>()?, &results)?;
        call.results
            .iter()
            .flatten()
            .zip(given)
            .try_for_each(|(result, array)| self.write(&result.slice, array.bytes()))
    }
}
