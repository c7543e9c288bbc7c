//! Keeps the driver's calls that may wait for a whole GPU away from a collective that is only partly launched.
//!
//! Such a call would wait for the kernels that are running, which wait for those that it keeps from being launched. So
//! a collective is launched under the [`exclusive`] lock, and those calls are made under the [`shared`] one. They are:
//! allocating and freeing; making and destroying contexts, streams and graphs; loading and unloading code; and any
//! launch, since the driver loads code and grows local memory when a kernel first needs it.
//!
//! There is one lock for the process, as the driver's own locks are. Its holder must not wait for another thread.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static LOCK: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
}

/// Empty if the thread held the lock already.
#[must_use]
pub struct Guard<G>(Option<G>);

impl<G> Drop for Guard<G> {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_HELD.set(false);
        }
    }
}

/// The thread may hold the lock already, in either way.
pub fn shared() -> Guard<RwLockReadGuard<'static, ()>> {
    Guard((!IS_HELD.replace(true)).then(|| LOCK.read().unwrap_or_else(PoisonError::into_inner)))
}

/// The thread must not hold the lock.
pub fn exclusive() -> Guard<RwLockWriteGuard<'static, ()>> {
    assert!(!IS_HELD.replace(true), "a collective is launched within another call of the driver");
    Guard(Some(LOCK.write().unwrap_or_else(PoisonError::into_inner)))
}
