//! All that compiled code may ask of the C library.

use crate::error::MachineLacks;
use anyhow::{Result, ensure};
use std::ffi::CString;

const LIBC: &[&str] = &[
    "clock_gettime",
    "free",
    "getauxval",
    "getpid",
    "memcpy",
    "memmove",
    "memset",
    "posix_memalign",
    "pthread_create",
    "pthread_join",
    "pthread_self",
    "pthread_sigmask",
    "sched_getaffinity",
    "sched_yield",
    "sigfillset",
    "syscall",
];

/// Each also with the suffix `f`.
const LIBM: &[&str] = &[
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "fma",
    "fmax",
    "fmin",
    "fmod",
    "hypot",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "nearbyint",
    "pow",
    "remainder",
    "rint",
    "round",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
];

fn is_in_libm(name: &str) -> bool {
    LIBM.contains(&name) || name.strip_suffix('f').is_some_and(|stem| LIBM.contains(&stem))
}

/// Whether an object may leave `name` undefined, and still link with `-lm -lpthread` alone.
pub fn is_system_symbol(name: &str) -> bool {
    LIBC.contains(&name) || is_in_libm(name)
}

/// The address of a symbol that [`is_system_symbol`] admits.
pub fn system_symbol(name: &str) -> Result<usize> {
    ensure!(is_system_symbol(name), "it needs the symbol {name:?}, which compiled code may not use");
    let symbol = CString::new(name)?;
    // SAFETY: both strings are terminated. libm is never closed, so the address stays valid.
    let address = unsafe {
        let library =
            if is_in_libm(name) { libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW) } else { libc::RTLD_DEFAULT };
        libc::dlsym(library, symbol.as_ptr())
    };
    ensure!(!address.is_null(), MachineLacks(format!("this machine's C library lacks {name}")));
    Ok(address as usize)
}
