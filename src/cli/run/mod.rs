//! `xla-aot run`.

mod arrays;
mod bench;
mod calls;
mod devices;
mod execute;
mod expect;
mod model;
mod profile;
mod runner;
mod sizes;
mod transfers;

use crate::array::{Abbreviated, write_results};
use crate::artifact::{Input, Output, Signature};
use crate::files;
use crate::options::Environment;
use anyhow::{Context, Result, ensure};
use model::{Measure, Outcome};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  xla-aot run model.aot --input weights.safetensors --input x.npy --output results.npz
  xla-aot run model.hlo --interpret --input 'f32[2] {1, 2}'
  xla-aot run model.hlo --target cuda --emulate --input in.npz --expect out.npz
  xla-aot run train_step.aot --input state.npz --repeat 100 --output trained.npz
  xla-aot run gpt.aot --entry prefill --random-inputs --dim n=100 --bench
  xla-aot run model.hlo --triple x86_64-windows-gnu --runner wine --input in.npz
  xla-aot run model.aot --random-inputs --bench";

/// Run an artifact, or compile a module and run that
///
/// Symbolic dimensions get their sizes from the inputs. Random inputs have those of --dim, or else the greatest.
///
/// The results are printed unless they are written, compared or timed.
///
/// An artifact holds native code, which this executes with your permissions. Run only artifacts that you trust.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Run {
    /// An artifact's folder, or a module; `-` is standard input
    #[arg(value_name = "ARTIFACT_DIR|MODULE")]
    path: PathBuf,

    /// Values for parameters: a .npy, .npz or .safetensors file, a sharded checkpoint's .index.json, or an HLO literal such as 'f32[2] {1, 2}'
    ///
    /// Arrays with a name go to the parameter of that name. The others fill the remaining parameters in order.
    #[arg(short, long, value_name = "ARRAYS")]
    input: Vec<OsString>,

    /// Fill the parameters that no --input gives with random values [default seed: 0]
    #[arg(long, value_name = "SEED", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    random_inputs: Option<u64>,

    /// Write the results to a .npz as arr_0, arr_1, ..., or a single result to a .npy
    ///
    /// It may not be a file that is read, except an --input whose arrays have the order and shapes of the first results.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Repeat the call for about a second, and print how long one takes
    #[arg(long)]
    bench: bool,

    /// CPU: repeat the call likewise, and print the time, GFLOP/s and GB/s of each kernel
    ///
    /// An artifact must have been compiled with --emit=profile.
    #[arg(long, conflicts_with_all = ["bench", "interpret", "emulate", "runner"])]
    profile: bool,

    #[command(flatten)]
    expect: expect::ExpectOptions,

    #[command(flatten)]
    execute: execute::ExecuteArguments,

    #[command(flatten)]
    transfers: transfers::TransferOptions,

    #[command(flatten)]
    devices: devices::DeviceArguments,

    #[command(flatten)]
    model: model::ModelOptions,
}

impl Run {
    pub fn run(mut self, environment: &Environment) -> Result<()> {
        // Files are read and matched to the signature first, as compiling may take a while.
        let measure = if self.profile { Some(Measure::Kernels) } else { self.bench.then_some(Measure::Calls) };
        let access = devices::access(environment);
        let read = || self.input.iter().map(|argument| arrays::read(argument, access)).collect::<Result<Vec<Input>>>();
        let (inputs, record_inputs) = files::set_aside(read);
        let inputs = inputs?;
        let runner = self.model.take_runner()?;
        let mut model = self.model.open(&self.path, &inputs, measure, environment)?;
        let (signature, device_count) = model.signature(&inputs, self.model.given_sizes())?;
        let world = model.find_devices(device_count, &self.devices, environment)?;
        model.take_shards(&self.path, world.as_ref().map(|world| world.rank))?;
        // The first process gathers the results, and speaks for all.
        let is_first = world.as_ref().is_none_or(|world| world.rank == 0);
        let expectation = if is_first { self.expect.read(&signature)? } else { None };
        let mut host = self.transfers.host()?;
        host.prints = self.model.prints();
        let options = self.execute.resolve(signature.parameters.len())?;
        let calls = calls::Calls { options, count: self.execute.repeat };
        // Of all that is read, only an --input can be a state, which the results may replace.
        self.check_destinations(None)?;
        record_inputs();
        let arguments = signature.bind(&inputs, self.random_inputs)?;
        let state = self.output.as_deref().filter(|output| self.holds_state(output, &inputs, &signature));
        self.check_destinations(state)?;
        drop(inputs);

        let Outcome { results, timing, may_use_tf32 } = match runner {
            Some(runner) => {
                let (artifact, entry) = model.into_artifact()?;
                runner.run((&artifact, entry), &signature, &arguments, &calls, measure)
            }
            None => model.run(&arguments, &calls, &mut host, measure),
        }?;
        world.inspect(|world| world.leave());
        if !is_first {
            return Ok(());
        }

        let mut out = io::stdout().lock();
        let names: Vec<_> = signature.results.iter().map(Output::telling_name).collect();
        if let Some(path) = &self.output {
            let write = || write_results(path, &results, &names);
            if state.is_some() { files::update(path, write) } else { write() }?;
        }
        let unsaved = self.transfers.save(&host)?;
        if self.output.is_none() && expectation.is_none() && measure.is_none() {
            for (result, name) in results.iter().zip(names) {
                // In a comment, so that the line is still a literal.
                let label =
                    name.map(|name| format!("/* {} */ ", name.replace(|c: char| c == '*' || c.is_control(), "_")));
                writeln!(out, "{}{}", label.unwrap_or_default(), Abbreviated(result))?;
            }
            for (channel, arrays) in unsaved {
                arrays.iter().try_for_each(|array| writeln!(out, "{channel}: {}", Abbreviated(array)))?;
            }
        } else {
            unsaved
                .iter()
                .for_each(|(channel, _)| log::warn!("no file was named for what the module sent on {channel}"));
        }
        if let Some(expectation) = expectation {
            expectation.check(&signature, &results, may_use_tf32)?;
        }
        if let Some(timing) = timing {
            writeln!(out, "{timing}")?;
        }
        Ok(())
    }

    /// Whether `output` is an --input that the results are the next version of, as a training step's are of its state.
    fn holds_state(&self, output: &Path, inputs: &[Input], signature: &Signature) -> bool {
        self.input.iter().zip(inputs).any(|(argument, Input { arrays, .. })| {
            files::resolved(Path::new(argument)) == files::resolved(output)
                && arrays.named.is_empty()
                && arrays.positional.len() <= signature.results.len()
                && arrays.positional.iter().zip(&signature.results).all(|(old, new)| old.value_of(&new.shape).is_some())
        })
    }

    /// Refuses now what writing would refuse after the run. `state` may be an input.
    fn check_destinations(&self, state: Option<&Path>) -> Result<()> {
        let mut seen = BTreeSet::new();
        for path in self.output.as_deref().into_iter().chain(self.transfers.destinations().map(|(_, path)| path)) {
            ensure!(seen.insert(files::resolved(path)), "two outputs would both be written to {}", path.display());
            if state != Some(path) {
                files::check_not_input(path).with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    }
}
