//! Computes attention a block at a time, so that its matrix of scores is never stored whole.
//!
//! The batches and rows are cut into blocks, and the attention becomes a loop over those. Where each block is a task,
//! the loop is one fusion, a [`BlockLoop`](crate::hlo::BlockLoop), and rows that are too long for a thread's workspace
//! are also cut along the keys.
//!
//! The limits here are guesses, which only the benchmarks as a whole have checked.

use super::region::{Cut, Region};
use super::{block_loop, replace_attention};
use crate::array::{ArrayShape, Shape};
use crate::hlo::{
    Attention, Builder, Computation, Contraction, Dot, Extent, FusionKind, GemmSizes, InstId, Module, Op,
};
use crate::machine::{AttentionBlocks, Machine};

/// No array in a thread's workspace should be larger.
const MOST_BLOCK_BYTES: i64 = 1 << 20;
/// With fewer rows in a block, packing the other operands again for each block begins to tell.
const USUAL_ROWS: i64 = 128;
/// With fewer than this, the packing costs more than another pass over the keys.
const FEWEST_ROWS: i64 = 32;
/// Packing the other operands again pays only if they are narrow, as a head is, or if the scores dwarf them.
const WIDEST_HEAD: i64 = 256;
const DWARFING_RATIO: i64 = 16;
/// A block is a task, so fewer would leave cores idle. That is accepted only to save a great deal of memory.
const FEWEST_BLOCKS: i64 = 6;
const MOST_STORED_BYTES: i64 = 32 << 20;

pub fn tile_attention(module: &mut Module, machine: &Machine) {
    let blocks = machine.skeletons.attention_blocks;
    let choose = |module: &Module, computation: &Computation, users: &[Vec<InstId>], last: Dot| {
        let (scores, result) = (last.contraction.shapes.lhs, last.contraction.result);
        let least_bytes = match blocks {
            AttentionBlocks::Tasks { bytes } => 2 * bytes,
            AttentionBlocks::InTurn { bytes } => 4 * bytes,
        };
        (scores.byte_size() as i64 > least_bytes && scores.element_count() >= 2 * result.element_count())
            .then_some(())?;
        let attention = &Attention::ending_at(module, computation, last.id)?;
        // A narrow feed-forward layer has this form too. With ranges its blocks would be part empty, and every variant
        // would lose its prepacked weights.
        let is_feed_forward =
            attention.softmax.is_none() && scores.element_count() < DWARFING_RATIO * result.element_count();
        (module.ranges.is_none() || !is_feed_forward).then_some(())?;
        let tiler = Tiler { module, computation, users, attention, last: &last.contraction, scores };
        let region = match blocks {
            AttentionBlocks::Tasks { bytes } => tiler.as_tasks(bytes),
            AttentionBlocks::InTurn { bytes } => tiler.region(tiler.cuts(bytes, USUAL_ROWS), None),
        }?;
        Some((region.root().id, region))
    };
    let build = |b: &mut Builder, old: &Computation, region: Region, values: &[InstId]| {
        let inputs: Vec<InstId> = region.inputs.iter().map(|id| values[id.index()]).collect();
        let build_loop = |b: &mut Builder, inputs: &[InstId]| block_loop::build_loop(b, old, &region, inputs);
        match blocks {
            AttentionBlocks::InTurn { .. } => build_loop(b, &inputs),
            AttentionBlocks::Tasks { .. } => {
                let shapes: Vec<Shape> = inputs.iter().map(|&id| b[id].shape.clone()).collect();
                let body = b.computation("blocks", &shapes, build_loop);
                b.push(Op::fusion(FusionKind::BlockLoop, body), &inputs, old[region.root().id].shape.clone())
            }
        }
    };
    replace_attention(module, choose, build);
}

/// Chooses the blocks of one attention.
struct Tiler<'a> {
    module: &'a Module,
    computation: &'a Computation,
    users: &'a [Vec<InstId>],
    attention: &'a Attention<'a>,
    last: &'a Contraction<'a>,
    scores: &'a ArrayShape,
}

impl Tiler<'_> {
    /// Blocks whose scores take about `block_bytes`, and never much more than a workspace should hold.
    fn as_tasks(&self, block_bytes: i64) -> Option<Region> {
        let GemmSizes { batch: batches, m: rows, k: keys, .. } = self.last.sizes();
        // Work on narrow scores is done in 32 bits.
        let element_bytes = self.scores.ty.bytes().max(4) as i64;
        let rows_in = |cuts: &[Cut]| {
            cuts.iter().fold(batches * rows, |all, cut| all / self.last.result.dims[cut.dim] * cut.block)
        };
        let fits = |cuts: &[Cut]| rows_in(cuts) * keys * element_bytes <= MOST_BLOCK_BYTES;
        let usual = self.cuts(block_bytes, USUAL_ROWS);
        let values = self.last.shapes.rhs;
        let saves_much = self.scores.byte_size() as i64 > MOST_STORED_BYTES.max(values.byte_size() as i64 / 2);
        if usual.iter().map(|cut| cut.count).product::<i64>() < FEWEST_BLOCKS && !saves_much {
            return None;
        }
        if fits(&usual) {
            return self.region(usual, None);
        }

        // A block of so many keys is a long task, so smaller blocks are better than idle cores.
        let cuts = self.cuts(block_bytes, (batches * rows / FEWEST_BLOCKS).clamp(FEWEST_ROWS, USUAL_ROWS));
        let chunk = (2 * block_bytes / (rows_in(&cuts) * element_bytes)).max(1);
        let fitting_rows = MOST_BLOCK_BYTES / (keys * element_bytes);
        let of_whole_rows = self.cuts(block_bytes, fitting_rows.max(FEWEST_ROWS));
        let in_chunks = self.region(cuts, Some(chunk)).map(|mut region| {
            let softmax = self.attention.softmax.as_ref();
            let statistics = softmax.and_then(|softmax| softmax.row_statistics(self.computation));
            let totals = Vec::from_iter(region.totals().map(|part| part.id));
            let statistics = statistics.filter(|_| region.root().id == self.attention.last.id);
            let statistics = statistics.filter(|[largest, sum]| totals == [largest.0, sum.0, self.attention.last.id]);
            region.softmax = statistics.map(|statistics| statistics.map(|(_, order)| order));
            region
        });
        in_chunks
            .filter(|region| region.softmax.is_some() || !fits(&of_whole_rows))
            .or_else(|| self.region(of_whole_rows, None))
    }

    fn region(&self, cuts: Vec<Cut>, chunk: Option<i64>) -> Option<Region> {
        let GemmSizes { m: rows, n: width, k: keys, .. } = self.last.sizes();
        let is_huge = self.scores.byte_size() as i64 > MOST_STORED_BYTES;
        let widest = WIDEST_HEAD.max(if is_huge { rows.min(keys) / DWARFING_RATIO } else { 0 });
        if width > widest {
            return None;
        }
        let of = |extent: &Extent| Region::of(self.module, self.computation, self.users, extent, cuts.clone(), chunk);
        let region = of(&self.attention.extent).or_else(|| of(&self.attention.extent_to_scaling(self.users)?))?;
        let others = region.inside.keys().filter(|part| part.id != self.attention.last.id);
        let mut first_dots = others.filter_map(|part| Contraction::of(self.computation, part.id));
        first_dots.any(|first| first.sizes().k <= widest).then_some(region)
    }

    /// Cuts the batches and then the rows, until a block's scores take `most_bytes` or it has only `fewest_rows`.
    fn cuts(&self, most_bytes: i64, fewest_rows: i64) -> Vec<Cut> {
        let (batch, rows) = (&self.last.batch, &self.last.free.lhs);
        let (dims, mut bytes, mut cuts) = ([&batch[..], rows].concat(), self.scores.byte_size() as i64, Vec::new());
        for (dim, &size) in dims.iter().enumerate() {
            let inner_rows: i64 = dims[dim + 1..].iter().product();
            let fewest = if dim < batch.len() { 1 } else { (fewest_rows + inner_rows - 1) / inner_rows };
            let largest = (most_bytes / (bytes / size)).max(fewest);
            let count = (size + largest - 1) / largest;
            let block = (size + count - 1) / count;
            cuts.extend((count > 1).then_some(Cut { dim, block, count }));
            bytes = bytes / size * block;
        }
        cuts
    }
}
