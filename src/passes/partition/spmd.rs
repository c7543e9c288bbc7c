//! Builds the program that every device runs: values that depend on the device, and collectives along axes.

use crate::array::{ArrayShape, ElementType};
use crate::hlo::sharding::{Axis, Mesh, Sharding};
use crate::hlo::{BinaryOp, Builder, CollectiveKind, CollectiveSpec, Direction, InstId, Op, PadDim};
use crate::passes::collectives::{among_partitions, on_this_device};

/// What a collective costs apart from its bytes, so that of two equal ways the one with fewer wins.
const LATENCY_BYTES: f64 = 64.0;

/// Each device's part of a global array.
#[derive(Clone)]
pub struct Tile {
    pub id: InstId,
    pub sharding: Sharding,
    /// The sizes of the global array.
    pub whole: Vec<i64>,
}

pub struct Spmd<'a, 'm> {
    pub b: &'a mut Builder<'m>,
    pub mesh: &'a Mesh,
    /// About how many bytes a device receives in what has been built.
    pub received: f64,
}

/// What each member of a group receives in a collective on an operand of that size.
pub fn received_bytes(kind: CollectiveKind, bytes: f64, members: i64) -> f64 {
    let others = (members - 1) as f64;
    LATENCY_BYTES
        + match kind {
            CollectiveKind::AllGather => bytes * others,
            CollectiveKind::AllReduce => 2.0 * bytes * others / members as f64,
            CollectiveKind::ReduceScatter | CollectiveKind::AllToAll => bytes * others / members as f64,
            _ => bytes,
        }
}

/// The narrowest type in which positions up to `size` can be added and subtracted.
pub fn position_type(size: i64) -> ElementType {
    if size < 1 << 29 { ElementType::S32 } else { ElementType::S64 }
}

impl Spmd<'_, '_> {
    /// The integer that `value` gives for this device's position along `axes`.
    pub fn by_position(&mut self, axes: &[Axis], ty: ElementType, value: impl Fn(i64) -> i64) -> InstId {
        on_this_device(self.b, ty, &Vec::from_iter(self.mesh.positions(axes).into_iter().map(value)))
    }

    /// Whether this device's position along `axes` passes the test.
    pub fn holds_where(&mut self, axes: &[Axis], test: impl Fn(i64) -> bool) -> InstId {
        self.by_position(axes, ElementType::Pred, |position| test(position).into())
    }

    /// Where this device's tile starts along `dim`.
    pub fn offset(&mut self, tile: &Tile, dim: usize, ty: ElementType) -> InstId {
        let length = self.mesh.tile_dims(&tile.whole, &tile.sharding)[dim];
        self.by_position(&tile.sharding.dims[dim], ty, |position| position * length)
    }

    /// For a tile of sizes `dims`, each element's position along `dim` in the global array.
    pub fn positions(&mut self, dims: &[i64], dim: usize, axes: &[Axis]) -> InstId {
        let ty = position_type(dims[dim] * self.mesh.size(axes));
        let (own, offset) = (self.b.iota(ty, dims, dim), self.by_position(axes, ty, |position| position * dims[dim]));
        self.b.binary(BinaryOp::Add, own, offset)
    }

    /// The tile, with the scalar `fill` in its padding along `dims`.
    pub fn masked(&mut self, tile: &Tile, dims: &[usize], fill: InstId) -> InstId {
        dims.iter().fold(tile.id, |value, &dim| {
            if tile.whole[dim] % self.mesh.size(&tile.sharding.dims[dim]) == 0 {
                return value;
            }
            let positions = self.positions(&self.b.dims(value), dim, &tile.sharding.dims[dim]);
            let end = self.b.int(self.b.ty(positions), tile.whole[dim]);
            let is_real = self.b.compare(Direction::Lt, positions, end);
            self.b.select(is_real, value, fill)
        })
    }

    /// Crops one dimension, or pads it with zeros.
    pub fn resized(&mut self, value: InstId, dim: usize, size: i64) -> InstId {
        match size - self.b.dims(value)[dim] {
            0 => value,
            ..0 => self.b.slice_in_dim(value, dim, 0, size),
            high => {
                let zero = self.b.float(self.b.ty(value), 0.0);
                self.b.pad_in_dim(value, zero, dim, PadDim { high, ..PadDim::default() })
            }
        }
    }

    /// `length` elements along `dim`, from the `start` for this device's position along `axes`.
    pub fn part(
        &mut self,
        value: InstId,
        dim: usize,
        length: i64,
        axes: &[Axis],
        start: impl Fn(i64) -> i64,
    ) -> InstId {
        let mut sizes = self.b.dims(value);
        let ty = position_type(sizes[dim]);
        let mut starts = vec![self.b.int(ty, 0); sizes.len()];
        (starts[dim], sizes[dim]) = (self.by_position(axes, ty, start), length);
        self.b.dynamic_slice(value, &starts, &sizes)
    }

    /// A collective among the devices that differ along `axes`.
    pub fn collective(
        &mut self,
        kind: CollectiveKind,
        value: InstId,
        axes: &[Axis],
        dim: Option<usize>,
        reducer: Option<BinaryOp>,
    ) -> InstId {
        let (mut shape, members) = (self.b.array(value).clone(), self.mesh.size(axes));
        self.received += received_bytes(kind, shape.byte_size() as f64, members);
        match (kind, dim) {
            (CollectiveKind::AllGather, Some(dim)) => shape.dims[dim] *= members,
            (CollectiveKind::ReduceScatter, Some(dim)) => shape.dims[dim] /= members,
            _ => {}
        }
        let combiner = reducer.map(|op| self.b.combiner(op, shape.ty));
        self.push(CollectiveSpec { dim, combiner, ..among_partitions(kind, self.mesh.groups(axes)) }, value, shape)
    }

    /// Every member's array, along a new first dimension.
    pub fn stacked(&mut self, value: InstId, axes: &[Axis]) -> InstId {
        let one = self.b.reshape(value, &self.b.array(value).stacked(1).dims);
        self.collective(CollectiveKind::AllGather, one, axes, Some(0), None)
    }

    /// Sends each source's array to its target.
    pub fn permute(&mut self, value: InstId, pairs: impl IntoIterator<Item = (i64, i64)>) -> InstId {
        let (shape, pairs) =
            (self.b.array(value).clone(), pairs.into_iter().map(|(from, to)| vec![from, to]).collect());
        self.received += received_bytes(CollectiveKind::Permute, shape.byte_size() as f64, 2);
        self.push(among_partitions(CollectiveKind::Permute, pairs), value, shape)
    }

    /// Moves the array of each of the devices `from` to the one at the same place in `to`.
    pub fn relocate(&mut self, value: InstId, from: &[usize], to: &[usize]) -> InstId {
        self.permute(value, from.iter().zip(to).map(|(&from, &to)| (from as i64, to as i64)))
    }

    fn push(&mut self, spec: CollectiveSpec, value: InstId, shape: ArrayShape) -> InstId {
        self.b.push(Op::Collective(Box::new(spec)), &[value], shape)
    }
}
