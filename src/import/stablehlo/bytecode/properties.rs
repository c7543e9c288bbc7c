//! Names an operation's attributes, and turns VHLO's into those of StableHLO's generic form.
//!
//! VHLO spells out every default, has tensors for lists and strings for symbols, and flattens structured attributes.

use super::Decoded;
use super::cursor::Cursor;
use super::entries::{Entries, joined};
use super::values::Value;
use crate::import::stablehlo::syntax::{identifier, inside};
use crate::import::stablehlo::tree::Attribute;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

static PROPERTIES: LazyLock<FxHashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let (_comment, table) = include_str!("operations.txt").split_once("\n\n").expect("a blank line");
    let groups = table.split(';').filter_map(|group| group.split_once(':'));
    let each = |(operations, names): (&'static str, &'static str)| {
        operations.split_whitespace().map(move |operation| (operation, names.split_whitespace().collect()))
    };
    groups.flat_map(each).collect()
});

/// The names of the attributes that an operation stores by position. `None` for an unknown operation.
pub fn names(operation: &str) -> Option<&'static [&'static str]> {
    PROPERTIES.get(operation.strip_prefix("vhlo.").unwrap_or(operation)).map(Vec::as_slice)
}

/// Each name with the position of its attribute, for those that are present.
pub fn read(names: &[&'static str], mut cursor: Cursor) -> Decoded<Vec<(&'static str, u64)>> {
    let mut read = Vec::new();
    for name in names {
        match name.strip_suffix('?') {
            Some(name) => read.extend(cursor.optional()?.map(|index| (name, index))),
            None => read.push((name, cursor.number()?)),
        }
    }
    cursor.finish("the list of attributes").map(|()| read)
}

/// A structured attribute, and the attributes of VHLO that are its fields.
struct Structure {
    operations: &'static [&'static str],
    name: &'static str,
    opening: &'static str,
    is_field: fn(&str) -> bool,
}

const STRUCTURES: &[Structure] = &[
    Structure {
        operations: &["dot_general"],
        name: "dot_dimension_numbers",
        opening: "#stablehlo.dot<",
        is_field: |name| name.ends_with("_dimensions"),
    },
    Structure {
        operations: &["dot_general"],
        name: "algorithm",
        opening: "#stablehlo.dot_algorithm<",
        is_field: |name| ["_type", "_count", "_operations", "_accumulation"].iter().any(|end| name.ends_with(end)),
    },
    Structure {
        operations: &["convolution", "dynamic_conv"],
        name: "dimension_numbers",
        opening: "#stablehlo.conv<raw ",
        is_field: |name| name.contains("_dimension"),
    },
    Structure {
        operations: &["gather", "dynamic_gather"],
        name: "dimension_numbers",
        opening: "#stablehlo.gather<",
        is_field: |name| name.contains("_dim") || name == "start_index_map",
    },
    Structure {
        operations: &["scatter"],
        name: "scatter_dimension_numbers",
        opening: "#stablehlo.scatter<",
        is_field: |name| name.contains("_dim"),
    },
];

impl<'t> Entries<'_, 't> {
    /// The text of one of an operation's own attributes. `None` for a default that StableHLO leaves out.
    pub fn property(&mut self, name: &str, index: u64) -> Decoded<Option<&'t str>> {
        let symbol = |name| format!("@{}", identifier(name));
        let text = match (name, self.value(index)?) {
            ("callee" | "decomposition", Value::String(name)) => symbol(name),
            ("called_computations", Value::Array(names)) if !names.is_empty() => {
                let symbols = names.into_iter().map(|name| self.string(name).map(symbol));
                format!("[{}]", joined(symbols.collect::<Decoded<Vec<_>>>()?))
            }
            ("operand_layouts" | "result_layouts" | "sym_name" | "call_target_name", _) => {
                return self.text(index).map(Some);
            }
            (_, Value::String([])) | ("channel_id", Value::Integer(0, _)) => return Ok(None),
            (_, Value::Array(items)) if items.is_empty() => return Ok(None),
            (_, Value::Dictionary(pairs)) if pairs.is_empty() => return Ok(None),
            (_, Value::Text(text)) if text == "none" => return Ok(None),
            (_, Value::Dense(dense)) if let Some(listed) = dense.listed() => {
                let ty = if name == "window_reversal" { "i1" } else { "i64" };
                format!("array<{ty}{}{listed}>", if listed.is_empty() { "" } else { ": " })
            }
            _ => return self.text(index).map(Some),
        };
        self.texts.keep(text).map(Some)
    }

    /// Gathers the flattened attributes of `operation`, which is named without its dialect and version.
    pub fn restore_structures(&self, operation: &str, attributes: &mut Vec<Attribute<'t>>) -> Decoded<()> {
        let value = |text: &str| match text.strip_prefix("array<") {
            Some(_) => format!("[{}]", inside(text).split_once(": ").map_or("", |(_, listed)| listed)),
            None => text.strip_suffix(" : i64").unwrap_or(text).into(),
        };
        for structure in STRUCTURES.iter().filter(|structure| structure.operations.contains(&operation)) {
            let fields = attributes.extract_if(.., |(name, _)| (structure.is_field)(name));
            let fields = joined(fields.map(|(name, text)| format!("{name} = {}", value(text))));
            if !fields.is_empty() {
                attributes.push((structure.name, self.texts.keep(format!("{}{fields}>", structure.opening))?));
            }
        }

        let mut take = |name: &str| attributes.extract_if(.., |attribute| attribute.0 == name).last();
        let (id, kind) = (take("channel_id"), take("channel_type"));
        if id.or(kind).is_some() {
            let [id, kind] = [id, kind].map(|number| number.map_or("0".into(), |number| value(number.1)));
            let handle = format!("#stablehlo.channel_handle<handle = {id}, type = {kind}>");
            attributes.push(("channel_handle", self.texts.keep(handle)?));
        }

        // A call with no operands still has layouts if its results do.
        let is_layouts = |name: &str| name.ends_with("_layouts");
        if attributes.iter().all(|&(name, text)| !is_layouts(name) || text == "[]") {
            attributes.retain(|(name, _)| !is_layouts(name));
        }
        if matches!(operation, "send" | "recv") {
            let is_empty = |text: &str| text == "array<i64>" || text.starts_with("dense<>");
            attributes.retain(|&(name, text)| name != "source_target_pairs" || !is_empty(text));
        }
        Ok(())
    }
}
