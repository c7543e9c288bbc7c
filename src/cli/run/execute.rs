//! How `run` executes a model: IFRT's options, and how often.

use crate::runtime::{CustomOption, ExecuteOptions};
use anyhow::{Context, Result};
use std::num::NonZeroU64;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of each execution")]
pub struct ExecuteArguments {
    /// Execute N times, and give each result that aliases a parameter to the next execution as that parameter
    ///
    /// The seed grows by one each time.
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZeroU64,

    /// A binary ExecuteOptionsProto of IFRT, to which the options below add
    #[arg(long, value_name = "FILE")]
    execute_options: Option<PathBuf>,

    /// Names this launch; processes that meet in a collective must have the same [default: 0]
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    launch_id: Option<i32>,

    /// Parameters that are not updated in place, although results alias them
    #[arg(long, value_name = "INDEX", value_delimiter = ',')]
    non_donatable_input_indices: Vec<usize>,

    /// Print how the model ended, as `status: ok` or `status: ` and the error
    #[arg(long)]
    fill_status: bool,

    /// A custom option. The one that is known is the integer `seed`, which --seed sets too
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_custom)]
    custom_option: Vec<(String, CustomOption)>,

    /// The seed of the module's rng instructions [default: 0]
    #[arg(long)]
    seed: Option<u64>,

    /// The stream of the executions, which follow each other on any [default: 0]
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    execution_stream_id: Option<i64>,
}

fn parse_custom(text: &str) -> Result<(String, CustomOption)> {
    let (key, value) = text.split_once('=').context("expected a key, `=` and a value")?;
    Ok((key.into(), value.parse().map_or_else(|_| CustomOption::String(value.into()), CustomOption::Int)))
}

impl ExecuteArguments {
    pub fn resolve(&self, parameters: usize) -> Result<ExecuteOptions> {
        let read = |path: &PathBuf| {
            let options = crate::files::read(path).map_err(Into::into).and_then(|bytes| ExecuteOptions::decode(&bytes));
            options.with_context(|| format!("cannot read {}", path.display()))
        };
        let mut options = self.execute_options.as_ref().map(read).transpose()?.unwrap_or_default();
        options.launch_id = self.launch_id.unwrap_or(options.launch_id);
        options.non_donatable_input_indices.extend(&self.non_donatable_input_indices);
        options.fill_status |= self.fill_status;
        options.execution_stream_id = self.execution_stream_id.unwrap_or(options.execution_stream_id);
        options.custom_options.extend(self.custom_option.iter().cloned());
        self.seed.into_iter().for_each(|seed| options.set_seed(seed));
        for key in options.custom_options.keys().filter(|&key| key != ExecuteOptions::SEED) {
            log::warn!("the custom option {key:?} means nothing here");
        }
        options.check(parameters).map(|()| options)
    }
}
