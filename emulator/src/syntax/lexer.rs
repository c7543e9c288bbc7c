//! Splits PTX into tokens, which are slices of the text.

use anyhow::{Context, Result, bail, ensure};

pub struct Lexer<'t> {
    text: &'t str,
    /// The next token, which is empty at the end.
    token: &'t str,
    position: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// The length of the comment or string that `rest` starts with.
fn opaque_length(rest: &str) -> Option<usize> {
    let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
    match rest.as_bytes() {
        [b'/', b'/', ..] => Some(through("\n", 2)),
        [b'/', b'*', ..] => Some(through("*/", 2)),
        [b'"', ..] => Some(through("\"", 1)),
        _ => None,
    }
}

fn token_length(rest: &str) -> usize {
    let bytes = rest.as_bytes();
    let Some(&first) = bytes.first().filter(|&&first| first == b'.' || is_word(first)) else {
        return opaque_length(rest).unwrap_or_else(|| rest.chars().next().map_or(0, char::len_utf8));
    };
    let mut length = 1;
    loop {
        length += match bytes[length..] {
            [b':', b':', ..] => 2,
            // An opcode keeps its modifiers, but each directive is a token.
            [b'.', ..] if first != b'.' => 1,
            [b'e' | b'E', b'+' | b'-', ..] if first.is_ascii_digit() && rest[..length].contains('.') => 2,
            [byte, ..] if is_word(byte) => 1,
            _ => return length,
        };
    }
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str, position: usize) -> Self {
        let mut lexer = Self { text, token: "", position };
        lexer.seek(position);
        lexer
    }

    fn seek(&mut self, position: usize) {
        let mut rest = self.text[position..].trim_ascii_start();
        while let Some(length) = rest.starts_with('/').then(|| opaque_length(rest)).flatten() {
            rest = rest[length..].trim_ascii_start();
        }
        (self.token, self.position) = (&rest[..token_length(rest)], self.text.len() - rest.len());
    }

    /// The offset of the next token.
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn peek(&self) -> &'t str {
        self.token
    }

    pub fn take(&mut self) -> &'t str {
        let token = self.token;
        self.seek(self.position + token.len());
        token
    }

    pub fn accept(&mut self, token: &str) -> bool {
        let is_next = self.token == token;
        if is_next {
            self.take();
        }
        is_next
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        ensure!(!self.token.is_empty(), "expected {wanted}, but the text ends");
        bail!("expected {wanted}, but found `{}`", self.token)
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    pub fn is_at_name(&self) -> bool {
        self.token.bytes().next().is_some_and(|first| is_word(first) && !first.is_ascii_digit())
    }

    pub fn name(&mut self) -> Result<&'t str> {
        if self.is_at_name() { Ok(self.take()) } else { self.unexpected("a name") }
    }

    /// Negative numbers wrap.
    pub fn integer(&mut self) -> Result<u64> {
        let is_negative = self.accept("-");
        let digits = self.token.trim_end_matches('U');
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
            [b'0', ..] => (digits, 8),
            _ => (digits, 10),
        };
        let value = u64::from_str_radix(digits, radix).or_else(|_| self.unexpected("an integer"))?;
        self.take();
        Ok(if is_negative { value.wrapping_neg() } else { value })
    }

    pub fn count(&mut self) -> Result<u32> {
        self.integer()?.try_into().ok().context("the number does not fit in 32 bits")
    }

    /// Items with commas between them, up to and including `end`.
    pub fn list<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(end) {
            if !items.is_empty() && !self.accept(",") {
                return self.unexpected(&format!("`,` or `{end}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_line(&mut self) {
        self.seek(self.text[self.position..].find('\n').map_or(self.text.len(), |length| self.position + length));
    }

    /// Passes over `{ ... }` without making tokens.
    pub fn skip_braces(&mut self) -> Result<()> {
        let (mut at, mut depth) = (self.position + 1, 1);
        self.expect("{")?;
        while depth > 0 {
            let rest = &self.text.as_bytes()[at..];
            at += rest
                .iter()
                .position(|byte| matches!(byte, b'{' | b'}' | b'/' | b'"'))
                .context("a `{` is not closed")?;
            match self.text.as_bytes()[at] {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                _ => {}
            }
            at += opaque_length(&self.text[at..]).unwrap_or(1);
        }
        self.seek(at);
        Ok(())
    }
}
