//! The caller's side of a running module's transfers and Python callbacks.

use super::{Array, Shape};
use crate::array::{self, ArrayShape};
use crate::artifact;
use crate::error::catch_panic;
use crate::runtime::Callbacks;
use anyhow::anyhow;
use std::fmt;

/// Serves infeed, outfeed, `send` and `recv` with the host, and Python callbacks, while a model runs.
///
/// Arrays are row-major, whatever layouts the module names, and a tuple passes as its arrays, depth first. An error
/// or a panic ends the execution. The methods must not execute the same model.
///
/// ```
/// use xla_aot::{Array, Host, HostError, LoadOptions, Port};
///
/// struct Printer;
///
/// impl Host for Printer {
///     fn send(&self, port: Port, array: Array) -> Result<(), HostError> {
///         println!("device {}: {array}", port.device);
///         Ok(())
///     }
/// }
///
/// let options = LoadOptions::default().host(Printer);
/// ```
pub trait Host: Send + Sync {
    /// Gives the module an array of that shape.
    fn receive(&self, port: Port, shape: &Shape) -> Result<Array, HostError> {
        Err(format!("no `Host` gives device {} its {shape}; set one with `LoadOptions::host`", port.device).into())
    }

    /// Takes an array from the module.
    fn send(&self, port: Port, array: Array) -> Result<(), HostError> {
        Err(format!(
            "no `Host` takes the {} that device {} sends; set one with `LoadOptions::host`",
            array.shape(),
            port.device
        )
        .into())
    }

    /// Stands in for a Python callback, and gives an array for each of [`Callback::results`].
    ///
    /// `None` says that it does not serve this one. Then a `jax.debug.print` is skipped, and any other callback ends
    /// the execution with an error that names its line.
    fn callback(&self, callback: &Callback<'_>, operands: &[Array]) -> Result<Option<Vec<Array>>, HostError> {
        let _ = (callback, operands);
        Ok(None)
    }
}

/// A Python callback that a running model has reached. It displays as, for example, `the io_callback at train.py:12`.
#[derive(Clone, Copy, Debug)]
pub struct Callback<'a> {
    device: usize,
    callback: &'a artifact::Callback,
    results: &'a [ArrayShape],
}

impl Callback<'_> {
    /// The device that has reached it, as in [`Port::device`].
    pub fn device(&self) -> usize {
        self.device
    }

    /// JAX's number for the Python function, which the manifest lists.
    pub fn index(&self) -> u64 {
        self.callback.index
    }

    /// `"pure_callback"`, `"io_callback"`, `"debug_callback"` or `"debug_print"`, or `"callback"` if the module does not say.
    pub fn kind(&self) -> &'static str {
        self.callback.kind.name()
    }

    /// The name of the Python file and the line in it, if the module has debug information.
    pub fn source_line(&self) -> Option<(&str, u32)> {
        self.callback.location.as_ref().map(|location| (location.file.as_str(), location.line))
    }

    /// The shapes of the arrays that it must give, at their real sizes.
    pub fn results(&self) -> Vec<Shape> {
        self.results.iter().map(Shape::of).collect()
    }
}

impl fmt::Display for Callback<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.callback.fmt(f)
    }
}

/// Any error of a [`Host`].
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// Where a transfer with the [`Host`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// `replica * partitions + partition`. Each device makes its own transfers, on its own thread.
    pub device: usize,
    /// The `channel_id` of a `send` or `recv`, or `None` for the infeed and the outfeed.
    pub channel: Option<i64>,
}

pub(super) struct NoHost;

impl Host for NoHost {}

pub(super) struct HostCallbacks<H>(pub H);

/// Compiled code is on the stack, and cannot be unwound.
fn call<T>(callback: impl FnOnce() -> Result<T, HostError>) -> anyhow::Result<T> {
    catch_panic(callback).map_err(|message| anyhow!("the host panicked: {message}"))?.map_err(|error| anyhow!(error))
}

impl<H: Host> Callbacks for HostCallbacks<H> {
    fn receive(&self, device: usize, channel: Option<i64>, shape: &ArrayShape) -> anyhow::Result<array::Array> {
        call(|| Ok(self.0.receive(Port { device, channel }, &Shape::of(shape))?.0))
    }

    fn send(&self, device: usize, channel: Option<i64>, array: array::Array) -> anyhow::Result<()> {
        call(|| self.0.send(Port { device, channel }, Array(array)))
    }

    fn call_back(
        &self,
        device: usize,
        callback: &artifact::Callback,
        operands: &[array::Array],
        results: &[ArrayShape],
    ) -> anyhow::Result<Option<Vec<array::Array>>> {
        let operands = Vec::from_iter(operands.iter().cloned().map(Array));
        let given = call(|| self.0.callback(&Callback { device, callback, results }, &operands))?;
        Ok(given.map(|arrays| arrays.into_iter().map(|array| array.0).collect()))
    }
}

impl<H> fmt::Debug for HostCallbacks<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<H>())
    }
}
