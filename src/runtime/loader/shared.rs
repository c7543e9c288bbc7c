//! Weak variables, of which a linker would keep one copy for all of a program's objects. The thread pool is one.

use crate::error::MachineLacks;
use anyhow::Result;
use memmap2::MmapMut;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, PoisonError};

/// By scope, name and size. They last as long as the process.
static VARIABLES: Mutex<BTreeMap<(usize, String, usize), MmapMut>> = Mutex::new(BTreeMap::new());

/// The address of a variable that starts as zeros, and that all the objects in a scope share.
pub fn address_of(scope: usize, name: &str, bytes: usize) -> Result<u64> {
    let mut variables = VARIABLES.lock().unwrap_or_else(PoisonError::into_inner);
    let memory = match variables.entry((scope, name.to_owned(), bytes)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(
            MmapMut::map_anon(bytes).map_err(|error| MachineLacks(format!("cannot map {bytes} bytes: {error}")))?,
        ),
    };
    Ok(memory.as_mut_ptr() as u64)
}
