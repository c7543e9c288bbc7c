//! Floating-point arithmetic that is exact or correctly rounded.

use super::approximate;
use crate::decode::Decoder;
use crate::float::{Exact, Format, Rounding};
use crate::registers::Register;
use crate::types::Type;
use anyhow::{Context, Result, ensure};

const SIGN: u32 = 1 << 31;
const F32_NAN: u32 = !SIGN;

/// `.ftz` on an f32, in a form that vectorises: the bits that a denormal keeps.
#[derive(Clone, Copy)]
pub struct Flush(u32);

impl Flush {
    pub fn new(flushes: bool) -> Self {
        Self(if flushes { SIGN } else { u32::MAX })
    }

    #[inline(always)]
    pub fn input(self, value: f32) -> f32 {
        let bits = value.to_bits();
        f32::from_bits(if bits & f32::INFINITY.to_bits() == 0 { bits & self.0 } else { bits })
    }

    /// A GPU's f32 arithmetic gives only one NaN.
    #[inline(always)]
    pub fn result(self, value: f32) -> f32 {
        if value.is_nan() { f32::from_bits(F32_NAN) } else { self.input(value) }
    }
}

/// The modifiers that act on the operands and results of one format.
#[derive(Clone, Copy)]
pub struct Treatment {
    pub format: Format,
    pub flushes: bool,
    /// To between 0 and 1.
    pub saturates: bool,
    pub is_rectified: bool,
}

impl Treatment {
    pub fn plain(format: Format) -> Self {
        Self { format, flushes: false, saturates: false, is_rectified: false }
    }

    pub fn input(self, bits: u64) -> f64 {
        self.format.decode(if self.flushes { self.format.flush(bits) } else { bits })
    }

    pub fn result(self, bits: u64) -> u64 {
        let bits = if self.flushes { self.format.flush(bits) } else { bits };
        let value = self.format.decode(bits);
        match () {
            () if value.is_nan() && !self.saturates => bits,
            () if (self.saturates || self.is_rectified) && (value.is_nan() || value.is_sign_negative()) => 0,
            () if self.saturates && value > 1.0 => self.format.encode(1.0, Rounding::Zero),
            () => bits,
        }
    }
}

/// The format of a type that has arithmetic.
pub fn format(ty: Type) -> Result<Format> {
    let has_arithmetic = |format: &Format| matches!(*format, Format::F16 | Format::BF16 | Format::F32 | Format::F64);
    ty.format().filter(has_arithmetic).context("it does not take this type")
}

/// Takes `.ftz`, if the format's arithmetic may have it.
pub fn flushes(d: &mut Decoder, format: Format) -> bool {
    matches!(format, Format::F16 | Format::F32) && d.flag("ftz")
}

pub fn rounding(name: &str) -> Option<Rounding> {
    Some(match name {
        "rn" => Rounding::NearestEven,
        "rz" => Rounding::Zero,
        "rm" => Rounding::Down,
        "rp" => Rounding::Up,
        _ => return None,
    })
}

pub fn decode(d: &mut Decoder, ty: Type) -> Result<()> {
    let format = format(ty)?;
    let accuracy = match d.opcode {
        "div" => d.one_of(&["approx", "full"]),
        "rcp" | "sqrt" => d.one_of(&["approx"]),
        _ => None,
    };
    if let Some(accuracy) = accuracy {
        return approximate::decode(d, ty, accuracy == "full");
    }
    let treatment = Treatment { flushes: d.opcode != "copysign" && flushes(d, format), ..Treatment::plain(format) };
    let to = d.destination(ty)?;
    match d.opcode {
        "min" | "max" => extremum(d, ty, treatment, to),
        "abs" | "neg" | "copysign" => set_sign(d, ty, treatment, to),
        _ => rounded(d, ty, treatment, to),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    SquareRoot,
}

impl Operator {
    /// The bits of the result, in any format and mode.
    fn apply(self, [a, b, c]: [f64; 3], format: Format, rounding: Rounding) -> u64 {
        let host = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::MultiplyAdd => a.mul_add(b, c),
            Self::Divide => a / b,
            Self::SquareRoot => a.sqrt(),
        };
        if host.is_nan() || ![a, b, c].iter().all(|operand| operand.is_finite()) || self == Self::Divide && b == 0.0 {
            return format.encode(host, rounding);
        }
        let exact = match self {
            Self::Add => Exact::from(a).plus(b.into(), rounding),
            Self::Subtract => Exact::from(a).plus((-b).into(), rounding),
            Self::Multiply => Exact::from(a).times(b.into()),
            Self::MultiplyAdd => Exact::from(a).times(b.into()).plus(c.into(), rounding),
            Self::Divide => Exact::from(a).over(b.into()),
            Self::SquareRoot => Exact::from(a).square_root(),
        };
        format.round(exact, rounding)
    }
}

fn rounded(d: &mut Decoder, ty: Type, mut treatment: Treatment, to: Register) -> Result<()> {
    let format = treatment.format;
    let (operator, count) = match d.opcode {
        "add" => (Operator::Add, 2),
        "sub" => (Operator::Subtract, 2),
        "mul" => (Operator::Multiply, 2),
        "fma" | "mad" => (Operator::MultiplyAdd, 3),
        "div" | "rcp" => (Operator::Divide, 2),
        _ => (Operator::SquareRoot, 1),
    };
    let is_half = ty.element_bits() == 16;
    let mode = d.modifier(|name| rounding(name).filter(|&mode| !is_half || mode == Rounding::NearestEven));
    ensure!(mode.is_some() || matches!(d.opcode, "add" | "sub" | "mul"), "it needs a rounding mode");
    let mode = mode.unwrap_or(Rounding::NearestEven);
    let is_product_or_sum = !matches!(operator, Operator::Divide | Operator::SquareRoot);
    treatment.saturates = is_product_or_sum && matches!(format, Format::F16 | Format::F32) && d.flag("sat");
    treatment.is_rectified = is_half && operator == Operator::MultiplyAdd && d.flag("relu");
    let mut sources = [Register::ZERO; 3];
    for (number, source) in sources[..count].iter_mut().enumerate() {
        *source = if (d.opcode, number) == ("rcp", 0) { d.constant(format.encode(1.0, mode)) } else { d.source(ty)? };
    }

    macro_rules! on_host {
        ($float:ty, $input:expr, $result:expr) => {{
            let ([a, b, _], input, result) = (sources, $input, $result);
            match operator {
                Operator::Add => d.binary(to, [a, b], move |a: $float, b: $float| result(input(a) + input(b))),
                Operator::Subtract => d.binary(to, [a, b], move |a: $float, b: $float| result(input(a) - input(b))),
                Operator::Multiply => d.binary(to, [a, b], move |a: $float, b: $float| result(input(a) * input(b))),
                Operator::Divide => d.binary(to, [a, b], move |a: $float, b: $float| result(input(a) / input(b))),
                Operator::SquareRoot => d.unary(to, a, move |a: $float| result(input(a).sqrt())),
                Operator::MultiplyAdd => d.ternary(to, sources, move |a: $float, b: $float, c: $float| {
                    result(input(a).mul_add(input(b), input(c)))
                }),
            }
        }};
    }
    let flush = Flush::new(treatment.flushes);
    match (ty, mode, treatment.saturates) {
        (Type::F32, Rounding::NearestEven, false) => on_host!(f32, move |x| flush.input(x), move |x| flush.result(x)),
        (Type::F64, Rounding::NearestEven, _) => on_host!(f64, |x: f64| x, |x: f64| x),
        _ => d.scalar(to, &sources, move |[a, b, c, _]| {
            ty.map_elements([a, b, c], |operands| {
                treatment.result(operator.apply(operands.map(|bits| treatment.input(bits)), format, mode))
            })
        }),
    }
    Ok(())
}

/// -0 is less than +0. A NaN is passed over, unless `keeps_nan`.
macro_rules! extremum {
    ($a:expr, $b:expr, $is_max:expr, $keeps_nan:expr) => {{
        let (a, b) = ($a, $b);
        let is_less = (a < b) | (a == b) & a.is_sign_negative();
        let takes_a = if a.is_nan() | b.is_nan() { a.is_nan() == $keeps_nan } else { is_less != $is_max };
        if takes_a { a } else { b }
    }};
}

fn extremum(d: &mut Decoder, ty: Type, treatment: Treatment, to: Register) -> Result<()> {
    let (is_max, keeps_nan, flush) =
        (d.opcode == "max", ty != Type::F64 && d.flag("NaN"), Flush::new(treatment.flushes));
    let emit = |d: &mut Decoder, to, sources: [Register; 2]| match ty {
        Type::F32 => d.binary(to, sources, move |a, b| {
            flush.result(extremum!(flush.input(a), flush.input(b), is_max, keeps_nan))
        }),
        _ => d.scalar(to, &sources, move |[a, b, ..]| {
            ty.map_elements([a, b, 0], |[a, b, _]| {
                treatment
                    .format
                    .encode(extremum!(treatment.input(a), treatment.input(b), is_max, keeps_nan), Rounding::Zero)
            })
        }),
    };
    let mut sources = d.inputs(ty)?;
    if ty == Type::F32 && d.operands_left() == 1 {
        let of_two = d.temporary();
        emit(d, of_two, sources);
        sources = [of_two, d.source(ty)?];
    }
    emit(d, to, sources);
    Ok(())
}

/// Of a NaN, `abs` and `neg` give an unspecified NaN, but for f64.
fn set_sign(d: &mut Decoder, ty: Type, treatment: Treatment, to: Register) -> Result<()> {
    let (a, flush, is_abs) = (d.source(ty)?, Flush::new(treatment.flushes), d.opcode == "abs");
    match (d.opcode, ty) {
        ("copysign", _) => {
            let sources = [d.source(ty)?, a];
            ensure!(matches!(ty, Type::F32 | Type::F64), "it does not take this type");
            if ty == Type::F32 { d.binary(to, sources, f32::copysign) } else { d.binary(to, sources, f64::copysign) }
        }
        (_, Type::F32) => d.unary(to, a, move |a: f32| flush.result(if is_abs { a.abs() } else { -a })),
        (_, Type::F64) => d.unary(to, a, move |a: f64| if is_abs { a.abs() } else { -a }),
        _ => d.scalar(to, &[a], move |[a, ..]| {
            ty.map_elements([a, 0, 0], |[a, ..]| {
                let a = treatment.input(a);
                treatment.format.encode(if is_abs { a.abs() } else { -a }, Rounding::Zero)
            })
        }),
    }
    Ok(())
}
