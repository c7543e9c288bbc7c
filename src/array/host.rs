//! An array in host memory.

use super::bytes::{Bytes, Sweep};
use super::{ArrayShape, ElementType, Scalar};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

/// Row-major, little-endian elements. Clones share them until one is written. Equality is by bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    shape: ArrayShape,
    bytes: Arc<Bytes>,
}

/// Reads only samples of a large array, as passes hash each constant many times. Clones compare equal without a read.
impl Hash for Array {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLES: usize = 64;
        const SAMPLE_BYTES: usize = 64;
        self.shape.hash(state);
        for piece in self.bytes.chunks((self.bytes.len() / SAMPLES).max(SAMPLE_BYTES)) {
            state.write(&piece[..piece.len().min(SAMPLE_BYTES)]);
        }
    }
}

impl Array {
    #[track_caller]
    pub fn from_bytes(shape: ArrayShape, bytes: Vec<u8>) -> Self {
        Self::new(shape, Bytes::Owned(bytes))
    }

    #[track_caller]
    pub(super) fn new(shape: ArrayShape, bytes: Bytes) -> Self {
        assert_eq!(bytes.len(), shape.byte_size(), "the bytes of {shape}");
        Self { shape, bytes: Arc::new(bytes) }
    }

    /// An array with every bit clear.
    pub fn zeroed(shape: ArrayShape) -> Self {
        let bytes = vec![0; shape.byte_size()];
        Self::from_bytes(shape, bytes)
    }

    /// Converts each value as [`Scalar::to_bits`] does.
    pub fn from_values(shape: ArrayShape, values: impl IntoIterator<Item = Scalar>) -> Self {
        let mut bytes = Vec::with_capacity(shape.byte_size());
        for value in values {
            bytes.extend_from_slice(&value.to_bits(shape.ty).to_le_bytes()[..shape.ty.bytes()]);
        }
        Self::from_bytes(shape, bytes)
    }

    pub fn scalar(ty: ElementType, value: Scalar) -> Self {
        Self::from_values(ArrayShape::scalar(ty), [value])
    }

    /// The same bytes under another shape of the same size.
    #[track_caller]
    pub fn viewed_as(&self, shape: ArrayShape) -> Self {
        assert_eq!(self.bytes.len(), shape.byte_size(), "{} viewed as {shape}", self.shape);
        Self { shape, bytes: Arc::clone(&self.bytes) }
    }

    /// `convert(self)`, which must treat each element alone, keep zeros, and give that type. For a mapped file it is
    /// put off, so that only the [part](Self::part) that is needed is read.
    pub fn converted(&self, ty: ElementType, convert: fn(&Self) -> Self) -> Self {
        let Bytes::Mapped(..) = *self.bytes else { return convert(self) };
        let bytes = Bytes::Deferred { source: self.clone(), convert, whole: OnceLock::new() };
        Self { shape: self.shape.with_type(ty), bytes: Arc::new(bytes) }
    }

    /// The bytes of an array of these sizes, which `fill` copies from this one, and which start as zeros.
    /// It is also given the length of an element as it is stored.
    pub fn part(&self, dims: &[i64], fill: impl FnOnce(&mut Sweep, usize, &mut [u8])) -> Vec<u8> {
        match &*self.bytes {
            Bytes::Deferred { source, convert, whole } if whole.get().is_none() => {
                let stored = Self::from_bytes(ArrayShape::new(source.shape.ty, dims), source.part(dims, fill));
                let converted = convert(&stored);
                drop(stored);
                Arc::unwrap_or_clone(converted.bytes).into_vec()
            }
            bytes => {
                let mut part = vec![0; ArrayShape::new(self.shape.ty, dims).byte_size()];
                fill(&mut Sweep::new(bytes), self.shape.ty.bytes(), &mut part);
                part
            }
        }
    }

    /// An array of bf16 or f16, as f32. A checkpoint has billions of elements, so each value is decoded only once.
    pub fn widened(&self) -> Self {
        let mut known = vec![None; 1 << u16::BITS];
        let widen = |&bytes: &[u8; 2]| {
            let bits = u16::from_le_bytes(bytes);
            let decode = || Scalar::from_bits(self.shape.ty, bits.into()).to_f64() as f32;
            known[usize::from(bits)].get_or_insert_with(decode).to_le_bytes()
        };
        let elements: Vec<[u8; 4]> = self.bytes.as_chunks().0.iter().map(widen).collect();
        Self::from_bytes(self.shape.with_type(ElementType::F32), elements.into_flattened())
    }

    /// The slice at one position of the first dimension, without that dimension.
    pub fn row(&self, position: usize) -> Self {
        let shape = ArrayShape::new(self.shape.ty, &self.shape.dims[1..]);
        let bytes = self.part(&shape.dims, |whole, _, row| whole.copy(position * row.len(), row));
        Self::from_bytes(shape, bytes)
    }

    /// The array whose [rows](Self::row) these are: one from each device.
    pub fn stack(rows: &[Self]) -> anyhow::Result<Self> {
        let first = &rows[0].shape;
        if let Some(other) = rows.iter().find(|row| row.shape != *first) {
            anyhow::bail!("the devices' arrays cannot be stacked, as one is {first} and another {}", other.shape);
        }
        Ok(Self::from_bytes(first.stacked(rows.len()), rows.iter().map(Self::bytes).collect::<Vec<_>>().concat()))
    }

    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    pub fn element_count(&self) -> usize {
        self.bytes.len() / self.shape.ty.bytes()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.bytes).make_owned()
    }

    /// The bits of the element at a row-major position.
    pub fn bits(&self, position: usize) -> u128 {
        let width = self.shape.ty.bytes();
        let mut bits = [0; 16];
        bits[..width].copy_from_slice(&self.bytes[position * width..][..width]);
        u128::from_le_bytes(bits)
    }

    pub fn set_bits(&mut self, position: usize, bits: u128) {
        let width = self.shape.ty.bytes();
        self.bytes_mut()[position * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
    }

    pub fn get(&self, position: usize) -> Scalar {
        Scalar::from_bits(self.shape.ty, self.bits(position))
    }

    pub fn values(&self) -> impl Iterator<Item = Scalar> {
        (0..self.element_count()).map(|position| self.get(position))
    }

    /// Whether there is an element, and all have the same bits.
    pub fn is_splat(&self) -> bool {
        let width = self.shape.ty.bytes();
        !self.bytes.is_empty() && self.bytes[width..] == self.bytes[..self.bytes.len() - width]
    }
}
