//! Computes attention a block at a time, so that its matrix of scores is never stored whole.
//!
//! Attention here is any dot with a large operand that comes from another dot, through work that treats the
//! batches and rows separately. The whole becomes a loop over blocks of those: on the CPU one fusion, a
//! [`BlockLoop`](crate::hlo::BlockLoop). Rows that are too long for a thread's workspace are also cut along the keys.

mod block;
mod chunks;
mod region;
mod sources;

pub(super) use sources::is_remade;

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::array::{ArrayShape, Shape};
use crate::hlo::{Attention, BinaryOp, Computation, ComputationId, Contraction, InstId, Module, Op};
use crate::options::Machine;
use region::{Cut, Region};
use rustc_hash::FxHashMap;

/// Scores above twice this are cut into blocks of about this size, two of which a core's L2 cache holds.
const BLOCK_BYTES: i64 = 256 << 10;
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
/// On a GPU the blocks run in turn, and each must fill the device. They are for scores of several times this size.
const GPU_BLOCK_BYTES: i64 = 256 << 20;

pub fn tile_attention(module: &mut Module, machine: &Machine) {
    for id in unfused_computations(module) {
        let users = module[id].users();
        let region = |dot| {
            let candidate = Candidate::ending_at(module, id, &users, dot)?;
            let region = if machine.is_gpu { candidate.for_gpu() } else { candidate.for_cpu() }?;
            Some((region.root().id, region))
        };
        let mut regions: FxHashMap<InstId, Region> = module[id].ids().filter_map(region).collect();
        if regions.is_empty() {
            continue;
        }
        let (old, mut values) = (module[id].clone(), Vec::new());
        rewrite_computation(module, id, |b, inst, operands| {
            let value = regions.remove(&InstId(values.len() as u32)).map(|region| {
                let inputs: Vec<InstId> = region.inputs.iter().map(|id: &InstId| values[id.index()]).collect();
                if machine.is_gpu {
                    return block::build_loop(b, &old, &region, &inputs);
                }
                let shapes: Vec<Shape> = inputs.iter().map(|&id| b[id].shape.clone()).collect();
                let fused = b.computation("blocks", &shapes, |b, inputs| block::build_loop(b, &old, &region, inputs));
                b.push(Op::Fusion(fused), &inputs, inst.shape.clone())
            });
            values.push(value.unwrap_or_else(|| b.push(inst.op.clone(), operands, inst.shape.clone())));
            values.last().copied()
        });
    }
}

/// A dot whose left operand is large enough to be the scores of an attention.
struct Candidate<'a> {
    module: &'a Module,
    computation: &'a Computation,
    users: &'a [Vec<InstId>],
    dot: InstId,
    contraction: Contraction<'a>,
    scores: &'a ArrayShape,
}

impl<'a> Candidate<'a> {
    fn ending_at(module: &'a Module, id: ComputationId, users: &'a [Vec<InstId>], dot: InstId) -> Option<Self> {
        let computation = &module[id];
        let contraction = Contraction::of(computation, dot).filter(|contraction| !contraction.is_convolution())?;
        let scores = computation.array(contraction.operands[0]);
        let is_large = scores.byte_size() as i64 > 2 * BLOCK_BYTES
            && scores.element_count() >= 2 * contraction.result.element_count();
        is_large.then_some(Self { module, computation, users, dot, contraction, scores })
    }

    /// For attention that `fuse-attention` has left.
    fn for_gpu(&self) -> Option<Region> {
        let is_huge = self.scores.byte_size() as i64 > 4 * GPU_BLOCK_BYTES;
        is_huge.then(|| self.region(self.cuts(GPU_BLOCK_BYTES, USUAL_ROWS), None))?
    }

    fn for_cpu(&self) -> Option<Region> {
        let [batches, rows, _, keys] = self.contraction.counts();
        // Work on narrow scores is done in 32 bits.
        let element_bytes = self.scores.ty.bytes().max(4) as i64;
        let rows_in = |cuts: &[Cut]| {
            cuts.iter().fold(batches * rows, |all, cut| all / self.contraction.result.dims[cut.dim] * cut.block)
        };
        let fits = |cuts: &[Cut]| rows_in(cuts) * keys * element_bytes <= MOST_BLOCK_BYTES;
        let usual = self.cuts(BLOCK_BYTES, USUAL_ROWS);
        let values = self.computation.array(self.contraction.operands[1]);
        let saves_much = self.scores.byte_size() as i64 > MOST_STORED_BYTES.max(values.byte_size() as i64 / 2);
        if usual.iter().map(|cut| cut.count).product::<i64>() < FEWEST_BLOCKS && !saves_much {
            return None;
        }
        if fits(&usual) {
            return self.region(usual, None);
        }

        // A block of so many keys is a long task, so smaller blocks are better than idle cores.
        let cuts = self.cuts(BLOCK_BYTES, (batches * rows / FEWEST_BLOCKS).clamp(FEWEST_ROWS, USUAL_ROWS));
        let chunk = (2 * BLOCK_BYTES / (rows_in(&cuts) * element_bytes)).max(1);
        let fitting_rows = MOST_BLOCK_BYTES / (keys * element_bytes);
        let of_whole_rows = self.cuts(BLOCK_BYTES, fitting_rows.max(FEWEST_ROWS));
        let in_chunks = self.region(cuts, Some(chunk)).map(|mut region| {
            let softmax = Attention::ending_at(self.module, self.computation, self.dot);
            let statistics = softmax.and_then(|softmax| softmax.row_statistics(self.computation));
            let totals = Vec::from_iter(region.totals().map(|part| part.id));
            let statistics = statistics.filter(|_| region.root().id == self.dot);
            let statistics = statistics.filter(|[largest, sum]| totals == [largest.0, sum.0, self.dot]);
            region.softmax = statistics.map(|statistics| statistics.map(|(_, order)| order));
            region
        });
        in_chunks
            .filter(|region| region.softmax.is_some() || !fits(&of_whole_rows))
            .or_else(|| self.region(of_whole_rows, None))
    }

    fn region(&self, cuts: Vec<Cut>, chunk: Option<i64>) -> Option<Region> {
        let [_, rows, width, keys] = self.contraction.counts();
        let is_huge = self.scores.byte_size() as i64 > MOST_STORED_BYTES;
        let widest = WIDEST_HEAD.max(if is_huge { rows.min(keys) / DWARFING_RATIO } else { 0 });
        if width > widest {
            return None;
        }
        let ending =
            |tail: &[InstId]| Region::ending_at(self.module, self.computation, self.users, tail, cuts.clone(), chunk);
        let region = ending(&[self.dot]).or_else(|| ending(&self.until_scaled()?))?;
        let others = region.inside.keys().filter(|part| part.id != self.dot);
        let mut first_dots = others.filter_map(|part| Contraction::of(self.computation, part.id));
        first_dots.any(|first| first.counts()[3] <= widest).then_some(region)
    }

    /// The way from the dot to where its rows are scaled, as they are if a softmax's division is left until then.
    fn until_scaled(&self) -> Option<Vec<InstId>> {
        let mut tail = vec![self.dot];
        loop {
            let &[user] = &self.users[tail[tail.len() - 1].index()][..] else { return None };
            tail.push(user);
            match self.computation[user].op {
                Op::Binary(BinaryOp::Divide | BinaryOp::Multiply) => return Some(tail),
                Op::Convert | Op::Transpose { .. } => {}
                _ => return None,
            }
        }
    }

    /// Cuts the batches and then the rows, until a block's scores take `most_bytes` or it has only `fewest_rows`.
    fn cuts(&self, most_bytes: i64, fewest_rows: i64) -> Vec<Cut> {
        let Contraction { batch, free: [rows, _], .. } = &self.contraction;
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
