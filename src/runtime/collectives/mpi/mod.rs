//! Starting and ending MPI. MPI's own errors end the job, so no call's status is read.

mod collectives;
mod request;
mod transport;

pub use transport::MpiTransport;

use crate::error::MachineLacks;
use anyhow::{Result, ensure};
use mpi_sys::*;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// MPI, from `MPI_Init_thread` to `MPI_Finalize`.
#[derive(Debug)]
pub struct Session {
    /// Among all processes.
    pub world: Membership,
    /// Among those on this machine.
    pub node: Membership,
    timeout: Duration,
}

/// This process's rank in a group of processes.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub rank: usize,
    pub size: usize,
}

impl Membership {
    /// # Safety
    /// MPI has started, and the communicator exists.
    unsafe fn of(communicator: MPI_Comm) -> Self {
        let (mut rank, mut size): (c_int, c_int) = (0, 0);
        // SAFETY: the caller's promise, and each call writes one `int`.
        unsafe {
            MPI_Comm_rank(communicator, &mut rank);
            MPI_Comm_size(communicator, &mut size);
        }
        Self { rank: rank as usize, size: size as usize }
    }
}

/// Makes a call that blocks until all processes make it. Nothing can interrupt it, so a timeout ends the process.
fn with_watchdog<T>(timeout: Duration, what: &'static str, call: impl FnOnce() -> T) -> T {
    let (_alive, returned) = channel::<()>();
    std::thread::spawn(move || {
        if returned.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            log::error!(
                "waited {timeout:?} for the other MPI processes to {what}; --collective-timeout sets the limit"
            );
            // SAFETY: `_exit` has no preconditions. Unlike `exit`, it runs none of MPI's handlers.
            unsafe { libc::_exit(3) }
        }
    });
    call()
}

impl Session {
    pub fn start(timeout: Duration) -> Result<Self> {
        let mut thread_support = 0;
        // SAFETY: MPI is started once, before any other call, and each call is given variables for its results.
        let session = with_watchdog(timeout, "start", || unsafe {
            MPI_Init_thread(null_mut(), null_mut(), RSMPI_THREAD_SERIALIZED, &mut thread_support);
            let mut node = RSMPI_COMM_NULL;
            MPI_Comm_split_type(RSMPI_COMM_WORLD, RSMPI_COMM_TYPE_SHARED, 0, RSMPI_INFO_NULL, &mut node);
            let session = Self { world: Membership::of(RSMPI_COMM_WORLD), node: Membership::of(node), timeout };
            MPI_Comm_free(&mut node);
            session
        });
        // SAFETY: this reads a constant.
        let is_threaded = thread_support >= unsafe { RSMPI_THREAD_SERIALIZED };
        ensure!(is_threaded, MachineLacks("this MPI library lacks MPI_THREAD_SERIALIZED".into()));
        Ok(session)
    }

    /// The value that rank 0 gives.
    pub fn broadcast(&self, value: bool) -> bool {
        let mut byte = u8::from(value);
        // SAFETY: the buffer is one byte, and no transport is in use between calls of the model.
        unsafe { MPI_Bcast((&raw mut byte).cast(), 1, RSMPI_UINT8_T, 0, RSMPI_COMM_WORLD) };
        byte != 0
    }

    pub fn finalize(&self) {
        // SAFETY: MPI was started on this thread, and its transports are gone.
        with_watchdog(self.timeout, "finish", || unsafe { MPI_Finalize() });
    }
}
