//! An allocator that makes a kernel's mistakes show. An access past a buffer faults, and a read before any write
//! gives poison.

use crate::runtime::device::{Allocation, Allocator};
use crate::runtime::{LoadOptions, POISON};
use anyhow::Result;
use memmap2::MmapMut;
use std::sync::Arc;

/// Puts each buffer between two pages that no access may touch. The variant is the end that lies right against its
/// page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardPages {
    AtStart,
    /// A buffer is then only as aligned as its size.
    AtEnd,
}

impl GuardPages {
    /// The default options, but with this allocator.
    pub fn load_options(self) -> LoadOptions {
        LoadOptions { host_allocator: Some(Arc::new(self)), ..LoadOptions::default() }
    }
}

// SAFETY: each allocation is a filled mapping of its own. `AtEnd` is for the CPU, which needs only the alignment of an
// array's elements.
unsafe impl Allocator for GuardPages {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let room = bytes.next_multiple_of(page);
        let mut mapping = MmapMut::map_anon(room + 2 * page)?;
        mapping[page..][..room].fill(POISON);
        let start = mapping.as_mut_ptr();
        for guard in [0, page + room] {
            // SAFETY: the page is in the mapping, which is never read as a slice again.
            assert_eq!(unsafe { libc::mprotect(start.add(guard).cast(), page, libc::PROT_NONE) }, 0);
        }
        let offset = match self {
            Self::AtStart => page,
            Self::AtEnd => page + room - bytes,
        };
        Ok(Allocation::new((start.expose_provenance() + offset) as u64, mapping))
    }
}
