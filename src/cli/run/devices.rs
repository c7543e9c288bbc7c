//! Where the devices of a model come from: threads of this process, or the processes of an MPI launcher.

use crate::array::Access;
use crate::error::MachineLacks;
use crate::options::{Environment, Target};
use crate::runtime::collectives::{CollectiveOptions, World};
use anyhow::{Context, Result, ensure};
use std::sync::Arc;
use std::time::Duration;

/// How many processes there are, from Open MPI, from MPICH and its kin, and from Slurm.
const LAUNCHER_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Several devices")]
pub struct DeviceArguments {
    /// How long a device waits for the others in a collective [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    collective_timeout: Option<Duration>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).context("expected a positive number of seconds")
}

fn count(environment: &Environment, variable: &str) -> Result<Option<usize>> {
    let parse = |text: &str| text.parse().ok().with_context(|| format!("{variable} must be a number, but is {text:?}"));
    environment.text(variable)?.map(parse).transpose()
}

/// How many processes a launcher started.
fn launched(environment: &Environment) -> Result<Option<usize>> {
    LAUNCHER_VARIABLES.iter().find_map(|variable| count(environment, variable).transpose()).transpose()
}

/// One of several processes maps its arrays, and so reads only its shards. A bad variable is reported if it matters.
pub fn access(environment: &Environment) -> Access {
    if matches!(launched(environment), Ok(Some(2..))) { Access::Map } else { Access::Read }
}

impl DeviceArguments {
    /// Joins the other processes, if a launcher started several. A model for one device has nothing to do with them.
    pub fn resolve(&self, devices: usize, target: Target, environment: &Environment) -> Result<CollectiveOptions> {
        let mut options = CollectiveOptions::default();
        options.timeout = self.collective_timeout.unwrap_or(options.timeout);
        if devices == 1 {
            return Ok(options);
        }
        if let Some(processes @ 2..) = launched(environment)? {
            ensure!(
                processes == devices,
                "the model is for {devices} devices, but {processes} processes were launched"
            );
            options.world = Some(Arc::new(World::join(options.timeout)?));
            return Ok(options);
        }
        let variable = if target == Target::Cuda { "GPU_NUM_DEVICES" } else { "CPU_NUM_DEVICES" };
        let offered = count(environment, variable)?.unwrap_or(devices);
        ensure!(
            offered >= devices,
            MachineLacks(format!("the model is for {devices} devices, but {variable} is {offered}"))
        );
        Ok(options)
    }
}
