//! The one mesh on which all of a module's shardings lie.

use super::Sharding;
use crate::array::row_major_strides;
use crate::artifact::Tiling;
use crate::hlo::groups::offsets;
use std::cmp::Reverse;
use std::ops::{BitOr, Sub};

/// A position among the axes of a [`Mesh`].
pub type Axis = usize;

/// [`MOST_DEVICES`](crate::artifact::MOST_DEVICES) has 14 prime factors, and no smaller count has more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AxisSet(u16);

impl AxisSet {
    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Axis> {
        (0..u16::BITS as Axis).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<Axis> for AxisSet {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        Self(axes.into_iter().fold(0, |bits, axis| bits | 1 << axis))
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for AxisSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The devices in a grid whose every axis has a prime size. An axis that the user names, or a part of one, is a list of
/// these. So a reshape can split it, and the meshes 2×4 and 8 are the same.
#[derive(Clone, Debug)]
pub struct Mesh {
    sizes: Vec<i64>,
    /// Row-major.
    devices: Vec<usize>,
}

/// How many of the tilings are tried as the mesh. A module has few different ones.
const MOST_CANDIDATES: usize = 16;

impl Mesh {
    /// The mesh of `count` devices that [expresses](Self::exact) the most of `needed`, and then of `wished`.
    pub fn fitting(count: usize, needed: &[&Tiling], wished: &[&Tiling]) -> Self {
        let in_order = Self::new([count as i64], (0..count).collect());
        let cutting = needed.iter().chain(wished).filter(|tiling| !tiling.is_whole()).take(MOST_CANDIDATES);
        let following = cutting.map(|tiling| {
            Self::new(tiling.tiles.iter().copied().chain([tiling.copies() as i64]), tiling.holders.clone())
        });
        let fit = |mesh: &Self| {
            let expressed = |all: &[&Tiling]| all.iter().filter_map(|it| mesh.exact(it, it.tiles.len())).count();
            Reverse((expressed(needed), expressed(wished)))
        };
        [in_order].into_iter().chain(following).min_by_key(fit).expect("a candidate")
    }

    fn new(sizes: impl IntoIterator<Item = i64>, devices: Vec<usize>) -> Self {
        Self { sizes: sizes.into_iter().flat_map(prime_factors).collect(), devices }
    }

    pub fn axes(&self) -> AxisSet {
        (0..self.sizes.len()).collect()
    }

    /// How many tiles these axes cut a dimension into.
    pub fn size(&self, axes: &[Axis]) -> i64 {
        axes.iter().map(|&axis| self.sizes[axis]).product()
    }

    /// The sizes of each tile of an array.
    pub fn tile_dims(&self, whole: &[i64], sharding: &Sharding) -> Vec<i64> {
        let tile = |(&size, axes): (&i64, &Vec<Axis>)| (size as u64).div_ceil(self.size(axes) as u64) as i64;
        whole.iter().zip(&sharding.dims).map(tile).collect()
    }

    /// All devices, row-major in `slowest` and then the other axes.
    pub fn order(&self, slowest: &[Axis]) -> Vec<usize> {
        let strides = row_major_strides(&self.sizes);
        let axes = slowest.iter().copied().chain(self.others(slowest));
        let places = offsets(axes.map(|axis| (self.sizes[axis], strides[axis])));
        places.into_iter().map(|place| self.devices[place as usize]).collect()
    }

    fn others(&self, axes: &[Axis]) -> impl Iterator<Item = Axis> + use<> {
        (self.axes() - axes.iter().copied().collect()).iter()
    }

    /// The devices that differ only along `axes`, each group row-major in those.
    pub fn groups(&self, axes: &[Axis]) -> Vec<Vec<i64>> {
        let order = self.order(&Vec::from_iter(self.others(axes).chain(axes.iter().copied())));
        order.chunks(self.size(axes) as usize).map(|group| group.iter().map(|&it| it as i64).collect()).collect()
    }

    /// For each device, its position in its [group](Self::groups).
    pub fn positions(&self, axes: &[Axis]) -> Vec<i64> {
        let (mut positions, copies) = (vec![0; self.devices.len()], self.devices.len() as i64 / self.size(axes));
        self.order(axes).into_iter().zip(0..).for_each(|(device, place)| positions[device] = place / copies);
        positions
    }

    /// The axes along which the devices within any of these lists differ.
    pub fn spanned_by(&self, lists: &[Vec<i64>]) -> AxisSet {
        let differ = |&axis: &Axis| {
            let positions = self.positions(&[axis]);
            lists.iter().any(|list| list.iter().any(|&it| positions[it as usize] != positions[list[0] as usize]))
        };
        self.axes().iter().filter(differ).collect()
    }

    pub fn tiling(&self, sharding: &Sharding) -> Tiling {
        let tiles = sharding.dims.iter().map(|axes| self.size(axes)).collect();
        canonical(Tiling::new(tiles, self.order(&sharding.dims.concat())))
    }

    /// The sharding that gives each device the tile that `tiling` does, if there is one.
    pub fn exact(&self, tiling: &Tiling, rank: usize) -> Option<Sharding> {
        if tiling.is_whole() {
            return Some(Sharding::replicated(rank));
        }
        // A step from the first device along a slower axis leads to a later tile.
        let (strides, copies) = (row_major_strides(&self.sizes), tiling.copies());
        let tile_after = |axis: Axis| {
            let device = self.devices[strides[axis] as usize];
            tiling.holders.iter().position(|&holder| holder == device).map_or(0, |place| place / copies)
        };
        let mut axes = Vec::from_iter(self.axes().iter());
        axes.sort_by_cached_key(|&axis| Reverse(tile_after(axis)));
        let sharding = self.deal(axes, &tiling.tiles);
        (self.tiling(&sharding) == canonical(tiling.clone())).then_some(sharding)
    }

    /// A sharding with the same tiles, which other devices hold unless it is [exact](Self::exact).
    pub fn nearest(&self, tiling: &Tiling, rank: usize) -> Sharding {
        self.exact(tiling, rank).unwrap_or_else(|| self.deal(self.axes().iter().collect(), &tiling.tiles))
    }

    /// Gives each dimension the first of the `axes` that make up its number of tiles.
    fn deal(&self, mut axes: Vec<Axis>, tiles: &[i64]) -> Sharding {
        let take = |&(mut left): &i64| {
            let divides = |axis: &mut Axis| {
                let size = self.sizes[*axis];
                (left % size == 0).then(|| left /= size).is_some()
            };
            axes.extract_if(.., divides).collect()
        };
        Sharding { dims: tiles.iter().map(take).collect() }
    }
}

/// With each tile's holders in ascending order, so that equal tilings compare equal.
pub(super) fn canonical(mut tiling: Tiling) -> Tiling {
    let copies = tiling.copies().max(1);
    tiling.holders.chunks_mut(copies).for_each(<[usize]>::sort_unstable);
    tiling
}

fn prime_factors(mut number: i64) -> Vec<i64> {
    let mut factors = Vec::new();
    let mut prime = 2;
    while number > 1 {
        if number % prime == 0 {
            factors.push(prime);
            number /= prime;
        } else {
            prime += 1;
        }
    }
    factors
}
