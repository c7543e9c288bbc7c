//! A warp's registers. Each is one or two rows of 32 words, so that loops over the lanes vectorise.
//!
//! The loops are `for` loops in functions that are always inlined. An iterator's `fold` may stay a call, and would then
//! lack the vector instructions of [`crate::kernel::Operation`].

pub const LANES: usize = 32;

/// A set of lanes, one bit each.
pub type Mask = u32;
pub const ALL_LANES: Mask = Mask::MAX;

#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
pub fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

#[inline(always)]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= Mask::from(test(lane)) << lane;
    }
    mask
}

#[inline(always)]
pub fn per_lane<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut values = [T::default(); LANES];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub struct Row(pub [u32; LANES]);

/// The rows of an operand. Constants and special registers have rows too.
///
/// A predicate is 0 or 1. The bits of a word above those of a narrower value mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    pub low: u32,
    pub high: u32,
}

impl Register {
    pub const ZERO: Self = Self { low: 0, high: 0 };
    /// Takes the results that nothing wants.
    pub const SINK: Self = Self { low: 1, high: 1 };
    /// The condition code of extended-precision arithmetic.
    pub const CARRY: Self = Self { low: 2, high: 1 };
    pub const RESERVED_ROWS: u32 = 3;
}

/// What one lane of a register can be read or written as.
pub trait Value: Copy + Default + Send + Sync + 'static {
    const WORDS: usize;
    fn from_raw(bits: u64) -> Self;
    fn to_raw(self) -> u64;
}

macro_rules! values {
    ($($ty:ty: $words:literal, $from:expr, $to:expr;)*) => {$(
        impl Value for $ty {
            const WORDS: usize = $words;

            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                $from(bits)
            }

            #[inline(always)]
            fn to_raw(self) -> u64 {
                $to(self)
            }
        }
    )*};
}

values! {
    (): 0, |_| (), |()| 0;
    bool: 1, |bits| bits as u32 != 0, u64::from;
    u32: 1, |bits| bits as u32, u64::from;
    i32: 1, |bits| bits as i32, |value| value as u64;
    f32: 1, |bits| f32::from_bits(bits as u32), |value: f32| value.to_bits().into();
    u64: 2, |bits| bits, |value| value;
    i64: 2, |bits| bits as i64, |value| value as u64;
    f64: 2, f64::from_bits, f64::to_bits;
}

#[derive(Default)]
pub struct Registers(pub Vec<Row>);

impl Registers {
    #[inline(always)]
    pub fn row(&self, number: u32) -> &[u32; LANES] {
        &self.0[number as usize].0
    }

    #[inline(always)]
    pub fn set_row(&mut self, number: u32, words: &[u32; LANES], mask: Mask) {
        let row = &mut self.0[number as usize].0;
        *row = if mask == ALL_LANES {
            *words
        } else {
            per_lane(|lane| {
                let chosen = if mask & 1 << lane != 0 { u32::MAX } else { 0 };
                words[lane] & chosen | row[lane] & !chosen
            })
        };
    }

    #[inline(always)]
    pub fn get<T: Value>(&self, register: Register) -> [T; LANES] {
        let low = if T::WORDS > 0 { self.row(register.low) } else { &[0; LANES] };
        let high = if T::WORDS > 1 { self.row(register.high) } else { &[0; LANES] };
        per_lane(|lane| T::from_raw(u64::from(low[lane]) | u64::from(high[lane]) << 32))
    }

    #[inline(always)]
    pub fn set<T: Value>(&mut self, register: Register, values: &[T; LANES], mask: Mask) {
        self.set_row(register.low, &per_lane(|lane| values[lane].to_raw() as u32), mask);
        if T::WORDS > 1 {
            self.set_row(register.high, &per_lane(|lane| (values[lane].to_raw() >> 32) as u32), mask);
        }
    }

    pub fn lane<T: Value>(&self, register: Register, lane: usize) -> T {
        T::from_raw(u64::from(self.row(register.low)[lane]) | u64::from(self.row(register.high)[lane]) << 32)
    }

    /// The lanes in which a predicate is true.
    #[inline(always)]
    pub fn mask(&self, predicate: Register) -> Mask {
        let row = self.row(predicate.low);
        lanes_where(|lane| row[lane] != 0)
    }
}
