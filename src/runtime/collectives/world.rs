//! The processes that an MPI launcher started, each of which is one rank. Without the feature `mpi`, none can be
//! joined.

use super::transport::Transport;
use anyhow::Result;
use std::time::Duration;

/// This process's membership. There is at most one. A process that ends without leaving makes the launcher end all.
#[derive(Debug)]
pub struct World {
    pub rank: usize,
    pub size: usize,
    /// The same, among the processes on this machine.
    pub node_rank: usize,
    pub node_size: usize,
    #[cfg(feature = "mpi")]
    session: super::mpi::Session,
    #[cfg(not(feature = "mpi"))]
    session: std::convert::Infallible,
}

cfg_select! {
    feature = "mpi" => {
        impl World {
            /// Waits for the other processes, and ends this one if they do not come in time.
            pub fn join(timeout: Duration) -> Result<Self> {
                let session = super::mpi::Session::start(timeout)?;
                let (world, node) = (session.world, session.node);
                Ok(Self { rank: world.rank, size: world.size, node_rank: node.rank, node_size: node.size, session })
            }

            pub(super) fn transport(&self) -> Box<dyn Transport> {
                Box::new(super::mpi::MpiTransport::new(&self.session))
            }

            /// For the thread that joined, once every model is dropped.
            pub fn leave(&self) {
                self.session.finalize();
            }

            /// The value that rank 0 gives. Every process must call this together.
            pub fn broadcast(&self, value: bool) -> bool {
                self.session.broadcast(value)
            }
        }
    }
    _ => {
        impl World {
            pub fn join(_: Duration) -> Result<Self> {
                let message = "this xla-aot is built without MPI; build it with --features mpi, or run it without mpirun";
                Err(crate::error::MachineLacks(message.into()).into())
            }

            pub(super) fn transport(&self) -> Box<dyn Transport> {
                match self.session {}
            }

            pub fn leave(&self) {
                match self.session {}
            }

            pub fn broadcast(&self, _: bool) -> bool {
                match self.session {}
            }
        }
    }
}
