//! What an instruction remembers of its source.

use super::{Reason, Sharding, Span};
use crate::array::ArrayShape;
use std::collections::BTreeMap;

/// A front end's notes to the compiler, by name.
pub type FrontendAttributes = BTreeMap<String, String>;

/// Where an instruction came from. Whatever a pass makes of the instruction shares it.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The name in the source. Not unique after passes; the printer makes it so.
    pub name: String,
    pub span: Option<Span>,
    /// The front end's name for the operation, from its metadata.
    pub op_name: Option<String>,
    /// It counts only for an instruction whose shape it [suits](Sharding::suits).
    pub sharding: Option<Sharding>,
    pub frontend_attributes: FrontendAttributes,
    /// The arrays of a transfer as the source declares them, and so as the host sees them. `note-transfers` fills it.
    pub transferred: Vec<ArrayShape>,
    /// For a fusion, why each array of its result is stored. `fuse` fills it.
    pub stored_because: Vec<Reason>,
}
