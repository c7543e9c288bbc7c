//! Sums up each location as its name and one line of the user's program.
//!
//! Locations share their call stacks, which may be of any depth. So each is visited once, without recursion.

use super::Decoded;
use super::cursor::Cursor;
use super::entries::Entries;
use crate::hlo::SourceLine;
use crate::import::stablehlo::syntax::quoted;
use rustc_hash::{FxHashMap, FxHashSet};

/// One location, without what it contains.
#[derive(Default)]
struct Node<'t> {
    name: Option<&'t [u8]>,
    line: Option<SourceLine>,
    /// The innermost frame first.
    children: Vec<u64>,
}

#[derive(Default)]
pub struct Locations<'t> {
    lines: FxHashMap<u64, Option<SourceLine>>,
    texts: FxHashMap<u64, &'t str>,
}

impl<'t> Entries<'_, 't> {
    fn location(&mut self, index: u64) -> Decoded<Node<'t>> {
        let entry = self.attribute_entry(index)?;
        let (mut cursor, mut node) = (entry.contents, Node::default());
        if !entry.is_encoded || entry.dialect != b"builtin" {
            return Ok(node);
        }
        match cursor.number()? {
            // A call: its callee and its caller.
            10 => node.children = vec![cursor.number()?, cursor.number()?],
            // A position in a file, or a range.
            code @ (11 | 22) => {
                let path = String::from_utf8_lossy(self.string(cursor.number()?)?);
                let numbers = if code == 11 { vec![cursor.number()?] } else { cursor.list(Cursor::number)? };
                node.line = numbers.first().and_then(|&line| SourceLine::new(path.into(), line.try_into().ok()?));
            }
            // Fused locations.
            12 | 13 => node.children = cursor.list(Cursor::number)?,
            14 => (node.name, node.children) = (Some(self.string(cursor.number()?)?), vec![cursor.number()?]),
            // A location changes no result, so one of a new kind is as good as unknown.
            _ => {}
        }
        Ok(node)
    }
}

impl<'t> Locations<'t> {
    pub fn line(&mut self, entries: &mut Entries<'_, 't>, index: u64) -> Decoded<Option<SourceLine>> {
        let (mut pending, mut opened) = (vec![index], FxHashSet::default());
        while let Some(&next) = pending.last() {
            if self.lines.contains_key(&next) {
                pending.pop();
                continue;
            }
            let Node { line, children, .. } = entries.location(next)?;
            if opened.insert(next) {
                pending.extend(children);
                continue;
            }
            let frames = children.iter().map(|child| self.lines.get(child).cloned()).collect::<Option<Vec<_>>>();
            let frames = frames.ok_or("it is damaged: a location contains itself")?;
            self.lines.insert(next, line.or_else(|| SourceLine::of_stack(frames.into_iter().flatten())));
        }
        Ok(self.lines[&index].clone())
    }

    /// The shortest text that has the same name and line.
    pub fn text(&mut self, entries: &mut Entries<'_, 't>, index: u64) -> Decoded<&'t str> {
        if let Some(&text) = self.texts.get(&index) {
            return entries.texts.charge(text.len()).map(|()| text);
        }
        let place = match self.line(entries, index)? {
            Some(SourceLine { path, line, .. }) => format!("{}:{line}:0", quoted(path.as_bytes())),
            None => "unknown".into(),
        };
        let text = entries.texts.keep(match entries.location(index)?.name {
            Some(name) => format!("loc({}({place}))", quoted(name)),
            None => format!("loc({place})"),
        })?;
        self.texts.insert(index, text);
        Ok(text)
    }
}
