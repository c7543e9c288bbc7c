//! Running compiled models.

use super::host::{Host, HostCallbacks, NoHost};
use super::{Array, Artifact, Error, ExecuteOptions, Result, Shape};
use crate::runtime::{self, Callbacks, DeviceArray, HostIo};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// A model that is loaded on its devices: the CPU, GPUs, or the CUDA emulator. Threads may share it.
///
/// With ranges, a call takes its sizes from the shapes of its arguments, and its results have their real shapes.
///
/// ```
/// # #[cfg(feature = "compiler")] {
/// use xla_aot::{Array, Builder, CompileOptions, ElementType::F32, Executable, Shape};
///
/// let b = Builder::new("double");
/// let x = b.parameter("x", &Shape::array(F32, &[2]));
/// b.donate(0);
/// let artifact = b.build(x + x)?.compile(&CompileOptions::cpu())?;
/// let executable = Executable::load(&artifact, &Default::default())?;
///
/// // The array stays on the device, and each call updates it in place.
/// let mut x = executable.upload(0, &Array::new(&[2], &[1.0f32, 3.0])?)?;
/// for _ in 0..4 {
///     x = executable.execute(&[&x], &Default::default())?.results.remove(0);
/// }
/// assert_eq!(x.download()?.to_vec::<f32>()?, [16.0, 48.0]);
/// # }
/// # Ok::<(), xla_aot::Error>(())
/// ```
pub struct Executable {
    loaded: runtime::Executable,
    callbacks: Arc<dyn Callbacks>,
}

/// An array on a model's devices. Any model on the same devices can take it, if it has a parameter of that shape.
///
/// Each GPU keeps up to 256 MiB of dropped buffers, to use for later ones of any model.
pub struct Buffer(DeviceArray);

/// What [`Executable::execute`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Execution {
    /// One buffer for each result, with tuples flattened. There are none if the status is a failure.
    pub results: Vec<Buffer>,
    /// How the model ended, if [`ExecuteOptions::fill_status`] asks.
    pub status: Option<Result<()>>,
}

impl Executable {
    /// Loads the artifact's code into this process, so it must be trusted as any library is.
    pub fn load(artifact: &Artifact, options: &LoadOptions) -> Result<Self> {
        let loaded =
            runtime::Executable::load(&artifact.whole, &options.options).map_err(Error::of)?.entry(artifact.entry);
        Ok(Self { loaded, callbacks: options.callbacks.clone() })
    }

    /// Another entry of the artifact. They share the loaded code, the weights and the scratch.
    pub fn entry(&self, name: &str) -> Result<Self> {
        let position = self.loaded.manifest().find_entry(Some(name)).map_err(Error::of)?;
        Ok(Self { loaded: self.loaded.entry(position), callbacks: self.callbacks.clone() })
    }

    fn host(&self) -> HostIo {
        HostIo::served_by(self.callbacks.clone())
    }

    /// Uploads the arguments, executes the model with the default options, and downloads the results.
    pub fn run(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.0.clone()).collect();
        Ok(self.loaded.run(&arguments, &mut self.host()).map_err(Error::of)?.into_iter().map(Array).collect())
    }

    /// Copies an array to the devices, sharded as that parameter is.
    pub fn upload(&self, parameter: usize, array: &Array) -> Result<Buffer> {
        Ok(Buffer(self.loaded.upload(parameter, std::slice::from_ref(&array.0)).map_err(Error::of)?.remove(0)))
    }

    /// Runs the model to its end.
    ///
    /// Each [`execution_stream_id`](ExecuteOptions::execution_stream_id) keeps its scratch until the model is dropped.
    /// Executions with different ids overlap only on a model for one CPU device.
    ///
    /// An argument that a result may overwrite is donated, unless it is among the options'
    /// [`non_donatable_input_indices`](ExecuteOptions::non_donatable_input_indices): the result takes over its memory,
    /// and the buffer cannot be used again. One that is given twice is kept. If the arguments or the options are refused, nothing is donated.
    pub fn execute(&self, arguments: &[&Buffer], options: &ExecuteOptions) -> Result<Execution> {
        let arguments: Vec<_> = arguments.iter().map(|argument| &argument.0).collect();
        let runtime::Execution { results, status, time: _ } =
            self.loaded.execute(&arguments, options, &mut self.host()).map_err(Error::of)?;
        Ok(Execution {
            results: results.into_iter().map(Buffer).collect(),
            status: status.map(|status| status.map_err(Error::of)),
        })
    }
}

impl Buffer {
    /// Its shape, with bounds for any dynamic sizes.
    pub fn shape(&self) -> Shape {
        Shape::of(&self.0.sharding.global)
    }

    /// Copies it to the host.
    pub fn download(&self) -> Result<Array> {
        self.0.download().map(Array).map_err(Error::of)
    }

    /// Whether an execution has taken its memory.
    pub fn is_donated(&self) -> bool {
        self.0.is_donated()
    }
}

impl ExecuteOptions {
    /// Reads a binary `xla.ifrt.ExecuteOptionsProto`.
    pub fn from_proto(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map_err(Error::of)
    }
}

/// Where and how to load a model. The methods mean what the options of `xla-aot run` do.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    options: runtime::LoadOptions,
    callbacks: Arc<dyn Callbacks>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { options: Default::default(), callbacks: Arc::new(HostCallbacks(NoHost)) }
    }
}

impl LoadOptions {
    /// CUDA: executes the PTX of the artifact's oldest architecture on the CPU.
    pub fn emulate(mut self) -> Self {
        self.options.emulate = true;
        self
    }

    /// CUDA: which of the visible GPUs runs a model for one device. By default it is the first.
    pub fn gpu(mut self, number: usize) -> Self {
        self.options.gpu = number;
        self
    }

    /// CPU: how many threads each device uses. By default, 0, it takes its share of the CPUs that the process may use.
    pub fn threads(mut self, count: usize) -> Self {
        self.options.threads = NonZeroUsize::new(count);
        self
    }

    /// CPU: adds a shared library in which the module's own custom calls are looked up. It must be trusted too.
    pub fn custom_call_library(mut self, path: impl AsRef<Path>) -> Self {
        self.options.custom_call_libraries.push(path.as_ref().into());
        self
    }

    /// How long a device waits for the others in a collective. By default it is a minute.
    pub fn collective_timeout(mut self, timeout: Duration) -> Self {
        self.options.collectives.timeout = timeout;
        self
    }

    /// What serves the module's infeed, outfeed and host channels.
    pub fn host(mut self, host: impl Host + 'static) -> Self {
        self.callbacks = Arc::new(HostCallbacks(host));
        self
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").finish_non_exhaustive()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("shape", &self.shape()).field("is_donated", &self.is_donated()).finish()
    }
}
