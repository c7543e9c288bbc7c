//! The functions of `nccl.h` that we call, from a library that is opened when a model first needs it.

use crate::array::ElementType;
use crate::artifact::{Reducer, Reduction};
use crate::error::MachineLacks;
use anyhow::{Result, bail};
use cudarc::driver::sys::CUstream;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

/// The first is the only name in NVIDIA's wheels and runtime packages.
const NAMES: [&CStr; 2] = [c"libnccl.so.2", c"libnccl.so"];
/// 2.22.0, as `ncclGetVersion` gives it.
const OLDEST_VERSION: c_int = 22200;

pub type Comm = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct UniqueId(pub [u8; 128]);

/// `ncclResult_t`, in which 0 is success.
#[repr(transparent)]
#[must_use]
pub struct Status(pub c_int);

#[repr(C)]
#[derive(Clone, Copy)]
pub enum DataType {
    Int8 = 0,
    Uint8 = 1,
    Int32 = 2,
    Uint32 = 3,
    Int64 = 4,
    Uint64 = 5,
    Float16 = 6,
    Float32 = 7,
    Float64 = 8,
    Bfloat16 = 9,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub enum RedOp {
    Sum = 0,
    Prod = 1,
    Max = 2,
    Min = 3,
}

/// NCCL's type and operation, if together they give HLO's results.
pub fn in_nccl(Reduction { reducer, ty, .. }: Reduction) -> Option<(DataType, RedOp)> {
    use ElementType::*;
    let datatype = match ty {
        S8 => DataType::Int8,
        Pred | U8 => DataType::Uint8,
        S32 => DataType::Int32,
        U32 => DataType::Uint32,
        S64 => DataType::Int64,
        U64 => DataType::Uint64,
        F16 => DataType::Float16,
        Bf16 => DataType::Bfloat16,
        F32 => DataType::Float32,
        F64 => DataType::Float64,
        _ => return None,
    };
    let op = match reducer {
        // A pred's byte must stay 0 or 1.
        Reducer::Add if ty != Pred => RedOp::Sum,
        Reducer::Multiply => RedOp::Prod,
        // NCCL's minimum and maximum lose a NaN, which HLO's keep.
        Reducer::Maximum if !ty.is_float() => RedOp::Max,
        Reducer::Minimum if !ty.is_float() => RedOp::Min,
        Reducer::Or if ty == Pred => RedOp::Max,
        Reducer::And if ty == Pred => RedOp::Min,
        _ => return None,
    };
    Some((datatype, op))
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*) -> $result:ty;)*) => {
        pub struct Nccl {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Nccl {
            /// # Safety
            /// The handle is NCCL's, and is never closed.
            unsafe fn find_functions(handle: *mut c_void) -> Result<Self, String> {
                // SAFETY: the caller's promise, and these are the functions' types in `nccl.h`.
                unsafe {
                    let find = |symbol: &CStr| {
                        let address = libc::dlsym(handle, symbol.as_ptr());
                        if address.is_null() { Err(format!("it lacks {symbol:?}")) } else { Ok(address) }
                    };
                    $(let $field = find($symbol)?;)*
                    Ok(Self {
                        $($field: transmute::<*mut c_void, unsafe extern "C" fn($($parameter),*) -> $result>($field),)*
                    })
                }
            }
        }
    };
}

// Both architectures pass a pointer to a GPU's memory as they do a `u64`.
functions! {
    get_version = c"ncclGetVersion"(*mut c_int) -> Status;
    get_error_string = c"ncclGetErrorString"(c_int) -> *const c_char;
    get_unique_id = c"ncclGetUniqueId"(*mut UniqueId) -> Status;
    comm_init_rank = c"ncclCommInitRank"(*mut Comm, c_int, UniqueId, c_int) -> Status;
    comm_get_async_error = c"ncclCommGetAsyncError"(Comm, *mut Status) -> Status;
    comm_destroy = c"ncclCommDestroy"(Comm) -> Status;
    comm_abort = c"ncclCommAbort"(Comm) -> Status;
    group_start = c"ncclGroupStart"() -> Status;
    group_end = c"ncclGroupEnd"() -> Status;
    send = c"ncclSend"(u64, usize, DataType, c_int, Comm, CUstream) -> Status;
    recv = c"ncclRecv"(u64, usize, DataType, c_int, Comm, CUstream) -> Status;
    all_gather = c"ncclAllGather"(u64, u64, usize, DataType, Comm, CUstream) -> Status;
    all_reduce = c"ncclAllReduce"(u64, u64, usize, DataType, RedOp, Comm, CUstream) -> Status;
    reduce_scatter = c"ncclReduceScatter"(u64, u64, usize, DataType, RedOp, Comm, CUstream) -> Status;
}

impl Nccl {
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Nccl> = OnceLock::new();
        if let Some(library) = LIBRARY.get() {
            return Ok(library);
        }
        let library = Self::open().map_err(|cause| {
            MachineLacks(format!(
                "several GPUs need libnccl.so.2 of NCCL 2.22 or later, but {cause}; install it (pip has \
                 nvidia-nccl-cu13) and put its folder on LD_LIBRARY_PATH, or use --emulate"
            ))
        })?;
        Ok(LIBRARY.get_or_init(|| library))
    }

    fn open() -> Result<Self, String> {
        let mut causes = Vec::new();
        // SAFETY: the names are terminated, a library of such a name is NCCL, and `dlerror` follows a failure.
        unsafe {
            for name in NAMES {
                let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
                if handle.is_null() {
                    causes.push(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
                    continue;
                }
                let (library, mut version) = (Self::find_functions(handle)?, 0);
                library.check((library.get_version)(&mut version), "give its version").map_err(|it| it.to_string())?;
                return if version < OLDEST_VERSION {
                    Err(format!("its version code is {version}"))
                } else {
                    Ok(library)
                };
            }
        }
        Err(format!("it cannot be loaded ({})", causes[0]))
    }

    /// Reports a failure as "NCCL cannot `action`".
    pub fn check(&self, Status(status): Status, action: &str) -> Result<()> {
        if status != 0 {
            // SAFETY: it gives a static string for any number.
            let cause = unsafe { CStr::from_ptr((self.get_error_string)(status)) };
            bail!("NCCL cannot {action}: {}; NCCL_DEBUG=WARN says more", cause.to_string_lossy());
        }
        Ok(())
    }

    /// Makes `calls` as one group, of which none waits for another. The group is ended even if they fail.
    pub fn in_group(&self, action: &str, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: it has no preconditions.
        self.check(unsafe { (self.group_start)() }, action)?;
        let called = calls();
        // SAFETY: the group began on this thread, and whoever made the calls vouches for their arguments.
        called.and(self.check(unsafe { (self.group_end)() }, action))
    }
}
