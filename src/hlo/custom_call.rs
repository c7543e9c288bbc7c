//! What a `custom-call` means, read from its target and its `backend_config`.

mod foreign;
mod shapes;

pub use foreign::Foreign;

use super::linalg::{LinalgCall, is_nonsymmetric_eig};
use super::{CustomCallApi, CustomCallSpec};

/// The target of the call that gives a run's seed, as `u64[]`. It has no operands.
pub const SEED_TARGET: &str = "xla_aot.seed";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CustomCallKind {
    /// A note on sharding or placement. The result is the operand, or the tuple of the operands.
    Annotation,
    /// The edge of a region written for one device. An annotation where the shapes on both sides agree.
    ManualSharding,
    /// The largest values along the last dimension and their s32 positions, as many as the result holds.
    TopK,
    /// Takes n arrays and n initial values. The result is the start of the arrays, sorted by the callee along `dim`.
    ApproxTopK {
        dim: usize,
    },
    /// An array whose elements are left open, and which we fill with zeros.
    Uninitialized,
    Lgamma,
    Digamma,
    /// Gives a dynamic array padded to its bounds, then the size of each dimension.
    PadToStatic,
    /// The inverse of `PadToStatic`, with the array and the sizes as operands.
    SliceToDynamic,
    Seed,
    /// Its operands and result are yet to be checked, by [`LinalgCall::check`].
    Linalg(LinalgCall),
    NonsymmetricEig,
    PythonCallback,
    /// A kernel of XLA's, or of a library under it, that we have no counterpart of.
    UnknownLibrary,
    /// A C function that the user links in.
    User,
}

const LIBRARY_PREFIXES: &[&str] = &[
    "__cublas",
    "__gpu$",
    "__onednn",
    "cu_cholesky_update",
    "cu_tridiagonal_solve",
    "cuhybrid_",
    "cusolver_",
    "cusparse_",
    "hipsolver_",
    "lapack_",
    "tridiagonal_solve_perturbed_ffi",
    "xla.",
];

/// The error says what is wrong with the call's `backend_config`.
pub fn classify(spec: &CustomCallSpec) -> Result<CustomCallKind, String> {
    if let Some(call) = LinalgCall::read(spec)? {
        return Ok(CustomCallKind::Linalg(call));
    }
    Ok(match spec.target.as_str() {
        "Sharding"
        | "LayoutConstraint"
        | "MoveToDevice"
        | "MoveToHost"
        | "annotate_device_placement"
        | "xla.sdy.FuncResultSharding"
        | "xla.sdy.PropagationBarrier"
        | "xla.sdy.ShardingGroup" => CustomCallKind::Annotation,
        "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "xla.sdy.GlobalToLocalShape"
        | "xla.sdy.LocalToGlobalShape" => CustomCallKind::ManualSharding,
        "TopK" => CustomCallKind::TopK,
        "ApproxTopK" => CustomCallKind::ApproxTopK { dim: Config::parse(&spec.config)?.required("reduction_dim")? },
        "AllocateBuffer" => CustomCallKind::Uninitialized,
        "cpu_lgamma_ffi" => CustomCallKind::Lgamma,
        "cpu_digamma_ffi" => CustomCallKind::Digamma,
        "PadToStatic" => CustomCallKind::PadToStatic,
        "SliceToDynamic" => CustomCallKind::SliceToDynamic,
        SEED_TARGET => CustomCallKind::Seed,
        target if target.starts_with("xla_") && target.contains("python") && target.ends_with("_callback") => {
            CustomCallKind::PythonCallback
        }
        target if is_nonsymmetric_eig(target) => CustomCallKind::NonsymmetricEig,
        target if LIBRARY_PREFIXES.iter().any(|prefix| target.starts_with(prefix)) => CustomCallKind::UnknownLibrary,
        target if Foreign::of(target).is_some() => CustomCallKind::UnknownLibrary,
        _ => CustomCallKind::User,
    })
}

impl CustomCallSpec {
    /// The call that gives a run's seed.
    pub fn seed() -> Self {
        Self {
            target: SEED_TARGET.into(),
            api: CustomCallApi::Original,
            config: Vec::new(),
            has_side_effect: false,
            callees: Vec::new(),
        }
    }
}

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

    fn kind(target: &str, config: &str) -> Result<CustomCallKind, String> {
        classify(&CustomCallSpec { target: target.into(), config: config.into(), ..CustomCallSpec::seed() })
    }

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

    #[test]
    fn tells_calls_apart() {
        assert_eq!(kind("ApproxTopK", "{reduction_dim = 1 : i64}"), Ok(CustomCallKind::ApproxTopK { dim: 1 }));
        assert_eq!(kind("ApproxTopK", "{}"), Err("backend_config has no reduction_dim".into()));
        assert_eq!(kind("xla_ffi_python_cpu_callback", ""), Ok(CustomCallKind::PythonCallback));
        assert_eq!(kind("__cudnn$convForward", ""), Ok(CustomCallKind::UnknownLibrary));
        assert_eq!(kind("my_kernel", "any bytes"), Ok(CustomCallKind::User));
    }
}
