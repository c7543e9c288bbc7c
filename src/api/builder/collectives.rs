//! Operations between devices.

use super::attributes::{CustomCall, Groups};
use super::movement::check_dim;
use super::{Builder, Built, Computation, Value};
use crate::api::Shape;
use crate::array::{self, ArrayShape};
use crate::hlo::{self, BinaryOp, CollectiveKind, CollectiveSpec, GspmdSharding, InstId, Op};

impl Groups {
    fn spec(&self, kind: CollectiveKind) -> CollectiveSpec {
        let Self { groups, channel, global_device_ids } = self.clone();
        CollectiveSpec { kind, groups, dim: None, combiner: None, channel, global_device_ids }
    }
}

/// One operation on an array, or on all the arrays of a tuple. `resize` gives a result's size along `spec.dim`.
fn collective(b: &mut hlo::Builder, value: InstId, spec: CollectiveSpec, resize: impl Fn(i64) -> Option<i64>) -> Built {
    let (operands, mut results) = (b.elements(value), Vec::new());
    for &operand in &operands {
        let mut array = b.try_array(operand)?;
        if let Some(dim) = spec.dim {
            check_dim(&array, dim)?;
            array.dims[dim] =
                resize(array.dims[dim]).ok_or_else(|| format!("the count of devices does not suit {array}"))?;
        }
        results.push(array.into());
    }
    let result = b.try_apply(Op::Collective(Box::new(spec)), &operands, Some(&array::Shape::Tuple(results)))?;
    let is_bare = b[result].shape.as_array().is_some() && b[value].shape.as_array().is_none();
    Ok(if is_bare { b.tuple(&[result]) } else { result })
}

impl Builder {
    /// This device's replica, as a `u32`.
    pub fn replica_id(&self) -> Value<'_> {
        self.apply("replica_id", Op::ReplicaId, &[], None)
    }

    /// This device's partition, as a `u32`.
    pub fn partition_id(&self) -> Value<'_> {
        self.apply("partition_id", Op::PartitionId, &[], None)
    }
}

/// # Collectives
///
/// On a tuple of arrays, each is one operation on them all, and gives a tuple.
impl<'b> Value<'b> {
    /// Combines the values of a group's devices, and gives each the result.
    #[track_caller]
    pub fn all_reduce(self, combiner: &Computation, groups: &Groups) -> Self {
        let spec =
            CollectiveSpec { combiner: Some(self.builder.callee(combiner)), ..groups.spec(CollectiveKind::AllReduce) };
        self.then("all_reduce", &[], |b, value| collective(b, value[0], spec, Some))
    }

    /// An [`all_reduce`](Self::all_reduce) that adds.
    #[track_caller]
    pub fn cross_replica_sum(self, groups: &Groups) -> Self {
        self.then("cross_replica_sum", &[], |b, value| {
            let ty = b[value[0]].shape.arrays().first().ok_or("there must be an array")?.ty;
            let combiner =
                Some(b.combiner(if ty == crate::ElementType::Pred { BinaryOp::Or } else { BinaryOp::Add }, ty));
            collective(b, value[0], CollectiveSpec { combiner, ..groups.spec(CollectiveKind::AllReduce) }, Some)
        })
    }

    /// Joins the values of a group's `count` devices along `dim`.
    #[track_caller]
    pub fn all_gather(self, dim: usize, count: i64, groups: &Groups) -> Self {
        let spec = CollectiveSpec { dim: Some(dim), ..groups.spec(CollectiveKind::AllGather) };
        self.then("all_gather", &[], |b, value| collective(b, value[0], spec, |size| size.checked_mul(count)))
    }

    /// Combines the values of a group's `count` devices, and gives each its part along `dim`.
    #[track_caller]
    pub fn reduce_scatter(self, combiner: &Computation, dim: usize, count: i64, groups: &Groups) -> Self {
        let combiner = Some(self.builder.callee(combiner));
        let spec = CollectiveSpec { dim: Some(dim), combiner, ..groups.spec(CollectiveKind::ReduceScatter) };
        let part = |size: i64| size.checked_div(count).filter(|part| part * count == size);
        self.then("reduce_scatter", &[], |b, value| collective(b, value[0], spec, part))
    }

    /// Cuts this array along `split_dim` into a block for each of a group's `count` devices, and joins the blocks
    /// that arrive along `concat_dim`.
    #[track_caller]
    pub fn all_to_all(self, split_dim: usize, concat_dim: usize, count: i64, groups: &Groups) -> Self {
        let spec = CollectiveSpec { dim: Some(split_dim), ..groups.spec(CollectiveKind::AllToAll) };
        self.on_array("all_to_all", |b, id, _| b.try_exchange(id, spec, concat_dim, count))
    }

    /// Sends each element of this tuple to that device of the group, and gives a tuple of what each has sent here.
    #[track_caller]
    pub fn all_to_all_tuple(self, groups: &Groups) -> Self {
        self.then("all_to_all_tuple", &[], |b, value| {
            collective(b, value[0], groups.spec(CollectiveKind::AllToAll), Some)
        })
    }

    /// Sends runs of this array's rows to other devices, and gives `output` with the runs that arrive written into it.
    #[track_caller]
    pub fn ragged_all_to_all(
        self,
        input_offsets: Value<'b>,
        send_sizes: Value<'b>,
        output: Value<'b>,
        output_offsets: Value<'b>,
        receive_sizes: Value<'b>,
        groups: &Groups,
    ) -> Self {
        let op = Op::Collective(Box::new(groups.spec(CollectiveKind::RaggedAllToAll)));
        self.apply("ragged_all_to_all", op, &[output, input_offsets, send_sizes, output_offsets, receive_sizes])
    }

    /// The value of the group's first device.
    #[track_caller]
    pub fn collective_broadcast(self, groups: &Groups) -> Self {
        self.then("collective_broadcast", &[], |b, value| {
            collective(b, value[0], groups.spec(CollectiveKind::Broadcast), Some)
        })
    }

    /// Sends the value from the first replica of each pair to the second; with a channel, they are partitions. A
    /// device that is no target gets zeros.
    #[track_caller]
    pub fn collective_permute(self, pairs: &[(i64, i64)], channel: Option<i64>) -> Self {
        let groups = Groups {
            groups: pairs.iter().map(|&(source, target)| vec![source, target]).collect(),
            channel,
            global_device_ids: false,
        };
        self.then("collective_permute", &[], |b, value| {
            collective(b, value[0], groups.spec(CollectiveKind::Permute), Some)
        })
    }

    /// Enters a region that is written for one device: gives its tile of this array under `sharding`.
    #[track_caller]
    pub fn full_to_shard_shape(self, sharding: &str) -> Self {
        let marked = self.annotation("Sharding", None).set_sharding(sharding);
        let tile = marked.builder.with("full_to_shard_shape", &[marked], |b, id| {
            let whole = b.try_array(id[0])?;
            let Some(GspmdSharding::Tiled { sizes, .. }) = &b[id[0]].origin.sharding else {
                return Ok(Shape::of(&whole));
            };
            let dims = whole.dims.iter().zip(sizes).map(|(&size, &tiles)| (size + tiles - 1) / tiles.max(1));
            Ok(Shape::of(&ArrayShape::new(whole.ty, dims.collect::<Vec<_>>())))
        });
        marked.annotation("SPMDFullToShardShape", tile).set_sharding("{manual}")
    }

    /// Leaves such a region: gives the array of shape `whole` whose tile under `sharding` this is.
    #[track_caller]
    pub fn shard_to_full_shape(self, whole: &Shape, sharding: &str) -> Self {
        let marked = self.annotation("Sharding", None).set_sharding("{manual}");
        marked.annotation("SPMDShardToFullShape", Some(whole.clone())).set_sharding(sharding)
    }

    /// A custom call on this value, by default of its shape.
    #[track_caller]
    fn annotation(self, target: &str, shape: Option<Shape>) -> Self {
        let shape = shape.or(self.shape().ok()).unwrap_or_else(Shape::token);
        self.builder.custom_call(&CustomCall::new(target), &[self], &shape)
    }
}
