//! A non-blocking call of MPI that is under way.

use crate::runtime::collectives::transport::Segment;
use mpi_sys::*;
use std::ffi::c_int;

/// MPI's counts are of type `int`, and this is the largest power of two that one holds.
pub const LONGEST_MESSAGE: usize = 1 << 30;
/// A smaller segment is copied, to travel with others. A guess at where two more copies cost as much as a message.
pub const EAGER_LIMIT: usize = 64 << 10;

/// A segment in pieces that one call can take.
pub fn chunks(Segment { address, bytes }: Segment) -> impl Iterator<Item = Segment> {
    let chunk = move |start| Segment { address: address + start as u64, bytes: LONGEST_MESSAGE.min(bytes - start) };
    (0..bytes).step_by(LONGEST_MESSAGE).map(chunk)
}

/// With its buffer, if that is the transport's own.
pub struct Request {
    pub handle: MPI_Request,
    pub buffer: Vec<u8>,
}

// SAFETY: MPI was started for calls from any thread, one at a time, and a communicator's lock sees to that.
unsafe impl Send for Request {}

impl Request {
    /// `buffer` is kept until the request completes.
    ///
    /// # Safety
    /// The segment can be read until the request completes, and its length fits an `int`.
    pub unsafe fn send(segment: Segment, peer: usize, tag: c_int, buffer: Vec<u8>) -> Self {
        let (start, count, peer) = (segment.pointer().cast(), segment.bytes as c_int, peer as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let mut handle = RSMPI_REQUEST_NULL;
            MPI_Isend(start, count, RSMPI_UINT8_T, peer, tag, RSMPI_COMM_WORLD, &mut handle);
            Self { handle, buffer }
        }
    }

    /// # Safety
    /// The segment can be written until the request completes, and its length fits an `int`.
    pub unsafe fn receive(segment: Segment, peer: usize, tag: c_int) -> Self {
        let (start, count, peer) = (segment.pointer().cast(), segment.bytes as c_int, peer as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let mut handle = RSMPI_REQUEST_NULL;
            MPI_Irecv(start, count, RSMPI_UINT8_T, peer, tag, RSMPI_COMM_WORLD, &mut handle);
            Self { handle, buffer: Vec::new() }
        }
    }

    pub fn is_complete(&mut self) -> bool {
        let mut flag = 0;
        // SAFETY: the handle is a live request, or the null one that a completed test leaves.
        unsafe { MPI_Test(&mut self.handle, &mut flag, RSMPI_STATUS_IGNORE) };
        flag != 0
    }
}

impl Drop for Request {
    /// Leaks the buffer of a request that has not completed, since MPI may still use it.
    fn drop(&mut self) {
        // SAFETY: this reads a constant.
        if self.handle != unsafe { RSMPI_REQUEST_NULL } {
            std::mem::forget(std::mem::take(&mut self.buffer));
        }
    }
}
