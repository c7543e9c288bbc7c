//! Takes an array from one sharding to another, and adds up any parts of it on the way.
//!
//! The steps that shrink a tile come first, and those that grow it last, so that each collective moves the least.

use super::spmd::{Spmd, Tile, received_bytes};
use crate::array::ArrayShape;
use crate::hlo::sharding::{Axis, AxisSet, Mesh, Sharding};
use crate::hlo::{BinaryOp, CollectiveKind, InstId};

/// The axes that a step names are the fastest of their dimension.
#[derive(Debug, PartialEq)]
enum Step {
    Slice(usize, Vec<Axis>),
    ReduceScatter(usize, Vec<Axis>),
    AllReduce(Vec<Axis>),
    /// From the first dimension to the second.
    AllToAll(usize, usize, Vec<Axis>),
    /// To a sharding with as many tiles in each dimension.
    Permute(Sharding),
    AllGather(usize, Vec<Axis>),
}

/// An array on its way to the sharding `to`.
struct Route<'a> {
    mesh: &'a Mesh,
    at: Sharding,
    /// The axes along which the devices still hold parts.
    partial: AxisSet,
    to: &'a Sharding,
    /// For each dimension, whether it is padded to another size than in `to`. It must then be gathered whole.
    is_misaligned: Vec<bool>,
}

impl<'a> Route<'a> {
    fn new(mesh: &'a Mesh, whole: &[i64], from: &Sharding, partial: AxisSet, to: &'a Sharding) -> Self {
        let [here, there] = [from, to].map(|sharding| padded_dims(mesh, whole, sharding));
        let is_misaligned = (0..whole.len()).map(|dim| from.cuts(dim) && here[dim] != there[dim]).collect();
        Self { mesh, at: from.clone(), partial, to, is_misaligned }
    }

    /// The axes that a dimension has yet to gain, unless it must first lose some.
    fn missing(&self, dim: usize) -> &'a [Axis] {
        self.to.dims[dim].strip_prefix(&self.at.dims[dim][..]).filter(|_| !self.is_misaligned[dim]).unwrap_or_default()
    }

    /// The axes that a dimension must lose.
    fn excess(&self, dim: usize) -> &[Axis] {
        let agreed = self.at.dims[dim].iter().zip(&self.to.dims[dim]).take_while(|(at, to)| at == to).count();
        &self.at.dims[dim][if self.is_misaligned[dim] { 0 } else { agreed }..]
    }

    fn choose(&self) -> Option<Step> {
        let dims = || 0..self.at.dims.len();
        let gain = |allowed: AxisSet| {
            let run =
                |dim| Vec::from_iter(self.missing(dim).iter().copied().take_while(|&axis| allowed.contains(axis)));
            dims().map(|dim| (dim, run(dim))).find(|(_, axes)| !axes.is_empty())
        };
        if let Some((dim, axes)) = gain(self.to.axes() - self.at.axes() - self.partial) {
            return Some(Step::Slice(dim, axes));
        }
        if let Some((dim, axes)) = gain(self.partial) {
            return Some(Step::ReduceScatter(dim, axes));
        }
        if !self.partial.is_empty() {
            return Some(Step::AllReduce(self.partial.iter().collect()));
        }
        let losing = Vec::from_iter(dims().filter(|&dim| !self.excess(dim).is_empty()));
        let first = *losing.first()?;
        if let Some(step) = self.toward_permute() {
            return Some(step);
        }
        for &from in &losing {
            let excess = self.excess(from);
            for moved in (0..excess.len()).map(|kept| &excess[kept..]) {
                if let Some(to) = dims().find(|&to| self.missing(to).starts_with(moved)) {
                    return Some(Step::AllToAll(from, to, moved.to_vec()));
                }
            }
        }
        // Axes that no other dimension wants go first, since an all-to-all may then move the rest.
        let unwanted = |dim: usize| {
            let is_wanted = |axis| dims().any(|other| other != dim && self.to.dims[other].contains(axis));
            let excess = self.excess(dim);
            excess[excess.iter().rposition(is_wanted).map_or(0, |last| last + 1)..].to_vec()
        };
        let gathered = losing.iter().map(|&dim| (dim, unwanted(dim))).find(|(_, axes)| !axes.is_empty());
        let (dim, axes) = gathered.unwrap_or_else(|| (first, self.excess(first).to_vec()));
        Some(Step::AllGather(dim, axes))
    }

    /// If each wanted tile lies within one that a device has, slices and a permute move only that.
    fn toward_permute(&self) -> Option<Step> {
        let sizes = |dim: usize| [&self.at, self.to].map(|sharding| self.mesh.size(&sharding.dims[dim]));
        let dims = || (0..self.at.dims.len()).map(|dim| (dim, sizes(dim)));
        if self.is_misaligned.contains(&true) || dims().any(|(_, [at, to])| to % at != 0) {
            return None;
        }
        let Some((dim, [at, to])) = dims().find(|(_, [at, to])| at < to) else {
            return Some(Step::Permute(self.to.clone()));
        };
        let spare = (self.to.axes() - self.at.axes()).iter().find(|&axis| to / at % self.mesh.size(&[axis]) == 0);
        Some(Step::Slice(dim, vec![spare.expect("an axis for each prime factor of the tiles")]))
    }
}

impl Iterator for Route<'_> {
    /// With how many tiles the array has before it.
    type Item = (Step, i64);

    fn next(&mut self) -> Option<Self::Item> {
        let (step, tiles) = (self.choose()?, self.mesh.size(&self.at.dims.concat()));
        if let Step::AllToAll(dim, _, axes) | Step::AllGather(dim, axes) = &step {
            self.at.dims[*dim].retain(|axis| !axes.contains(axis));
            self.is_misaligned[*dim] &= self.at.cuts(*dim);
        }
        if let Step::Slice(dim, axes) | Step::ReduceScatter(dim, axes) | Step::AllToAll(_, dim, axes) = &step {
            self.at.dims[*dim].extend(axes);
        }
        match &step {
            Step::ReduceScatter(_, axes) | Step::AllReduce(axes) => {
                self.partial = self.partial - axes.iter().copied().collect()
            }
            Step::Permute(to) => self.at.clone_from(to),
            Step::Slice(..) | Step::AllToAll(..) | Step::AllGather(..) => {}
        }
        Some((step, tiles))
    }
}

fn padded_dims(mesh: &Mesh, whole: &[i64], sharding: &Sharding) -> Vec<i64> {
    mesh.tile_dims(whole, sharding).into_iter().zip(&sharding.dims).map(|(tile, axes)| tile * mesh.size(axes)).collect()
}

/// About how many bytes a device receives.
pub fn cost_of_resharding(mesh: &Mesh, shape: &ArrayShape, from: &Sharding, partial: AxisSet, to: &Sharding) -> f64 {
    if from == to && partial.is_empty() {
        return 0.0;
    }
    let cost = |(step, tiles): (Step, i64)| {
        let (kind, axes) = match step {
            Step::Slice(..) => return 0.0,
            Step::ReduceScatter(_, axes) => (CollectiveKind::ReduceScatter, axes),
            Step::AllReduce(axes) => (CollectiveKind::AllReduce, axes),
            Step::AllToAll(_, _, axes) => (CollectiveKind::AllToAll, axes),
            Step::Permute(_) => (CollectiveKind::Permute, Vec::new()),
            Step::AllGather(_, axes) => (CollectiveKind::AllGather, axes),
        };
        received_bytes(kind, shape.byte_size() as f64 / tiles as f64, mesh.size(&axes))
    };
    Route::new(mesh, &shape.dims, from, partial, to).map(cost).sum()
}

impl Spmd<'_, '_> {
    pub fn reshard(&mut self, tile: &Tile, to: &Sharding) -> Tile {
        self.reduce_and_reshard(tile, AxisSet::default(), BinaryOp::Add, to)
    }

    /// The devices along `partial` hold parts of each tile, which `reducer` combines.
    pub fn reduce_and_reshard(&mut self, tile: &Tile, partial: AxisSet, reducer: BinaryOp, to: &Sharding) -> Tile {
        let Tile { id: mut value, sharding: from, whole } = tile.clone();
        if whole.contains(&0) && from != *to {
            let id = self.b.full(&ArrayShape::new(self.b.ty(value), self.mesh.tile_dims(&whole, to)), 0.0);
            return Tile { id, sharding: to.clone(), whole };
        }
        let (padded, mut route) =
            (padded_dims(self.mesh, &whole, to), Route::new(self.mesh, &whole, &from, partial, to));
        loop {
            let at = route.at.clone();
            // A dimension that no axis cuts can take the padding that it will need.
            for dim in (0..whole.len()).filter(|&dim| !at.cuts(dim)) {
                value = self.resized(value, dim, padded[dim]);
            }
            let Some((step, _)) = route.next() else { return Tile { id: value, sharding: at, whole } };
            value = self.take(step, value, &at, reducer);
        }
    }

    fn take(&mut self, step: Step, value: InstId, at: &Sharding, reducer: BinaryOp) -> InstId {
        match step {
            Step::Slice(dim, axes) => {
                let length = self.b.dims(value)[dim] / self.mesh.size(&axes);
                self.part(value, dim, length, &axes, |position| position * length)
            }
            Step::ReduceScatter(dim, axes) => {
                self.collective(CollectiveKind::ReduceScatter, value, &axes, Some(dim), Some(reducer))
            }
            Step::AllReduce(axes) => self.collective(CollectiveKind::AllReduce, value, &axes, None, Some(reducer)),
            Step::AllGather(dim, axes) => self.collective(CollectiveKind::AllGather, value, &axes, Some(dim), None),
            Step::AllToAll(from, to, axes) => {
                let exchanged = self.collective(CollectiveKind::AllToAll, value, &axes, Some(to), None);
                // Each member's block arrives in its place along `to`, and belongs in its place along `from`.
                let (mut dims, members) = (self.b.dims(value), self.mesh.size(&axes));
                dims[to] /= members;
                let blocks = self.b.reshape(exchanged, &[&dims[..to], &[members], &dims[to..]].concat());
                let mut order = Vec::from_iter((0..=dims.len()).filter(|&dim| dim != to));
                order.insert(from, to);
                let placed = self.b.transpose(blocks, &order);
                dims[from] *= members;
                self.b.reshape(placed, &dims)
            }
            Step::Permute(to) => {
                // Both orders end with the axes that neither uses, so a tile never leaves its place along those.
                let order = |own: &Sharding, other: &Sharding| {
                    self.mesh
                        .order(&Vec::from_iter(own.dims.concat().into_iter().chain((other.axes() - own.axes()).iter())))
                };
                let (sources, targets) = (order(at, &to), order(&to, at));
                self.relocate(value, &sources, &targets)
            }
        }
    }
}
