//! The sizes that an entry takes, when it was compiled for symbolic dimensions in ranges.

use super::Size;
use serde::{Deserialize, Serialize};

/// A symbolic dimension, and the sizes that it may have: from `least` to `most`, inclusive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub least: i64,
    pub most: i64,
}

/// One of the module's shape assertions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    /// 1 for sizes that meet it, and 0 for others.
    pub holds: Size,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    pub dimensions: Vec<Dimension>,
    /// Only those that some sizes in the ranges fail.
    pub constraints: Vec<Constraint>,
    /// The real size of each dimension of each array.
    pub parameters: Vec<Vec<Size>>,
    pub results: Vec<Vec<Size>>,
}
