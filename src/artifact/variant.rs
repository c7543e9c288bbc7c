//! A variant: the static routine that serves a part of an entry's ranges.
//!
//! The routine sees each array at the variant's *bounds*, the greatest sizes in that part. It has one more, last
//! parameter, with the size of each dimension as an s32. The caller's arrays are dense, so a *dispatcher* copies each
//! that is below its bounds to or from a padded buffer. Those lie in the scratch, after the routine's arena.

use super::{Dimension, Parameter, Ranges, SCRATCH_ALIGNMENT, Signature, Space};
use crate::array::{ArrayShape, ElementType};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// The sizes that it serves, in the order of the entry's dimensions.
    pub dimensions: Vec<Dimension>,
    /// The arrays whose sizes vary among those.
    pub padded: Vec<Padded>,
    /// Where in the scratch the routine's last parameter lies.
    pub sizes_offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Padded {
    /// A parameter or a result.
    pub array: Space,
    pub bounds: Vec<i64>,
    /// Of its buffer in the scratch. A result shares that of the parameter that it aliases.
    pub offset: u64,
}

impl Variant {
    /// Lays out the buffers after an arena. `bounded` has the routine's arrays, without its last parameter.
    pub fn new(dimensions: Vec<Dimension>, bounded: &Signature, ranges: &Ranges, arena_bytes: u64) -> Self {
        let mut variant = Self { dimensions, padded: Vec::new(), sizes_offset: arena_bytes };
        let mut parameter_offsets = vec![None; bounded.parameters.len()];
        for array in bounded.spaces() {
            if !variant.varies(ranges, array) {
                continue;
            }
            let shape = bounded.shape_of(array).expect("one of its arrays");
            let alias = if let Space::Result(index) = array { bounded.results[index].alias } else { None };
            let offset = alias.and_then(|parameter| parameter_offsets[parameter]).unwrap_or_else(|| {
                let offset = variant.sizes_offset;
                variant.sizes_offset += (shape.byte_size() as u64).next_multiple_of(SCRATCH_ALIGNMENT);
                offset
            });
            if let Space::Parameter(index) = array {
                parameter_offsets[index] = Some(offset);
            }
            variant.padded.push(Padded { array, bounds: shape.dims.clone(), offset });
        }
        variant
    }

    fn varies(&self, ranges: &Ranges, array: Space) -> bool {
        let is_open = |name: &str| self.dimensions.iter().any(|it| it.name == name && it.least < it.most);
        ranges.sizes_of(array).iter().any(|size| size.dimensions().into_iter().any(is_open))
    }

    /// Where the CPU's dispatcher keeps the addresses of the routine's parameters, and then of its results.
    pub fn addresses_offset(&self) -> u64 {
        self.sizes_offset + (self.sizes_shape().byte_size() as u64).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    /// The scratch that a call of it needs, for an entry with that signature.
    pub fn scratch_bytes(&self, signature: &Signature) -> u64 {
        let addresses = signature.parameters.len() + 1 + signature.results.len();
        self.addresses_offset() + ((addresses * size_of::<u64>()) as u64).next_multiple_of(SCRATCH_ALIGNMENT)
    }

    fn sizes_shape(&self) -> ArrayShape {
        ArrayShape::new(ElementType::S32, [self.dimensions.len() as i64])
    }

    pub fn serves(&self, sizes: &[i64]) -> bool {
        self.dimensions.iter().zip(sizes).all(|(dimension, size)| (dimension.least..=dimension.most).contains(size))
    }

    /// The arrays as the routine sees them, for an entry with that signature and those ranges.
    pub fn routine_signature(&self, signature: &Signature, ranges: &Ranges) -> Signature {
        let mut bounded = ranges.signature_at(signature, &Vec::from_iter(self.dimensions.iter().map(|it| it.least)));
        for Padded { array, bounds, .. } in &self.padded {
            bounded.shape_of_mut(*array).expect("a checked variant").dims = bounds.clone();
        }
        bounded.parameters.push(Parameter { name: "sizes".into(), shape: self.sizes_shape() });
        bounded
    }

    /// Refuses one whose buffers are not within the scratch. The ranges must suit the signature.
    pub(super) fn check(&self, signature: &Signature, ranges: &Ranges, scratch_bytes: u64) -> Result<()> {
        let is_part = |(part, whole): (&Dimension, &Dimension)| {
            part.name == whole.name && whole.least <= part.least && part.least <= part.most && part.most <= whole.most
        };
        ensure!(
            self.dimensions.len() == ranges.dimensions.len()
                && self.dimensions.iter().zip(&ranges.dimensions).all(is_part),
            "a variant is not for a part of its entry's ranges"
        );
        let varying = signature.spaces().filter(|&array| self.varies(ranges, array));
        ensure!(varying.eq(self.padded.iter().map(|it| it.array)), "a variant pads the wrong arrays");
        let fits = |offset: u64, bytes: u64| {
            offset.is_multiple_of(SCRATCH_ALIGNMENT)
                && offset.checked_add(bytes).is_some_and(|end| end <= scratch_bytes)
        };
        for Padded { array, bounds, offset } in &self.padded {
            let whole = signature.shape_of(*array).expect("one of its arrays");
            let shape = ArrayShape::checked(whole.ty, bounds.iter().map(|&bound| bound as u64));
            let shape = shape.filter(|shape| shape.rank() == whole.rank()).context("a variant has wrong bounds")?;
            ensure!(fits(*offset, shape.byte_size() as u64), "a padded array lies outside the scratch");
        }
        ensure!(fits(self.sizes_offset, self.sizes_shape().byte_size() as u64), "the sizes lie outside the scratch");
        let bounded = self.routine_signature(signature, ranges);
        let is_sound = bounded.spaces().all(|array| bounded.shape_of(array).is_some_and(ArrayShape::is_sound));
        ensure!(is_sound, "a variant has wrong bounds");
        Ok(())
    }
}

impl Signature {
    /// Each parameter, and then each result.
    pub fn spaces(&self) -> impl Iterator<Item = Space> + use<> {
        (0..self.parameters.len()).map(Space::Parameter).chain((0..self.results.len()).map(Space::Result))
    }

    /// None unless it is one of the parameters or results.
    pub fn shape_of(&self, array: Space) -> Option<&ArrayShape> {
        match array {
            Space::Parameter(index) => Some(&self.parameters.get(index)?.shape),
            Space::Result(index) => Some(&self.results.get(index)?.shape),
            Space::Constants | Space::Scratch => None,
        }
    }

    pub(super) fn shape_of_mut(&mut self, array: Space) -> Option<&mut ArrayShape> {
        match array {
            Space::Parameter(index) => Some(&mut self.parameters.get_mut(index)?.shape),
            Space::Result(index) => Some(&mut self.results.get_mut(index)?.shape),
            Space::Constants | Space::Scratch => None,
        }
    }
}
