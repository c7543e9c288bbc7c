//! PTX's types and state spaces.

use crate::float::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// Of all elements together.
    pub bits: u32,
    /// Two for packed types such as `f16x2`.
    pub elements: u32,
}

impl Type {
    pub const PRED: Self = Self::new(Kind::Predicate, 1);
    pub const B32: Self = Self::new(Kind::Bits, 32);
    pub const B64: Self = Self::new(Kind::Bits, 64);
    pub const U32: Self = Self::new(Kind::Unsigned, 32);
    pub const S32: Self = Self::new(Kind::Signed, 32);
    pub const F16: Self = Self::new(Kind::Float(Format::F16), 16);
    pub const BF16: Self = Self::new(Kind::Float(Format::BF16), 16);
    pub const TF32: Self = Self::new(Kind::Float(Format::TF32), 32);
    pub const F32: Self = Self::new(Kind::Float(Format::F32), 32);
    pub const F64: Self = Self::new(Kind::Float(Format::F64), 64);

    pub const fn new(kind: Kind, bits: u32) -> Self {
        Self { kind, bits, elements: 1 }
    }

    /// `name` has no dot.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(element) = name.strip_suffix("x2") {
            let element = Self::named(element).filter(|ty| ty.format().is_some() && ty.elements == 1)?;
            return (element.bits <= 32).then_some(Self { bits: 2 * element.bits, elements: 2, ..element });
        }
        Some(match name {
            "pred" => Self::PRED,
            "e4m3" => Self::new(Kind::Float(Format::E4M3), 8),
            "e5m2" => Self::new(Kind::Float(Format::E5M2), 8),
            "f16" => Self::F16,
            "bf16" => Self::BF16,
            "tf32" => Self::TF32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => {
                let kind = match name.as_bytes().first()? {
                    b'b' => Kind::Bits,
                    b'u' => Kind::Unsigned,
                    b's' => Kind::Signed,
                    _ => return None,
                };
                Self::new(kind, name[1..].parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?)
            }
        })
    }

    pub fn format(self) -> Option<Format> {
        if let Kind::Float(format) = self.kind { Some(format) } else { None }
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn bytes(self) -> u32 {
        self.bits / 8
    }

    pub fn element_bits(self) -> u32 {
        self.bits / self.elements
    }

    /// The low bits of `value` that the type has.
    pub fn truncate(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits)
    }

    /// The integer that the low bits of `value` stand for.
    pub fn integer(self, value: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.is_signed() { ((value << unused) as i64 >> unused).into() } else { self.truncate(value).into() }
    }

    /// The nearest integer of this type.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.is_signed() { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1) as u64
    }

    /// Applies `function` to each element of packed operands.
    pub fn map_elements(self, operands: [u64; 3], function: impl Fn([u64; 3]) -> u64) -> u64 {
        let element = Self::new(self.kind, self.element_bits());
        let at = |shift| element.truncate(function(operands.map(|bits| element.truncate(bits >> shift)))) << shift;
        (0..self.elements).fold(0, |packed, number| packed | at(number * element.bits))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// `name` has no dot. A cluster is one block, so its shared memory is the block's.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "const" => Self::Constant,
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            _ => return None,
        })
    }
}
