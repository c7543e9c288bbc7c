//! Faults in a module, located in its source.

use super::{Origin, SourceLine, Span};
use std::fmt;

#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// Absent where the module has no text; the message then names the instruction.
    pub span: Option<Span>,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Option<Span>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    /// A fault in one instruction of the named computation.
    pub fn about(opcode: &str, origin: &Origin, computation: &str, fault: impl fmt::Display) -> Self {
        let place = match (origin.span, SourceLine::suffix(origin.source_line.as_ref())) {
            (Some(_), _) => String::new(),
            (None, line) if computation.is_empty() => line,
            (None, line) => format!(" in `{computation}`{line}"),
        };
        Self::new(origin.span, format!("{opcode} `{}`{place}: {fault}", origin.name))
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// Every fault that one step found.
#[derive(Clone, Debug)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// An error unless `found` is empty.
    pub fn check(found: Vec<Diagnostic>) -> Result<(), Self> {
        if found.is_empty() { Ok(()) } else { Err(Self(found)) }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<&str> = self.0.iter().map(|diagnostic| diagnostic.message.as_str()).collect();
        f.write_str(&messages.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}
