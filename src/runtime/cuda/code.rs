//! Chooses which of an artifact's files a GPU gets, and loads them.

use crate::artifact::{Architecture, Artifact, CudaBuild, CudaKernel, CudaManifest};
use crate::error::MachineLacks;
use crate::runtime::device::gpu::status::{Status, describe, warn_of};
use crate::runtime::device::gpu::{Context, launch_lock};
use anyhow::{Context as _, Result, bail};
use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::CString;
use std::sync::Arc;

/// The newest code that a GPU runs: cubins, PTX or both.
pub struct Code<'a> {
    pub build: &'a CudaBuild,
    artifact: &'a Artifact,
    architecture: Architecture,
    has_cubins: bool,
    ptx: Option<String>,
    /// For messages.
    gpu: String,
}

/// Code that the driver has loaded: a module for each part, or one for all of them.
pub struct Modules {
    loaded: Vec<sys::CUmodule>,
    context: Arc<Context>,
}

impl<'a> Code<'a> {
    pub fn choose(artifact: &'a Artifact, manifest: &'a CudaManifest, context: &Context) -> Result<Self> {
        let (name, capability, gpu) = (&artifact.manifest.name, context.capability()?, context.name()?);
        if let Some((architecture, build)) = manifest.code_for(capability) {
            let has_cubins = architecture.cubin_runs_on(capability)
                && artifact.files.contains_key(&architecture.cubin_file(name, 0));
            let ptx = Some(architecture.ptx_file(name)).filter(|file| artifact.files.contains_key(file));
            if has_cubins || ptx.is_some() {
                let gpu = format!("{gpu} (sm_{capability})");
                return Ok(Self { build, artifact, architecture, has_cubins, ptx, gpu });
            }
        }
        bail!(MachineLacks(format!(
            "the kernels are compiled for {}, which {gpu} cannot run; compile with --arch=sm_{capability}",
            Vec::from_iter(manifest.architectures().into_iter().map(String::from)).join(", ")
        )))
    }

    /// The cubins if the driver takes them, and otherwise the PTX.
    pub fn load(&self, context: &Arc<Context>) -> Result<Modules> {
        if self.has_cubins {
            let files = self.build.cubin_files(&self.artifact.manifest.name, self.architecture);
            match self.load_files(files, context)? {
                Ok(modules) => return Ok(modules),
                // As a driver answers that is older than the ptxas.
                Err((
                    file,
                    error @ DriverError(CUresult::CUDA_ERROR_INVALID_IMAGE | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU),
                )) if self.ptx.is_some() => {
                    log::warn!("the driver refuses {file}: {}; compiling the PTX instead", describe(error))
                }
                Err((file, error)) => return Err(error).to(format_args!("load {file}")),
            }
        }
        self.load_files(self.ptx.clone(), context)?.or_else(|(file, error)| Err(error).to(format_args!("load {file}")))
    }

    /// The inner error is the first file that the driver refuses, with its status.
    fn load_files(
        &self,
        files: impl IntoIterator<Item = String>,
        context: &Arc<Context>,
    ) -> Result<Result<Modules, (String, DriverError)>> {
        context.enter()?;
        let mut modules = Modules { loaded: Vec::new(), context: context.clone() };
        for file in files {
            log::info!("loading {file} on {}", self.gpu);
            // PTX must end in a zero; a cubin knows its own length.
            let image = [self.artifact.file(&file)?, &[0]].concat();
            // SAFETY: the image is a whole file, by its checksum, and the driver copies what it keeps.
            match unsafe { cu::module::load_data(image.as_ptr().cast()) } {
                Ok(module) => modules.loaded.push(module),
                Err(error) => return Ok(Err((file, error))),
            }
        }
        Ok(Ok(modules))
    }
}

impl Modules {
    /// One of the build's kernels, ready to launch for as long as `self` lives.
    pub fn function(&self, kernel: &CudaKernel) -> Result<sys::CUfunction> {
        let module = if let [only] = self.loaded[..] { only } else { self.loaded[kernel.part] };
        let symbol = CString::new(kernel.symbol.as_str()).context("a kernel's symbol is damaged")?;
        // SAFETY: the module is loaded.
        let function =
            unsafe { cu::module::get_function(module, symbol) }.to(format_args!("find kernel {}", kernel.symbol))?;
        // Unless it asks, a kernel may have only 48 KB.
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is one of the loaded module's.
        unsafe { cu::function::set_function_attribute(function, limit, kernel.shared_bytes as i32) }
            .to(format_args!("give kernel {} its shared memory", kernel.symbol))?;
        Ok(function)
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        let _shared = launch_lock::shared();
        for &module in &self.loaded {
            // SAFETY: the module is loaded, and its functions go with `self`.
            let unload = |()| unsafe { cu::module::unload(module) }.to("unload the kernels");
            warn_of(self.context.enter().and_then(unload));
        }
    }
}
