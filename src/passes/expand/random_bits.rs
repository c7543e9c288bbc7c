//! `rng-bit-generator`, with XLA's assignment of counters to elements, so that the bits are XLA's.
//!
//! Both ciphers are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

use super::bitcast::word;
use crate::array::ArrayShape;
use crate::array::ElementType::{U32, U64};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::{Builder, InstId, RngAlgorithm};

/// Gives the next state and the bits. The state's first word is the key.
pub fn generate(b: &mut Builder, algorithm: RngAlgorithm, state: InstId, shape: &ArrayShape) -> InstId {
    let mut words: Vec<InstId> = (0..b.dims(state)[0]).map(|word| b.pick(state, 0, word)).collect();
    let wide = shape.ty.bits() == 64;
    let bits = match algorithm {
        RngAlgorithm::ThreeFry => {
            let bits;
            (words[1], bits) = three_fry_bits(b, words[0], words[1], &shape.dims, wide);
            bits
        }
        RngAlgorithm::Philox | RngAlgorithm::Default => {
            // A state of two words lends its key as the counter's high half.
            let high = words.get(2).copied().unwrap_or(words[0]);
            let (counter, bits) = philox_bits(b, words[0], [words[1], high], &shape.dims, wide);
            words[1..].iter_mut().zip(counter).for_each(|(word, advanced)| *word = advanced);
            bits
        }
    };
    let narrowed = b.convert(bits, word(shape.ty));
    let results = [b.stack(&words), b.bitcast(narrowed, shape.ty)];
    b.tuple(&results)
}

fn halves(word: Term) -> [Term; 2] {
    [word.convert(U32), (word >> 32).convert(U32)]
}

fn joined<'f>([low, high]: [Term<'f>; 2]) -> Term<'f> {
    low.convert(U64) | high.convert(U64) << 32
}

/// The advanced counter, and bits of sizes `dims`: u64 if `wide`, else u32.
pub fn three_fry_bits(b: &mut Builder, key: InstId, counter: InstId, dims: &[i64], wide: bool) -> (InstId, InstId) {
    if dims.is_empty() {
        let (counter, bits) = three_fry_bits(b, key, counter, &[1], wide);
        return (counter, b.reshape(bits, &[]));
    }
    // A block gives two 32-bit neighbours along the first even dimension, or else the first of the longest.
    let longest = dims.iter().position(|size| Some(size) == dims.iter().max());
    let paired = dims.iter().position(|size| size % 2 == 0).or(longest).expect("a dimension");
    let mut blocks = dims.to_vec();
    if !wide {
        blocks[paired] = (dims[paired] + 1) / 2;
    }
    let count: i64 = blocks.iter().product();
    let offsets = b.iota(U64, &[count], 0);
    let offsets = b.reshape(offsets, &blocks);

    let formula = Formula::new(b);
    let [key, counter, offsets] = [key, counter, offsets].map(|id| formula.term(id));
    let block = three_fry(halves(key), halves(counter + offsets));
    let advanced = (counter + count as u64).id;
    if wide {
        return (advanced, joined(block).id);
    }
    let block = block.map(|word| word.id);
    let bits = interleave(b, &block, paired);
    (advanced, b.slice_in_dim(bits, paired, 0, dims[paired]))
}

fn three_fry<'f>(key: [Term<'f>; 2], counter: [Term<'f>; 2]) -> [Term<'f>; 2] {
    const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let schedule = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let (mut x, mut y) = (counter[0] + key[0], counter[1] + key[1]);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = (y << rotation | y >> (32 - rotation)) ^ x;
        }
        x = x + schedule[group % 3];
        y = y + (schedule[(group + 1) % 3] + group as u64);
    }
    [x, y]
}

fn philox_bits(b: &mut Builder, key: InstId, counter: [InstId; 2], dims: &[i64], wide: bool) -> ([InstId; 2], InstId) {
    let size: i64 = dims.iter().product();
    let per_block = if wide { 2 } else { 4 };
    let count = (size + per_block - 1) / per_block;
    // Where no block spans two rows, the blocks keep the array's dimensions, along any of which devices can share them.
    let blocks = match dims.split_last() {
        Some((row, outer)) if row % per_block == 0 && b.module.partition_count > 1 => {
            [outer, &[row / per_block]].concat()
        }
        _ => vec![count],
    };
    let [offsets, total] = [b.iota(U64, &[count], 0), b.int(U64, count)];
    let offsets = b.reshape(offsets, &blocks);

    let formula = Formula::new(b);
    let [low, high] = counter.map(|id| formula.term(id));
    let advance = |by: InstId| {
        let sum = low + formula.term(by);
        [sum, high + sum.lt(low).convert(U64)]
    };
    let [[w, x], [y, z]] = advance(offsets).map(halves);
    let [w, x, y, z] = philox(halves(formula.term(key)), [w, x, y, z]);
    let words = if wide { vec![joined([w, x]).id, joined([y, z]).id] } else { vec![w.id, x.id, y.id, z.id] };
    let advanced = advance(total).map(|word| word.id);

    let bits = interleave(b, &words, blocks.len() - 1);
    let bits = if size % per_block == 0 { bits } else { b.slice_in_dim(bits, 0, 0, size) };
    (advanced, b.reshape(bits, dims))
}

fn philox<'f>(mut key: [Term<'f>; 2], mut block: [Term<'f>; 4]) -> [Term<'f>; 4] {
    let product = |word: Term<'f>, factor: u64| halves(word.convert(U64) * factor);
    for _ in 0..10 {
        let [first_low, first_high] = product(block[0], 0xD251_1F53);
        let [second_low, second_high] = product(block[2], 0xCD9E_8D57);
        block = [second_high ^ block[1] ^ key[0], second_low, first_high ^ block[3] ^ key[1], first_low];
        key = [key[0] + 0x9E37_79B9, key[1] + 0xBB67_AE85];
    }
    block
}

/// Takes an element from each array in turn, along `dim`.
fn interleave(b: &mut Builder, arrays: &[InstId], dim: usize) -> InstId {
    let mut dims = b.dims(arrays[0]);
    let single = [&dims[..=dim], &[1], &dims[dim + 1..]].concat();
    let columns: Vec<InstId> = arrays.iter().map(|&array| b.reshape(array, &single)).collect();
    let together = b.concatenate(&columns, dim + 1);
    dims[dim] *= arrays.len() as i64;
    b.reshape(together, &dims)
}
