//! Hopper's asynchronous instructions: `wgmma`, TMA's copies, and the mbarriers that await them.
//!
//! As with `cp.async`, the work is done at once, but by an agent of its own, which only the proper wait puts in order.
//! So whatever could go wrong on a GPU that did the work at any other moment is a race here.

mod descriptor;
pub mod in_flight;
pub mod mbarrier;
pub mod proxy;
mod swizzle;
mod tensor_map;
pub mod tma;
pub mod warpgroup;
pub mod wgmma;

pub use tensor_map::TensorMap;

use anyhow::Result;

/// What these instructions remember within a block. It costs nothing until one of them runs.
#[derive(Default)]
pub struct Hopper {
    mbarriers: mbarrier::Mbarriers,
    fences: proxy::Fences,
    stores: tma::Stores,
    warpgroups: warpgroup::Warpgroups,
}

impl Hopper {
    /// To be called when the block ends, after which another may have its shared memory.
    pub fn finish(self) -> Result<()> {
        self.mbarriers.finish()?;
        self.stores.finish()?;
        self.warpgroups.finish()
    }
}
