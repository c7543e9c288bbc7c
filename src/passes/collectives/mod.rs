//! The passes for several devices.
//!
//! `partition` has left a program for each device, and `number-devices` leaves one way to name them. Collectives are then
//! ordinary instructions that the other passes here move and merge, until `lower-collectives` makes exchanges of them.

mod combine;
mod decompose_permutes;
mod lower;
mod number_devices;
mod pipeline_loops;

pub use combine::combine;
pub use decompose_permutes::decompose_permutes;
pub use lower::lower_collectives;
pub use number_devices::number_devices;
pub use pipeline_loops::pipeline_loops;

use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::hlo::{Builder, CollectiveKind, CollectiveSpec, InstId, Op};

/// A collective of one replica, whose groups hold the numbers of devices.
pub fn among_partitions(kind: CollectiveKind, groups: Vec<Vec<i64>>) -> CollectiveSpec {
    use CollectiveKind::{AllGather, AllReduce, ReduceScatter};
    let global_device_ids = matches!(kind, AllGather | AllReduce | ReduceScatter);
    CollectiveSpec { kind, groups, dim: None, combiner: None, channel: Some(1), global_device_ids }
}

/// The integer that `values` holds for the device that is running.
pub fn on_this_device(b: &mut Builder, ty: ElementType, values: &[i64]) -> InstId {
    if values.iter().all(|&value| value == values[0]) {
        return b.int(ty, values[0]);
    }
    let shape = ArrayShape::new(ty, [values.len() as i64]);
    let table = b.constant(Array::from_values(shape, values.iter().map(|&value| Scalar::Int(value.into()))));
    let device = b.apply(Op::PartitionId, &[]);
    b.pick_at(table, 0, device)
}
