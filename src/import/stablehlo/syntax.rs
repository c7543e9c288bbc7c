//! Runs the grammar, and takes apart the attributes and types that it only delimits.

use crate::hlo::Diagnostic;
use crate::import::syntax::{next, quote, syntax_fault};
use pest::Parser;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/stablehlo.pest"]
struct Grammar;

pub type Pair<'t> = pest::iterators::Pair<'t, Rule>;
pub type Pairs<'t> = pest::iterators::Pairs<'t, Rule>;

pub fn parse_file(text: &str) -> Result<Pairs<'_>, Diagnostic> {
    let expected = |rules: &[Rule]| {
        // An operation could go on with nearly anything, but what it lacks is its types.
        let only = [Rule::signature].into_iter().find(|rule| rules.contains(rule));
        rules.iter().filter(|&&rule| only.is_none_or(|only| only == rule)).filter_map(|&rule| describe(rule)).collect()
    };
    Grammar::parse(Rule::file, text).map_err(|error| syntax_fault(text, error, expected))
}

/// `None` for what is optional wherever it can stand, and so is never what is missing.
fn describe(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::operation | Rule::name | Rule::generic | Rule::pretty => "an operation",
        Rule::region => "`{`",
        Rule::signature => "`:` and the operation's types",
        Rule::types | Rule::type_ | Rule::outcomes | Rule::outcome => "a type",
        Rule::operand | Rule::value_name | Rule::argument | Rule::carried => "a value such as `%x`",
        Rule::symbol => "a name such as `@main`",
        Rule::field | Rule::entry | Rule::attribute | Rule::value => "an attribute with balanced brackets and quotes",
        Rule::number => "a number",
        Rule::equals => "`=`",
        Rule::close_brace => "`}`",
        Rule::close_paren => "`)`",
        Rule::EOI => "the end of the text",
        _ => return None,
    })
}

fn parts<'t>(rule: Rule, text: &'t str, what: &str) -> Result<impl Iterator<Item = Pair<'t>> + use<'t>, String> {
    let pairs = Grammar::parse(rule, text).map_err(|_| format!("{} is not {what}", quote(text)))?;
    Ok(pairs.filter(|pair| pair.as_rule() != Rule::EOI))
}

/// The items of `[a, b]`.
pub fn list(text: &str) -> Result<Vec<&str>, String> {
    Ok(parts(Rule::list, text, "a list")?.map(|item| item.as_str()).collect())
}

/// The entries of `{a = 1, b}` or `#name<a = 1, b>`.
pub fn fields(text: &str) -> Result<Vec<(&str, &str)>, String> {
    fields_of(inside(text))
}

/// The entries of `a = 1, b`.
pub fn fields_of(text: &str) -> Result<Vec<(&str, &str)>, String> {
    Ok(parts(Rule::fields, text, "a list of `name = value`")?.map(field).collect())
}

/// A name alone is a unit attribute, which is set by being there.
pub fn field(pair: Pair<'_>) -> (&str, &str) {
    let mut parts = pair.into_inner();
    (next(&mut parts).as_str().trim_matches('"'), parts.next().map_or("true", |value| value.as_str()))
}

pub fn types(pair: Pair<'_>) -> Vec<&str> {
    pair.into_inner().filter(|part| part.as_rule() == Rule::type_).map(|part| part.as_str()).collect()
}

/// The types of `a, b`, or the results of `(a) -> (b, c)`.
pub fn last_types(text: &str) -> Result<Vec<&str>, String> {
    Ok(parts(Rule::type_list, text, "a list of types")?.last().map(types).unwrap_or_default())
}

/// What stands between the outermost brackets, or all of a text that has none.
pub fn inside(text: &str) -> &str {
    let inner = text.split_once(['<', '{', '[', '(']).and_then(|(_, rest)| rest.strip_suffix(['>', '}', ']', ')']));
    inner.unwrap_or(text).trim()
}

/// The bytes of a quoted string, or of a bare word.
pub fn unquote(text: &str) -> Vec<u8> {
    let mut rest = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let (byte, length) = match escaped.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => (byte, 2),
            None if escaped.starts_with('n') => (b'\n', 1),
            None if escaped.starts_with('t') => (b'\t', 1),
            None if escaped.starts_with('"') => (b'"', 1),
            None => (b'\\', escaped.starts_with('\\').into()),
        };
        bytes.push(byte);
        rest = &escaped[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    bytes
}

/// The text of `@name`, `@"name"` or `"name"`.
pub fn symbol(text: &str) -> String {
    String::from_utf8_lossy(&unquote(text.trim_start_matches('@'))).into_owned()
}

/// The inverse of [`unquote`], with the escapes that MLIR prints.
pub fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        match byte {
            b'\\' => text.push_str("\\\\"),
            b' '..=b'~' if byte != b'"' => text.push(byte.into()),
            _ => text.push_str(&format!("\\{byte:02X}")),
        }
    }
    text + "\""
}

/// A key of a dictionary, or a symbol after its `@`. It is quoted only if it must be.
pub fn identifier(bytes: &[u8]) -> String {
    let is_bare = bytes.first().is_some_and(|&first| first.is_ascii_alphabetic() || first == b'_')
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(byte));
    if is_bare { String::from_utf8_lossy(bytes).into_owned() } else { quoted(bytes) }
}
