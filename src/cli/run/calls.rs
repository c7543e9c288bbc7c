//! The executions of one `run`.

use crate::array::Array;
use crate::artifact::Signature;
use crate::cli::metrics;
use crate::runtime::{Executable, ExecuteOptions, Execution, HostIo};
use anyhow::Result;
use std::io::{self, Write};
use std::num::NonZeroU64;

pub struct Calls {
    pub options: ExecuteOptions,
    pub count: NonZeroU64,
}

impl Calls {
    /// Gives the results of the last call. Each before it hands its aliased results to the next.
    pub fn feed_back<T>(
        &self,
        signature: &Signature,
        mut arguments: Vec<T>,
        mut call: impl FnMut(&[T], &ExecuteOptions) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut options = self.options.clone();
        if self.count.get() > 1 && signature.results.iter().all(|result| result.alias.is_none()) {
            log::warn!(
                "no result aliases a parameter, so --repeat has nothing to feed back; donate the state when exporting"
            );
        }
        for _ in 1..self.count.get() {
            for (result, value) in signature.results.iter().zip(call(&arguments, &options)?) {
                if let Some(parameter) = result.alias {
                    arguments[parameter] = value;
                }
            }
            options.set_seed(options.seed()?.unwrap_or(0).wrapping_add(1));
        }
        let results = call(&arguments, &options)?;
        self.report(Ok(())).map(|()| results)
    }

    /// Prints the status, if that is wanted, and passes it on.
    pub fn report<T>(&self, status: Result<T>) -> Result<T> {
        if self.options.fill_status {
            let text = status.as_ref().map_or_else(|error| format!("{error:#}"), |_| "ok".into());
            writeln!(io::stdout(), "status: {text}")?;
        }
        status
    }

    pub fn execute(&self, executable: &Executable, arguments: &[Array], host: &mut HostIo) -> Result<Vec<Array>> {
        let results =
            self.feed_back(executable.signature(), executable.upload_all(arguments)?, |arguments, options| {
                let Execution { results, status, time } =
                    executable.execute(&Vec::from_iter(arguments), options, host)?;
                metrics::record(metrics::EXECUTE_TIME, time);
                status.unwrap_or(Ok(())).or_else(|error| self.report(Err(error))).map(|()| results)
            })?;
        executable.download(&results)
    }

    #[cfg(feature = "compiler")]
    pub fn interpret(
        &self,
        file: &crate::cli::module::ModuleFile,
        arguments: &[Array],
        host: &mut HostIo,
    ) -> Result<Vec<Array>> {
        self.feed_back(&file.global_signature()?.0, arguments.to_vec(), |arguments, options| {
            options.apply_to(host)?;
            file.interpret(arguments, host).or_else(|error| self.report(Err(error)))
        })
    }
}
