//! Attribute values as files hold them, and their conversion to and from typed fields.

use super::*;

macro_rules! values {
    ($($(#[$doc:meta])* $kind:ident($payload:ty),)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum AttributeValue {
            $($(#[$doc])* $kind($payload),)*
        }

        /// Which variant of [`AttributeValue`] an attribute has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($kind,)*
        }
    };
}

values! {
    Flag(bool),
    Int(i64),
    Float(f32),
    /// One of a fixed set of names.
    Word(String),
    Bytes(Vec<u8>),
    Ints(Vec<i64>),
    Words(Vec<String>),
    Groups(Vec<Vec<i64>>),
    Window(Vec<WindowDim>),
    Padding(Vec<PadDim>),
    Slice(Vec<SliceDim>),
    /// The dimensions of a convolution's input, kernel and output.
    Labels([ConvDims; 3]),
    Aliases(Vec<listing::AliasPaths>),
    Callee(ComputationId),
    Callees(Vec<ComputationId>),
}

/// A place that holds an attribute.
pub trait Field {
    fn kind(&self) -> Kind;
    fn get(&self) -> Option<AttributeValue>;
    /// `value` is of this field's kind.
    fn set(&mut self, value: AttributeValue) -> Result<(), String>;
}

/// A type with one natural form as an [`AttributeValue`].
pub trait Attribute: Sized {
    const KIND: Kind;
    fn to_value(&self) -> Option<AttributeValue>;
    fn from_value(value: AttributeValue) -> Result<Self, String>;
}

impl<T: Attribute> Field for &mut T {
    fn kind(&self) -> Kind {
        T::KIND
    }

    fn get(&self) -> Option<AttributeValue> {
        self.to_value()
    }

    fn set(&mut self, value: AttributeValue) -> Result<(), String> {
        **self = T::from_value(value)?;
        Ok(())
    }
}

impl<T: Attribute> Attribute for Option<T> {
    const KIND: Kind = T::KIND;

    fn to_value(&self) -> Option<AttributeValue> {
        self.as_ref()?.to_value()
    }

    fn from_value(value: AttributeValue) -> Result<Self, String> {
        T::from_value(value).map(Some)
    }
}

/// Implements [`Attribute`] from the conversions to and from a kind's payload.
macro_rules! attribute {
    ($ty:ty, $kind:ident) => {
        attribute!($ty, $kind, |this| this.to_owned(), |payload| payload);
    };
    ($ty:ty, $kind:ident, |$this:ident| $get:expr, |$payload:ident| $set:expr) => {
        impl Attribute for $ty {
            const KIND: Kind = Kind::$kind;

            fn to_value(&self) -> Option<AttributeValue> {
                let $this = self;
                Some(AttributeValue::$kind($get))
            }

            fn from_value(value: AttributeValue) -> Result<Self, String> {
                let AttributeValue::$kind($payload) = value else { unreachable!("an attribute of another kind") };
                Ok($set)
            }
        }
    };
}

/// Implements [`Field`] for a wrapper that gives a field a form other than its type's own.
macro_rules! field {
    ($ty:ty, $kind:ident, |$this:ident| $get:expr, |$target:ident, $payload:ident| $set:expr) => {
        impl Field for $ty {
            fn kind(&self) -> Kind {
                Kind::$kind
            }

            fn get(&self) -> Option<AttributeValue> {
                let $this = self;
                $get.map(AttributeValue::$kind)
            }

            fn set(&mut self, value: AttributeValue) -> Result<(), String> {
                let ($target, AttributeValue::$kind($payload)) = (self, value) else {
                    unreachable!("an attribute of another kind")
                };
                $set;
                Ok(())
            }
        }
    };
}
pub(crate) use {attribute, field};

pub fn in_range<T: TryFrom<i64>>(value: i64) -> Result<T, String> {
    T::try_from(value).map_err(|_| format!("{value} is out of range"))
}

/// The position of `word` among `names`, in either case.
pub fn choose<'a>(word: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> Result<usize, String> {
    names.clone().into_iter().position(|name| name.eq_ignore_ascii_case(word)).ok_or_else(|| {
        let names: Vec<&str> = names.into_iter().filter(|name| !name.is_empty()).collect();
        format!("`{word}` is not one of {}", names.join(", "))
    })
}

macro_rules! named {
    ($ty:ident, $word:expr) => {
        choose($word, $ty::ALL.iter().map(|variant| variant.name())).map(|position| $ty::ALL[position])
    };
}

macro_rules! words {
    ($($ty:ident),*) => {
        $(attribute!($ty, Word, |this| this.name().into(), |word| named!($ty, &word)?);)*
    };
}

attribute!(bool, Flag);
attribute!(i64, Int);
attribute!(f32, Float);
attribute!(Vec<u8>, Bytes);
attribute!(Vec<i64>, Ints);
attribute!(Vec<Vec<i64>>, Groups);
attribute!(Vec<WindowDim>, Window);
attribute!(Vec<PadDim>, Padding);
attribute!(Vec<SliceDim>, Slice);
attribute!(ComputationId, Callee);
attribute!(Vec<ComputationId>, Callees);
attribute!(usize, Int, |this| *this as i64, |value| in_range(value)?);
attribute!(u32, Int, |this| (*this).into(), |value| in_range::<i32>(value).and(in_range(value))?);
attribute!(Vec<usize>, Ints, |this| this.iter().map(|&dim| dim as i64).collect(), |dims| to_dims(&dims)?);
attribute!(String, Bytes, |this| this.clone().into(), |bytes| String::from_utf8(bytes).map_err(|e| e.to_string())?);
attribute!(Precision, Words, |this| vec![this.name().into(); 2], |words| highest(&words)?);
attribute!(Vec<listing::AliasPaths>, Aliases);
words!(Direction, FftKind, MatrixTranspose, RngDistribution, RngAlgorithm, CustomCallApi, Algorithm);

pub fn to_dims(dims: &[i64]) -> Result<Vec<usize>, String> {
    dims.iter().map(|&dim| in_range(dim)).collect()
}

fn highest(precisions: &[String]) -> Result<Precision, String> {
    let precisions = precisions.iter().map(|word| named!(Precision, word)).collect::<Result<Vec<_>, _>>()?;
    Ok(precisions.into_iter().max_by_key(|&precision| precision as u8).unwrap_or(Precision::Default))
}

fn one_dim(dims: &[i64]) -> Result<usize, String> {
    match dims {
        &[dim] => in_range(dim),
        _ => Err(format!("expected one dimension, but found {}", dims.len())),
    }
}

pub struct OneDim<'a>(pub &'a mut usize);
field!(OneDim<'_>, Ints, |this| Some(vec![*this.0 as i64]), |this, dims| *this.0 = one_dim(&dims)?);

pub struct AtMostOneDim<'a>(pub &'a mut Option<usize>);
field!(AtMostOneDim<'_>, Ints, |this| this.0.map(|dim| vec![dim as i64]), |this, dims| {
    *this.0 = if dims.is_empty() { None } else { Some(one_dim(&dims)?) }
});

pub struct FloatBits<'a>(pub &'a mut u32);
field!(FloatBits<'_>, Float, |this| Some(f32::from_bits(*this.0)), |this, value| *this.0 = value.to_bits());

pub struct Labels<'a>(pub [&'a mut ConvDims; 3]);
field!(Labels<'_>, Labels, |this| Some(this.0.each_ref().map(|dims| ConvDims::clone(dims))), |this, labels| {
    this.0.iter_mut().zip(labels).for_each(|(field, dims)| **field = dims)
});

/// The older spelling of a comparison's order, which every version of XLA reads.
pub struct ComparisonType<'a>(pub &'a mut CompareOrder);
field!(ComparisonType<'_>, Word, |this| (*this.0 == CompareOrder::Total).then(|| "TOTALORDER".into()), |this, word| {
    let total = choose(&word, ["TOTALORDER", "FLOAT", "SIGNED", "UNSIGNED"])? == 0;
    *this.0 = if total { CompareOrder::Total } else { CompareOrder::Partial }
});

/// XLA's dot algorithms, in the order of their numbers.
pub const DOT_ALGORITHMS: &[&str] = &[
    "unset",
    "dot_any_f8_any_f8_f32",
    "dot_any_f8_any_f8_f32_fast_accum",
    "dot_f16_f16_f16",
    "dot_f16_f16_f32",
    "dot_bf16_bf16_bf16",
    "dot_bf16_bf16_f32",
    "dot_bf16_bf16_f32_x3",
    "dot_bf16_bf16_f32_x6",
    "dot_tf32_tf32_f32",
    "dot_tf32_tf32_f32_x3",
    "dot_f32_f32_f32",
    "dot_f64_f64_f64",
    "dot_bf16_bf16_f32_x9",
];

pub struct DotAlgorithm<'a>(pub &'a mut Option<String>);
field!(DotAlgorithm<'_>, Word, |this| this.0.clone(), |this, word| {
    let number = choose(&word, DOT_ALGORITHMS.iter().copied())?;
    *this.0 = (number > 0).then(|| DOT_ALGORITHMS[number].into())
});
