//! What a reader finds wrong with a module, gathered so that it is all reported at once.

use super::ElidedConstants;
use super::raw::{Action, RawModule};
use crate::array::{Array, ArrayShape, random_array};
use crate::hlo::{Diagnostic, Diagnostics, Origin, SourceLine};
use std::collections::BTreeMap;

const ELIDED_HELP: &str = "export it again with `lowered.as_text(\"hlo\")`, dump it with --xla_dump_large_constants, \
    or use a binary proto;\nto time the module as it is, pass --elided-constants=random";

/// The first of several instructions with one fault, and how many there are.
type Tally = (Origin, usize);

/// Room for an array whose size the file's does not bound.
pub fn reserve(shape: &ArrayShape) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(shape.byte_size()).map_err(|_| format!("there is not enough memory for {shape}"))?;
    Ok(bytes)
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Diagnostic>,
    unknown_opcodes: BTreeMap<String, Tally>,
    elided: Option<Tally>,
    policy: ElidedConstants,
}

impl Findings {
    pub fn new(policy: ElidedConstants) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Gives an action to stand in for it while reading goes on.
    pub fn unknown_opcode(&mut self, opcode: &str, origin: &Origin) -> Action {
        self.unknown_opcodes.entry(opcode.into()).or_insert_with(|| (origin.clone(), 0)).1 += 1;
        Action::Identity
    }

    /// Gives random values for a constant that the file leaves out, if the options allow it.
    pub fn elided_constant(&mut self, shape: &ArrayShape, origin: &Origin) -> Result<Option<Array>, String> {
        let (_, count) = self.elided.get_or_insert_with(|| (origin.clone(), 0));
        *count += 1;
        if self.policy == ElidedConstants::Error {
            return Ok(None);
        }
        reserve(shape)?;
        Ok(Some(random_array(shape, &mut fastrand::Rng::with_seed(*count as u64))))
    }

    pub fn conclude(self, mut module: RawModule) -> Result<RawModule, Diagnostics> {
        let Self { mut faults, unknown_opcodes, elided, policy } = self;
        let listed = |(first, count): &Tally| {
            let line = SourceLine::suffix(first.source_line.as_ref().filter(|_| first.span.is_none()));
            match count {
                1 => format!("`{}`{line}", first.name),
                _ => format!("`{}`{line} and {} more", first.name, count - 1),
            }
        };
        for (opcode, tally) in unknown_opcodes {
            faults.push(Diagnostic::new(
                tally.0.span,
                format!("unsupported opcode `{opcode}`, used by {}", listed(&tally)),
            ));
        }
        match (elided, policy) {
            (Some(tally), ElidedConstants::Error) => {
                let message = format!("the file leaves out the values of the constant {}", listed(&tally));
                faults.push(Diagnostic::new(tally.0.span, message).help(ELIDED_HELP));
            }
            (Some((_, count)), ElidedConstants::Random) => module.random_constant_count = count,
            (None, _) => {}
        }
        faults.sort_by_key(|fault| fault.span.map(|span| span.start));
        Diagnostics::check(faults).map(|()| module)
    }
}
