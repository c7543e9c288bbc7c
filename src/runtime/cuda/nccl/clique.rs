//! The ranks of one model in this process, which meet to give NCCL their work.
//!
//! NCCL's kernel on one GPU spins until its peers' kernels run. Many calls of the driver, such as freeing memory,
//! loading code or instantiating a graph, wait for running kernels while they hold up launches on other threads. If one
//! comes after a collective's first launch and before its last, nothing ever ends. XLA has the threads meet before and
//! after a collective's first run, when such calls are likeliest. Here they meet at every run, and none is blocked:
//!
//! 1. Each rank leaves its part here, and goes on.
//! 2. The last to come launches all of the parts, in one group of NCCL's.
//! 3. It holds the [launch lock](crate::runtime::device::gpu::launch_lock) meanwhile, which keeps out such calls from
//!    every thread.
//!
//! All models launch on one stream of each GPU, so two of them also have the same order everywhere.

use super::library::{Comm, DataType, Nccl, Status, UniqueId, in_nccl};
use crate::runtime::collectives::{Buffers, Collective, Message, Operation, Transfer};
use crate::runtime::device::gpu::status::warn_of;
use crate::runtime::device::gpu::stream::Event;
use crate::runtime::device::gpu::{Gpu, launch_lock};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

const EXCHANGE: &str = "exchange data";

/// A rank's part of a transfer on which its peers have agreed.
pub struct Part {
    pub transfer: Transfer,
    /// The end of the kernels before it.
    pub ready: Event,
}

impl Part {
    /// Those that it sends to are among them, since an empty message answers any that goes only one way.
    fn peers(&self) -> impl Iterator<Item = usize> {
        self.transfer.receives.iter().map(|message| message.peer)
    }
}

struct Member {
    nccl: &'static Nccl,
    /// For each group that it is in.
    comms: BTreeMap<Vec<usize>, Comm>,
    /// All ranks in order: the group of point-to-point transfers.
    everyone: Vec<usize>,
    /// What has not been launched, in order.
    waiting: VecDeque<Part>,
    /// The end of each launched transfer, by sequence number.
    ends: FxHashMap<u64, Event>,
    /// Last, so that it is dropped after what lives in it.
    gpu: Arc<Gpu>,
}

// SAFETY: any thread may use the driver's and NCCL's handles, one at a time, and the context is entered first.
unsafe impl Send for Member {}

#[derive(Default)]
pub struct Clique {
    /// By rank.
    members: BTreeMap<usize, Member>,
    has_joined: bool,
    /// Nothing is launched or completes any more. A rank that waits is stopped by the packet of the one that failed.
    is_aborted: bool,
}

impl Clique {
    pub fn add(&mut self, nccl: &'static Nccl, rank: usize, size: usize, gpu: Arc<Gpu>) {
        let (comms, waiting, ends) = Default::default();
        self.members.insert(rank, Member { nccl, comms, everyone: (0..size).collect(), waiting, ends, gpu });
    }

    /// Makes the communicators of all members, unless another has. Other processes must give the same groups.
    pub fn join(&mut self, nccl: &Nccl, groups: &[(Vec<usize>, UniqueId)]) -> Result<()> {
        if std::mem::replace(&mut self.has_joined, true) || self.is_aborted {
            return Ok(());
        }
        let _shared = launch_lock::shared();
        for (group, id) in groups {
            let mut comms: Vec<Comm> = vec![null_mut(); group.len()];
            let start = |(position, (rank, comm)): (usize, (&usize, &mut Comm))| {
                let Some(member) = self.members.get(rank) else { return Ok(()) };
                member.gpu.context.enter()?;
                // SAFETY: the variable for the handle outlives the group, and the rank's context is current.
                nccl.check(
                    unsafe { (nccl.comm_init_rank)(comm, group.len() as c_int, *id, position as c_int) },
                    "start",
                )
            };
            nccl.in_group("start", || group.iter().zip(&mut comms).enumerate().try_for_each(start))?;
            for (rank, comm) in group.iter().zip(comms) {
                self.members.entry(*rank).and_modify(|member| _ = member.comms.insert(group.clone(), comm));
            }
        }
        Ok(())
    }

    /// Launches that part, and any others, once their local peers have come.
    ///
    /// # Safety
    /// The part's memory is on the rank's GPU, and is its own until it [is complete](Self::is_complete) or
    /// [aborted](Self::abort). Any collective is one that the transport offers.
    pub unsafe fn submit(&mut self, nccl: &Nccl, rank: usize, part: Part) -> Result<()> {
        if self.is_aborted {
            return Ok(());
        }
        self.member(rank).waiting.push_back(part);
        while let Some(ranks) = self.members.keys().find_map(|&rank| self.meeting(rank)) {
            let _exclusive = launch_lock::exclusive();
            // Some parts may be running, which must be stopped before any other call can wait for them.
            self.launch(nccl, &ranks).inspect_err(|_| self.abort())?;
        }
        Ok(())
    }

    fn member(&mut self, rank: usize) -> &mut Member {
        self.members.get_mut(&rank).expect("a rank of this process")
    }

    /// The members that must launch together with that one, if the next part of each is of the same exchange.
    fn meeting(&self, first: usize) -> Option<Vec<usize>> {
        let (mut met, mut position) = (vec![first], 0);
        while let Some(&rank) = met.get(position) {
            for peer in self.members[&rank].waiting.front()?.peers().filter(|peer| self.members.contains_key(peer)) {
                // Two ranks' transfers match in order. So if its part names this rank, it is the one.
                self.members[&peer].waiting.front()?.peers().find(|&other| other == rank)?;
                met.extend((!met.contains(&peer)).then_some(peer));
            }
            position += 1;
        }
        Some(met)
    }

    fn launch(&mut self, nccl: &Nccl, ranks: &[usize]) -> Result<()> {
        let members = || ranks.iter().map(|rank| &self.members[rank]);
        members().try_for_each(Member::prepare)?;
        nccl.in_group(EXCHANGE, || members().try_for_each(Member::enqueue))?;
        ranks.iter().try_for_each(|&rank| self.member(rank).note_end())
    }

    /// Whether that rank's transfer has ended. It says so once. The rank's context must be current.
    pub fn is_complete(&mut self, rank: usize, sequence: u64) -> Result<bool> {
        let Member { nccl, comms, ends, .. } = self.member(rank);
        let Some(end) = ends.get(&sequence) else { return Ok(false) };
        if end.has_passed()? {
            ends.remove(&sequence);
            return Ok(true);
        }
        for &comm in comms.values() {
            let mut status = Status(0);
            // SAFETY: the communicator is live, and so is the variable.
            nccl.check(unsafe { (nccl.comm_get_async_error)(comm, &mut status) }, EXCHANGE)?;
            nccl.check(status, EXCHANGE)?;
        }
        Ok(false)
    }

    /// Stops the work of every member, since one's kernels would wait for another's.
    pub fn abort(&mut self) {
        if std::mem::replace(&mut self.is_aborted, true) || !self.has_joined {
            return;
        }
        self.close(|nccl| nccl.comm_abort);
        // What is left on the streams must end before its memory is used again.
        for Member { gpu, .. } in self.members.values() {
            warn_of(gpu.context.enter().and_then(|()| gpu.collective_stream()?.synchronize()));
        }
    }

    /// Ending a communicator frees memory, which waits for the kernels of all the others. In a group, every one is told
    /// to stop before any is freed. Telling them takes no lock, since its holder may be waiting for those very kernels.
    fn close(&mut self, function: fn(&Nccl) -> unsafe extern "C" fn(Comm) -> Status) {
        let Some(nccl) = self.members.values().next().map(|member| member.nccl) else { return };
        let mut _shared = None;
        warn_of(nccl.in_group("stop", || {
            for Member { comms, gpu, .. } in self.members.values_mut() {
                warn_of(gpu.context.enter());
                for comm in std::mem::take(comms).into_values() {
                    // SAFETY: the communicator is live, and is not used again.
                    warn_of(nccl.check(unsafe { function(nccl)(comm) }, "stop"));
                }
            }
            _shared = Some(launch_lock::shared());
            Ok(())
        }));
        for Member { waiting, ends, gpu, .. } in self.members.values_mut() {
            warn_of(gpu.context.enter());
            waiting.clear();
            ends.clear();
        }
    }
}

impl Drop for Clique {
    fn drop(&mut self) {
        self.close(|nccl| nccl.comm_destroy);
    }
}

/// The steps of launching the first part that waits.
impl Member {
    fn prepare(&self) -> Result<()> {
        self.gpu.context.enter()?;
        let (Part { transfer, ready }, stream) = (&self.waiting[0], self.gpu.collective_stream()?);
        stream.wait_for(ready)?;
        let Some(Collective { operation, arrays, .. }) = &transfer.collective else { return Ok(()) };
        let Some(reduction) = operation.reduction() else { return Ok(()) };
        arrays.iter().filter(|array| array.padding.bytes > 0).try_for_each(|Buffers { padding, .. }| {
            // SAFETY: the promise made to `submit`.
            unsafe { stream.fill(padding.address, padding.bytes, reduction.identity, reduction.ty.bytes()) }
        })
    }

    fn enqueue(&self) -> Result<()> {
        self.gpu.context.enter()?;
        let (nccl, transfer, stream) = (self.nccl, &self.waiting[0].transfer, self.gpu.collective_stream()?.0);
        let Some(Collective { operation, group, arrays }) = &transfer.collective else {
            for (messages, function) in [(&transfer.sends, nccl.send), (&transfer.receives, nccl.recv)] {
                for Message { peer, segments } in messages {
                    for segment in segments {
                        let (peer, comm) = (*peer as c_int, self.comms[&self.everyone]);
                        // SAFETY: the promise made to `submit`.
                        let status =
                            unsafe { function(segment.address, segment.bytes, DataType::Uint8, peer, comm, stream) };
                        nccl.check(status, EXCHANGE)?;
                    }
                }
            }
            return Ok(());
        };
        arrays.iter().try_for_each(|Buffers { sent, received, .. }| {
            let (from, to, comm) = (sent.address, received.address, self.comms[group]);
            let reduce = if let Operation::AllReduce(_) = operation { nccl.all_reduce } else { nccl.reduce_scatter };
            // SAFETY: the promise made to `submit`.
            let status = unsafe {
                match operation.reduction() {
                    None => (nccl.all_gather)(from, to, sent.bytes, DataType::Uint8, comm, stream),
                    Some(reduction) => {
                        let (datatype, op) = in_nccl(reduction).expect("a reduction that was offered");
                        reduce(from, to, received.bytes / reduction.ty.bytes(), datatype, op, comm, stream)
                    }
                }
            };
            nccl.check(status, EXCHANGE)
        })
    }

    fn note_end(&mut self) -> Result<()> {
        self.gpu.context.enter()?;
        let part = self.waiting.pop_front().expect("the part that was launched");
        // SAFETY: the stream lives as long as the GPU is open.
        self.ends.insert(part.transfer.envelope.sequence, unsafe { Event::after(self.gpu.collective_stream()?.0) }?);
        Ok(())
    }
}
