//! Encodes an element's sort keys as unsigned integers, which order as the comparator does.

use super::comparator::{Key, keys_of};
use crate::kernel::{Builder, Cast, Prim, Value};
use crate::lower::element::call;
use crate::lower::math;
use crate::lower::skeleton::Sort;

/// The keys of a sort. They are cut into *words* of at most 32 bits.
pub struct Keys {
    keys: Vec<Key>,
    /// The type of each of [`Self::words`].
    pub prims: Vec<Prim>,
}

impl Keys {
    /// `None` unless the comparator is recognised as ordering by keys.
    pub fn of(sort: &Sort) -> Option<Self> {
        let mut keys = Self { keys: keys_of(sort.comparator)?, prims: Vec::new() };
        // Encodes an element of zeros in a scratch kernel, to learn the words' types.
        let mut b = Builder::new(sort.fusion.machine);
        let element: Vec<Value> = sort.types.iter().map(|&ty| b.bits(math::register_prim(ty), 0)).collect();
        keys.prims = keys.words(&mut b, &element).into_iter().map(|word| b.prim(word)).collect();
        Some(keys)
    }

    /// An element's keys as words, the most significant first.
    pub fn words(&self, b: &mut Builder, element: &[Value]) -> Vec<Value> {
        let both_sides: Vec<Value> = element.iter().flat_map(|&value| [value, value]).collect();
        let mut words = Vec::new();
        for Key { function, order, descending } in &self.keys {
            let key = call(b, function, &both_sides)[0];
            let key = math::sort_key(b, function.array(function.root).ty, *order, key);
            let key = if *descending { b.not(key) } else { key };
            if b.prim(key) == Prim::I64 {
                words.extend([b.lshr(key, 32), key].map(|half| b.cast(Cast::Unsigned, half, Prim::I32)));
            } else {
                words.push(key);
            }
        }
        words
    }
}
