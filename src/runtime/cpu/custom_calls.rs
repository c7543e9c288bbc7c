//! Finds a user's custom calls in the libraries that the user names, and nowhere else.

use anyhow::{Context, Result, bail, ensure};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

/// From `<dlfcn.h>`.
const RTLD_DL_LINKMAP: c_int = 2;

pub struct Libraries(Vec<Library>);

struct Library {
    handle: *mut c_void,
    /// The dynamic loader's record of it, which tells its own symbols from those of its dependencies.
    link_map: *mut c_void,
}

// SAFETY: any thread may use the dynamic loader's handles.
unsafe impl Send for Library {}
// SAFETY: likewise, and at the same time.
unsafe impl Sync for Library {}

impl Libraries {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            Library::open(path).with_context(|| format!("cannot use {} as a custom-call library", path.display()))
        };
        paths.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn function(&self, symbol: &str) -> Result<usize> {
        let name = CString::new(symbol)?;
        self.0.iter().find_map(|library| library.own_symbol(&name)).with_context(|| {
            format!(
                "the custom call {symbol} is not defined; name the library that defines it with --custom-call-library"
            )
        })
    }
}

impl Library {
    fn open(path: &Path) -> Result<Self> {
        crate::files::record(path);
        // With a slash in the name, `dlopen` searches nowhere.
        let path = CString::new(path.canonicalize()?.as_os_str().as_bytes())?;
        // SAFETY: the path is terminated, the user vouches for the library's code, and `dlinfo` writes one pointer.
        let library = unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                bail!("{}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
            }
            let mut link_map = null_mut::<c_void>();
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            Self { handle, link_map }
        };
        ensure!(library.own_symbol(c"gnu_get_libc_version").is_none(), "it is the C library");
        Ok(library)
    }

    fn own_symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open, the name is terminated, and `dladdr1` writes one `Dl_info` and one pointer.
        unsafe {
            let address = libc::dlsym(self.handle, name.as_ptr());
            let (mut info, mut link_map) = (std::mem::zeroed(), null_mut());
            let is_known = libc::dladdr1(address, &mut info, &mut link_map, RTLD_DL_LINKMAP) != 0;
            (is_known && link_map == self.link_map).then_some(address as usize)
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and the code that called into the library is gone.
        unsafe { libc::dlclose(self.handle) };
    }
}

/// As in `emit/cpu/support/status.c`. The dynamic loader cannot see the object's own two functions for it, so
/// `build.rs` exports these to the libraries.
#[repr(C)]
struct Status {
    has_failed: c_int,
    message: [c_char; 508],
}

#[unsafe(export_name = "XlaCustomCallStatusSetSuccess")]
unsafe extern "C" fn set_success(status: *mut Status) {
    // SAFETY: a custom call passes the status that it was given.
    unsafe { (*status).has_failed = 0 };
}

#[unsafe(export_name = "XlaCustomCallStatusSetFailure")]
unsafe extern "C" fn set_failure(status: *mut Status, message: *const c_char, bytes: usize) {
    // SAFETY: a custom call passes the status that it was given, and a message that is terminated or `bytes` long.
    unsafe {
        let status = &mut *status;
        let length = libc::strnlen(message, bytes.min(status.message.len() - 1));
        message.copy_to_nonoverlapping(status.message.as_mut_ptr(), length);
        status.message[length] = 0;
        status.has_failed = 1;
    }
}
