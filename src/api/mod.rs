//! The library's public interface, all of it. These types wrap the crate's own, which stay free to change.

mod array;
mod artifact;
#[cfg(feature = "compiler")]
mod builder;
mod error;
mod executable;
mod host;
#[cfg(feature = "compiler")]
mod module;
mod shape;

pub use crate::array::ElementType;
pub use crate::error::ErrorKind;
pub use crate::runtime::{CustomOption, ExecuteOptions};
pub use array::{Array, Element};
pub use artifact::Artifact;
#[cfg(feature = "compiler")]
pub use builder::{Builder, Computation, Operand, Value, attributes};
pub use error::{Error, Result};
pub use executable::{Buffer, Executable, Execution, LoadOptions};
pub use host::{Callback, Host, HostError, Port};
#[cfg(feature = "compiler")]
pub use module::{CompileOptions, Module};
pub use shape::Shape;
