//! The keys under which a file may hold a parameter's array.

use super::Parameter;

/// `h`, `0` and `w`, for `['h'][0].w`. A key is written as Python's `repr` writes it, and its dots are steps too.
pub(super) fn steps(path: &str) -> Vec<String> {
    let (mut dotted, mut letters, mut quote) = (String::new(), path.chars(), None);
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\\', Some(_)) => dotted.extend(letters.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            })),
            ('\'' | '"', None) => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            ('[' | ']', None) => dotted.push('.'),
            _ => dotted.push(letter),
        }
    }
    dotted.split('.').filter(|step| !step.is_empty()).map(Into::into).collect()
}

impl Parameter {
    /// The most exact first. A checkpoint has `h.0.w` for JAX's `params['h'][0]['w']`, and `layers.0.kernel` or
    /// `layers/0/kernel` for Flax NNX's `model.layers[0].kernel.value`.
    pub fn keys(&self) -> Vec<String> {
        let subscripts = self.name.split_once('[').map(|(_, subscripts)| steps(subscripts).join("."));
        // A number alone after a name is XLA's, as in `x.1`.
        let is_path = subscripts.is_some() || self.unnumbered_name().contains('.');
        let mut keys = vec![self.name.clone(), subscripts.unwrap_or_else(|| self.unnumbered_name().to_owned())];
        if is_path && let [_argument, path @ ..] = &steps(&self.name)[..] {
            // An NNX variable holds its array in the attribute `value`, which its checkpoints leave out.
            let is_variable = self.name.ends_with(".value") && path.len() > 1;
            let variable = &path[..path.len() - usize::from(is_variable)];
            keys.extend([path.join("."), variable.join("."), variable.join("/")]);
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_may_hold_what_python_escapes() {
        assert_eq!(super::steps(r#"p["c'd"]['a\nb\\']['x[0]'][1].w"#), ["p", "c'd", "a\nb\\", "x[0]", "1", "w"]);
    }
}
