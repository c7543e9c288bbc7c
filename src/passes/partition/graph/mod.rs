//! A module as the partitioner sees it: arrays, and nodes between them that each have a [`Rule`].
//!
//! Tuples and tokens are gone, and calls are inlined. Each loop and branch has blocks of its own.

mod build;

use super::rule::Rule;
use crate::array::ArrayShape;
use crate::artifact::Tiling;
use crate::hlo::sharding::{Axis, AxisSet, Mesh, Sharding};
use crate::hlo::{Computation, Inst, Origin};
use std::ops::Index;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

/// A position in [`Graph::nodes`].
pub type NodeId = usize;

pub struct Graph<'m> {
    pub mesh: Mesh,
    /// The axes of each of the user's named axes.
    pub named_axes: Vec<Vec<Axis>>,
    pub values: Vec<Value<'m>>,
    /// In the order of the program.
    pub nodes: Vec<Node<'m>>,
    pub entry: Block<'m>,
}

pub struct Value<'m> {
    pub shape: &'m ArrayShape,
    /// What an annotation says, with whether each dimension is open.
    pub declared: Option<(Sharding, Vec<bool>)>,
    /// The axes along which the devices have arrays of their own, within a `shard_map`. None may cut it.
    pub manual: AxisSet,
    /// Set if it is made where it is used, in whatever sharding is wanted there.
    pub recipe: Option<Recipe>,
    /// Whether it is made of constants and scalars alone. Unrelated arrays share such a value, so nothing propagates
    /// through it.
    pub is_free: bool,
    /// How many operands and results of blocks it is.
    pub uses: usize,
}

#[derive(Clone, Copy)]
pub struct Recipe {
    pub node: NodeId,
    /// The longest chain of recipes that ends here.
    depth: u8,
}

pub struct Node<'m> {
    pub kind: Kind<'m>,
    /// The instruction that it comes from, and the computation of that.
    pub inst: &'m Inst,
    pub computation: &'m Computation,
    pub origin: Arc<Origin>,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub rule: Rule,
}

pub enum Kind<'m> {
    Operation,
    /// One that this device makes for all.
    OnOneDevice(i64),
    /// Gives its operand the sharding of its result.
    Constraint,
    /// Says that a loop, a branch or a barrier hands its operand on as its result. It is in no block.
    Link,
    /// Says that its result may overwrite its operand. It is in no block.
    Donation,
    /// One array at the edge of a `shard_map`.
    Edge {
        enters: bool,
        manual: AxisSet,
        /// How the devices hold the tiles, if the mesh cannot say so.
        foreign: Option<Tiling>,
    },
    /// Its results are also the parameters of both blocks.
    While {
        condition: Block<'m>,
        body: Block<'m>,
    },
    /// It takes the selector, and then the arguments of each block in turn.
    Conditional(Vec<Block<'m>>),
    Barrier,
}

pub struct Block<'m> {
    pub computation: &'m Computation,
    pub parameters: Vec<ValueId>,
    pub nodes: Vec<NodeId>,
    pub results: Vec<ValueId>,
}

impl Graph<'_> {
    pub fn tile_shape(&self, value: ValueId, sharding: &Sharding) -> ArrayShape {
        let whole = self[value].shape;
        ArrayShape { dims: self.mesh.tile_dims(&whole.dims, sharding), ..whole.clone() }
    }
}

impl Node<'_> {
    /// In the order of its rule.
    pub fn arrays(&self) -> impl Iterator<Item = ValueId> + Clone {
        self.operands.iter().chain(&self.results).copied()
    }
}

impl<'m> Index<ValueId> for Graph<'m> {
    type Output = Value<'m>;

    fn index(&self, id: ValueId) -> &Value<'m> {
        &self.values[id.0]
    }
}
