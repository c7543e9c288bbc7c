//! Shardy's attributes. Their codes are positions in Shardy's `bytecode.td`.
//!
//! Those that stand only within others are printed without the dialect's prefix, as Shardy prints them there.

use super::Decoded;
use super::cursor::Cursor;
use super::entries::{Entries, joined, unknown};
use crate::import::stablehlo::syntax::quoted;

/// Factors are called `i` to `z`, and then `z_1` and so on.
fn factor(index: i64) -> String {
    const LAST: i64 = (b'z' - b'i') as i64;
    match index {
        0..=LAST => char::from(b'i' + index as u8).into(),
        _ => format!("z_{}", index.saturating_sub(LAST)),
    }
}

fn factors(cursor: &mut Cursor) -> Decoded<Vec<String>> {
    cursor.list(|cursor| cursor.signed().map(factor))
}

/// Nothing for an empty list.
fn labelled(label: &str, list: String) -> String {
    if list.is_empty() { list } else { format!("{label}{{{list}}}") }
}

impl<'t> Entries<'_, 't> {
    pub fn sdy_attribute(&mut self, code: u64, cursor: &mut Cursor<'t>) -> Decoded<String> {
        Ok(match code {
            0 => format!("#sdy<manual_axes{{{}}}>", self.next_texts(cursor)?),
            // An axis of a mesh.
            1 => format!("{}={}", quoted(self.tables.string(cursor)?), cursor.signed()?),
            2 => match (self.next_texts(cursor)?, joined(cursor.list(Cursor::signed)?)) {
                (axes, devices) if devices.is_empty() => format!("#sdy.mesh<[{axes}]>"),
                (axes, devices) => format!("#sdy.mesh<[{axes}], device_ids=[{devices}]>"),
            },
            // A part of an axis, and a reference to an axis or a part.
            3 => format!("({}){}", cursor.signed()?, cursor.signed()?),
            4 => match (quoted(self.tables.string(cursor)?), cursor.optional()?) {
                (name, None) => name,
                (name, Some(part)) => format!("{name}:{}", self.text(part)?),
            },
            // The sharding of a dimension.
            5 => {
                let (axes, is_closed, priority) = (self.next_texts(cursor)?, cursor.byte()? != 0, cursor.optional()?);
                let open = if is_closed { "" } else { [", ?", "?"][usize::from(axes.is_empty())] };
                format!("{{{axes}{open}}}{}", priority.map(|priority| format!("p{priority}")).unwrap_or_default())
            }
            6 | 15 | 17 => self.sharding(code != 6, code == 17, cursor)?,
            7 | 16 => {
                let each = cursor.list(|cursor| Ok(self.next_text(cursor)?.trim_start_matches("#sdy.sharding")))?;
                format!("#sdy.sharding_per_value<[{}]>", joined(each))
            }
            // The factors of a dimension, and of an array.
            8 => factors(cursor)?.concat(),
            9 => format!("[{}]", self.next_texts(cursor)?),
            10 => self.sharding_rule(cursor)?,
            11 => format!("{{{}}}", self.next_texts(cursor)?),
            12 => format!("#sdy<list_of_axis_ref_lists[{}]>", self.next_texts(cursor)?),
            13 => format!("{{{}}}: {}->{}", self.next_texts(cursor)?, cursor.signed()?, cursor.signed()?),
            14 => format!("#sdy<all_to_all_param_list[{}]>", self.next_texts(cursor)?),
            _ => return Err(unknown(b"sdy", "attribute", code)),
        })
    }

    fn sharding(&mut self, has_unreduced: bool, has_reduction: bool, cursor: &mut Cursor<'t>) -> Decoded<String> {
        let (mesh, dims) = (self.next_text(cursor)?.trim_start_matches("#sdy."), self.next_texts(cursor)?);
        let replicated = labelled(", replicated=", self.next_texts(cursor)?);
        let unreduced = if has_unreduced { self.next_texts(cursor)? } else { String::new() };
        let reduction = match if has_reduction { cursor.signed()? } else { 0 } {
            0 => "",
            1 => "max",
            2 => "min",
            code => return Err(unknown(b"sdy", "reduction", code as u64)),
        };
        let unreduced = labelled(&format!(", unreduced={reduction}"), unreduced);
        Ok(format!("#sdy.sharding<{mesh}, [{dims}]{replicated}{unreduced}>"))
    }

    fn sharding_rule(&mut self, cursor: &mut Cursor<'t>) -> Decoded<String> {
        let sizes = (0..).zip(cursor.list(Cursor::signed)?).map(|(index, size)| format!("{}={size}", factor(index)));
        let mut rule = format!("({})->({})", self.next_texts(cursor)?, self.next_texts(cursor)?);
        rule += &labelled(" ", joined(sizes));
        for label in [" reduction=", " need_replication=", " permutation=", " blocked_propagation="] {
            rule += &labelled(label, joined(factors(cursor)?));
        }
        Ok(format!("#sdy.op_sharding_rule<{rule}{}>", if cursor.byte()? != 0 { ", custom" } else { "" }))
    }
}
