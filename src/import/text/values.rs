//! The values of attributes, each read as the kind that its operation asks for.

use super::syntax::{self, Pair, Pairs, Rule, integer, next, quote, take};
use crate::hlo::groups::{self, AxisPart};
use crate::hlo::listing::AliasPaths;
use crate::hlo::value::{AttributeValue, Kind, choose};
use crate::hlo::{ComputationId, ConvDims, FrontendAttributes, PadDim, SliceDim, WindowDim};

type Read<T> = Result<T, String>;

pub fn value(text: &str, kind: Kind, callee: impl Fn(&str) -> Read<ComputationId>) -> Read<AttributeValue> {
    Ok(match kind {
        Kind::Flag => AttributeValue::Flag(choose(text, ["false", "true"])? == 1),
        Kind::Int => AttributeValue::Int(integer(text)?),
        Kind::Float => {
            AttributeValue::Float(text.parse::<f64>().map_err(|_| format!("{} is not a number", quote(text)))? as f32)
        }
        Kind::Word => AttributeValue::Word(text.into()),
        Kind::Bytes => AttributeValue::Bytes(bytes(text)?),
        Kind::Ints => AttributeValue::Ints(list(text, integer)?),
        Kind::Words => AttributeValue::Words(list(text, |word| Ok(word.into()))?),
        Kind::Groups => AttributeValue::Groups(replica_groups(text)?),
        Kind::Window => AttributeValue::Window(window(text)?),
        Kind::Padding => AttributeValue::Padding(text.split('x').map(pad_dim).collect::<Read<_>>()?),
        Kind::Slice => AttributeValue::Slice(list(text, slice_dim)?),
        Kind::Labels => AttributeValue::Labels(labels(text)?),
        Kind::Aliases => AttributeValue::Aliases(aliases(text)?),
        Kind::Callee => AttributeValue::Callee(callee(text)?),
        Kind::Callees => AttributeValue::Callees(list(text, callee)?),
    })
}

fn malformed(text: &str, example: &str) -> String {
    format!("expected a value such as `{example}`, but found {}", quote(text))
}

fn parse<'t>(rule: Rule, text: &'t str, example: &str) -> Read<Pairs<'t>> {
    syntax::parse(rule, text).map_err(|_| malformed(text, example))
}

pub fn list<T>(text: &str, item: impl Fn(&str) -> Read<T>) -> Read<Vec<T>> {
    let items = parse(Rule::list, text, "{0,1}")?.filter(|pair| pair.as_rule() == Rule::value);
    items.map(|pair| item(pair.as_str())).collect()
}

pub fn record(text: &str) -> Read<impl Iterator<Item = (&str, &str)>> {
    let mut pairs = parse(Rule::record, text, "{name=value}")?;
    Ok(std::iter::from_fn(move || Some((take(&mut pairs, Rule::name)?.as_str(), next(&mut pairs).as_str()))))
}

/// A quoted string, in which bytes that are not UTF-8 are replaced.
pub fn string(text: &str) -> Read<String> {
    Ok(String::from_utf8_lossy(&bytes(text)?).into_owned())
}

pub fn frontend_attributes(text: &str) -> Read<FrontendAttributes> {
    record(text)?.map(|(key, value)| Ok((key.into(), string(value)?))).collect()
}

/// A string with C's escapes, or a dictionary as it is written.
fn bytes(text: &str) -> Read<Vec<u8>> {
    let Some(mut rest) = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) else {
        return if text.starts_with('{') { Ok(text.into()) } else { Err(malformed(text, "\"text\"")) };
    };
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let number = |skip: usize, most: usize, radix: u32| {
            let end = skip + escape[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
            u8::from_str_radix(&escape[skip..end], radix).ok().map(|byte| (byte, end))
        };
        let decoded = match escape.bytes().next() {
            Some(b'x' | b'X') => number(1, 2, 16),
            Some(b'0'..=b'7') => number(0, 3, 8),
            letter => b"abfnrtv\\'\"?"
                .iter()
                .position(|&known| Some(known) == letter)
                .map(|at| (b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[at], 1)),
        };
        let (byte, length) = decoded.ok_or_else(|| format!("unknown escape before {}", quote(escape)))?;
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    Ok(bytes)
}

fn integers(text: &str, separator: char) -> Read<Vec<i64>> {
    text.split(separator).map(integer).collect()
}

fn pad_dim(text: &str) -> Read<PadDim> {
    match integers(text, '_')?[..] {
        [low, high] => Ok(PadDim { low, high, interior: 0 }),
        [low, high, interior] => Ok(PadDim { low, high, interior }),
        _ => Err(malformed(text, "1_2")),
    }
}

fn slice_dim(text: &str) -> Read<SliceDim> {
    match integers(text.trim_matches(['[', ']']), ':')?[..] {
        [start, limit] => Ok(SliceDim { start, limit, stride: 1 }),
        [start, limit, stride] => Ok(SliceDim { start, limit, stride }),
        _ => Err(malformed(text, "[0:4:2]")),
    }
}

fn window(text: &str) -> Read<Vec<WindowDim>> {
    let parts: Vec<(&str, &str)> = record(text)?.collect();
    let sizes = parts.iter().find(|(name, _)| *name == "size").map(|(_, sizes)| integers(sizes, 'x')).transpose()?;
    let mut window: Vec<WindowDim> = sizes.into_iter().flatten().map(WindowDim::of_size).collect();
    for (name, entries) in parts {
        if entries.split('x').count() != window.len() {
            return Err(format!("`{name}` must have as many entries as `size`"));
        }
        for (dim, entry) in window.iter_mut().zip(entries.split('x')) {
            match name {
                "size" => {}
                "stride" => dim.stride = integer(entry)?,
                "lhs_dilate" => dim.base_dilation = integer(entry)?,
                "rhs_dilate" => dim.window_dilation = integer(entry)?,
                "rhs_reversal" => dim.reversed = choose(entry, ["0", "1"])? == 1,
                "pad" => match integers(entry, '_')?[..] {
                    [low, high] => (dim.pad_low, dim.pad_high) = (low, high),
                    _ => return Err(malformed(entry, "1_2")),
                },
                _ => return Err(format!("a window has no {}", quote(name))),
            }
        }
    }
    Ok(window)
}

pub fn labels(text: &str) -> Read<[ConvDims; 3]> {
    let dims = |labels: &str, batch: char, feature: char| {
        let spatial = ('0'..='9').map_while(|digit| labels.find(digit)).collect::<Vec<_>>();
        (spatial.len() + 2 == labels.len()).then_some(ConvDims {
            batch: labels.find(batch)?,
            feature: labels.find(feature)?,
            spatial,
        })
    };
    let read = || {
        let (operands, output) = text.split_once("->")?;
        let (input, kernel) = operands.split_once('_')?;
        Some([dims(input, 'b', 'f')?, dims(kernel, 'o', 'i')?, dims(output, 'b', 'f')?])
    };
    read().ok_or_else(|| malformed(text, "b01f_01io->b01f"))
}

fn number(pairs: &mut Pairs) -> Read<i64> {
    integer(next(pairs).as_str())
}

pub fn numbers(pair: Pair) -> Read<Vec<i64>> {
    pair.into_inner().map(|number| integer(number.as_str())).collect()
}

pub fn iota_devices(pair: Pair) -> Read<Vec<i64>> {
    let mut parts = pair.into_inner();
    let sizes = numbers(next(&mut parts))?;
    groups::iota_devices(&sizes, &parts.next().map(numbers).transpose()?.unwrap_or_default())
}

fn replica_groups(text: &str) -> Read<Vec<Vec<i64>>> {
    if text.starts_with('[') {
        let mut parts = parse(Rule::iota_groups, text, "[2,2]<=[2,2]T(1,0)")?;
        let (count, size) = (number(&mut parts)?, number(&mut parts)?);
        groups::split(&iota_devices(next(&mut parts))?, count, size)
    } else if text.starts_with("mesh") {
        mesh_groups(parse(Rule::mesh_groups, text, "mesh['i'=2,'j'=2] {'j'}")?)
    } else {
        list(text, |group| list(group, integer))
    }
}

fn mesh_groups(mut pairs: Pairs) -> Read<Vec<Vec<i64>>> {
    let axis_name = |pairs: &mut Pairs| next(pairs).as_str().trim_matches(['\'', '"']).to_string();
    let (mut names, mut sizes) = (Vec::new(), Vec::new());
    for mut axis in next(&mut pairs).into_inner().map(Pair::into_inner) {
        names.push(axis_name(&mut axis));
        sizes.push(number(&mut axis)?);
    }
    let devices =
        take(&mut pairs, Rule::iota_devices).map(iota_devices).or_else(|| take(&mut pairs, Rule::numbers).map(numbers));
    let mut parts = Vec::new();
    while let Some(mut part) = take(&mut pairs, Rule::axis_part).map(Pair::into_inner) {
        let name = axis_name(&mut part);
        let axis = names.iter().position(|known| *known == name).or_else(|| name.parse().ok());
        let factor = if part.peek().is_some() { Some((number(&mut part)?, number(&mut part)?)) } else { None };
        parts.push(AxisPart { axis: axis.ok_or_else(|| format!("the mesh has no axis {}", quote(&name)))?, factor });
    }
    groups::mesh_groups(&sizes, devices.transpose()?, &parts)
}

pub fn aliases(text: &str) -> Read<Vec<AliasPaths>> {
    let entries =
        parse(Rule::aliases, text, "{ {0}: (1, {}, may-alias) }")?.filter(|pair| pair.as_rule() == Rule::alias);
    let alias = |mut parts: Pairs| {
        Ok(AliasPaths {
            result: numbers(next(&mut parts))?,
            parameter: number(&mut parts)?,
            within_parameter: numbers(next(&mut parts))?,
        })
    };
    entries.map(Pair::into_inner).map(alias).collect()
}

/// Each is a parameter's number, and then positions in its tuples.
pub fn donors(text: &str) -> Read<Vec<Vec<i64>>> {
    let entries = parse(Rule::donors, text, "{ (0, {}), (1, {2}) }")?.filter(|pair| pair.as_rule() == Rule::donor);
    let path = |mut parts: Pairs| Ok([vec![number(&mut parts)?], numbers(next(&mut parts))?].concat());
    entries.map(Pair::into_inner).map(path).collect()
}
