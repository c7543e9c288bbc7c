//! Floating point in software: any format, in any rounding mode.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
}

impl Format {
    /// It has no infinity, and only the last number of each sign is a NaN.
    pub const E4M3: Self = Self { exponent_bits: 4, mantissa_bits: 3 };
    pub const E5M2: Self = Self { exponent_bits: 5, mantissa_bits: 2 };
    pub const F16: Self = Self { exponent_bits: 5, mantissa_bits: 10 };
    pub const BF16: Self = Self { exponent_bits: 8, mantissa_bits: 7 };
    /// A register holds it in the upper 19 bits.
    pub const TF32: Self = Self { exponent_bits: 8, mantissa_bits: 10 };
    pub const F32: Self = Self { exponent_bits: 8, mantissa_bits: 23 };
    pub const F64: Self = Self { exponent_bits: 11, mantissa_bits: 52 };

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The one that a GPU's arithmetic gives.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    fn exponent_mask(self) -> u64 {
        self.sign() - (1 << self.mantissa_bits)
    }

    fn largest(self) -> u64 {
        if self == Self::E4M3 { self.nan() - 1 } else { self.exponent_mask() - 1 }
    }

    /// The exponent of the least denormal.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - self.mantissa_bits as i32
    }

    pub fn is_denormal(self, bits: u64) -> bool {
        bits & self.exponent_mask() == 0 && bits & self.nan() != 0
    }

    pub fn flush(self, bits: u64) -> u64 {
        if self.is_denormal(bits) { bits & self.sign() } else { bits }
    }

    /// Replaces what lies past the largest finite number by that number.
    pub fn clamp_finite(self, bits: u64) -> u64 {
        bits & self.sign() | (bits & self.nan()).min(self.largest())
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let unsigned = bits & self.nan();
        let magnitude = if unsigned <= self.largest() {
            let scale = (unsigned >> self.mantissa_bits).saturating_sub(1);
            let exponent = scale as i32 + self.least_exponent();
            (unsigned - (scale << self.mantissa_bits)) as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
        } else if unsigned == self.exponent_mask() {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match value {
            _ if self == Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            f64::INFINITY => self.largest() + 1,
            f64::NEG_INFINITY => self.sign() | (self.largest() + 1),
            _ => self.round(value.into(), rounding),
        }
    }

    pub fn round(self, Exact { is_negative, mantissa, exponent }: Exact, rounding: Rounding) -> u64 {
        let sign = if is_negative { self.sign() } else { 0 };
        let Some(top) = mantissa.checked_ilog2() else { return sign };
        let unit = (exponent + top as i32 - self.mantissa_bits as i32).max(self.least_exponent());
        // Two bits below the unit: the half, and whether there is any more.
        let quarters = shift_sticky(mantissa, unit - 2 - exponent) as u64;
        let is_outward = rounding == if is_negative { Rounding::Down } else { Rounding::Up };
        let bias = match rounding {
            Rounding::NearestEven => 1 + (quarters >> 2 & 1),
            Rounding::NearestAway => 2,
            _ if is_outward => 3,
            _ => 0,
        };
        let bits = (((unit - self.least_exponent()) as u64) << self.mantissa_bits) + ((quarters + bias) >> 2);
        sign | bits.min(self.largest() + u64::from(bias != 0))
    }
}

/// Shifts right, or left if `by` is negative. The last bit is set if any that falls off is.
fn shift_sticky(mantissa: u128, by: i32) -> u128 {
    match by {
        ..=0 => mantissa << -by,
        1..128 => mantissa >> by | u128::from(mantissa << (128 - by) != 0),
        _ => u128::from(mantissa != 0),
    }
}

/// A finite number before it is rounded. Where it is not exact, its last bit is set and lies far below an f64's.
#[derive(Clone, Copy)]
pub struct Exact {
    is_negative: bool,
    mantissa: u128,
    exponent: i32,
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        let unsigned = value.abs().to_bits();
        let scale = (unsigned >> 52).saturating_sub(1);
        let mantissa = (unsigned - (scale << 52)).into();
        Self { is_negative: value.is_sign_negative(), mantissa, exponent: scale as i32 - 1074 }
    }
}

impl From<i128> for Exact {
    fn from(value: i128) -> Self {
        Self { is_negative: value < 0, mantissa: value.unsigned_abs(), exponent: 0 }
    }
}

impl Exact {
    /// The same number, with its leading one at bit `top`.
    fn normalized(self, top: u32) -> Self {
        let shift = top - self.mantissa.checked_ilog2().unwrap_or(0);
        Self { mantissa: self.mantissa << shift, exponent: self.exponent - shift as i32, ..self }
    }

    pub fn times(self, other: Self) -> Self {
        let is_negative = self.is_negative != other.is_negative;
        Self { is_negative, mantissa: self.mantissa * other.mantissa, exponent: self.exponent + other.exponent }
    }

    /// The rounding mode decides only the sign of a zero.
    pub fn plus(self, other: Self, rounding: Rounding) -> Self {
        let size = |number: &Self| (number.mantissa != 0, number.exponent, number.mantissa);
        let (a, b) = (self.normalized(125), other.normalized(125));
        let (large, small) = if size(&a) >= size(&b) { (a, b) } else { (b, a) };
        let aligned = shift_sticky(small.mantissa, (large.exponent - small.exponent).max(0));
        if large.is_negative == small.is_negative {
            return Self { mantissa: large.mantissa + aligned, ..large };
        }
        let mantissa = large.mantissa - aligned;
        let is_negative = if mantissa == 0 { rounding == Rounding::Down } else { large.is_negative };
        Self { is_negative, mantissa, ..large }
    }

    /// `other` is not zero.
    pub fn over(self, other: Self) -> Self {
        let (a, b) = (self.normalized(125), other.normalized(52));
        let mantissa = (a.mantissa / b.mantissa) | u128::from(!a.mantissa.is_multiple_of(b.mantissa));
        Self { is_negative: a.is_negative != b.is_negative, mantissa, exponent: a.exponent - b.exponent }
    }

    pub fn square_root(self) -> Self {
        let even = Some(self.normalized(124)).filter(|number| number.exponent % 2 == 0).unwrap_or(self.normalized(125));
        let root = even.mantissa.isqrt();
        Self { mantissa: root | u128::from(root * root != even.mantissa), exponent: even.exponent / 2, ..self }
    }
}

/// As [`Format::decode`], in a form that vectorises.
#[inline(always)]
pub fn f16_to_f32(bits: u32) -> f32 {
    const TO_F32_BIAS: u32 = (127 - 15) << 23;
    let unsigned = bits & 0x7fff;
    let magnitude = match unsigned {
        ..0x400 => (unsigned as f32 / (1 << 24) as f32).to_bits(),
        0x400..0x7c00 => (unsigned << 13) + TO_F32_BIAS,
        _ => (unsigned << 13) + 2 * TO_F32_BIAS,
    };
    f32::from_bits(magnitude | (bits & 0x8000) << 16)
}
