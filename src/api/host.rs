//! The caller's side of a running module's transfers.

use super::{Array, Shape};
use crate::array::{self, ArrayShape};
use crate::error::catch_panic;
use crate::runtime::Callbacks;
use anyhow::anyhow;
use std::fmt;

/// Serves infeed, outfeed, and `send` and `recv` with the host, while a model runs.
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
}

impl<H> fmt::Debug for HostCallbacks<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<H>())
    }
}
