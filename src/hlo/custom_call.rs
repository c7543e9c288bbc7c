//! What a `custom-call` means, read from its target and its `backend_config`.

mod foreign;
mod interface;
mod shapes;

pub use foreign::Foreign;
pub use interface::Interface;

use super::backend_config::Config;
use super::linalg::LinalgCall;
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
    /// A matrix in compressed sparse rows times a dense matrix or vector. It takes the values, where each row starts among
    /// them and where the last ends, each value's column, and the dense array.
    SparseProduct,
    /// Gives a dynamic array padded to its bounds, then the size of each dimension.
    PadToStatic,
    /// The inverse of `PadToStatic`, with the array and the sizes as operands.
    SliceToDynamic,
    Seed,
    /// Its operands and result are yet to be checked, by [`LinalgCall::check`].
    Linalg(LinalgCall),
    PythonCallback,
    /// A kernel of XLA's, or of a library under it, that we have no counterpart of.
    UnknownLibrary,
    /// A C function that the user links in, which may be a handler of XLA's FFI.
    User,
}

const LIBRARY_PREFIXES: &[&str] = &[
    "__cublas",
    "__gpu$",
    "__onednn",
    "__xla",
    "cu_cholesky_update",
    "cu_threefry2x32_ffi",
    "cu_tridiagonal_solve",
    "cuhybrid_",
    "cusolver_",
    "cusparse_",
    "dce_sink",
    "hipsolver_",
    "lapack_",
    "oneapisolver_",
    "oneapisparse_",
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
        "cpu_lgamma_ffi" | "cu_lgamma_ffi" => CustomCallKind::Lgamma,
        "cpu_digamma_ffi" | "cu_digamma_ffi" => CustomCallKind::Digamma,
        "cpu_csr_sparse_dense_ffi" => CustomCallKind::SparseProduct,
        "PadToStatic" => CustomCallKind::PadToStatic,
        "SliceToDynamic" => CustomCallKind::SliceToDynamic,
        SEED_TARGET => CustomCallKind::Seed,
        target if target.starts_with("xla_") && target.contains("python") && target.contains("_callback") => {
            CustomCallKind::PythonCallback
        }
        target if LIBRARY_PREFIXES.iter().any(|prefix| target.starts_with(prefix)) => CustomCallKind::UnknownLibrary,
        target if Foreign::of(target).is_some() => CustomCallKind::UnknownLibrary,
        _ => CustomCallKind::User,
    })
}

pub fn is_c_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl CustomCallSpec {
    /// Whether it may be a function that reads memory in the layouts that the module names. A callback is given
    /// row-major arrays, and the calls that we know through XLA's FFI are computed from their meaning.
    pub fn sees_layouts(&self) -> bool {
        match classify(self) {
            Ok(CustomCallKind::PythonCallback) => false,
            // `--custom-call-symbol` can make any of these the user's.
            Ok(CustomCallKind::User | CustomCallKind::UnknownLibrary) => true,
            _ => self.api != CustomCallApi::TypedFfi,
        }
    }

    /// The call that gives a run's seed.
    pub fn seed() -> Self {
        Self {
            target: SEED_TARGET.into(),
            api: CustomCallApi::Original,
            config: Vec::new(),
            has_side_effect: false,
            callees: Vec::new(),
            aliases: Vec::new(),
            shape_operands: 0,
            interface: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(target: &str, config: &str) -> Result<CustomCallKind, String> {
        classify(&CustomCallSpec { target: target.into(), config: config.into(), ..CustomCallSpec::seed() })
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
