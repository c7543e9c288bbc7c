//! The skeleton for 3×3 convolutions by Winograd's F(4×4, 3×3), which takes a quarter of the multiplications.
//!
//! A *patch* is 4×4 pixels of the result, and reads 6×6 of the input. Those and the filter are each transformed to 36
//! *points*. At each point the sum over the channels is a matrix product, and the 36 sums transform back to the patch.
//!
//! ```text
//! first launch: transform the shared operand, whichever costs less to write and to read again
//! for each task of patches and panels of features
//!   transform the patches                          unless the input is shared
//!   for each panel
//!     for each block of channels
//!       transform the filters                      unless they are shared
//!       for each point and strip of patches        sums += patches × filters, in a register tile
//!     for each patch                               transform its sums, and run the fused epilogue
//! ```
//!
//! Even a constant filter is transformed at run time. Its points would take four times the space, and for a large
//! filter longer to fetch than to compute.

mod convolution;
mod plan;
mod transforms;

use super::span::Span;
use crate::hlo::{Contraction, Operand};
use crate::index::Expr;
use crate::kernel::{Access, BufferId, Builder, Prim};
use crate::lower::cpu::register_tile::Matrix;
use crate::lower::cpu::tasks::{Part, Share};
use crate::lower::element::Elements;
use crate::lower::{Fusion, Lowered, ceil_div};
use crate::machine::Machine;
use convolution::Convolution;
use plan::Plan;
use transforms::{POINTS, TAPS};

const GRID_POINTS: i64 = (POINTS * POINTS) as i64;

/// Whether a convolution would take this skeleton, if its channels were last.
pub fn suits_winograd(contraction: &Contraction, machine: &Machine) -> bool {
    Plan::of(contraction, machine).is_some()
}

pub struct Winograd<'a> {
    fusion: Fusion<'a>,
    convolution: Convolution<'a>,
    plan: Plan,
}

/// A matrix for each point, and that for each of several blocks.
#[derive(Clone, Copy)]
struct Points {
    buffer: BufferId,
    columns: i64,
    /// A cache line more than a matrix, or a transform's 36 stores could all meet in one set of the cache.
    stride: i64,
}

impl Points {
    fn new(b: &mut Builder, [blocks, rows, columns]: [i64; 3], make: impl Fn(&mut Builder, i64) -> BufferId) -> Self {
        let line = b.machine.cpu().cache_line_bytes / i64::from(Prim::F32.bytes());
        let stride = (ceil_div(rows * columns, line) | 1) * line;
        Self { buffer: make(b, blocks * GRID_POINTS * stride), columns, stride }
    }

    fn local(b: &mut Builder, dims: [i64; 3]) -> Self {
        Self::new(b, dims, |b, len| b.local(Prim::F32, len))
    }

    fn at(&self, block: &Expr, point: &Expr) -> Matrix {
        Matrix { buffer: self.buffer, start: (block * GRID_POINTS + point) * self.stride, row_stride: self.columns }
    }
}

/// The points that one task multiplies.
struct Task {
    inputs: Points,
    /// The row of its first patch in `inputs`.
    first_row: Expr,
    strips: Expr,
    filters: Points,
    sums: Points,
}

impl<'a> Winograd<'a> {
    /// `None` if the fusion's contraction is computed directly.
    pub fn of(fusion: Fusion<'a>) -> Option<Self> {
        let dot = fusion.contraction();
        let plan = Plan::of(&dot.contraction, &fusion.machine)?;
        Some(Self { fusion, convolution: Convolution::of(fusion, dot, &plan)?, plan })
    }

    pub fn panel_width(&self) -> i64 {
        self.plan.width()
    }

    pub fn cycles(&self) -> f64 {
        self.plan.cycles(&self.fusion.machine)
    }

    pub fn lower(&self) -> Lowered {
        log::debug!("{:?}", self.plan);
        let (sharing, bytes) = self.sharing_kernel();
        self.multiplying_kernel().after(sharing, bytes)
    }

    /// Declares the shared operand's points as the kernel's last argument.
    fn shared(&self, b: &mut Builder, written: bool) -> Points {
        let (plan, blocks) = (&self.plan, self.plan.channel_blocks());
        let dims = match plan.shared {
            Operand::Lhs => [blocks, plan.strips() * plan.tile.rows, plan.block_channels],
            Operand::Rhs => [plan.panels() * blocks, plan.block_channels, plan.width()],
        };
        Points::new(b, dims, |b, len| b.argument(Prim::F32, len, Access { written, may_alias: false }))
    }

    fn channels(&self, b: &mut Builder, block: &Expr) -> Span {
        Span::new(b, block * self.plan.block_channels, self.plan.block_channels, self.plan.sizes.channels)
    }

    fn features(&self, b: &mut Builder, panel: &Expr) -> Span {
        Span::new(b, panel * self.plan.width(), self.plan.width(), self.plan.sizes.features)
    }

    /// With the bytes that it writes.
    fn sharing_kernel(&self) -> (Lowered, u64) {
        let ((mut e, mut b), plan) = (Elements::start(self.fusion), &self.plan);
        let shared = self.shared(&mut b, true);
        let units = match plan.shared {
            Operand::Lhs => self.convolution.needed_patches(&e, &mut b),
            Operand::Rhs => (plan.panels() * plan.sizes.channels).into(),
        };
        Share::declare(&mut b, plan.sharing_cycles(), &units).for_each(&mut b, |b, unit| {
            if plan.shared == Operand::Lhs {
                return self.transform_patch(&mut e, b, &unit, shared, &unit);
            }
            let (panel, channel) = (unit.floor_div(plan.sizes.channels), unit.modulo(plan.sizes.channels));
            let block = &panel * plan.channel_blocks() + channel.floor_div(plan.block_channels);
            let (features, row) = (self.features(b, &panel), channel.modulo(plan.block_channels));
            let to = |point: &Expr| shared.at(&block, point).part(&row, &0.into());
            self.convolution.transform_filters(&mut e, b, &channel, &features, to);
        });
        let bytes = b.describe(shared.buffer).len as u64 * u64::from(Prim::F32.bytes());
        (e.finish(b), bytes)
    }

    /// Into one row of the matrices of `points`.
    fn transform_patch(&self, e: &mut Elements, b: &mut Builder, patch: &Expr, points: Points, row: &Expr) {
        b.repeat(self.plan.channel_blocks(), |b, block| {
            let channels = self.channels(b, &block);
            let to = |point: &Expr| points.at(&block, point).part(row, &0.into());
            self.convolution.transform_input(e, b, patch, &channels, to);
        });
    }

    fn multiplying_kernel(&self) -> Lowered {
        let ((mut e, mut b), plan) = (Elements::start(self.fusion), &self.plan);
        let shared = self.shared(&mut b, false);
        let parts = Part::declare(&mut b, &plan.grids(&self.fusion.machine));
        let (most_patches, end) = (plan.task_strips * plan.tile.rows, self.convolution.needed_patches(&e, &mut b));
        let all_strips = (&end + (plan.tile.rows - 1)).floor_div(plan.tile.rows);
        let (first_strip, strips) = Share::of(&mut b, &parts[0], &all_strips).start_and_count(&mut b, plan.task_strips);
        let has_work = b.is_less(&0.into(), &strips);
        b.stop_unless(has_work);
        let first_patch = first_strip * plan.tile.rows;
        let excess = b.clamp_index(&(&first_patch + &strips * plan.tile.rows - end), plan.tile.rows);
        let patches = b.assume_within(&(&strips * plan.tile.rows - excess), most_patches + 1);
        let patch = |b: &mut Builder, number: &Expr| b.assume_within(&(&first_patch + number), plan.sizes.patches());

        let sums = Points::local(&mut b, [1, most_patches, plan.width()]);
        let (inputs, first_row, filters) = if plan.shared == Operand::Lhs {
            (shared, first_patch.clone(), Points::local(&mut b, [1, plan.block_channels, plan.width()]))
        } else {
            let inputs = Points::local(&mut b, [plan.channel_blocks(), most_patches, plan.block_channels]);
            b.repeat(&patches, |b, number| {
                let patch = patch(b, &number);
                self.transform_patch(&mut e, b, &patch, inputs, &number);
            });
            (inputs, 0.into(), shared)
        };
        let task = Task { inputs, first_row, strips, filters, sums };
        Share::of(&mut b, &parts[1], &plan.panels().into()).for_each(&mut b, |b, panel| {
            let features = self.features(b, &panel);
            b.repeat(plan.channel_blocks(), |b, block| {
                self.multiply_block(&mut e, b, &task, &panel, &features, &block)
            });
            b.repeat(&patches, |b, number| {
                let (patch, from) =
                    (patch(b, &number), |point: &Expr| sums.at(&0.into(), point).part(&number, &0.into()));
                self.convolution.finish_patch(&mut e, b, &patch, &features, from);
            });
        });
        e.finish(b)
    }

    /// Adds the products of one block of channels to the sums for a panel's features.
    fn multiply_block(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        task: &Task,
        panel: &Expr,
        features: &Span,
        block: &Expr,
    ) {
        let (plan, Task { inputs, first_row, strips, filters, sums }) = (&self.plan, task);
        let (channels, is_first) = (self.channels(b, block), b.is_within(block, 1));
        let owns_filters = plan.shared == Operand::Lhs;
        if owns_filters {
            b.repeat(&channels.count, |b, row| {
                let to = |point: &Expr| filters.at(&0.into(), point).part(&row, &0.into());
                self.convolution.transform_filters(e, b, &(&channels.start + &row), features, to);
            });
        }
        let filter_block = if owns_filters { 0.into() } else { panel * plan.channel_blocks() + block };
        b.repeat(GRID_POINTS, |b, point| {
            b.repeat(strips, |b, strip| {
                let row = strip * plan.tile.rows;
                let lhs = inputs.at(block, &point).part(&(first_row + &row), &0.into());
                let tile =
                    plan.tile.multiply(b, [&lhs, &filters.at(&filter_block, &point)], &channels.count, |b, channel| {
                        if owns_filters {
                            self.prefetch_filter(e, b, panel, block, &point, channel);
                        }
                    });
                plan.tile.add_to(b, &sums.at(&0.into(), &point).part(&row, &0.into()), &tile, is_first);
            });
        });
    }

    /// Prefetches one vector of the next block's filters, so that memory is busy while this block is multiplied. The
    /// points divide the taps and the panel's vectors among them.
    fn prefetch_filter(&self, e: &mut Elements, b: &mut Builder, panel: &Expr, block: &Expr, point: &Expr, row: &Expr) {
        let (plan, per_tap) = (&self.plan, GRID_POINTS / (TAPS * TAPS) as i64);
        let next = panel * plan.channel_blocks() + block + 1;
        let (panel, block) = (next.floor_div(plan.channel_blocks()), next.modulo(plan.channel_blocks()));
        let (panel, vector) = (b.index_min(&panel, plan.panels() - 1), point.modulo(per_tap).modulo(plan.tile.vectors));
        let (tap, channel) = (point.floor_div(per_tap), block * plan.block_channels + row);
        let (tap, feature) =
            ([tap.floor_div(TAPS as i64), tap.modulo(TAPS as i64)], panel * plan.width() + vector * plan.lanes);
        e.prefetch(b, |e, b| self.convolution.weight(e, b, tap, &channel, &feature));
    }
}
