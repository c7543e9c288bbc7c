//! Whether the ranks are threads or processes, and how long they wait for each other.

use super::communicator::{Communicator, ProcessState};
use super::threads::ThreadTransport;
use super::world::World;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

/// A guess: more than ranks drift apart in a step, and little enough that a hang is reported while someone is watching.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The CPUs that the affinity mask and any cgroup's quota allow.
pub fn available_cpus() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

#[derive(Clone, Debug)]
pub struct CollectiveOptions {
    /// How long a rank waits for the others in an exchange.
    pub timeout: Duration,
    /// With it, this process is one rank. Without it, all ranks are threads of this process.
    pub world: Option<Arc<World>>,
}

impl Default for CollectiveOptions {
    fn default() -> Self {
        Self { timeout: DEFAULT_TIMEOUT, world: None }
    }
}

impl CollectiveOptions {
    /// The communicators of this process's ranks, in order, for a model with `size` ranks.
    pub fn connect(&self, size: usize) -> Vec<Communicator> {
        let state = ProcessState::default();
        match &self.world {
            Some(world) => vec![Communicator::new(world.transport(), world.rank, world.size, self.timeout, state)],
            None => (ThreadTransport::connect(size, size <= available_cpus().get()).into_iter().enumerate())
                .map(|(rank, transport)| {
                    Communicator::new(Box::new(transport), rank, size, self.timeout, state.clone())
                })
                .collect(),
        }
    }

    /// How many CPUs each of `size` ranks may keep busy.
    pub fn cpus_per_rank(&self, size: usize) -> NonZeroUsize {
        let allowed = available_cpus().get();
        let count = match &self.world {
            None => allowed / size,
            // A launcher that binds its processes has divided the CPUs already, so it is the machine's that are
            // divided.
            // SAFETY: `sysconf` has no preconditions.
            Some(world) => allowed.min(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize / world.node_size),
        };
        NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN)
    }
}
