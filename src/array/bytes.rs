//! Where an array's bytes are: in memory, or still in a mapped file, of which a process may need only a part.

use super::Array;
use memmap2::{Mmap, UncheckedAdvice};
use std::fmt;
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

/// How much of a mapped file a [`Sweep`] passes before it gives the pages back.
const WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub enum Bytes {
    Owned(Vec<u8>),
    Mapped(Arc<Mmap>, Range<usize>),
    /// What `convert` makes of a mapped array, once all of that is needed.
    Deferred {
        source: Array,
        convert: fn(&Array) -> Array,
        whole: OnceLock<Array>,
    },
}

impl Bytes {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and the manual tells the user not to change the file while it is mapped.
        // Our own outputs replace a file by renaming another.
        let map = unsafe { Mmap::map(file) }?;
        let all = 0..map.len();
        Ok(Self::Mapped(Arc::new(map), all))
    }

    /// A copy, unless they are mapped.
    pub fn slice(&self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.len(), "a part of the bytes");
        match self {
            Self::Mapped(map, own) => Self::Mapped(Arc::clone(map), own.start + part.start..own.start + part.end),
            _ => Self::Owned(self[part].to_vec()),
        }
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        std::mem::take(self.make_owned())
    }

    pub fn make_owned(&mut self) -> &mut Vec<u8> {
        if !matches!(self, Self::Owned(_)) {
            *self = Self::Owned(self.to_vec());
        }
        let Self::Owned(bytes) = self else { unreachable!("they were just copied") };
        bytes
    }

    /// Takes these pages of a mapped file out of the process's memory. A later read finds them again.
    fn release(&self, part: Range<usize>) {
        if let Self::Mapped(map, own) = self {
            // SAFETY: the mapping is shared and read-only, so its pages hold nothing that the file does not.
            // A failure only leaves them mapped.
            unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, own.start + part.start, part.len()) }.ok();
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Mapped(map, range) => &map[range.clone()],
            Self::Deferred { source, convert, whole } => whole.get_or_init(|| convert(source)).bytes(),
        }
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Copies pieces of an array from front to back. The system maps a file's neighbouring pages with each that is read,
/// so without releasing them, a few columns of a matrix would take as much memory as all of it.
pub struct Sweep<'a> {
    bytes: &'a Bytes,
    /// Where the pages start that are not released yet.
    held: usize,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(bytes: &'a Bytes) -> Self {
        Self { bytes, held: 0 }
    }

    /// Fills `to` with the bytes from `start` on.
    pub fn copy(&mut self, mut start: usize, to: &mut [u8]) {
        for piece in to.chunks_mut(WINDOW_BYTES) {
            if start >= self.held + WINDOW_BYTES {
                self.bytes.release(self.held..start);
                self.held = start;
            }
            piece.copy_from_slice(&self.bytes[start..][..piece.len()]);
            start += piece.len();
        }
    }
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        self.bytes.release(0..self.bytes.len());
    }
}
