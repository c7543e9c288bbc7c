//! A model for several devices: how its arrays lie across them, and what they exchange.

use super::{KernelWork, Signature, Slice};
use crate::array::{ArrayShape, ElementType};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The most devices that a model may have. Each is a thread or a process, and has entries in compiled tables.
pub const MOST_DEVICES: usize = 1 << 14;

/// Every device runs the same program. Device `replica * partitions + partition` has those two ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Devices {
    pub replicas: usize,
    pub partitions: usize,
    /// Without them, the devices' arrays are stacked along a new first dimension.
    pub tilings: Option<Tilings>,
    /// Those that gather or reduce, each in its order. NCCL and MPI make a communicator for each when they load it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<Vec<usize>>,
    /// The bytes that a device receives in each exchange, for `inspect`. Not every compiler has recorded them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchanges: Option<Vec<KernelWork>>,
}

/// How the global arrays are dealt out and put together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tilings {
    pub parameters: Vec<Tiling>,
    pub results: Vec<Tiling>,
}

/// An array cut into a grid of equal tiles. The default is one tile, which every device holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tiling {
    /// How many tiles there are along each dimension.
    pub tiles: Vec<i64>,
    /// The devices that hold the first tile, then as many for each of the others in row-major order.
    pub holders: Vec<usize>,
    /// How far the tiles reach past the array along each dimension. Empty if they divide every size.
    /// The last tiles may be partly or wholly padding, whose contents mean nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub padding: Vec<i64>,
}

impl Devices {
    pub fn new(replicas: usize, partitions: usize, tilings: Option<Tilings>) -> Self {
        Self { replicas, partitions, tilings, groups: BTreeSet::new(), exchanges: None }
    }

    pub fn count(&self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }

    /// The arrays of one device, from those that the module declares.
    pub fn local(&self, declared: &Signature) -> Signature {
        self.tilings.as_ref().map_or_else(|| declared.clone(), |tilings| tilings.resize(declared, Tiling::tile_shape))
    }

    /// The arrays of a whole run, from those of one device.
    pub fn global(&self, local: &Signature) -> Signature {
        if let Some(tilings) = &self.tilings {
            return tilings.resize(local, Tiling::whole_shape);
        }
        let mut global = local.clone();
        shapes_mut(&mut global).for_each(|shape| *shape = shape.stacked(self.count()));
        global
    }

    /// Whether this can describe a model with that signature for each device. A manifest may be damaged.
    pub fn suits(&self, local: &Signature) -> bool {
        let suits = |(tiling, tile): (&Tiling, &mut ArrayShape)| tiling.suits(tile, self.count());
        let is_group = |group: &Vec<usize>| {
            let members = BTreeSet::from_iter(group.iter().filter(|&&device| device < self.count()));
            group.len() > 1 && members.len() == group.len()
        };
        (1..=MOST_DEVICES).contains(&self.count())
            && self.groups.iter().all(is_group)
            && self.tilings.as_ref().is_none_or(|tilings| {
                (tilings.parameters.len(), tilings.results.len()) == (local.parameters.len(), local.results.len())
                    && tilings.all().zip(shapes_mut(&mut local.clone())).all(suits)
            })
    }
}

fn shapes_mut(signature: &mut Signature) -> impl Iterator<Item = &mut ArrayShape> {
    let parameters = signature.parameters.iter_mut().map(|parameter| &mut parameter.shape);
    parameters.chain(signature.results.iter_mut().map(|result| &mut result.shape))
}

impl Tilings {
    fn all(&self) -> impl Iterator<Item = &Tiling> {
        self.parameters.iter().chain(&self.results)
    }

    pub fn are_even(&self) -> bool {
        self.all().all(|tiling| tiling.padding.is_empty())
    }

    fn resize(&self, signature: &Signature, resize: fn(&Tiling, &ArrayShape) -> ArrayShape) -> Signature {
        let mut resized = signature.clone();
        self.all().zip(shapes_mut(&mut resized)).for_each(|(tiling, shape)| *shape = resize(tiling, shape));
        resized
    }
}

impl Tiling {
    /// The default, if there is only one tile.
    pub fn new(tiles: Vec<i64>, holders: Vec<usize>) -> Self {
        if tiles.iter().all(|&count| count == 1) {
            Self::default()
        } else {
            Self { tiles, holders, padding: Vec::new() }
        }
    }

    /// The same grid, with the padding that an array of these sizes needs.
    pub fn for_sizes(self, dims: &[i64]) -> Self {
        let padding = Vec::from_iter(dims.iter().zip(&self.tiles).map(|(size, &tiles)| (-size).rem_euclid(tiles)));
        Self { padding: if padding.iter().all(|&count| count == 0) { Vec::new() } else { padding }, ..self }
    }

    pub fn is_whole(&self) -> bool {
        self.tiles.is_empty()
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.iter().fold(1, |count: usize, &tiles| count.saturating_mul(tiles.max(0) as usize))
    }

    /// How many devices hold each tile.
    pub fn copies(&self) -> usize {
        self.holders.len() / self.tile_count()
    }

    /// Whether it deals one tile to each of that many devices.
    pub fn covers(&self, devices: usize) -> bool {
        let mut holders = self.holders.clone();
        holders.sort_unstable();
        devices.is_multiple_of(self.tile_count()) && holders.into_iter().eq(0..devices)
    }

    /// Whether it can deal tiles of that shape to that many devices. A manifest may be damaged.
    pub(super) fn suits(&self, tile: &ArrayShape, devices: usize) -> bool {
        if self.is_whole() {
            return self.padding.is_empty();
        }
        let whole = self.whole_shape(tile);
        self.tiles.len() == tile.rank()
            && self.covers(devices)
            && whole.dims.iter().all(|&size| size >= 0)
            && self.tile_shape(&whole) == *tile
            && self.clone().for_sizes(&whole.dims) == *self
    }

    pub fn tile_shape(&self, whole: &ArrayShape) -> ArrayShape {
        let mut shape = whole.clone();
        shape
            .dims
            .iter_mut()
            .zip(&self.tiles)
            .for_each(|(size, tiles)| *size = *size / tiles + i64::from(*size % tiles > 0));
        shape
    }

    pub fn whole_shape(&self, tile: &ArrayShape) -> ArrayShape {
        let mut shape = tile.clone();
        shape.dims.iter_mut().zip(&self.tiles).for_each(|(size, &tiles)| *size = size.saturating_mul(tiles));
        shape.dims.iter_mut().zip(&self.padding).for_each(|(size, &padding)| *size = size.saturating_sub(padding));
        shape
    }

    /// Each holder, with the index in the whole array at which its tile starts. That may be past the array's end.
    pub fn corners(&self, tile: &ArrayShape) -> impl Iterator<Item = (usize, Vec<i64>)> {
        self.holders.iter().enumerate().map(move |(place, &device)| {
            let (mut rest, mut corner) = ((place / self.copies()) as i64, tile.dims.clone());
            for (start, tiles) in corner.iter_mut().zip(&self.tiles).rev() {
                *start *= rest % tiles;
                rest /= tiles;
            }
            (device, corner)
        })
    }
}

/// Who sends to whom.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Each device sends to every member of its group, itself included, and receives from each, in the group's order.
    Groups(Vec<Vec<usize>>),
    /// Sources and targets. No target comes twice.
    Pairs(Vec<[usize; 2]>),
}

impl Route {
    pub fn targets(&self, device: usize) -> Vec<usize> {
        self.peers(device, 0)
    }

    pub fn sources(&self, device: usize) -> Vec<usize> {
        self.peers(device, 1)
    }

    /// The most messages that a device receives.
    pub fn most_sources(&self) -> usize {
        match self {
            Self::Groups(groups) => groups.iter().map(Vec::len).max().unwrap_or(0),
            Self::Pairs(pairs) => {
                let mut targets: Vec<usize> = pairs.iter().map(|pair| pair[1]).collect();
                targets.sort_unstable();
                targets.chunk_by(PartialEq::eq).map(<[usize]>::len).max().unwrap_or(0)
            }
        }
    }

    fn peers(&self, device: usize, side: usize) -> Vec<usize> {
        match self {
            Self::Groups(groups) => groups.iter().find(|group| group.contains(&device)).cloned().unwrap_or_default(),
            Self::Pairs(pairs) => pairs.iter().filter(|pair| pair[side] == device).map(|pair| pair[1 - side]).collect(),
        }
    }
}

/// The operations that a [`Reduction`] may have, with their numbers in `common.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reducer {
    Add = 1,
    Multiply,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
}

impl Reducer {
    pub const ALL: [Self; 7] =
        [Self::Add, Self::Multiply, Self::Minimum, Self::Maximum, Self::And, Self::Or, Self::Xor];
}

/// Says that the model only reduces the parts that an exchange receives, so that a library may do that on the way.
///
/// A transport is free to ignore it, and move the bytes. The model then reduces in the group's order. Otherwise the
/// transport puts the reduction of the members' messages in the first part and `identity` in the others, and the same
/// kernels pass it on unchanged. So one program serves every transport.
///
/// A large all-reduce is two exchanges, of which the first scatters and the second gathers. A transport that reduces
/// skips the first, and in the second reduces [`Exchange::operands`] straight into all parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reduction {
    pub reducer: Reducer,
    /// Of every array. Complex numbers that are added count as pairs of reals.
    #[serde(rename = "type")]
    pub ty: ElementType,
    /// The bits of the element that leaves any other unchanged.
    pub identity: u64,
    /// Whether this is the first exchange of two.
    pub is_first_half: bool,
}

/// The one thing that devices do together: each sends a message to its targets, and receives one from its sources.
/// A message is one part of each array. Every collective is made of these, with its arithmetic in ordinary kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// The opcode and the name of the instruction that it comes from.
    pub name: String,
    /// Stands for what it does. Both ends of a message must have the same.
    pub signature: u64,
    /// No other exchange of the program has it.
    pub id: u64,
    /// Messages between two devices on one channel match in order. Collectives use channel 0.
    /// On any other, the sender does not wait for the receiver.
    pub channel: u32,
    pub route: Route,
    /// Whether target `k` is sent part `k` of each array. Otherwise all are sent the one part that there is.
    pub is_split: bool,
    /// Whether work stands between its start and its end.
    pub overlaps: bool,
    pub part_bytes: Vec<u64>,
    /// The arrays; none in a plain receive.
    pub sent: Vec<Slice>,
    /// Part `k` of each comes from source `k`. None in a plain send.
    pub received: Vec<Slice>,
    /// Room for the address of each array, which the CPU's hook is given.
    pub table: Slice,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reduction: Option<Reduction>,
    /// In the second half of an all-reduce, what the first half sent. They go with the first arrays, and each is as
    /// long as all parts of its array. Only a transport that reduces reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<Slice>,
}

impl Exchange {
    /// The groups for which it is an all-gather, an all-reduce or a reduce-scatter.
    #[cfg(feature = "compiler")]
    pub fn collective_groups(&self) -> impl Iterator<Item = &Vec<usize>> {
        let groups = match &self.route {
            Route::Groups(groups) if !self.is_split || self.reduction.is_some() => &groups[..],
            _ => &[],
        };
        groups.iter().filter(|group| group.len() > 1)
    }

    pub fn targets(&self, device: usize) -> Vec<usize> {
        if self.sent.is_empty() { Vec::new() } else { self.route.targets(device) }
    }

    pub fn sources(&self, device: usize) -> Vec<usize> {
        if self.received.is_empty() { Vec::new() } else { self.route.sources(device) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_must_be_what_the_sizes_need() {
        let tiling = Tiling::new(vec![4, 1], vec![0, 1, 2, 3]);
        assert_eq!(tiling.clone().for_sizes(&[5, 3]).padding, [3, 0]);
        assert_eq!(tiling.clone().for_sizes(&[8, 3]), tiling);
        let tile = ArrayShape::new(ElementType::F32, [2, 3]);
        let suits = |padding: &[i64]| Tiling { padding: padding.to_vec(), ..tiling.clone() }.suits(&tile, 4);
        assert!(suits(&[]) && suits(&[3, 0]));
        for padding in [&[3][..], &[4, 0], &[-1, 0], &[0, 1], &[3, 0, 0], &[i64::MAX, 0], &[i64::MIN, 0]] {
            assert!(!suits(padding), "{padding:?}");
        }
    }
}
