//! What only `sm_90a` does: products of a warpgroup (`wgmma`), copies of whole tiles (TMA), and the barriers in shared
//! memory (`mbarrier`) through which the warps that copy and those that multiply wait for each other.

use super::*;
use crate::artifact::TensorMap;
use crate::index::Expr;

/// What the address of a swizzled tile must be a multiple of: eight lines of 128 bytes.
pub const SWIZZLE_ALIGNMENT: u32 = 1024;

/// A buffer in shared memory, and an offset in it.
pub type SharedElement = (BufferId, Value);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HopperNode {
    /// The address within shared memory, as an `I32`.
    SharedAddress(SharedElement),
    /// The `I32` that the warp's first thread has. It tells ptxas that the whole warp has one value.
    FromFirstThread(Value),
    /// The sums that these products are to give. Until they are [`Self::Awaited`], only more products may use them.
    StartProducts(WarpgroupProducts),
    /// The same sums, once all of the warp's products have finished.
    Awaited(Value),
}

/// A group of `wgmma`s. Each adds the product of 64 rows and some columns, 32 bytes deep, to the same f32 sums.
/// A warp has 16 of the rows, and each eight columns lie in a thread's lanes as for [`Node::MatrixProduct`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WarpgroupProducts {
    pub rows: WarpgroupFactors,
    pub columns: WarpgroupFactors,
    /// What the first adds to, if anything.
    pub sums: Option<Value>,
}

/// One side of a group of `wgmma`s.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WarpgroupFactors {
    pub ty: WarpgroupType,
    /// Only the 16-bit types may be otherwise.
    pub is_k_major: bool,
    /// For each product, the low word of the descriptor of a matrix in shared memory, which has the 128-byte swizzle.
    /// Rows may instead be four words a thread.
    pub matrices: Vec<Value>,
}

/// What `wgmma` multiplies. The two sides have the same type, or each either of the 8-bit ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpgroupType {
    F16,
    Bf16,
    Tf32,
    E4M3,
    E5M2,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HopperStatement {
    /// Starts a barrier, each of whose phases ends after so many arrivals.
    InitBarrier { barrier: SharedElement, arrivals: u32 },
    /// Makes this thread's new barriers visible to TMA.
    PublishBarriers,
    /// An arrival. The phase then also waits for TMA to copy so many bytes.
    Arrive { barrier: SharedElement, expected_bytes: u32 },
    /// Waits until the phase of that parity, an `I32`, has ended. On a new barrier, parity 1 has.
    Wait { barrier: SharedElement, parity: Value },
    /// Starts to copy the box at these `I32` coordinates of one of the kernel's tensor maps. Its bytes count at `barrier`.
    LoadBox { map: usize, coordinates: Vec<Value>, to: SharedElement, barrier: SharedElement },
    /// Waits for all of the warp's groups of products but the latest.
    AwaitEarlierProducts,
    /// Waits for the warp's threads, and makes their stores visible to each other.
    WarpBarrier,
    /// Each thread of the warpgroup gives up registers. `from` is how many all of the kernel's threads start with.
    ReleaseRegisters { from: u32, to: u32 },
    /// Each thread of the warpgroup gets so many registers, once others have been given up.
    AcquireRegisters(u32),
}

impl HopperNode {
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Self::SharedAddress((_, value)) | Self::FromFirstThread(value) | Self::Awaited(value) => vec![*value],
            Self::StartProducts(WarpgroupProducts { rows, columns, sums }) => {
                rows.matrices.iter().chain(&columns.matrices).chain(sums).copied().collect()
            }
        }
    }
}

impl Builder {
    /// Gives the kernel a tensor map, and returns its number.
    pub fn tensor_map(&mut self, map: TensorMap) -> usize {
        self.kernel.tensor_maps.push(map);
        self.kernel.tensor_maps.len() - 1
    }

    pub fn shared_element(&mut self, buffer: BufferId, offset: &Expr) -> SharedElement {
        (buffer, self.index_value(offset))
    }

    /// See [`HopperNode::SharedAddress`].
    pub fn shared_address(&mut self, buffer: BufferId) -> Value {
        let node = HopperNode::SharedAddress(self.shared_element(buffer, &0.into()));
        self.pure(Node::Hopper(Box::new(node)), Type { prim: Prim::I32, lanes: 1 })
    }

    /// The same index, which all of a warp's threads must have. See [`HopperNode::FromFirstThread`].
    pub fn warp_uniform(&mut self, index: &Expr) -> Expr {
        let own = self.index_as(index, Prim::I32);
        let first = self.hopper_value(HopperNode::FromFirstThread(own), self.type_of(own));
        self.as_index(first, index.low(), index.high())
    }

    /// See [`HopperNode::StartProducts`].
    pub fn start_products(&mut self, products: WarpgroupProducts, columns: i64) -> Value {
        self.hopper_value(HopperNode::StartProducts(products), Type { prim: Prim::F32, lanes: columns as u32 / 2 })
    }

    /// See [`HopperNode::Awaited`].
    pub fn await_products(&mut self, sums: Value) -> Value {
        self.hopper_value(HopperNode::Awaited(sums), self.type_of(sums))
    }

    pub fn hopper(&mut self, statement: HopperStatement) {
        self.push(Statement::Hopper(Box::new(statement)));
    }

    fn hopper_value(&mut self, node: HopperNode, ty: Type) -> Value {
        self.fresh(Node::Hopper(Box::new(node)), ty, self.depth())
    }
}
