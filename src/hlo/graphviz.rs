//! Writes a module in Graphviz's DOT language: a cluster for each computation, a node for each instruction.

use super::listing::{Line, Listing};
use super::value::AttributeValue;
use super::{Module, Op};
use std::fmt::{self, Formatter, from_fn};

/// Of a label's line. A loop's state may have a shape of kilobytes.
const MOST_CHARACTERS: usize = 80;

pub fn graphviz(module: &Module) -> String {
    from_fn(|f| write_graph(f, &Listing::of(module))).to_string()
}

fn write_graph(f: &mut Formatter, listing: &Listing) -> fmt::Result {
    writeln!(f, "digraph {} {{\n  compound=true\n  node [shape=box, style=filled]", label(&[&listing.name]))?;
    for (number, computation) in listing.computations.iter().enumerate() {
        writeln!(f, "  subgraph cluster_{number} {{\n    label={}", label(&[&computation.name]))?;
        for (position, line) in computation.lines.iter().enumerate() {
            let operation = format!("{} {}", line.opcode, line.shape);
            let mut rows = vec![line.name.as_str(), &operation];
            rows.extend(line.inst.origin.op_name.as_deref());
            let outline = if position == computation.root { ", peripheries=2" } else { "" };
            writeln!(f, "    n{number}_{position} [label={}, fillcolor={}{outline}]", label(&rows), colour(line))?;
            line.operands
                .iter()
                .try_for_each(|operand| writeln!(f, "    n{number}_{operand} -> n{number}_{position}"))?;
        }
        writeln!(f, "  }}")?;
        for (position, line) in computation.lines.iter().enumerate() {
            for callee in line.callees() {
                let root = listing.computations[callee].root;
                writeln!(f, "  n{callee}_{root} -> n{number}_{position} [ltail=cluster_{callee}, style=dashed]")?;
            }
        }
    }
    writeln!(f, "}}")
}

impl Line<'_> {
    /// By their positions in the listing.
    pub fn callees(&self) -> impl Iterator<Item = usize> {
        let callees = self.attributes.iter().flat_map(|attribute| match &attribute.value {
            AttributeValue::Callee(id) => std::slice::from_ref(id),
            AttributeValue::Callees(ids) => ids,
            _ => &[],
        });
        callees.map(|id| id.index())
    }
}

fn colour(line: &Line) -> &'static str {
    match line.inst.op {
        Op::Parameter(_) => "moccasin",
        Op::Constant(_) => "gainsboro",
        Op::Dot(_) | Op::Convolution(_) => "palegreen",
        _ if line.callees().next().is_some() => "lightblue",
        _ => "white",
    }
}

/// A quoted string that shows the rows as they are. Graphviz reads backslash escapes and HTML entities even there.
fn label(rows: &[&str]) -> String {
    let escape = |row: &&str| {
        let mut shown: String = row.chars().take(MOST_CHARACTERS).collect();
        if shown.len() < row.len() {
            shown.push_str("...");
        }
        shown.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
    };
    format!("\"{}\"", rows.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
