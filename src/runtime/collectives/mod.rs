//! Moves data between the ranks of a model for several devices.
//!
//! The compiler lowers every collective to ordinary kernels and *exchanges*. In an exchange each rank sends a message
//! to its targets and receives one from each of its sources. So this is a small point-to-point library in the manner
//! of MPI, which also turns a mismatch or a missing rank into an error, where MPI would hang.
//!
//! An exchange that amounts to an all-gather, an all-reduce or a reduce-scatter goes to the library's own
//! [`Collective`], if the transport has one. Its messages are then empty, but are still sent and matched first.
//!
//! # Layers
//!
//! Each rank has its own stack:
//!
//! ```text
//! the model's host program      cpu/hooks.rs, cuda/executor.rs
//!         │ start(exchange) … end(id)
//!         ▼
//! Communicator                  communicator.rs   makes an exchange a Transfer: a Message to or from each peer
//!         │ start(transfer) … end(id)
//!         ▼
//! ProgressEngine                progress.rs       matches receives with the peers' sends; finds mismatches and timeouts
//!         │ post_sends, poll, post_receives, is_complete
//!         ▼
//! dyn Transport                 transport.rs      moves Packets and bytes
//!   ├─ ThreadTransport          threads.rs        the ranks are threads of one process
//!   ├─ MpiTransport             mpi/              each rank is a process
//!   └─ NcclTransport            cuda/nccl/        GPUs; wraps one of the other two, which still carries its packets
//! ```
//!
//! # One exchange
//!
//! Two threads all-gather an array of 1 MiB. Rank 1 does the same as rank 0, whose side this is:
//!
//! 1. [`Communicator::start`] builds a [`Transfer`]. It has two sends, of the operand to ranks 0 and 1, and two
//!    receives, into the halves of the result. Its `Envelope` says which instruction it is, and in which call.
//! 2. [`Transport::post_sends`] gives each target a [`SendRequest`]: the envelope, and a payload. A small message is
//!    copied into the payload (the *eager* protocol). This one is large, so the payload only says where it lies, and it
//!    stays there until the receiver is ready (the *rendezvous* protocol).
//! 3. `start` returns, and the model may run other kernels. If so, a progress thread does the next two steps meanwhile.
//!    Otherwise [`Communicator::end`] does them.
//! 4. The engine polls the transport, and queues the requests that come by sender and channel. It matches each receive
//!    with the first in its sender's queue, and compares the envelopes. If rank 1 is in another collective, that is an
//!    error.
//! 5. Once both receives are matched, [`Transport::post_receives`] copies the data into the result, and acknowledges
//!    it.
//! 6. When its own sends have been acknowledged too, [`Transport::is_complete`] is true and `end` returns.
//!
//! # Calls and failures
//!
//! A *call* is one piece of work that all ranks do together: loading, one execution, or gathering results. Every rank
//! counts them, so it can drop what is left over from one that failed. A rank that fails in a
//! [call](Communicator::call) sends [`Packet::Abort`] to the others, whose next wait ends with [`PeerFailed`]. An
//! execution ends with a barrier, [`Communicator::finish`], which finds messages that nothing received, and ranks that
//! skipped a collective.
//!
//! Messages to the user say "device" for a rank.

mod collective;
mod communicator;
#[cfg(feature = "mpi")]
mod mpi;
mod options;
mod progress;
mod threads;
mod transport;
mod world;

pub use collective::{Buffers, Collective, Operation};
pub use communicator::{Communicator, ExchangeStart};
pub use options::{CollectiveOptions, available_cpus};
pub use progress::{PeerFailed, list_devices};
pub use transport::{Message, Packet, Segment, SendRequest, Transfer, Transport};
pub use world::World;
