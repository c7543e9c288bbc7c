//! The options of one execution.

mod proto;

use super::host_io::HostIo;
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};

/// The options of one execution. They are those of IFRT's `ExecuteOptions`.
///
/// ```
/// use xla_aot::{CustomOption, ExecuteOptions};
///
/// let mut options = ExecuteOptions::default();
/// options.non_donatable_input_indices.insert(0);
/// options.custom_options.insert("seed".into(), CustomOption::Int(7));
/// assert_eq!(ExecuteOptions::from_proto(&options.to_proto())?, options);
/// # Ok::<(), xla_aot::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecuteOptions {
    /// Names a launch on several devices. Those that meet in a collective must have the same.
    pub launch_id: i32,
    /// The parameters whose buffers are kept, although a result may overwrite them.
    pub non_donatable_input_indices: BTreeSet<usize>,
    /// Whether a failure of the running model goes to the execution's status, and is not an error of the call.
    pub fill_status: bool,
    /// `seed` is an integer, the seed of `rng`. Other keys are for other runtimes, and are only carried.
    pub custom_options: BTreeMap<String, CustomOption>,
    /// Executions with the same id run one after another, and share their scratch memory. Others may overlap.
    pub execution_stream_id: i64,
}

/// A value among [`ExecuteOptions::custom_options`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum CustomOption {
    /// Any bytes.
    String(Vec<u8>),
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// Several integers.
    Ints(Vec<i64>),
    /// A floating-point number.
    Float(f32),
}

impl ExecuteOptions {
    pub(crate) const SEED: &str = "seed";

    pub(crate) fn seed(&self) -> Result<Option<u64>> {
        match self.custom_options.get(Self::SEED) {
            None => Ok(None),
            Some(&CustomOption::Int(seed)) => Ok(Some(seed as u64)),
            Some(other) => bail!("the custom option seed must be an integer, but is {other:?}"),
        }
    }

    pub(crate) fn set_seed(&mut self, seed: u64) {
        self.custom_options.insert(Self::SEED.into(), CustomOption::Int(seed as i64));
    }

    pub(crate) fn apply_to(&self, host: &mut HostIo) -> Result<()> {
        (host.launch_id, host.seed) = (self.launch_id, self.seed()?.unwrap_or(host.seed));
        Ok(())
    }

    pub(crate) fn check(&self, parameters: usize) -> Result<()> {
        if let Some(index) = self.non_donatable_input_indices.range(parameters..).next() {
            bail!("parameter {index} is not to be donated, but the number of parameters is {parameters}");
        }
        self.seed().map(drop)
    }
}
