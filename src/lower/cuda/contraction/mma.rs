//! A warp's products on tensor cores: loading fragments with `ldmatrix`, and multiplying them with `mma.sync`.
//!
//! A *fragment* is the part of an operand that a warp holds in registers: 16 rows or columns by 32 bytes of K. It is
//! four 8×16-byte matrices, one for each of a thread's registers. In each matrix, a *quad* of four consecutive threads
//! has one row or column, and each of those threads has one word of it.
//!
//! ```text
//! register    M side         N side             one matrix      accumulator: 16 × 8, four lanes a thread
//!             K ->           K ->
//!   0..8      0  2           0  1               t0 t1 t2 t3     row = quad,      columns 2t, 2t + 1    lanes 0, 1
//!   8..16     1  3           2  3               t4 t5 t6 t7     row = quad + 8,  columns 2t, 2t + 1    lanes 2, 3
//!                                               ...             where quad = lane_id / 4, t = lane_id % 4
//! ```
//!
//! One `mma` multiplies a fragment of the M side by half of one of the N side. The PTX manual fixes these layouts.

use super::axes::Mn;
use super::math_unit::MMA_K_BYTES;
use super::shared_tile::{Layout, SharedTile, TilePosition};
use crate::index::Expr;
use crate::kernel::{Builder, Cast, Prim, TensorType, Unary, Value};
use crate::lower::product::Side;
use crate::machine::GpuModel;

/// The rows or columns in a fragment, which is the M of an `mma`.
pub const FRAGMENT_SIZE: i64 = 16;
/// The N of an `mma`, and the rows or columns in one of a fragment's matrices.
pub const HALF_FRAGMENT: i64 = FRAGMENT_SIZE / 2;
/// The sums that a thread has of one `mma`'s 16 × 8.
pub const ACCUMULATOR_LANES: usize = 4;
/// The threads that share a row or column.
pub const QUAD_SIZE: i64 = 4;
/// The registers that a thread has of a fragment.
const FRAGMENT_REGISTERS: i64 = 4;
/// The bits of an f32's mantissa that TF32 keeps.
const TF32_MANTISSA_BITS: i32 = 10;
/// The sign and the exponent of an f32.
const SIGN_AND_EXPONENT: i64 = -1 << (f32::MANTISSA_DIGITS - 1);

/// Loads a warp's fragments from one operand's tile.
pub struct FragmentLoader {
    pub tile: SharedTile,
    pub ty: TensorType,
    pub side: Side,
    /// The thread's index in its warp.
    pub lane_id: Expr,
    /// Whether each eight columns are taken in the order 0 4 1 5 2 6 3 7. A thread's columns of the product are then
    /// `t` and `t + 4`, which is the K that it must have if that product is a TF32 operand of the next.
    pub is_interleaved: bool,
}

/// Which of a fragment's four matrices a register holds. Each field is 0 or 1.
struct Quadrant {
    free_half: Expr,
    k_half: Expr,
}

impl FragmentLoader {
    fn layout(&self) -> Layout {
        self.tile.layout
    }

    /// The elements of K in a fragment.
    pub fn k(&self) -> i64 {
        MMA_K_BYTES / self.layout().unit.factor_bytes()
    }

    /// Which of the fragment's 16 rows or columns is the one of this `index` in one of its halves.
    fn free_position(&self, half: &Expr, index: &Expr) -> Expr {
        if self.layout().transposes_bytes() {
            index * 2 + half
        } else if self.is_interleaved {
            half * HALF_FRAGMENT + index.floor_div(2) + index.modulo(2) * QUAD_SIZE
        } else {
            half * HALF_FRAGMENT + index
        }
    }

    /// On the N side, the two registers that one `mma` takes are consecutive.
    fn quadrant(&self, register: &Expr) -> Quadrant {
        let (low_bit, high_bit) = (register.modulo(2), register.floor_div(2));
        match self.side {
            Side::M => Quadrant { free_half: low_bit, k_half: high_bit },
            Side::N => Quadrant { free_half: high_bit, k_half: low_bit },
        }
    }

    /// The addresses that this thread gives to load the fragment at `free` and `k`: one for `ldmatrix`, or else one for
    /// each register. For `ldmatrix`, each eight threads give the eight lines of one matrix.
    fn addresses(&self, free: &Expr, k: &Expr) -> Vec<TilePosition> {
        let (layout, lane_id) = (self.layout(), &self.lane_id);
        let Quadrant { free_half, k_half } = self.quadrant(&lane_id.floor_div(HALF_FRAGMENT));
        let (line_in_matrix, matrix_k) = (lane_id.modulo(HALF_FRAGMENT), layout.chunk_length());
        if layout.is_k_major {
            let line = free + self.free_position(&free_half, &line_in_matrix);
            return vec![TilePosition { line, in_line: k_half * matrix_k + k }];
        }
        match self.ty {
            TensorType::F16 | TensorType::Bf16 => {
                let line = k_half * matrix_k + line_in_matrix + k;
                vec![TilePosition { line, in_line: free + free_half * HALF_FRAGMENT }]
            }
            TensorType::S8 => vec![TilePosition { line: lane_id + k, in_line: free.clone() }],
            // `ldmatrix` cannot transpose 32-bit elements, so each thread loads its own.
            TensorType::Tf32 => Vec::from_iter((0..FRAGMENT_REGISTERS).map(|register| {
                let Quadrant { free_half, k_half } = self.quadrant(&register.into());
                TilePosition {
                    line: k_half * matrix_k + lane_id.modulo(QUAD_SIZE) + k,
                    in_line: free + self.free_position(&free_half, &lane_id.floor_div(QUAD_SIZE)),
                }
            })),
        }
    }

    /// The thread's four words of the fragment that starts at `free` and `k` in a stage's tile.
    pub fn load(&self, b: &mut Builder, stage: &Expr, free: &Expr, k: impl Into<Expr>) -> Value {
        let positions = self.addresses(free, &k.into());
        let offsets = Vec::from_iter(positions.iter().map(|position| self.tile.offset(stage, position)));
        let words = match &offsets[..] {
            [line] => b.load_matrices(self.tile.buffer, line, !self.layout().is_k_major),
            _ => {
                let scalars = offsets.iter().map(|offset| b.load(self.tile.buffer, offset)).collect();
                b.vector(scalars)
            }
        };
        if self.ty == TensorType::Tf32 {
            round_to_tf32(b, words)
        } else if self.layout().transposes_bytes() {
            self.separate_byte_pairs(b, words)
        } else {
            words
        }
    }

    /// After `ldmatrix` has transposed bytes in pairs, they alternate between two neighbouring rows or columns. This
    /// gathers the even ones into the fragment's first half, and the odd ones into its second.
    fn separate_byte_pairs(&self, b: &mut Builder, words: Value) -> Value {
        let bytes = b.reinterpret(words, Prim::I8);
        let sources = (0..FRAGMENT_REGISTERS).flat_map(|register| {
            let Quadrant { free_half, k_half } = self.quadrant(&register.into());
            // Each half of K is in two words.
            let first = (8 * k_half.constant_term() + free_half.constant_term()) as u32;
            (0..4).map(move |byte| first + 2 * byte)
        });
        let bytes = b.shuffle(bytes, bytes, sources);
        b.reinterpret(bytes, Prim::I32)
    }
}

/// All of a warp's fragments along one side, for one step of K.
///
/// Which row or column of the tile is which of a fragment's is ours to choose. TF32 that `ldmatrix` cannot load is
/// dealt out in *runs*: a quad takes up to four neighbours, one for each of as many half fragments, with one load.
///
/// ```text
/// column of the tile    0 1 2 3   4 5 6 7   ...   28 29 30 31
/// half fragment         0 1 2 3   0 1 2 3          0  1  2  3
/// quad                  0 0 0 0   1 1 1 1          7  7  7  7
/// ```
pub struct WarpFragments {
    pub loader: FragmentLoader,
    /// The first row or column, in the tile.
    pub start: Expr,
    /// How many rows or columns.
    pub size: i64,
}

impl WarpFragments {
    fn loads_runs(&self) -> bool {
        self.loader.ty == TensorType::Tf32 && !self.loader.layout().is_k_major
    }

    /// How many of a quad's rows or columns are neighbours in the tile.
    pub fn run_length(&self) -> i64 {
        match self.loader.layout() {
            layout if self.loads_runs() => layout.chunk_length().min(self.size / HALF_FRAGMENT),
            layout if layout.transposes_bytes() => 2,
            _ => 1,
        }
    }

    /// The tile's row or column for the one of this `index` in a half fragment, which is counted through all of them.
    pub fn position(&self, half: i64, index: &Expr) -> Expr {
        let run = self.run_length();
        &self.start + (index + half / run * HALF_FRAGMENT) * run + half % run
    }

    /// The thread's four words of each fragment that starts at `k` in a stage's tile.
    pub fn load(&self, b: &mut Builder, stage: &Expr, k: &Expr) -> Vec<Value> {
        let (FragmentLoader { tile, lane_id, .. }, run) = (&self.loader, self.run_length());
        let fragments = 0..self.size / FRAGMENT_SIZE;
        if !self.loads_runs() {
            return fragments.map(|it| self.loader.load(b, stage, &(&self.start + it * FRAGMENT_SIZE), k)).collect();
        }
        let mut load_run = |first_half: i64, k_half: i64| {
            let line = k + k_half * QUAD_SIZE + lane_id.modulo(QUAD_SIZE);
            let in_line = self.position(first_half, &lane_id.floor_div(QUAD_SIZE)) + Expr::lane(run as u32);
            b.load(tile.buffer, &tile.offset(stage, &TilePosition { line, in_line }))
        };
        let first_halves = (0..self.size / HALF_FRAGMENT).step_by(run as usize);
        let runs = Vec::from_iter(first_halves.map(|half| [0, 1].map(|k_half| load_run(half, k_half))));
        let gather = |fragment: i64| {
            let word = |register: i64| {
                let Quadrant { free_half, k_half } = self.loader.quadrant(&register.into());
                let half = 2 * fragment + free_half.constant_term();
                b.lane(runs[(half / run) as usize][k_half.constant_term() as usize], (half % run) as u32)
            };
            let words = (0..FRAGMENT_REGISTERS).map(word).collect();
            let words = b.vector(words);
            // ptxas converts in place, and would then copy each word to its fragment's registers for every `mma`.
            add_half_of_last_place(b, words)
        };
        fragments.map(gather).collect()
    }
}

/// The words that `mma` takes as the nearest TF32 to each f32. It truncates, which alone would bias products towards
/// zero. A tie may go either way.
pub fn round_to_tf32(b: &mut Builder, words: Value) -> Value {
    if !b.machine.gpu().has_tf32_rounding {
        return add_half_of_last_place(b, words);
    }
    let (numbers, count) = (b.cast(Cast::Bits, words, Prim::F32), b.lanes(words));
    let round = |lane| {
        let number = b.lane(numbers, lane);
        b.unary(Unary::RoundToTf32, number)
    };
    let rounded = (0..count).map(round).collect();
    let rounded = b.vector(rounded);
    b.cast(Cast::Bits, rounded, Prim::I32)
}

/// [`round_to_tf32`] for any GPU, in two instructions. One integer addition would carry a NaN into its sign.
fn add_half_of_last_place(b: &mut Builder, words: Value) -> Value {
    let (bits, numbers) = (b.cast(Cast::Bits, words, Prim::I32), b.cast(Cast::Bits, words, Prim::F32));
    let leading = b.and(bits, SIGN_AND_EXPONENT);
    let leading = b.cast(Cast::Bits, leading, Prim::F32);
    let rounded = b.fma(leading, 0.5f64.powi(TF32_MANTISSA_BITS + 1), numbers);
    b.cast(Cast::Bits, rounded, Prim::I32)
}

/// The instructions that a warp takes to load one of [`WarpFragments`], and to round it.
pub fn fragment_instructions(gpu: &GpuModel, ty: TensorType, is_k_major: bool) -> i64 {
    let for_each_word = match ty {
        TensorType::Tf32 if gpu.has_tf32_rounding && is_k_major => 1,
        TensorType::Tf32 => 2,
        _ => 0,
    };
    1 + FRAGMENT_REGISTERS * for_each_word
}

/// Adds the product of every pair of fragments to the accumulators. There is one for each fragment of the M side and
/// each half of a fragment of the N side, in row-major order.
pub fn multiply(b: &mut Builder, ty: TensorType, fragments: Mn<&[Value]>, accumulators: &[Value]) -> Vec<Value> {
    let halves = Vec::from_iter(fragments.n.iter().flat_map(|&words| [0, 2].map(|word| b.lane_range(words, word, 2))));
    let pairs = fragments.m.iter().flat_map(|&rows| halves.iter().map(move |&columns| (rows, columns)));
    pairs.zip(accumulators).map(|((rows, columns), &sums)| b.matrix_product(ty, rows, columns, sums)).collect()
}
