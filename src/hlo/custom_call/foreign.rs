//! The custom calls that only another compiler or a GPU library can carry out, which must not pass for the user's own.

/// A family of such calls.
pub struct Foreign {
    /// A name that ends in `*` is a prefix.
    targets: &'static [&'static str],
    /// What one of them is.
    pub what: &'static str,
    pub help: &'static str,
}

const WITHOUT_KERNELS: &str = "export the model with ordinary operations in its place; for Pallas, pass interpret=True";
const FOR_OUR_TARGETS: &str = "export the model for the CPU or for CUDA";

const FAMILIES: &[Foreign] = &[
    Foreign { targets: &["tpu_custom_call"], what: "a Pallas or Mosaic kernel for a TPU", help: WITHOUT_KERNELS },
    Foreign {
        targets: &[
            "PartialReduce",
            "ResizeBilinear",
            "ResizeBilinearGrad",
            "ResizeNearest",
            "ResizeNearestGrad",
            "SparseDenseMatmul*",
            "X64Combine",
            "X64SplitHigh",
            "X64SplitLow",
        ],
        what: "an operation of the TPU's compiler",
        help: FOR_OUR_TARGETS,
    },
    Foreign {
        targets: &["__gpu$xla.gpu.triton", "__triton*", "triton_kernel_call*"],
        what: "a Triton kernel",
        help: WITHOUT_KERNELS,
    },
    Foreign { targets: &["mosaic_gpu*"], what: "a Mosaic GPU kernel", help: WITHOUT_KERNELS },
    Foreign {
        targets: &["__cudnn*", "cudnn_rnn*"],
        what: "a library kernel of cuDNN",
        help: "compile the module as it was before optimisation, and export attention with implementation=\"xla\"",
    },
    Foreign {
        targets: &[
            "hip_cholesky_update*",
            "hip_digamma_ffi",
            "hip_lgamma_ffi",
            "hip_lu_pivots_to_permutation",
            "hip_threefry2x32*",
            "hipblas_*",
            "hipdnn_rnn*",
            "hipsparse_*",
        ],
        what: "a library kernel for an AMD GPU",
        help: FOR_OUR_TARGETS,
    },
    Foreign {
        targets: &[
            "blas_ctrsm",
            "blas_dtrsm",
            "blas_strsm",
            "blas_ztrsm",
            "cu_threefry2x32",
            "cublas_geqrf_batched",
            "cublas_getrf_batched",
            "ducc_fft",
            "dynamic_ducc_fft",
        ],
        what: "a library kernel of an older jaxlib",
        help: "export the model with a recent JAX",
    },
];

impl Foreign {
    pub fn of(target: &str) -> Option<&'static Self> {
        let matches = |name: &&str| name.strip_suffix('*').map_or(target == *name, |prefix| target.starts_with(prefix));
        FAMILIES.iter().find(|family| family.targets.iter().any(matches))
    }
}
