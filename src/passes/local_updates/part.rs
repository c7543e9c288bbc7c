//! The elements of an array that an update writes, so that other values can be read from and written to those places.

use crate::array::ArrayShape;
use crate::hlo::{BinaryOp, Builder, ComputationId, GatherSpec, Inst, InstId, Op, ScatterSpec};

/// The destination and the values of a `dynamic-update-slice`, or of a `scatter` of one array.
pub fn destination_and_values(inst: &Inst) -> Option<[InstId; 2]> {
    match (&inst.op, &inst.operands[..]) {
        (Op::DynamicUpdateSlice, &[destination, values, ..]) | (Op::Scatter(_), &[destination, _, values]) => {
            Some([destination, values])
        }
        _ => None,
    }
}

/// It applies to any array of as many elements as the update's own, which it sees with the update's sizes.
pub struct Part {
    whole_dims: Vec<i64>,
    dims: Vec<i64>,
    places: Places,
}

enum Places {
    /// A slice, from these starts.
    Slice(Vec<InstId>),
    /// The windows of a scatter, at these indices.
    Windows(Box<ScatterSpec>, InstId),
}

impl Part {
    pub fn slice(whole_dims: Vec<i64>, dims: Vec<i64>, starts: Vec<InstId>) -> Self {
        Self { whole_dims, dims, places: Places::Slice(starts) }
    }

    pub fn of_update(b: &Builder, update: InstId) -> Self {
        let inst = &b[update];
        let [whole_dims, dims] = destination_and_values(inst).expect("an update").map(|array| b.dims(array));
        let places = match &inst.op {
            Op::Scatter(spec) => Places::Windows(spec.clone(), inst.operands[1]),
            _ => Places::Slice(inst.operands[2..].to_vec()),
        };
        Self { whole_dims, dims, places }
    }

    /// Whether it may hold one element more than once.
    pub fn may_repeat(&self) -> bool {
        matches!(self.places, Places::Windows(..))
    }

    /// For a window that is out of bounds, which no write would change, any elements.
    pub fn read(&self, b: &mut Builder, array: InstId) -> InstId {
        let array = b.reshape(array, &self.whole_dims);
        match &self.places {
            Places::Slice(starts) => b.dynamic_slice(array, starts, &self.dims),
            Places::Windows(spec, indices) => {
                let slice_sizes = spec.indexing.window_sizes(self.whole_dims.len(), &self.dims);
                let gather = Op::Gather(Box::new(GatherSpec { indexing: spec.indexing.clone(), slice_sizes }));
                b.push(gather, &[array, *indices], ArrayShape::new(b.ty(array), &self.dims[..]))
            }
        }
    }

    /// An element that is held more than once must get the same value each time.
    pub fn write(&self, b: &mut Builder, array: InstId, values: InstId) -> InstId {
        self.update(b, array, values, |b| b.overwriting_combiner(b.ty(array)))
    }

    pub fn add(&self, b: &mut Builder, array: InstId, mut values: InstId) -> InstId {
        if let Places::Slice(_) = self.places {
            let old = self.read(b, array);
            values = b.binary(BinaryOp::Add, old, values);
        }
        self.update(b, array, values, |b| b.combiner(BinaryOp::Add, b.ty(array)))
    }

    fn update(
        &self,
        b: &mut Builder,
        array: InstId,
        values: InstId,
        combiner: impl FnOnce(&mut Builder) -> ComputationId,
    ) -> InstId {
        let array = b.reshape(array, &self.whole_dims);
        match &self.places {
            Places::Slice(starts) => b.dynamic_update_slice(array, values, starts),
            Places::Windows(spec, indices) => {
                let spec = ScatterSpec { combiner: combiner(b), ..(**spec).clone() };
                b.apply(Op::Scatter(Box::new(spec)), &[array, *indices, values])
            }
        }
    }
}
