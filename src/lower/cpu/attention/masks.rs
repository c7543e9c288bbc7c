//! Decides which chunks of keys each strip of rows visits.
//!
//! The fusion's [`Band`] rules out what is known when compiling. Within it, the kernel tests the masks themselves. Each
//! decision is a strip's own, so that none depends on how the rows are divided among tasks.

use super::{Block, Chunk, Sizes};
use crate::array::ElementType::F32;
use crate::hlo::{Axis, Condition, FusionKind, HIDDEN_SCORE, Sweep};
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Predicate, Prim, Value};
use crate::lower::extent::Extent;
use crate::lower::{Fusion, ceil_div, math};

/// Beside a score of this or more, a hidden one has a weight of zero.
const SURE_SCORE: f64 = HIDDEN_SCORE / 2.0;

pub struct Masks {
    hiding: Option<Condition>,
    /// The first chunk of each strip's band, and the end of its chunks.
    band: [Vec<i64>; 2],
    needed_rows: Extent,
}

impl Masks {
    pub fn of(fusion: Fusion, sweep: &Sweep, sizes: Sizes, needed_rows: Extent) -> Self {
        let FusionKind::Attention(band) = fusion.kind else { unreachable!("a fused attention") };
        let strips = (0..sweep.size(Axis::Rows)).step_by(sizes.strip_rows as usize);
        let runs = strips.map(|first| band.of_any(first..first + sizes.strip_rows));
        let (firsts, ends) =
            runs.map(|run| (run.start / sizes.chunk_keys, ceil_div(run.end, sizes.chunk_keys))).unzip();
        Self { hiding: sweep.hiding(), band: [firsts, ends], needed_rows }
    }

    fn band_of(&self, block: &Block, b: &mut Builder, strip: &Expr) -> [Expr; 2] {
        let strip = b.assume_within(&(&block.first_strip + strip), self.band[0].len() as i64);
        self.band.clone().map(|table| b.look_up(table, &strip))
    }

    /// Whether a row of a strip has found no score beside which the hidden ones vanish. That is so before the first
    /// round, and the second does not change it.
    fn is_unsure(&self, block: &Block, b: &mut Builder, strip: &Expr) -> Value {
        let rows = strip * block.sizes.strip_rows + Expr::lane(block.sizes.strip_rows as u32);
        let offsets = block.offsets.load(b, &rows, &0.into());
        let are_low = b.compare(Predicate::Lt, offsets, SURE_SCORE);
        b.any(are_low)
    }

    /// The first chunk that any of the block's strips may still visit, and the end of those.
    pub fn chunks(&self, block: &Block, b: &mut Builder, round: &Expr, strips: &Expr) -> [Expr; 2] {
        let (sizes, none) = (block.sizes, [block.sizes.chunks, 0].map(|chunk| b.index_value(&chunk.into())));
        let hull = b.fold(strips, &none, |b, strip, hull| {
            let (band, is_first_round) =
                (self.band_of(block, b, &strip).map(|it| b.index_value(&it)), b.is_within(round, 1));
            let [first, end] = [0, 1].map(|side| b.select(is_first_round, band[side], none[1 - side]));
            let (is_unsure, grown) = (
                self.is_unsure(block, b, &strip),
                [b.binary(Binary::Min, hull[0], first), b.binary(Binary::Max, hull[1], end)],
            );
            b.select_all(is_unsure, &grown, hull)
        });
        let needed = (&block.keys_end + (sizes.chunk_keys - 1)).floor_div(sizes.chunk_keys);
        let needed = b.index_value(&needed);
        [hull[0], b.binary(Binary::Min, hull[1], needed)].map(|chunk| b.as_index(chunk, 0, sizes.chunks))
    }

    /// The first round visits the chunks that are not hidden, and the second the others.
    pub fn visits(&self, block: &mut Block, b: &mut Builder, round: &Expr, strip: &Expr, chunk: &Chunk) -> Value {
        let (rows, [first, end], no) = (block.sizes.strip_rows, self.band_of(block, b, strip), b.boolean(false));
        let (has_started, goes_on) = (b.is_less(&(first - 1), &chunk.number), b.is_less(&chunk.number, &end));
        let is_in_band = b.and(has_started, goes_on);
        let shows_any = self.hiding.as_ref().map_or(is_in_band, |hiding| {
            let keys = &chunk.start + Expr::lane(block.sizes.chunk_keys as u32);
            b.branch(is_in_band, |b, is_in_band| {
                b.fold(if is_in_band { rows } else { 0 }, &[no], |b, row, so_far| {
                    let is_hidden = holds(block, b, hiding, &(strip * rows + row), &keys);
                    let shows = b.not(is_hidden);
                    let shows_any = b.any(shows);
                    vec![b.or(so_far[0], shows_any)]
                })
            })[0]
        });
        let is_first_round = b.is_within(round, 1);
        let visits = b.branch(is_first_round, |b, is_first_round| {
            if is_first_round {
                return vec![shows_any];
            }
            let is_unsure = self.is_unsure(block, b, strip);
            vec![b.select(shows_any, no, is_unsure)]
        });
        let has_rows = self.needed_rows.may_need(block.e, b, &((&block.first_strip + strip) * rows), rows);
        b.and(visits[0], has_rows)
    }
}

fn holds(block: &mut Block, b: &mut Builder, condition: &Condition, row: &Expr, keys: &Expr) -> Value {
    let sweep = block.sweep;
    let mut value = |b: &mut Builder, node: usize| {
        let index = block.index(b, &sweep.nodes[node].index, row, keys, &0.into());
        block.e.value(b, sweep.nodes[node].id, &index)
    };
    match condition {
        Condition::Always => b.boolean(true),
        &Condition::Is(node, wanted) => {
            let mask = value(b, node);
            if wanted { mask } else { b.not(mask) }
        }
        &Condition::AtMost(node, bound) | &Condition::AtLeast(node, bound) => {
            let narrow = value(b, node);
            let wide = math::convert(b, sweep.computation.array(sweep.nodes[node].id).ty, F32, narrow);
            let bound = b.float(Prim::F32, bound);
            let [low, high] = if let Condition::AtMost(..) = condition { [wide, bound] } else { [bound, wide] };
            b.compare(Predicate::Le, low, high)
        }
        Condition::Both(pair) | Condition::Either(pair) => {
            let [one, other] = pair.each_ref().map(|part| holds(block, b, part, row, keys));
            b.binary(if let Condition::Both(_) = condition { Binary::And } else { Binary::Or }, one, other)
        }
    }
}
