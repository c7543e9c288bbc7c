//! How an operation's arrays are related: each dimension is made of *factors*, which the arrays share.
//!
//! A dot is `(i, k), (k, j) -> (i, j)`, and a reshape may be `(ij) -> (i, j)`. To run an operation on tiles is to
//! [assign](Assignment) axes of the mesh to its factors. A dimension with no factor is never cut.

use crate::hlo::sharding::{Axis, AxisSet, Mesh, Sharding};

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Devices can work on parts of it.
    Parallel,
    /// Likewise, but no result has it, so they must then combine what they have found.
    Reduced,
    /// The arrays had best be cut alike along it, but the operation needs all of it.
    Whole,
    /// It is these manual axes, at the edge of a `shard_map`.
    Manual(Vec<Axis>),
}

pub struct Factor {
    pub size: i64,
    pub role: Role,
    /// Whether its tiles may have no padding.
    pub must_divide: bool,
}

/// An array's position among the operands and then the results, and one of its dimensions.
pub type Place = (usize, usize);

/// The axes of each factor.
pub type Assignment = Vec<Vec<Axis>>;

#[derive(Default)]
pub struct Rule {
    pub factors: Vec<Factor>,
    /// For each array, the factors of each dimension, slowest first.
    pub arrays: Vec<Vec<Vec<usize>>>,
}

impl Rule {
    /// A rule that replicates arrays of these ranks.
    pub fn new(ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { factors: Vec::new(), arrays: ranks.into_iter().map(|rank| vec![Vec::new(); rank]).collect() }
    }

    /// Adds a factor that is all of each of these dimensions.
    pub fn add(&mut self, size: i64, role: Role, places: impl IntoIterator<Item = Place>) {
        self.push(Factor { size, role, must_divide: false }, places);
    }

    /// Adds one that must be divided evenly, as the fastest so far of each of these dimensions.
    pub fn add_even(&mut self, size: i64, role: Role, places: impl IntoIterator<Item = Place>) {
        self.push(Factor { size, role, must_divide: true }, places);
    }

    fn push(&mut self, factor: Factor, places: impl IntoIterator<Item = Place>) {
        if factor.size > 1 {
            places.into_iter().for_each(|(array, dim)| self.arrays[array][dim].push(self.factors.len()));
            self.factors.push(factor);
        }
    }

    /// What every assignment starts from.
    pub fn blank(&self) -> Assignment {
        let axes = |factor: &Factor| if let Role::Manual(axes) = &factor.role { axes.clone() } else { Vec::new() };
        self.factors.iter().map(axes).collect()
    }

    /// Whether a factor that has `axes` can be cut along one more.
    pub fn has_room(&self, mesh: &Mesh, factor: usize, axes: &[Axis], axis: Axis) -> bool {
        let (Factor { size, must_divide, .. }, tiles) = (&self.factors[factor], mesh.size(axes));
        if *must_divide { size % (tiles * mesh.size(&[axis])) == 0 } else { tiles < *size }
    }

    /// Whether each tile has one step of the factor. Only then can the next factor of a dimension be cut.
    pub fn is_full(&self, mesh: &Mesh, factor: usize, axes: &[Axis]) -> bool {
        mesh.size(axes) == self.factors[factor].size
    }

    /// The axes that an array's sharding gives to the factors. Those that fit none are left out.
    pub fn project(&self, mesh: &Mesh, array: usize, sharding: &Sharding) -> Assignment {
        let mut assignment = vec![Vec::new(); self.factors.len()];
        for (factors, axes) in self.arrays[array].iter().zip(&sharding.dims) {
            let mut axes = axes.iter().copied().peekable();
            for &factor in factors {
                while let Some(axis) = axes.next_if(|&axis| self.has_room(mesh, factor, &assignment[factor], axis)) {
                    assignment[factor].push(axis);
                }
                if !self.is_full(mesh, factor, &assignment[factor]) {
                    break;
                }
            }
        }
        assignment
    }

    /// The inverse of [`project`](Self::project).
    pub fn sharding(&self, array: usize, assignment: &Assignment) -> Sharding {
        let axes = |factors: &Vec<usize>| factors.iter().flat_map(|&factor| &assignment[factor]).copied().collect();
        Sharding { dims: self.arrays[array].iter().map(axes).collect() }
    }

    /// Takes the axes from each factor that follows, in some dimension, one that is not full.
    pub fn trim(&self, mesh: &Mesh, assignment: &mut Assignment) {
        let pairs = || self.arrays.iter().flatten().flat_map(|factors| factors.windows(2));
        while let Some(pair) =
            pairs().find(|pair| !assignment[pair[1]].is_empty() && !self.is_full(mesh, pair[0], &assignment[pair[0]]))
        {
            assignment[pair[1]].clear();
        }
    }

    /// The axes along which the devices find only parts of each result.
    pub fn reduced_axes(&self, assignment: &Assignment) -> AxisSet {
        let reduced = self.factors.iter().zip(assignment).filter(|(factor, _)| factor.role == Role::Reduced);
        reduced.flat_map(|(_, axes)| axes).copied().collect()
    }
}
