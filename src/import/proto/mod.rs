//! Binary `HloModuleProto` and `HloProto`.

mod annotations;
mod arrays;
mod data;
mod fields;
mod messages;
mod metadata;
mod read;
mod write;

pub use read::read;
pub use write::to_proto;
