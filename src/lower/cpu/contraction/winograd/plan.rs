//! Decides whether Winograd's algorithm pays, and chooses its tiles, blocks and tasks by their estimated cycles.

use super::GRID_POINTS;
use super::transforms::{OUTPUTS, TAPS};
use crate::array::ElementType;
use crate::hlo::{Contraction, Operand, Precision, WindowDim};
use crate::kernel::Prim;
use crate::lower::ceil_div;
use crate::lower::cpu::register_tile::TileShape;
use crate::lower::cpu::tasks::Grid;
use crate::lower::cpu::vectors::register_lanes;
use crate::lower::summation::LONGEST_CHAIN;
use crate::machine::Machine;

/// With fewer channels on either side, the transforms take more than the products save. A guess.
const FEWEST_CHANNELS: i64 = 8;
/// A smaller convolution is not worth a second launch. A guess.
const LEAST_DIRECT_CYCLES: f64 = 100_000.0;
/// It is taken if its cycles are below this fraction of the direct ones. A guess at the estimate's error.
const MARGIN: f64 = 0.85;

/// A plan is judged by its time on two threads, times its time on this many to the power of the weight.
const MANY_THREADS: i64 = 32;
const MANY_THREADS_WEIGHT: f64 = 0.1;

const MOST_TILE: TileShape = TileShape { rows: 14, vectors: 4 };
/// The channels that a block may have. With more, half a patch's transform would leave the L1 cache.
const BLOCK_CHANNELS: [i64; 4] = [16, 32, 64, 128];

// The cycles to transform one vector of channels, of a patch or of a filter. Their loads and stores set the pace.
const INPUT_CYCLES: f64 = 100.0;
const OUTPUT_CYCLES: f64 = 90.0;
const FILTER_CYCLES: f64 = 80.0;
/// The cycles to start and end a register tile, for each of its sums and besides. Guesses.
const SUM_CYCLES: f64 = 1.5;
const TILE_CYCLES: f64 = 15.0;
/// What a byte of the shared transform adds to a task that reads it, and to the launch that writes it. Guesses.
const READ_BYTE_CYCLES: f64 = 0.025;
const WRITTEN_BYTE_CYCLES: f64 = 0.1;

/// A convolution, as a product of patches × channels by channels × features at each point.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub images: i64,
    /// The patches down and across one image.
    pub grid: [i64; 2],
    pub channels: i64,
    pub features: i64,
}

impl Sizes {
    /// `None` unless the algorithm applies, in some layout.
    fn of(contraction: &Contraction) -> Option<Self> {
        let (spec, result) = (contraction.convolution()?, contraction.result);
        let [down, across] = spec.output.spatial[..] else { return None };
        let sizes = Self {
            images: result.dims[spec.output.batch],
            grid: [down, across].map(|dim| ceil_div(result.dims[dim], OUTPUTS as i64)),
            channels: contraction.shapes.lhs.dims[spec.input.feature],
            features: result.dims[spec.output.feature],
        };
        let applies = spec.window.iter().all(WindowDim::suits_winograd)
            && contraction.batch == [1]
            && contraction.shapes.lhs.ty.is_float()
            && spec.precision != Precision::Highest
            && [result.ty, contraction.accumulator()] == [ElementType::F32; 2]
            && sizes.channels.min(sizes.features) >= FEWEST_CHANNELS
            && sizes.channels <= LONGEST_CHAIN * BLOCK_CHANNELS[0];
        applies.then_some(sizes)
    }

    pub fn patches(&self) -> i64 {
        self.images * self.grid[0] * self.grid[1]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub sizes: Sizes,
    pub lanes: i64,
    /// The operand that a first launch transforms for all the tasks. Each transforms its own part of the other.
    pub shared: Operand,
    /// Its rows are patches, and its columns features.
    pub tile: TileShape,
    /// The most strips of patches in a task.
    pub task_strips: i64,
    pub block_channels: i64,
}

/// How the strips and the panels are divided among tasks, and the cycles until the last of those ends.
struct Division {
    parts: [i64; 2],
    cycles: f64,
}

impl Plan {
    /// The quickest plan, if it beats the direct convolution.
    pub fn of(contraction: &Contraction, machine: &Machine) -> Option<Self> {
        let (sizes, cpu) = (Sizes::of(contraction).filter(|_| machine.allows_winograd)?, machine.cpu());
        let (lanes, threads) = (register_lanes(machine), if machine.has_threads { 2 } else { 1 });
        let steps = contraction.sizes().m * (TAPS * TAPS) as i64 * sizes.channels;
        let direct = (steps * ceil_div(sizes.features, lanes)) as f64 / cpu.fmas_per_cycle;
        if direct < LEAST_DIRECT_CYCLES {
            return None;
        }
        let tiles = (1..=MOST_TILE.rows)
            .flat_map(|rows| (1..=MOST_TILE.vectors).map(move |vectors| TileShape { rows, vectors }));
        let mut plans = Vec::new();
        for tile in tiles.filter(|tile| tile.fits(machine, Prim::F32)) {
            for (shared, most) in Operand::BOTH.into_iter().flat_map(|it| BLOCK_CHANNELS.map(|most| (it, most))) {
                let even = ceil_div(sizes.channels, ceil_div(sizes.channels, most));
                let block_channels = (ceil_div(even, lanes) * lanes).min(sizes.channels);
                plans.extend(Self { sizes, lanes, shared, tile, task_strips: 1, block_channels }.filling(cpu.l2_bytes));
            }
        }
        let timed = plans.into_iter().map(|plan| {
            let Division { parts, cycles } = plan.division(machine, threads);
            let plan = Self { task_strips: ceil_div(plan.strips(), parts[0]), ..plan };
            (cycles + plan.sharing_cycles() / threads as f64, plan)
        });
        let score = |(cycles, plan): &(f64, Self)| {
            let on_many = if machine.has_threads { plan.division(machine, MANY_THREADS).cycles } else { 1.0 };
            cycles * on_many.powf(MANY_THREADS_WEIGHT)
        };
        let (_, (cycles, plan)) = timed.map(|it| (score(&it), it)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (cycles < MARGIN * direct / threads as f64).then_some(plan)
    }

    /// The same plan, with as many strips in a task as fit a workspace of so many bytes.
    fn filling(self, bytes: i64) -> Option<Self> {
        let floats = bytes / (GRID_POINTS * i64::from(Prim::F32.bytes()));
        let (for_task, for_patch) = match self.shared {
            Operand::Lhs => (self.block_channels * self.width(), self.width()),
            Operand::Rhs => (0, self.sizes.channels + self.width()),
        };
        let task_strips = ((floats - for_task) / (for_patch * self.tile.rows)).min(self.strips());
        (task_strips > 0).then_some(Self { task_strips, ..self })
    }

    /// The features in a panel.
    pub fn width(&self) -> i64 {
        self.tile.vectors * self.lanes
    }

    pub fn panels(&self) -> i64 {
        ceil_div(self.sizes.features, self.width())
    }

    pub fn strips(&self) -> i64 {
        ceil_div(self.sizes.patches(), self.tile.rows)
    }

    pub fn channel_blocks(&self) -> i64 {
        ceil_div(self.sizes.channels, self.block_channels)
    }

    /// Each has parts along the strips and the panels.
    pub fn grids(&self, machine: &Machine) -> Vec<Grid> {
        Grid::for_threads(machine, |threads| self.division(machine, threads).parts.into())
    }

    fn division(&self, machine: &Machine, threads: i64) -> Division {
        let (strips, panels) = (self.strips(), self.panels());
        let with_panel_parts = |panel_parts: i64| {
            let rounds = ceil_div(ceil_div(strips, self.task_strips) * panel_parts, threads);
            let strip_parts = (rounds * threads / panel_parts).min(strips);
            let mean = self.task_cycles(machine, strips as f64 / strip_parts as f64, ceil_div(panels, panel_parts));
            let longest =
                self.task_cycles(machine, ceil_div(strips, strip_parts) as f64, ceil_div(panels, panel_parts));
            let rounds = ceil_div(strip_parts * panel_parts, threads);
            Division { parts: [strip_parts, panel_parts], cycles: (rounds - 1) as f64 * mean + longest }
        };
        // With the input shared, the panels have no work in common.
        let fewest = if self.shared == Operand::Lhs { panels } else { 1 };
        let counts = std::iter::successors(Some(fewest), |&parts| (parts < panels).then_some((2 * parts).min(panels)));
        counts.map(with_panel_parts).min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("a division")
    }

    fn task_cycles(&self, machine: &Machine, strips: f64, panels: i64) -> f64 {
        let (channels, patches) = (self.sizes.channels as f64, strips * self.tile.rows as f64);
        let ends =
            self.channel_blocks() as f64 * (TILE_CYCLES + SUM_CYCLES * (self.tile.rows * self.tile.vectors) as f64);
        let multiplying = GRID_POINTS as f64 * strips * (channels * self.tile.step_cycles(machine) + ends);
        let finishing = patches * self.tile.vectors as f64 * OUTPUT_CYCLES;
        let reading = |floats: f64| GRID_POINTS as f64 * floats * f64::from(Prim::F32.bytes()) * READ_BYTE_CYCLES;
        let (for_task, for_panel) = match self.shared {
            Operand::Lhs => (0.0, channels * self.tile.vectors as f64 * FILTER_CYCLES + reading(patches * channels)),
            Operand::Rhs => (patches * self.patch_cycles(), reading(channels * self.width() as f64)),
        };
        machine.cpu().task_cycles + for_task + panels as f64 * (for_panel + multiplying + finishing)
    }

    fn patch_cycles(&self) -> f64 {
        ceil_div(self.sizes.channels, self.lanes) as f64 * INPUT_CYCLES
    }

    /// Of all the tasks of the first launch.
    pub fn sharing_cycles(&self) -> f64 {
        let (vectors, cycles) = match self.shared {
            Operand::Lhs => (self.sizes.patches() * ceil_div(self.sizes.channels, self.lanes), INPUT_CYCLES),
            Operand::Rhs => (self.sizes.channels * ceil_div(self.sizes.features, self.lanes), FILTER_CYCLES),
        };
        let bytes = GRID_POINTS * self.lanes * i64::from(Prim::F32.bytes());
        vectors as f64 * (cycles + bytes as f64 * WRITTEN_BYTE_CYCLES)
    }

    /// Of both launches, on one thread.
    pub fn cycles(&self, machine: &Machine) -> f64 {
        self.sharing_cycles() + self.division(machine, 1).cycles
    }
}
