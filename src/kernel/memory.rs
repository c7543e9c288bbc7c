//! Buffers, and loads and stores at any pattern of lanes.

use super::*;
use crate::index::Expr;

/// Lanes at most this far apart on average are loaded as one vector and shuffled.
const WIDEST_SHUFFLED_STRIDE: i64 = 4;
/// See [`Builder::load_from_registers`]. A guess.
const MOST_SHUFFLED_REGISTERS: i64 = 4;

/// How the elements that the lanes of a vector load lie in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LanePattern {
    /// All lanes want one element.
    Uniform,
    Contiguous,
    /// Within `span` elements from `first`, which are loaded and then shuffled. `steps` holds each lane's offset.
    Near {
        steps: Vec<i64>,
        first: i64,
        span: i64,
    },
    /// Each lane is loaded by itself.
    Scattered,
}

impl LanePattern {
    pub fn of(offset: &Expr) -> Self {
        let lanes = offset.lanes();
        if lanes == 1 {
            return Self::Uniform;
        }
        let varying = offset.split_lanes().0;
        if varying == Expr::lane(lanes) {
            return Self::Contiguous;
        }
        let Some(steps) = varying.lane_values() else { return Self::Scattered };
        let first = steps.iter().copied().fold(i64::MAX, i64::min);
        let span = steps.iter().copied().fold(i64::MIN, i64::max) - first + 1;
        if span <= i64::from(lanes) * WIDEST_SHUFFLED_STRIDE {
            Self::Near { steps, first, span }
        } else {
            Self::Scattered
        }
    }
}

impl Builder {
    /// The kernel's next argument.
    pub fn argument(&mut self, prim: Prim, len: i64, access: Access) -> BufferId {
        self.kernel.arguments.push(access);
        self.buffer(Storage::Argument(self.kernel.arguments.len() - 1), prim, len)
    }

    /// Memory that lasts for one task or block, with undefined contents.
    pub fn local(&mut self, prim: Prim, len: i64) -> BufferId {
        let offset = self.locals_end;
        self.locals_end += (len as u64 * u64::from(prim.bytes())).next_multiple_of(64);
        self.kernel.workspace_bytes = self.kernel.workspace_bytes.max(self.locals_end);
        self.buffer(Storage::Workspace(offset), prim, len)
    }

    /// The memory of another buffer, from a byte offset that only a local one may have.
    pub fn view(&mut self, buffer: BufferId, offset: u64, prim: Prim, len: i64) -> BufferId {
        let storage = match self.describe(buffer).storage {
            Storage::Workspace(start) => Storage::Workspace(start + offset),
            storage if offset == 0 => storage,
            storage => unreachable!("{storage:?} has no offset"),
        };
        self.buffer(storage, prim, len)
    }

    /// See [`Storage::Variable`].
    pub fn variable(&mut self, ty: Type) -> BufferId {
        self.buffer(Storage::Variable, ty.prim, ty.lanes.into())
    }

    /// Lets later local buffers take the memory of those so far. Returns whether there were any.
    pub fn retire_locals(&mut self) -> bool {
        std::mem::take(&mut self.locals_end) > 0
    }

    pub fn describe(&self, buffer: BufferId) -> Buffer {
        self.kernel.buffers[buffer.0 as usize]
    }

    fn buffer(&mut self, storage: Storage, prim: Prim, len: i64) -> BufferId {
        self.kernel.buffers.push(Buffer { storage, prim, len });
        BufferId(self.kernel.buffers.len() as u32 - 1)
    }

    /// The element at `offset` in each lane.
    pub fn load(&mut self, buffer: BufferId, offset: &Expr) -> Value {
        self.load_masked(buffer, offset, None)
    }

    /// Lanes that `mask` excludes may be out of bounds, and get any value.
    pub fn load_masked(&mut self, buffer: BufferId, offset: &Expr, mask: Option<Value>) -> Value {
        let len = self.kernel.buffers[buffer.0 as usize].len;
        let mask = mask.filter(|_| !offset.is_within(len));
        let lanes = offset.lanes();
        if let Some(loaded) = self.load_from_registers(buffer, offset) {
            return loaded;
        }
        match LanePattern::of(offset) {
            LanePattern::Contiguous if mask.is_none() || self.machine.instructions.has_masked_loads => {
                let mask = mask.map(|mask| self.load_mask(mask, lanes));
                self.load_run(buffer, &offset.split_lanes().1, lanes, mask)
            }
            LanePattern::Near { steps, first, span } if mask.is_some() && self.masks_words_of(buffer) => {
                // The mask only keeps the load within the buffer, and so does a test of the whole run.
                let whole = (span as u32).next_multiple_of(lanes);
                let run = offset.split_lanes().1 + first + Expr::lane(whole);
                let exists = self.is_within(&run, len);
                let run = self.load_masked(buffer, &run, Some(exists));
                self.shuffle(run, run, steps.iter().map(|step| (step - first) as u32))
            }
            _ if mask.is_some() => {
                let clamped = self.clamp_index(offset, len);
                self.load(buffer, &clamped)
            }
            LanePattern::Uniform => self.load_run(buffer, offset, 1, None),
            LanePattern::Near { steps, first, span } => {
                let uniform = offset.split_lanes().1;
                // Whole vectors load quickest, if the elements round these surely exist.
                // Aligned ones are likeliest to be shared.
                let (whole, stride) =
                    ((span as u64).next_multiple_of(lanes.into()) as i64, (span - 1) / i64::from(lanes) + 1);
                let back = (uniform.constant_term() + first).rem_euclid(stride).min(whole - span);
                let is_whole = (&uniform + (first - back)).is_within(len - whole + 1);
                let (first, span) = if is_whole { (first - back, whole) } else { (first, span) };
                let run = self.load_run(buffer, &(uniform + first), span as u32, None);
                self.shuffle(run, run, steps.iter().map(|step| (step - first) as u32))
            }
            LanePattern::Scattered if let Some(field) = self.load_field(buffer, offset) => field,
            LanePattern::Contiguous | LanePattern::Scattered => {
                let offsets = self.lane_offsets(offset);
                let scalars = offsets.iter().map(|offset| self.load_run(buffer, offset, 1, None)).collect();
                self.vector(scalars)
            }
        }
    }

    /// For AVX, LLVM 22 drops the mask from a register of a load if it finds only late that all its lanes are off. So a
    /// mask of several registers must be constant from the start, or never become so.
    fn load_mask(&mut self, mask: Value, lanes: u32) -> Value {
        let mask = self.splat(mask, lanes);
        if self.machine.vector_bytes != 32
            || lanes <= 8
            || matches!(self.node(mask), Node::Constant(_) | Node::Constants(_))
        {
            return mask;
        }
        // In words, as the instruction takes it: LLVM would pack booleans into bytes and unpack them again.
        let (words, zero) = (self.cast(Cast::Signed, mask, Prim::I32), self.bits(Prim::I32, 0));
        let zero = self.unary(Unary::Opaque, zero);
        let words = self.or(words, zero);
        self.compare(Predicate::Lt, words, 0)
    }

    /// Whether masked loads from a buffer are quick. Few processors have them for elements below 32 bits.
    fn masks_words_of(&self, buffer: BufferId) -> bool {
        self.machine.instructions.has_masked_loads && self.describe(buffer).prim.bytes() >= 4
    }

    /// For one field of consecutive records that are shorter than a register, and of even length: loads the records
    /// whole, and keeps every other lane until the field is left. The loads of the other fields share most of the work.
    /// `None` if that does not apply, or might be out of bounds.
    fn load_field(&mut self, buffer: BufferId, offset: &Expr) -> Option<Value> {
        let (Buffer { prim, len, .. }, lanes) = (self.describe(buffer), offset.lanes());
        let (varying, uniform) = offset.split_lanes();
        let mut lengths = (2..i64::from(self.machine.vector_bytes / prim.bytes().max(4))).step_by(2);
        let length = lengths.find(|&length| varying == Expr::lane(lanes) * length)?;
        let field = uniform.constant_term().rem_euclid(length);
        let start = uniform - field;
        if !start.is_within(len - i64::from(lanes) * length + 1) {
            return None;
        }
        let (mut length, mut field) = (length as u32, field as u32);
        let mut records = self.load_run(buffer, &start, lanes * length, None);
        while length > 1 {
            let step = if length % 2 == 0 { 2 } else { length };
            records = self.shuffle(records, records, (field % step..lanes * length).step_by(step as usize));
            (length, field) = (length / step, field / step);
        }
        Some(records)
    }

    /// Loads known elements of a small argument in the same vectors as a loop would store it, and shuffles those.
    ///
    /// It may have been stored a moment ago, and a load that is masked or straddles two stores must wait for both to
    /// reach the cache. Whole vectors also let LLVM keep the array in registers, where it inlines the kernel.
    fn load_from_registers(&mut self, buffer: BufferId, offset: &Expr) -> Option<Value> {
        let (Buffer { storage, len, .. }, lanes) = (self.describe(buffer), offset.lanes());
        let register = i64::from(self.machine.vector_bytes / 4);
        let is_small = matches!(storage, Storage::Argument(_)) && len <= MOST_SHUFFLED_REGISTERS * register;
        if !is_small || !self.machine.instructions.has_parallel_lanes || lanes == 1 {
            return None;
        }
        let positions = Vec::from_iter(offset.lane_values()?.into_iter().map(|position| position.clamp(0, len - 1)));
        if positions[0] % register == 0 && *offset == Expr::lane(lanes) + positions[0] && offset.is_within(len) {
            return None;
        }
        let mut loaded = None;
        for start in (0..len).step_by(register as usize) {
            let piece = start..len.min(start + register);
            if !positions.iter().any(|position| piece.contains(position)) {
                continue;
            }
            let run = self.load_run(buffer, &start.into(), (piece.end - start) as u32, None);
            let own =
                self.shuffle(run, run, positions.iter().map(|&at| (at.clamp(start, piece.end - 1) - start) as u32));
            let blend =
                positions.iter().zip(0..).map(|(at, lane)| if piece.contains(at) { lanes + lane } else { lane });
            loaded = Some(loaded.map_or(own, |earlier| self.shuffle(earlier, own, blend)));
        }
        loaded
    }

    /// For lanes that are far apart: loads a contiguous vector for each lane, transposes that square tile with shuffles,
    /// and gives its row number `row`. The loads for the other rows then share all the work.
    /// `None` if that does not apply, or might be out of bounds.
    pub fn load_from_tile(&mut self, buffer: BufferId, offset: &Expr, row: i64) -> Option<Value> {
        let (lanes, len) = (offset.lanes(), self.kernel.buffers[buffer.0 as usize].len);
        let (starts, steps) = (offset - row, offset.split_lanes().0.lane_values()?);
        let are_apart = steps.windows(2).all(|pair| (pair[1] - pair[0]).abs() >= i64::from(lanes));
        let is_square = lanes.is_power_of_two() && row < i64::from(lanes);
        if lanes == 1 || !is_square || !are_apart || !starts.is_within(len - i64::from(lanes) + 1) {
            return None;
        }
        let runs = self.lane_offsets(&starts).iter().map(|start| self.load_run(buffer, start, lanes, None)).collect();
        Some(self.transpose(runs)[row as usize])
    }

    fn load_run(&mut self, buffer: BufferId, start: &Expr, lanes: u32, mask: Option<Value>) -> Value {
        let Buffer { storage, prim, len } = self.kernel.buffers[buffer.0 as usize];
        let node = Node::Load { buffer, offset: self.index_value(start), mask };
        let ty = Type { prim, lanes };
        let is_read_only = matches!(storage, Storage::Argument(number) if !self.kernel.arguments[number].written);
        if !is_read_only {
            self.fresh(node, ty, self.depth())
        } else if start.is_within(len - i64::from(lanes) + 1) {
            self.pure(node, ty)
        } else {
            // Only the loops round it keep it in bounds.
            self.shared(node, ty, self.depth())
        }
    }

    /// Stores each lane at its own offset, in order. A scalar is stored at all of them.
    pub fn store(&mut self, buffer: BufferId, offset: &Expr, value: Value) {
        debug_assert_eq!(self.prim(value), self.kernel.buffers[buffer.0 as usize].prim);
        let lanes = offset.lanes();
        let (varying, uniform) = offset.split_lanes();
        if varying == Expr::lane(lanes) {
            let (offset, value) = (self.index_value(&uniform), self.splat(value, lanes));
            return self.push(Statement::Store { buffer, offset, value });
        }
        // Lanes that are neighbours in memory are stored together.
        let mut lane = 0;
        for run in self.lane_offsets(offset).chunk_by(|earlier, later| earlier + 1 == *later) {
            let count = run.len() as u32;
            let part = if self.lanes(value) == 1 { value } else { self.lane_range(value, lane, count) };
            self.store(buffer, &(&run[0] + Expr::lane(count)), part);
            lane += count;
        }
    }

    pub fn prefetch(&mut self, buffer: BufferId, offset: &Expr) {
        if self.machine.instructions.has_prefetch {
            let offset = self.index_value(offset);
            self.push(Statement::Prefetch { buffer, offset });
        }
    }

    fn lane_offsets(&mut self, offset: &Expr) -> Vec<Expr> {
        let (varying, uniform) = offset.split_lanes();
        if let Some(steps) = varying.lane_values() {
            return steps.into_iter().map(|step| &uniform + step).collect();
        }
        let steps = self.narrow_index_value(&varying);
        let lane_offset = |lane| {
            let step = self.lane(steps, lane);
            &uniform + self.as_index(step, varying.low(), varying.high())
        };
        (0..offset.lanes()).map(lane_offset).collect()
    }
}
