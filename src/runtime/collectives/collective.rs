//! An exchange in the terms of a library that has collectives of its own.

use super::transport::Segment;
use crate::artifact::Reduction;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    AllGather,
    AllReduce(Reduction),
    ReduceScatter(Reduction),
}

impl Operation {
    pub fn reduction(self) -> Option<Reduction> {
        match self {
            Self::AllGather => None,
            Self::AllReduce(reduction) | Self::ReduceScatter(reduction) => Some(reduction),
        }
    }
}

/// One operation on each of several arrays.
#[derive(Clone, Debug)]
pub struct Collective {
    pub operation: Operation,
    /// A member's position here is its rank in the library's communicator.
    pub group: Vec<usize>,
    pub arrays: Vec<Buffers>,
}

/// No two of them overlap.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    pub sent: Segment,
    pub received: Segment,
    /// The parts that a reduction leaves over, which the transport fills with its identity.
    pub padding: Segment,
}
