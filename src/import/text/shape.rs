//! Shapes and their layouts.

use super::syntax::{Pair, Pairs, Rule, fault, integer, next, parse, quote, take};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{Diagnostic, infer};
use crate::import::literal::skip_blanks;
use crate::import::raw::{DEPTH_LIMIT, Declared, EntryLayout, Layout, UNBOUNDED, UNBOUNDED_HELP};

/// Reads the next pair if it is a shape.
pub fn take_shape(pairs: &mut Pairs) -> Result<Option<Declared>, Diagnostic> {
    take(pairs, Rule::array_shape).or_else(|| take(pairs, Rule::tuple_shape)).map(|pair| shape(pair, 0)).transpose()
}

pub fn shape(pair: Pair, depth: usize) -> Result<Declared, Diagnostic> {
    if pair.as_rule() != Rule::tuple_shape {
        return array(pair);
    }
    if depth == DEPTH_LIMIT {
        return Err(fault(&pair, format!("tuples are nested more than {DEPTH_LIMIT} deep")));
    }
    let elements = pair.into_inner().filter(|part| part.as_rule() != Rule::close_paren);
    elements.map(|element| shape(element, depth + 1)).collect()
}

/// Reads `{(f32[2,3]{0,1})->f32[]}`. It only leads to a warning, so one that cannot be read is left out.
pub fn entry_layout(text: &str) -> Option<EntryLayout> {
    let pair = format!("({})", text.strip_prefix('{')?.strip_suffix('}')?.replacen("->", ",", 1));
    let both = take_shape(&mut parse(Rule::tuple_shape, &pair).ok()?).ok()??;
    let parameters = both.element(0)?;
    Some(EntryLayout { parameters: (0..).map_while(|at| parameters.element(at)).collect(), result: both.element(1) })
}

fn within_brackets<'t>(pair: &Pair<'t>) -> &'t str {
    let text = pair.as_str();
    &text[1..text.len() - 1]
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|_| !list.trim().is_empty())
}

fn array(pair: Pair) -> Result<Declared, Diagnostic> {
    let mut parts = pair.into_inner();
    let (name, sizes) = (next(&mut parts), next(&mut parts));
    if name.as_str() == "token" {
        return Ok(Declared { shape: Shape::Token, layout: Layout::default() });
    }
    let ty = ElementType::from_name(name.as_str())
        .ok_or_else(|| fault(&name, format!("unsupported element type {}", quote(name.as_str()))))?;
    let mut array = ArrayShape::scalar(ty);
    for (dim, size) in entries(within_brackets(&sizes)).enumerate() {
        let size = skip_blanks(size).split('/').next().unwrap_or_default().trim_end();
        if size == "?" {
            return Err(fault(&sizes, UNBOUNDED).help(UNBOUNDED_HELP));
        }
        let bound = size.strip_prefix("<=").inspect(|_| array.dynamic_dims.push(dim));
        array.dims.push(integer(bound.unwrap_or(size)).map_err(|why| fault(&sizes, why))?);
    }
    let layout = parts.next().map(|pair| layout(within_brackets(&pair), array.rank()).map_err(|why| fault(&pair, why)));
    let shape = Shape::Array(array);
    infer::check_shape(&shape).map_err(|why| fault(&sizes, why))?;
    Ok(Declared { shape, layout: layout.transpose()?.unwrap_or_default() })
}

/// Reads `1,0:T(8,128)E(4)S(1)`.
fn layout(text: &str, rank: usize) -> Result<Layout, String> {
    let (order, properties) = text.split_once(':').unwrap_or((text, ""));
    let property = |letter| properties.split_once(letter).and_then(|(_, rest)| rest.split(')').next());
    let layout = Layout {
        minor_to_major: entries(order).map(integer).collect::<Result<_, _>>()?,
        element_bits: property("E(").map(integer).transpose()?.filter(|&bits| bits != 0),
        is_tiled: property("T(").is_some(),
        elements: Vec::new(),
    };
    layout.check(rank).map(|()| layout)
}
