//! Writes a module as HLO text that XLA reads.

use super::listing::{AliasPaths, Line, ListedAttribute, ListedComputation, Listing};
use super::value::AttributeValue;
use super::*;
use crate::array::{Array, ElementType, Scalar, Specials};
use std::fmt::{self, Display, Formatter, from_fn};

/// The computations that the entry reaches, callees first, with names made valid and unique.
pub fn print(module: &Module) -> String {
    print_with(module, Detail::ALL)
}

pub fn print_with(module: &Module, detail: Detail) -> String {
    from_fn(|f| write_module(f, module, detail)).to_string()
}

/// What text may leave out.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// Without it, a constant of more than [`SMALL_CONSTANT`] elements is `{...}`.
    pub large_constants: bool,
    pub metadata: bool,
}

const SMALL_CONSTANT: i64 = 10;

impl Detail {
    pub const ALL: Self = Self { large_constants: true, metadata: true };
}

/// One instruction, without a newline.
pub fn print_line(line: &Line, computation: &ListedComputation, listing: &Listing, detail: Detail) -> String {
    from_fn(|f| write_line(f, line, computation, listing, detail)).to_string()
}

fn join<T: Display>(items: impl IntoIterator<Item = T> + Clone, separator: &str) -> impl Display {
    from_fn(move |f| {
        for (position, item) in items.clone().into_iter().enumerate() {
            write!(f, "{}{item}", if position == 0 { "" } else { separator })?;
        }
        Ok(())
    })
}

fn braced<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| write!(f, "{{{}}}", join(items.clone(), ",")))
}

fn write_module(f: &mut Formatter, module: &Module, detail: Detail) -> fmt::Result {
    let listing = Listing::of(module);
    // The sigil keeps a name such as `f32` or `inf` from being read as a keyword.
    write!(f, "HloModule %{}", listing.name)?;
    if !listing.aliases.is_empty() {
        let aliases = listing.aliases.iter().map(|AliasPaths { result, parameter, within_parameter }| {
            format!("{}: ({parameter}, {}, may-alias)", braced(result), braced(within_parameter))
        });
        write!(f, ", input_output_alias={{ {} }}", join(aliases, ", "))?;
    }
    for (name, count) in [("replica_count", module.replica_count), ("num_partitions", module.partition_count)] {
        if count != 1 {
            write!(f, ", {name}={count}")?;
        }
    }
    write_frontend_attributes(f, &module.frontend_attributes)?;
    writeln!(f)?;
    for (position, computation) in listing.computations.iter().enumerate() {
        let entry = if position + 1 == listing.computations.len() { "ENTRY " } else { "" };
        writeln!(f, "\n{entry}%{} {{", computation.name)?;
        for (position, line) in computation.lines.iter().enumerate() {
            f.write_str(if position == computation.root { "  ROOT " } else { "  " })?;
            write_line(f, line, computation, &listing, detail)?;
            writeln!(f)?;
        }
        writeln!(f, "}}")?;
    }
    Ok(())
}

fn write_line(
    f: &mut Formatter,
    line: &Line,
    computation: &ListedComputation,
    listing: &Listing,
    detail: Detail,
) -> fmt::Result {
    write!(f, "%{} = {} {}(", line.name, line.shape, line.opcode)?;
    match &line.inst.op {
        Op::Parameter(number) => write!(f, "{number}")?,
        Op::Constant(array) if !detail.large_constants && array.shape().element_count() > SMALL_CONSTANT => {
            f.write_str("{...}")?
        }
        Op::Constant(array) => write_literal(f, array)?,
        _ => join(line.operands.iter().map(|&operand| format!("%{}", computation.lines[operand].name)), ", ").fmt(f)?,
    }
    f.write_str(")")?;
    for ListedAttribute { name, value, .. } in line.attributes.iter().filter(|attribute| !attribute.is_default) {
        write!(f, ", {name}=")?;
        write_value(f, value, listing)?;
    }
    if let Some(sharding) = line.sharding() {
        write!(f, ", sharding={sharding}")?;
    }
    write_frontend_attributes(f, &line.inst.origin.frontend_attributes)?;
    // Source lines are left out, so that printed HLO holds no paths, and does not change when the user's lines move.
    if let Some(op_name) = line.inst.origin.op_name.as_ref().filter(|_| detail.metadata) {
        write!(f, ", metadata={{op_name={}}}", quoted(op_name.as_bytes()))?;
    }
    Ok(())
}

/// Text cannot quote a key, so one that is no name is left out.
fn write_frontend_attributes(f: &mut Formatter, attributes: &FrontendAttributes) -> fmt::Result {
    let is_name = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let named = attributes.iter().filter(|(key, _)| is_name(key));
    let entries: Vec<String> = named.map(|(key, value)| format!("{key}={}", quoted(value.as_bytes()))).collect();
    if entries.is_empty() { Ok(()) } else { write!(f, ", frontend_attributes={}", braced(&entries)) }
}

fn quoted(bytes: &[u8]) -> impl Display {
    from_fn(move |f| {
        f.write_str("\"")?;
        for &byte in bytes {
            match byte {
                b'"' | b'\\' => write!(f, "\\{}", byte as char)?,
                b' '..=b'~' => write!(f, "{}", byte as char)?,
                // Octal, since a hexadecimal escape would swallow the digits after it.
                _ => write!(f, "\\{byte:03o}")?,
            }
        }
        f.write_str("\"")
    })
}

fn write_value(f: &mut Formatter, value: &AttributeValue, listing: &Listing) -> fmt::Result {
    let callee = |id: &ComputationId| format!("%{}", listing.computations[id.index()].name);
    match value {
        AttributeValue::Flag(flag) => flag.fmt(f),
        AttributeValue::Int(value) => value.fmt(f),
        AttributeValue::Float(value) => write_float(f, ElementType::F32, value.to_bits().into()),
        AttributeValue::Word(word) => word.fmt(f),
        AttributeValue::Bytes(bytes) => quoted(bytes).fmt(f),
        AttributeValue::Ints(values) => braced(values).fmt(f),
        AttributeValue::Words(words) => braced(words).fmt(f),
        AttributeValue::Groups(groups) => braced(groups.iter().map(braced)).fmt(f),
        AttributeValue::Aliases(aliases) => {
            let alias = |alias: &AliasPaths| {
                format!("{}: ({}, {})", braced(&alias.result), alias.parameter, braced(&alias.within_parameter))
            };
            braced(aliases.iter().map(alias)).fmt(f)
        }
        AttributeValue::Window(window) => write_window(f, window),
        AttributeValue::Padding(padding) => {
            let dims = padding.iter().map(|&PadDim { low, high, interior }| match interior {
                0 => format!("{low}_{high}"),
                _ => format!("{low}_{high}_{interior}"),
            });
            join(dims, "x").fmt(f)
        }
        AttributeValue::Slice(slice) => {
            let dims = slice.iter().map(|&SliceDim { start, limit, stride }| match stride {
                1 => format!("[{start}:{limit}]"),
                _ => format!("[{start}:{limit}:{stride}]"),
            });
            braced(dims).fmt(f)
        }
        AttributeValue::Labels([input, kernel, output]) => {
            write!(f, "{}_{}->{}", labels(input, 'b', 'f'), labels(kernel, 'o', 'i'), labels(output, 'b', 'f'))
        }
        AttributeValue::Callee(id) => callee(id).fmt(f),
        AttributeValue::Callees(ids) => braced(ids.iter().map(callee)).fmt(f),
    }
}

fn write_window(f: &mut Formatter, window: &[WindowDim]) -> fmt::Result {
    let parts = |dim: &WindowDim| {
        [
            ("size", dim.size.to_string()),
            ("stride", dim.stride.to_string()),
            ("pad", format!("{}_{}", dim.pad_low, dim.pad_high)),
            ("lhs_dilate", dim.base_dilation.to_string()),
            ("rhs_dilate", dim.window_dilation.to_string()),
            ("rhs_reversal", u8::from(dim.reversed).to_string()),
        ]
    };
    let dims: Vec<_> = window.iter().map(parts).collect();
    // No window has size 0, so the size is always written.
    let defaults = parts(&WindowDim::of_size(0));
    let written = (0..defaults.len()).filter(|&part| dims.iter().any(|dim| dim[part] != defaults[part]));
    let written =
        written.map(|part| format!("{}={}", defaults[part].0, join(dims.iter().map(|dim| &dim[part].1), "x")));
    write!(f, "{{{}}}", join(written, " "))
}

fn labels(dims: &ConvDims, batch: char, feature: char) -> String {
    let mut labels = vec![batch; dims.spatial.len() + 2];
    labels[dims.feature] = feature;
    dims.spatial.iter().zip('0'..).for_each(|(&dim, digit)| labels[dim] = digit);
    labels.into_iter().collect()
}

fn write_literal(f: &mut Formatter, array: &Array) -> fmt::Result {
    // Nothing is nested inside an empty dimension.
    let dims = &array.shape().dims;
    let outer = &dims[..dims.iter().position(|&size| size == 0).unwrap_or(dims.len())];
    let mut index = vec![0; outer.len()];
    f.write_str(&"{".repeat(outer.len()))?;
    for position in 0.. {
        if outer.len() < dims.len() {
            f.write_str("{}")
        } else {
            write_element(f, array.shape().ty, array.bits(position))
        }?;
        let Some(dim) = (0..outer.len()).rfind(|&dim| index[dim] + 1 < outer[dim]) else { break };
        index[dim] += 1;
        index[dim + 1..].fill(0);
        let finished = outer.len() - dim - 1;
        write!(f, "{}, {}", "}".repeat(finished), "{".repeat(finished))?;
    }
    f.write_str(&"}".repeat(outer.len()))
}

fn write_element(f: &mut Formatter, ty: ElementType, bits: u128) -> fmt::Result {
    match Scalar::from_bits(ty, bits) {
        Scalar::Int(value) if ty == ElementType::Pred => (value != 0).fmt(f),
        Scalar::Int(value) => value.fmt(f),
        Scalar::Float(_) => write_float(f, ty, bits as u64),
        Scalar::Complex(_) => {
            let part = |bits: u128| from_fn(move |f| write_float(f, ty.part(), bits as u64));
            write!(f, "({}, {})", part(bits), part(bits >> ty.part().bits()))
        }
    }
}

/// Digits that give these very bits when read as an f64 and then rounded, which is how XLA reads them.
fn write_float(f: &mut Formatter, ty: ElementType, bits: u64) -> fmt::Result {
    let format = ty.float_format().expect("a float type");
    let value = Scalar::from_bits(ty, bits.into()).to_f64();
    if value.is_nan() {
        f.write_str(if bits & format.sign_bit() == 0 { "nan" } else { "-nan" })?;
        if format.specials == Specials::Ieee && bits & format.magnitude_mask() != format.nan() {
            write!(f, "({:#x})", bits & ((1 << format.mantissa_bits) - 1))?;
        }
        return Ok(());
    }
    let short = format!("{:?}", value as f32);
    let suffices = short.parse().is_ok_and(|read| Scalar::Float(read).to_bits(ty) == Scalar::Float(value).to_bits(ty));
    let digits = if suffices { short } else { format!("{value:?}") };
    // XLA reads `-0` as an integer, and loses its sign.
    f.write_str(if digits == "-0.0" { &digits } else { digits.trim_end_matches(".0") })
}
