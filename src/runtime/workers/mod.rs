//! Runs each local rank of a model for several devices on a thread of its own.
//!
//! A worker loads its backend, and then takes jobs from a queue. Every job goes to all workers, and runs as one
//! [call](Communicator::call) of their communicators, so a failure on one rank ends the job on all.

mod host_transfers;
mod replies;

use super::backend::{Backend, Frame, Selection};
use super::collectives::Communicator;
use super::device::{Device, DeviceList};
use super::host_io::HostIo;
use crate::error::MachineLacks;
use anyhow::{Result, ensure};
use replies::{Replies, Reply};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

/// What a worker's thread owns.
struct Worker {
    /// Its position among the local ranks.
    index: usize,
    backend: Box<dyn Backend>,
    communicator: Arc<Communicator>,
}

type Job = Box<dyn FnOnce(&Worker) + Send>;

pub struct Workers {
    /// What a call needs on each device.
    pub scratch_bytes: usize,
    /// The number of ranks, in all processes.
    size: usize,
    /// The lock gives every worker its jobs in the same order.
    queues: Mutex<Vec<Sender<Job>>>,
    threads: Vec<JoinHandle<()>>,
    /// Whether a worker may never finish its job, so that its thread must not be joined.
    has_straggler: AtomicBool,
}

impl Workers {
    /// Starts a worker for each local device, with its communicator. `load` is called on each worker's thread.
    pub fn start(
        devices: &DeviceList,
        communicators: Vec<Communicator>,
        load: impl Fn(&Device, Arc<Communicator>) -> Result<Box<dyn Backend>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let ranks = communicators.iter().map(|communicator| communicator.rank);
        ensure!(ranks.eq(devices.local_ranks()), "the devices are not those of this process's ranks");
        let mut workers = Self {
            scratch_bytes: 0,
            size: devices.size(),
            queues: Mutex::default(),
            threads: Vec::new(),
            has_straggler: AtomicBool::new(false),
        };
        let (load, (reply, replies)) = (Arc::new(load), channel());
        for (index, (device, communicator)) in devices.local().iter().cloned().zip(communicators).enumerate() {
            let (rank, communicator) = (communicator.rank, Arc::new(communicator));
            let (load, reply, (queue, jobs)) = (load.clone(), reply.clone(), channel::<Job>());
            let serve = move || {
                let backend = match communicator.call(0, || load(&device, communicator.clone())) {
                    Ok(backend) => backend,
                    Err(error) => return drop(reply.send(Reply { rank, outcome: Err(error) })),
                };
                reply.send(Reply { rank, outcome: Ok(backend.scratch_bytes()) }).ok();
                // `load` holds a copy of the artifact.
                drop((load, reply));
                let worker = Worker { index, backend, communicator };
                jobs.into_iter().for_each(|job| job(&worker));
            };
            let thread = thread::Builder::new().name(format!("device {rank}")).spawn(serve);
            workers.threads.push(thread.map_err(|error| MachineLacks(format!("cannot start device {rank}: {error}")))?);
            workers.queues.get_mut().unwrap_or_else(PoisonError::into_inner).push(queue);
        }
        drop(reply);
        workers.scratch_bytes = workers.wait_for(&replies)?.into_iter().fold(0, usize::max);
        Ok(workers)
    }

    fn has_remote_ranks(&self) -> bool {
        self.threads.len() < self.size
    }

    /// `is_stacked` says that the host's arrays have a first dimension for the ranks.
    ///
    /// # Safety
    /// There is a frame for each local rank, in order, as [`Backend::execute`] asks. After a failure a rank may still
    /// be writing to its frame.
    pub unsafe fn execute(
        &self,
        selection: Selection,
        frames: &Arc<[Frame]>,
        is_stacked: bool,
        host: &mut HostIo,
    ) -> Result<()> {
        let (frames, has_remote_ranks) = (frames.clone(), self.has_remote_ranks());
        let hosts = Mutex::new(host.split(self.size, is_stacked)?);
        let hosts = self.on_each(host.launch_id, move |Worker { index, backend, communicator }| {
            let mut host = std::mem::take(&mut hosts.lock().unwrap_or_else(PoisonError::into_inner)[communicator.rank]);
            // SAFETY: the caller's promise, and the job keeps the frames.
            unsafe { backend.execute(&selection, &frames[*index].addresses, &mut host, None) }?;
            if !has_remote_ranks {
                return communicator.finish(&[]).map(|_| vec![host]);
            }
            // This is the process's only rank, so it learns what every other has sent to its host.
            let sent = communicator.finish(&host_transfers::encode(&host)?)?;
            sent.iter().map(|bytes| host_transfers::decode(&host, bytes)).collect()
        })?;
        host.merge(hosts.into_iter().flatten().collect(), is_stacked)
    }

    /// The bytes of every rank, given those of the local ranks. Only the process with rank 0 gets them.
    pub fn gather(&self, local: Vec<Vec<u8>>) -> Result<Option<Vec<Vec<u8>>>> {
        if !self.has_remote_ranks() {
            return Ok(Some(local));
        }
        let gather = move |worker: &Worker| {
            worker.communicator.gather_on_first("the gathering of results", &local[worker.index])
        };
        Ok(self.on_each(0, gather)?.remove(0))
    }

    /// Does `work` on each local rank. If it fails on one, it does on all, in other processes too.
    fn on_each<T: Send + 'static>(
        &self,
        launch_id: i32,
        work: impl Fn(&Worker) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (work, (reply, replies)) = (Arc::new(work), channel());
        for queue in &*self.queues.lock().unwrap_or_else(PoisonError::into_inner) {
            let (work, reply) = (work.clone(), reply.clone());
            let job = move |worker: &Worker| {
                let outcome = worker.communicator.call(launch_id, || work(worker));
                // Before the reply, so that the caller finds no other handle on its memory.
                drop(work);
                reply.send(Reply { rank: worker.communicator.rank, outcome }).ok();
            };
            queue.send(Box::new(job)).ok();
        }
        drop(reply);
        self.wait_for(&replies)
    }

    fn wait_for<T>(&self, receiver: &Receiver<Reply<T>>) -> Result<Vec<T>> {
        let replies = Replies::receive(receiver, self.threads.len());
        self.has_straggler.fetch_or(!replies.is_complete, Ordering::Relaxed);
        replies.into_result()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.queues.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
        if !self.has_straggler.load(Ordering::Relaxed) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
