//! A host program's calls of cuBLASLt. Each is planned when the artifact is loaded.

use crate::array::ElementType;
use crate::artifact::{Compute, Gemm, Matmul, Matrix};
use crate::error::MachineLacks;
use crate::runtime::device::gpu::launch_lock;
use crate::runtime::device::gpu::status::warn_of;
use anyhow::{Context, Result, bail};
use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cudaDataType};
use cudarc::driver::sys::CUstream;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr;

/// What NVIDIA recommends for Hopper and later.
pub const WORKSPACE_BYTES: u64 = 32 << 20;
/// What cuBLASLt asks of its workspace.
pub const WORKSPACE_ALIGNMENT: u64 = 256;

/// One of the library's objects, and the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        let _shared = launch_lock::shared();
        // SAFETY: this is the object's only owner.
        warn_of(unsafe { self.1(self.0) }.context("cannot destroy an object of cuBLASLt"));
    }
}

struct Plan {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of A, B and D.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

/// Belongs to the context that was current when it was made, which must be current whenever it is used or dropped.
pub struct Cublas {
    plans: FxHashMap<(Gemm, [u32; 3]), Plan>,
    handle: Owned<sys::cublasLtHandle_t>,
}

impl Cublas {
    /// `calls` must have passed [`super::check::program`].
    pub fn load(calls: &[&Matmul]) -> Result<Self> {
        // SAFETY: this only loads the library. Without it, every other function of cudarc for it panics.
        if !unsafe { sys::is_culib_present() } {
            bail!(MachineLacks(
                "the artifact needs libcublasLt.so.13 or .12, and neither can be loaded; install cuBLAS and put it on \
                 LD_LIBRARY_PATH, or compile with --xla_gpu_enable_triton_gemm=true --xla_gpu_cublas_fallback=false"
                    .into()
            ));
        }
        let handle = Owned(lt::create_handle().context("cannot start cuBLASLt")?, lt::destroy_handle);
        let mut cublas = Self { plans: FxHashMap::default(), handle };
        for call in calls {
            if let Entry::Vacant(entry) = cublas.plans.entry((call.gemm, call.alignments())) {
                let plan = Plan::new(cublas.handle.0, &call.gemm, call.alignments());
                entry.insert(plan.with_context(|| format!("cuBLASLt cannot plan {}", describe(&call.gemm)))?);
            }
        }
        Ok(cublas)
    }

    /// # Safety
    /// `call` was among those loaded, and its matrices lie at these addresses. The workspace is aligned to 256.
    pub unsafe fn multiply(&self, call: &Matmul, addresses: [u64; 3], workspace: u64, stream: CUstream) -> Result<()> {
        let Plan { operation, layouts: [a_layout, b_layout, d_layout], algorithm } =
            &self.plans[&(call.gemm, call.alignments())];
        let (one, zero): (*const c_void, *const c_void) = match call.gemm.compute {
            Compute::F32 | Compute::Tf32 => (untyped(&1_f32), untyped(&0_f32)),
            Compute::F64 => (untyped(&1_f64), untyped(&0_f64)),
            Compute::S32 => (untyped(&1_i32), untyped(&0_i32)),
        };
        let [a, b, d] = addresses.map(on_device);
        // SAFETY: the caller's promise. D stands for C too, which is not read, since beta is zero.
        unsafe {
            lt::matmul(
                self.handle.0,
                operation.0,
                one,
                zero,
                a,
                a_layout.0,
                b,
                b_layout.0,
                d,
                d_layout.0,
                d,
                d_layout.0,
                algorithm,
                on_device(workspace),
                WORKSPACE_BYTES as usize,
                stream.cast(),
            )
        }
        .with_context(|| format!("cuBLASLt cannot compute {}", describe(&call.gemm)))
    }
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, gemm: &Gemm, alignments: [u32; 3]) -> Result<Self, CublasError> {
        let (compute, scale) = compute_types(gemm.compute);
        let operation = Owned(lt::create_matmul_desc(compute, scale)?, lt::destroy_matmul_desc);
        // CUBLAS_OP_N is 0 and CUBLAS_OP_T is 1.
        for (attribute, matrix) in [(CUBLASLT_MATMUL_DESC_TRANSA, gemm.a), (CUBLASLT_MATMUL_DESC_TRANSB, gemm.b)] {
            operation.set(lt::set_matmul_desc_attribute, attribute, i32::from(matrix.transposed))?;
        }
        let [a, b, d] = gemm.matrices().map(|(matrix, sizes)| layout(&matrix, sizes, gemm.batches));
        let (a, b, d) = (a?, b?, d?);

        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        preference.set(lt::set_matmul_pref_attribute, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES)?;
        // The other schemes round partial sums to the result's type.
        let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        for (attribute, value) in [
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]),
        ] {
            preference.set(lt::set_matmul_pref_attribute, attribute, value)?;
        }
        // SAFETY: all these objects are alive.
        let best = unsafe { lt::get_matmul_algo_heuristic(handle, operation.0, a.0, b.0, d.0, d.0, preference.0) }?;
        Ok(Self { operation, layouts: [a, b, d], algorithm: best.algo })
    }
}

fn layout(
    matrix: &Matrix,
    [rows, columns]: [i64; 2],
    batches: i32,
) -> Result<Owned<sys::cublasLtMatrixLayout_t>, CublasError> {
    let layout = lt::create_matrix_layout(data_type(matrix.ty), rows as u64, columns as u64, matrix.leading)?;
    let layout = Owned(layout, lt::destroy_matrix_layout);
    layout.set(lt::set_matrix_layout_attribute, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches)?;
    layout.set(lt::set_matrix_layout_attribute, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride)?;
    Ok(layout)
}

type Setter<T, A> = unsafe fn(T, A, *const c_void, usize) -> Result<(), CublasError>;

impl<T: Copy> Owned<T> {
    /// The library refuses a value that is not of the attribute's size.
    fn set<A, V>(&self, setter: Setter<T, A>, attribute: A, value: V) -> Result<(), CublasError> {
        // SAFETY: the object is alive, and the library copies the value.
        unsafe { setter(self.0, attribute, untyped(&value), size_of::<V>()) }
    }
}

fn untyped<V>(value: &V) -> *const c_void {
    ptr::from_ref(value).cast()
}

fn on_device(address: u64) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}

/// The library's names for how it is to sum, and for the type of alpha and beta.
pub fn compute_types(compute: Compute) -> (cublasComputeType_t, cudaDataType) {
    let (compute, scale) = match compute {
        Compute::F32 => (cublasComputeType_t::CUBLAS_COMPUTE_32F, ElementType::F32),
        Compute::Tf32 => (cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32, ElementType::F32),
        Compute::F64 => (cublasComputeType_t::CUBLAS_COMPUTE_64F, ElementType::F64),
        Compute::S32 => (cublasComputeType_t::CUBLAS_COMPUTE_32I, ElementType::S32),
    };
    (compute, data_type(scale))
}

pub fn data_type(ty: ElementType) -> cudaDataType {
    match ty {
        ElementType::F16 => cudaDataType::CUDA_R_16F,
        ElementType::Bf16 => cudaDataType::CUDA_R_16BF,
        ElementType::F32 => cudaDataType::CUDA_R_32F,
        ElementType::F64 => cudaDataType::CUDA_R_64F,
        ElementType::S8 => cudaDataType::CUDA_R_8I,
        ElementType::S32 => cudaDataType::CUDA_R_32I,
        _ => unreachable!("the check refuses {ty}"),
    }
}

pub fn describe(Gemm { batches, m, n, k, a, .. }: &Gemm) -> String {
    format!("a product of {} with m={m}, n={n} and k={k}, in a batch of {batches}", a.ty)
}
