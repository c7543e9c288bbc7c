//! The skeletons for `sm_90a`: a GEMM and attention that are persistent and warp-specialised.
//!
//! ```text
//! prologue   for each operand that TMA cannot read as it lies:  compute it into a temporary
//! grid       a block for each multiprocessor, which takes every so-manieth tile of the result
//! block      a producer warpgroup, and one or two consumer warpgroups with 64 rows each
//!
//!   producer, one thread                            consumers, for each tile
//!     for each tile, for each step along K            for each step along K
//!       wait until the next stage is empty   <--+       wait until the next stage is full   <--+
//!       TMA: global -> shared memory  ----------|----------------------------------------------+
//!                                               |       wgmma: shared memory -> accumulators
//!                                               +-----  release the stage
//!                                                     epilogue, while the producer loads the next tile
//! ```
//!
//! They are chosen where they look quicker than those with `mma.sync`, by a tuner, or everywhere by
//! `--xla_gpu_experimental_enable_hopper_kernels`.
//!
//! | Files | Job |
//! |---|---|
//! | `gemm`, `attention` | The two skeletons, with their legal tilings |
//! | `operand` | How TMA sees an operand, and the prologue |
//! | `tile` | The swizzled layout in shared memory, and how `wgmma` is told of it |
//! | `ring` | The stages, and their barriers |
//! | `roles` | The warpgroups, and the loop over a block's tiles |
//! | `epilogue` | From the accumulators to the outputs |

mod attention;
mod epilogue;
mod gemm;
mod operand;
mod ring;
mod roles;
mod tile;

pub use attention::Attention;
pub use gemm::Gemm;

use serde::{Deserialize, Serialize};

/// The rows of a `wgmma`, which one warpgroup computes.
const WARPGROUP_ROWS: i64 = 64;
/// The rows of a block, for one consumer and for two.
const BLOCK_ROWS: [i64; 2] = [WARPGROUP_ROWS, 2 * WARPGROUP_ROWS];

/// Tuning files hold it as JSON, so the names of its fields are part of that format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    /// The rows of a tile, or its queries.
    pub block_m: i64,
    /// The columns of a tile, or the keys that attention takes in one step.
    pub block_n: i64,
    /// How many steps' operands shared memory holds.
    pub stages: i64,
}

impl Tiling {
    fn consumers(self) -> i64 {
        self.block_m / WARPGROUP_ROWS
    }
}
