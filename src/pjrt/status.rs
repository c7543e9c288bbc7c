//! Errors, and events. An event is complete from the start, so it is only an outcome.

use super::abi::{Header, Out, Query};
use crate::error::{ErrorKind, message, panics_as_internal};
use anyhow::{Result, bail};
use std::ffi::c_void;
use std::fmt;

/// The values of `PJRT_Error_Code` that we give.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Code {
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
}

/// The plugin lacks this part of the API, which a caller can often do without.
#[derive(Debug)]
pub struct Unimplemented(pub &'static str);

impl fmt::Display for Unimplemented {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the xla_aot plugin does not have {}", self.0)
    }
}

impl std::error::Error for Unimplemented {}

/// The compiler's own account of a failure.
#[derive(Debug)]
pub struct CompilerFailed {
    pub kind: ErrorKind,
    pub message: String,
}

impl fmt::Display for CompilerFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CompilerFailed {}

#[repr(C)]
pub struct Error {
    functions: &'static ErrorFunctions,
    pub code: Code,
    pub message: String,
}

/// What every function returns. It is null after a success.
pub type Status = Option<Box<Error>>;

#[repr(C)]
struct ErrorFunctions {
    struct_size: usize,
    instance_size: usize,
    extension_start: usize,
    destroy: extern "C" fn(Status),
    message: extern "C" fn(&Error, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Error) -> Code,
    for_each_payload: extern "C" fn(&Error, *const c_void, *mut c_void),
}

static ERROR_FUNCTIONS: ErrorFunctions = {
    extern "C" fn destroy(_: Status) {}
    extern "C" fn message(error: &Error, start: &mut Out<*const u8>, length: &mut Out<usize>) {
        start.write(error.message.as_ptr());
        length.write(error.message.len());
    }
    extern "C" fn code(error: &Error) -> Code {
        error.code
    }
    extern "C" fn for_each_payload(_: &Error, _: *const c_void, _: *mut c_void) {}
    let (struct_size, instance_size) = (size_of::<ErrorFunctions>(), size_of::<&ErrorFunctions>());
    ErrorFunctions { struct_size, instance_size, extension_start: 0, destroy, message, code, for_each_payload }
};

/// Turns an error or a panic into a status.
pub fn status(work: impl FnOnce() -> Result<()>) -> Status {
    let error = panics_as_internal(work).err()?;
    let kind = error.downcast_ref::<CompilerFailed>().map_or_else(|| ErrorKind::of(&error), |failure| failure.kind);
    let code = match kind {
        ErrorKind::Invalid if error.is::<Unimplemented>() => Code::Unimplemented,
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Unavailable => Code::ResourceExhausted,
        ErrorKind::Internal => Code::Internal,
    };
    Some(Box::new(Error { functions: &ERROR_FUNCTIONS, code, message: message(&error) }))
}

/// There are only these two, so destroying one does nothing.
pub struct Event {
    failure: Option<&'static str>,
}

pub static DONE: Event = Event { failure: None };
pub static BUFFER_IS_GONE: Event = Event { failure: Some(BUFFER_IS_GONE_MESSAGE) };

/// JAX's own back ends say the same, and programs look for it.
pub const BUFFER_IS_GONE_MESSAGE: &str = "Buffer has been deleted or donated.";

impl Event {
    fn outcome(&self) -> Result<()> {
        match self.failure {
            Some(message) => bail!(message),
            None => Ok(()),
        }
    }
}

pub fn event_outcome(args: &mut Query<Event, ()>) -> Result<()> {
    args.handle.outcome()
}

#[repr(C)]
pub struct OnReady {
    header: Header,
    event: &'static Event,
    callback: unsafe extern "C" fn(Status, *mut c_void),
    context: *mut c_void,
}

pub fn on_ready(args: &mut OnReady) -> Result<()> {
    // SAFETY: it is the caller's function with the caller's context, and it takes over the error.
    unsafe { (args.callback)(status(|| args.event.outcome()), args.context) };
    Ok(())
}
