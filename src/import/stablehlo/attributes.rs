//! The attributes written on one operation.
//!
//! A key lists an attribute's names, such as `permutation|dims`: the generic form's, then the pretty form's.

use super::syntax::{self, inside};
use super::tree::{Attribute, File};
use super::{Fault, Read};
use crate::hlo::WindowDim;
use crate::hlo::value::{self, AttributeValue, in_range, to_dims};
use crate::import::syntax::{integer, quote};

/// Attributes that describe or tune an operation, and leave its result as it is. So do all that name a dialect.
const IGNORED: &[&str] = &[
    "arg_attrs",
    "composite_attributes",
    "group_id",
    "infeed_config",
    "is_associative",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
    "layout",
    "no_inline",
    "operandSegmentSizes",
    "outfeed_config",
    "output_operand_aliases",
    "res_attrs",
    "resultSegmentSizes",
    "result_accuracy",
    "result_layout",
    "scan_dim_size",
    "version",
    "xla_shape",
];

/// Those that have not been read yet.
pub struct Attributes<'r, 't> {
    file: &'r File<'t>,
    unread: Vec<Attribute<'t>>,
}

impl<'r, 't> Attributes<'r, 't> {
    pub fn new(file: &'r File<'t>, written: &[Attribute<'t>]) -> Self {
        Self { file, unread: written.to_vec() }
    }

    /// An empty name in the key stands for the next value that is given by position.
    pub fn take(&mut self, key: &str) -> Option<&'t str> {
        let position = key.split('|').find_map(|name| self.unread.iter().position(|written| written.0 == name))?;
        Some(self.file.resolve(self.unread.remove(position).1))
    }

    pub fn optional<T>(&mut self, key: &str, read: impl FnOnce(&File<'t>, &'t str) -> Read<T>) -> Read<Option<T>> {
        let Some(text) = self.take(key) else { return Ok(None) };
        read(self.file, text).map(Some).map_err(|fault| match fault {
            Fault::Here(why) => self.file.fault(text, format!("in `{}`: {why}", first_name(key))).into(),
            placed => placed,
        })
    }

    pub fn required<T>(&mut self, key: &str, read: impl FnOnce(&File<'t>, &'t str) -> Read<T>) -> Read<T> {
        Ok(self.optional(key, read)?.ok_or_else(|| format!("the attribute `{}` is missing", first_name(key)))?)
    }

    /// Makes the fields of a structured attribute readable as attributes themselves.
    pub fn open(&mut self, key: &str) -> Read<bool> {
        let fields = self.optional(key, |_, text| Ok(syntax::fields(text)?))?;
        Ok(fields.map(|fields| self.unread.extend(fields)).is_some())
    }

    pub fn text(&mut self, key: &str) -> Read<&'t str> {
        self.required(key, |_, text| Ok(text))
    }

    pub fn number<T: TryFrom<i64>>(&mut self, key: &str) -> Read<T> {
        self.required(key, number)
    }

    pub fn flag(&mut self, key: &str) -> Read<bool> {
        Ok(self.optional(key, number::<i64>)?.is_some_and(|flag| flag != 0))
    }

    pub fn integers(&mut self, key: &str) -> Read<Vec<i64>> {
        self.required(key, integers)
    }

    /// An absent list is empty.
    pub fn dims(&mut self, key: &str) -> Read<Vec<usize>> {
        Ok(self.optional(key, dims)?.unwrap_or_default())
    }

    /// One of the names that HLO text has for the variants of `T`.
    pub fn choice<T: value::Attribute>(&mut self, key: &str, prefix: &str) -> Read<T> {
        self.required(key, |_, text| Ok(T::from_value(AttributeValue::Word(format!("{prefix}{}", word(text))))?))
    }

    /// A list with `count` entries, which are all `default` if it is absent.
    pub fn each(&mut self, key: &str, count: usize, default: i64) -> Read<Vec<i64>> {
        let read = self.optional(key, |file, text| match integers(file, text)? {
            values if values.len() == count => Ok(values),
            values => Err(format!("expected {count} numbers, but found {}", values.len()).into()),
        });
        Ok(read?.unwrap_or_else(|| vec![default; count]))
    }

    pub fn window(&mut self, sizes: &[i64]) -> Read<Vec<WindowDim>> {
        let rank = sizes.len();
        let strides = self.each("window_strides|stride", rank, 1)?;
        let padding = self.each("padding|pad", 2 * rank, 0)?;
        let base_dilations = self.each("base_dilations|lhs_dilation|lhs_dilate", rank, 1)?;
        let window_dilations = self.each("window_dilations|rhs_dilation|rhs_dilate", rank, 1)?;
        let reversals = self.each("window_reversal|reverse", rank, 0)?;
        let dim = |dim: usize| WindowDim {
            size: sizes[dim],
            stride: strides[dim],
            pad_low: padding[2 * dim],
            pad_high: padding[2 * dim + 1],
            base_dilation: base_dilations[dim],
            window_dilation: window_dilations[dim],
            reversed: reversals[dim] != 0,
        };
        Ok((0..rank).map(dim).collect())
    }

    /// For an operation whose attributes cannot change its result.
    pub fn ignore_rest(&mut self) {
        self.unread.clear();
    }

    /// Refuses an attribute that was not read, since it might have changed the result.
    pub fn check_all_read(&self, operation: &str) -> Read<()> {
        match self.unread.iter().find(|(name, _)| !name.contains('.') && !IGNORED.contains(name)) {
            Some(&(name, value)) => {
                let shown = if name.is_empty() { value } else { name };
                Err(self.file.fault(shown, format!("unsupported attribute {} on {operation}", quote(shown))).into())
            }
            None => Ok(()),
        }
    }
}

fn first_name(key: &str) -> &str {
    key.split('|').next().unwrap_or(key)
}

/// The name in `LT`, `#stablehlo<comparison_direction LT>` or `#stablehlo.name<LT>`.
pub fn word(text: &str) -> &str {
    inside(text).split_whitespace().next_back().unwrap_or_default().trim_matches('"')
}

/// A number or a boolean, without the type that may follow it.
pub fn untyped(text: &str) -> &str {
    text.split(':').next().unwrap_or(text).trim()
}

pub fn number<T: TryFrom<i64>>(_: &File, text: &str) -> Read<T> {
    Ok(in_range(match untyped(text) {
        "true" | "unit" => 1,
        "false" => 0,
        digits => integer(digits)?,
    })?)
}

/// The numbers of `[[1, 2], [3, 4]]`, `array<i64: 1, 2>` or a dense constant, row-major.
pub fn integers<'t>(file: &File<'t>, text: &'t str) -> Read<Vec<i64>> {
    let listed = match text.split('<').next() {
        Some("dense") => return Ok(file.typed_constant(text)?.integers()?),
        Some("array") => inside(text).split_once(':').map_or("", |(_, listed)| listed),
        _ => text,
    };
    let items = listed.split([',', '[', ']']).filter(|item| !item.trim().is_empty());
    items.map(|item| number(file, item)).collect()
}

pub fn dims<'t>(file: &File<'t>, text: &'t str) -> Read<Vec<usize>> {
    Ok(to_dims(&integers(file, text)?)?)
}
