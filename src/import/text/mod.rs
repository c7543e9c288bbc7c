//! Reads HLO text, whose grammar is `grammar/hlo.pest`.

mod attributes;
mod metadata;
mod reader;
mod shape;
mod sharding;
mod syntax;
mod values;

pub use sharding::parse_sharding;
pub use values::labels as parse_labels;

use super::raw::RawModule;
use super::{ElidedConstants, literal};
use crate::array::Array;
use crate::hlo::{Diagnostics, Span};
use anyhow::Context;
use std::ops::Range;
use syntax::{Rule, next};

/// Reads the module that lies at `range` of `text`.
pub fn read(text: &str, range: Range<usize>, elided: ElidedConstants) -> Result<RawModule, Diagnostics> {
    let in_file = |span: &mut Option<Span>| {
        *span = span.map(|Span { start, end }| Span { start: start + range.start, end: end + range.start });
    };
    let pairs = syntax::parse(Rule::module, &text[range.clone()]).map_err(Diagnostics::from);
    let mut result = pairs.and_then(|pairs| reader::read_module(pairs, elided));
    match &mut result {
        Ok(module) => {
            in_file(&mut module.aliases_span);
            let insts = module.computations.iter_mut().flat_map(|computation| &mut computation.insts);
            insts.for_each(|inst| in_file(&mut inst.origin.span));
        }
        Err(Diagnostics(faults)) => faults.iter_mut().for_each(|fault| in_file(&mut fault.span)),
    }
    result
}

/// Reads an array with its shape, such as `f32[2] {1, 2}`.
pub fn parse_literal(text: &str) -> anyhow::Result<Array> {
    let read = || {
        let mut pairs = syntax::parse(Rule::typed_literal, text)?;
        let declared = shape::shape(next(&mut pairs), 0)?;
        literal::read(next(&mut pairs).as_str(), 0, &declared.shape)
    };
    read().map_err(Diagnostics::from)?.pop().flatten().context("the literal's elements are left out")
}
