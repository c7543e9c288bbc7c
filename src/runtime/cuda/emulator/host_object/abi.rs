//! What the host object defines for each kernel.

use std::ffi::c_void;

/// Ends the name of the [`ThreadEntry`] of a kernel that has no [`Instruction`].
pub const INDEPENDENT: &str = "_independent";
/// Ends the name of the [`ThreadEntry`] of any other kernel.
pub const COOPERATIVE: &str = "_cooperative";
/// Ends the name of an `extern "C" fn()` that fills the kernel's shared memory with [`crate::runtime::POISON`].
pub const POISON_SHARED: &str = "_poison_shared";

/// Runs one thread of one block. Returns [`FINISHED`], or else stops before a faulty access to memory. It then returns
/// [`MISALIGNED`], [`STRAYED_IN_SHARED`] or the number of the argument whose bounds it would leave.
pub type ThreadEntry = unsafe extern "C" fn(
    arguments: *const u64,
    block: u32,
    thread: u32,
    execute: Execute,
    context: *const c_void,
) -> i32;

pub const FINISHED: i32 = -1;
pub const STRAYED_IN_SHARED: i32 = -2;
pub const MISALIGNED: i32 = -3;

/// Has the emulator execute the kernel's instruction numbered `site`.
pub type Execute =
    unsafe extern "C" fn(context: *const c_void, site: u32, instruction: Instruction, registers: *mut Registers);

/// An instruction's operands in the order of its intrinsic, one each. Its results replace the first of them.
pub type Registers = [u64; 10];

/// What the host has no instruction for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[expect(dead_code, reason = "only kernels make these")]
pub enum Instruction {
    Barrier,
    /// `shfl.sync.bfly` among the whole warp.
    Shuffle,
    /// `ldmatrix.m8n8.x4.b16`.
    LoadMatrices,
    LoadTransposedMatrices,
    /// `mma.row.col`, of the shapes m16n8k16, m16n8k16, m16n8k8 and m16n8k32.
    MultiplyF16,
    MultiplyBf16,
    MultiplyTf32,
    MultiplyS8,
    /// `cp.async` of so many bytes, with the size of its source.
    Copy4,
    Copy8,
    Copy16,
    CommitCopies,
    AwaitCopies,
}
