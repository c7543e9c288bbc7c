//! How arrays lie across devices.
//!
//! A file says so in GSPMD's form or in Shardy's, and an instruction's [`Origin`](super::Origin) keeps that as written,
//! so that it prints unchanged. [`Annotations`] reads both. The partitioner knows only a [`Sharding`] over one [`Mesh`].

mod annotations;
mod gspmd;
mod manual;
mod mesh;
mod shardy;
#[cfg(test)]
mod tests;

pub use annotations::{Annotations, Declared, SHARDY_ATTRIBUTE, cuts_arrays, drop_annotations};
pub use gspmd::GspmdSharding;
pub use manual::ManualEdge;
pub use mesh::{Axis, AxisSet, Mesh};

/// For each dimension of an array, the axes of the mesh that cut it into tiles, slowest first. No axis comes twice,
/// and along the others the devices hold copies.
///
/// All tiles have one size. Where the axes do not divide a dimension, the last tiles end in padding, which may hold
/// anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub dims: Vec<Vec<Axis>>,
}

impl Sharding {
    pub fn replicated(rank: usize) -> Self {
        Self { dims: vec![Vec::new(); rank] }
    }

    pub fn axes(&self) -> AxisSet {
        self.dims.iter().flatten().copied().collect()
    }

    pub fn is_replicated(&self) -> bool {
        self.dims.iter().all(Vec::is_empty)
    }

    pub fn cuts(&self, dim: usize) -> bool {
        !self.dims[dim].is_empty()
    }
}
