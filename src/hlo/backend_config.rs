//! Reads the `backend_config` of a custom call.

/// A `backend_config` that is an MLIR dictionary, such as `{lower = true, uplo = 76 : ui8}`.
#[derive(Debug)]
pub struct Config<'a> {
    entries: Vec<(&'a str, &'a str)>,
}

impl<'a> Config<'a> {
    /// No text at all is an empty dictionary.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let malformed = || "backend_config is not a dictionary of the form {name = value, ...}".to_string();
        let text = str::from_utf8(bytes).map_err(|_| malformed())?.trim();
        if text.is_empty() {
            return Ok(Self { entries: Vec::new() });
        }
        let inside = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
        let entries = split_outside_brackets(inside, ',').into_iter().filter(|entry| !entry.trim().is_empty());
        let entries = entries.map(|entry| {
            // A name alone is a unit attribute, which is set by being there.
            let (name, value) = entry.split_once('=').unwrap_or((entry, "true"));
            let untyped = split_outside_brackets(value, ':')[0];
            (unquote(name), unquote(untyped))
        });
        Ok(Self { entries: entries.collect() })
    }

    /// An entry as a number, a `bool` or a `String`.
    pub fn get<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let entry = self.entries.iter().find(|(key, _)| *key == name);
        entry
            .map(|(_, value)| value.parse().map_err(|_| format!("backend_config's {name} cannot be {value}")))
            .transpose()
    }

    pub fn required<T: std::str::FromStr>(&self, name: &str) -> Result<T, String> {
        self.get(name)?.ok_or_else(|| format!("backend_config has no {name}"))
    }
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// Splits at each `separator` that is in no string and between no brackets. There is always a first piece.
fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    let mut pieces = Vec::new();
    let mut start = 0;
    for (position, character) in text.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' if in_string => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' | '(' | '<' => depth += 1,
            '}' | ']' | ')' | '>' => depth = depth.saturating_sub(1),
            _ if character == separator && depth == 0 => {
                pieces.push(&text[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_typed_quoted_and_nested_entries() {
        let text = br#"{dims = array<i64: 1, 2>, order = "a,\":b", uplo = 76 : ui8, lower = true}"#;
        let config = Config::parse(text).unwrap();
        assert_eq!(config.get("uplo"), Ok(Some(b'L')));
        assert_eq!(config.get("lower"), Ok(Some(true)));
        assert_eq!(config.get("order"), Ok(Some(r#"a,\":b"#.to_string())));
        assert_eq!(config.get::<u8>("side"), Ok(None));
        assert_eq!(config.get::<u8>("lower"), Err("backend_config's lower cannot be true".into()));
        assert!(Config::parse(b"uplo = 76").is_err());
    }
}
