//! A thread's asynchronous copies.
//!
//! A GPU may write at any time from the start of a copy to the wait for it. Here the start poisons the destination
//! and the wait fills it, so a copy that starts too soon shows, and so does a read that comes too soon.

use super::pointer;
use crate::runtime::POISON;
use std::collections::VecDeque;

struct Pending {
    to: u64,
    from: u64,
    bytes: usize,
    /// How many of the bytes come from the source. The rest are zeros.
    read: usize,
    group: u64,
}

#[derive(Default)]
pub struct Copies {
    pending: VecDeque<Pending>,
    committed_groups: u64,
}

impl Copies {
    /// # Safety
    /// `to` is the address of `bytes` bytes and `from` of `read`, and both stay so until the copy is awaited.
    pub unsafe fn start(&mut self, to: u64, from: u64, bytes: usize, read: usize) {
        // SAFETY: the caller's promise.
        unsafe { pointer(to).write_bytes(POISON, bytes) };
        self.pending.push_back(Pending { to, from, bytes, read: read.min(bytes), group: self.committed_groups });
    }

    pub fn commit(&mut self) {
        self.committed_groups += 1;
    }

    /// Completes all groups but the latest `left`.
    pub fn complete(&mut self, left: u64) {
        let first_left = self.committed_groups.saturating_sub(left);
        while let Some(Pending { to, from, bytes, read, .. }) =
            self.pending.pop_front_if(|copy| copy.group < first_left)
        {
            // SAFETY: the promise made to `start`. Shared memory overlaps no argument.
            unsafe {
                pointer(to).write_bytes(0, bytes);
                pointer(to).copy_from_nonoverlapping(pointer(from), read);
            }
        }
    }
}
