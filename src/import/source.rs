//! A module's file, and how faults in it are shown.

use super::stablehlo::Form;
use crate::files;
use crate::hlo::{Diagnostic, Diagnostics, Span};
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anyhow::{Context, ensure};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Protobuf's own limit.
const SIZE_LIMIT: u64 = 2 << 30;

/// The columns to which the renderer cuts a line.
const WIDTH: usize = 120;

/// The most bytes that are underlined.
const MARK_LIMIT: usize = 80;

/// Faults past this many are listed without an excerpt.
const EXCERPT_LIMIT: usize = 20;

/// The line between the modules of one file, as in MLIR's tools.
pub const SEPARATOR: &str = "// -----";

pub struct Source {
    /// What messages call the file.
    pub name: String,
    pub(super) contents: Contents,
}

pub(super) enum Contents {
    Text(String),
    Binary(Vec<u8>),
}

impl Source {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (name, file) = match path == Path::new("-") {
            true => ("<stdin>".into(), files::open_stdin()),
            false => (path.display().to_string(), files::open(path)),
        };
        let read = |file: File| {
            const ADVICE: &str =
                "it is larger than 2 GiB, which is the limit; make its weights parameters, and give them with --bind";
            // A pipe has no length to ask for.
            let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
            ensure!(length <= SIZE_LIMIT, ADVICE);
            bytes.reserve(length as usize);
            ensure!(file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 <= SIZE_LIMIT, ADVICE);
            Ok(bytes)
        };
        let bytes = file.map_err(Into::into).and_then(read).with_context(|| format!("cannot read {name}"))?;
        Ok(Self::new(name, bytes))
    }

    pub fn new(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        // A proto has control characters for its first tags, straight after the module's name.
        let start = files::decode(&bytes[..bytes.len().min(1024)]);
        let is_binary = start.chars().any(|letter| letter.is_ascii_control() && !letter.is_ascii_whitespace())
            || Form::of_binary(&bytes).is_some();
        let contents =
            if is_binary { Contents::Binary(bytes) } else { Contents::Text(files::decode(&bytes).into_owned()) };
        Self { name: name.into(), contents }
    }

    pub fn is_stablehlo(&self) -> bool {
        match &self.contents {
            Contents::Text(text) => super::stablehlo::is_text(text),
            Contents::Binary(bytes) => Form::of_binary(bytes).is_some(),
        }
    }

    /// The pieces between separators. Blank lines go before each, so that faults keep their line numbers.
    pub fn split(self) -> Vec<Self> {
        let Contents::Text(text) = &self.contents else { return vec![self] };
        let mut pieces = vec![String::new()];
        for (number, line) in text[byte_order_mark(text)..].split_inclusive('\n').enumerate() {
            match pieces.last_mut() {
                Some(piece) if line.trim() != SEPARATOR => piece.push_str(line),
                _ => pieces.push("\n".repeat(number + 1)),
            }
        }
        pieces.retain(|piece| !piece.trim().is_empty());
        if pieces.is_empty() {
            return vec![self];
        }
        pieces.into_iter().map(|piece| Self { name: self.name.clone(), contents: Contents::Text(piece) }).collect()
    }

    /// Each fault with its file, line and column, and an excerpt.
    pub fn render(&self, diagnostics: &Diagnostics, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() }.term_width(WIDTH);
        let mut lines = LineCounter::default();
        let reports = diagnostics.0.iter().enumerate().map(|(position, diagnostic)| {
            renderer.render(&[self.report(diagnostic, &mut lines, position < EXCERPT_LIMIT)]) + "\n"
        });
        reports.collect::<Vec<_>>().join("\n")
    }

    fn report<'a>(&'a self, diagnostic: &'a Diagnostic, lines: &mut LineCounter, with_excerpt: bool) -> Group<'a> {
        let mut group = Group::with_title(Level::ERROR.primary_title(&diagnostic.message));
        let origin = Origin::path(&self.name);
        if let (Some(Span { start, end }), Contents::Text(text)) = (diagnostic.span, &self.contents) {
            let line_start = text[..start].rfind('\n').map_or(byte_order_mark(text).min(start), |newline| newline + 1);
            let line = lines.line_at(text, start);
            if with_excerpt {
                // A constant's line may go on for megabytes.
                let ahead = &text[start..text.floor_char_boundary(start + 4 * WIDTH)];
                let line_end = start + ahead.find(['\r', '\n']).unwrap_or(ahead.len());
                let end = text.floor_char_boundary(end.min(start + MARK_LIMIT)).min(line_end);
                let snippet = Snippet::source(&text[line_start..line_end]).path(&self.name).line_start(line);
                group = group
                    .element(snippet.annotation(AnnotationKind::Primary.span(start - line_start..end - line_start)));
            } else {
                group = group.element(origin.line(line).char_column(text[line_start..start].chars().count() + 1));
            }
        } else {
            group = group.element(origin);
        }
        group.elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)))
    }
}

/// The length of the byte order mark that the text begins with, or 0.
pub(super) fn byte_order_mark(text: &str) -> usize {
    text.len() - text.trim_start_matches('\u{feff}').len()
}

/// Counts on from the last position, since faults mostly come in order.
#[derive(Default)]
struct LineCounter {
    position: usize,
    newlines: usize,
}

impl LineCounter {
    fn line_at(&mut self, text: &str, position: usize) -> usize {
        if position < self.position {
            *self = Self::default();
        }
        self.newlines += text[self.position..position].matches('\n').count();
        self.position = position;
        self.newlines + 1
    }
}
