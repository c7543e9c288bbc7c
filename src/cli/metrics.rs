//! The times that a command's steps took, for `--timings`, `XLA_METRICS_FILE` and `PT_XLA_DEBUG`.

use super::output::append;
use super::stderr::Stderr;
use crate::options::Environment;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

/// PyTorch/XLA's names for a whole compilation and for one call of a model.
pub const COMPILE_TIME: &str = "CompileTime";
pub const EXECUTE_TIME: &str = "ExecuteTime";

const PERCENTILES: &str = "0.01:0.05:0.1:0.2:0.5:0.8:0.9:0.95:0.99";
const SAMPLES: usize = 1024;

/// Present while a report is due.
static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);

struct Recorder {
    most_samples: usize,
    /// In the order of their first samples.
    metrics: Vec<Metric>,
}

#[derive(Default)]
struct Metric {
    name: &'static str,
    count: u64,
    total: Duration,
    latest: VecDeque<Duration>,
}

pub fn record(name: &'static str, time: Duration) {
    if let Some(recorder) = &mut *RECORDER.lock().expect("recording does not panic") {
        recorder.record(name, time);
    }
}

impl Recorder {
    fn record(&mut self, name: &'static str, time: Duration) {
        let position = self.metrics.iter().position(|metric| metric.name == name).unwrap_or_else(|| {
            self.metrics.push(Metric { name, ..Metric::default() });
            self.metrics.len() - 1
        });
        let metric = &mut self.metrics[position];
        metric.count += 1;
        metric.total += time;
        if metric.latest.len() == self.most_samples {
            metric.latest.pop_front();
        }
        metric.latest.push_back(time);
    }

    fn timings(&self) -> String {
        let steps = || self.metrics.iter().filter(|metric| metric.name != COMPILE_TIME);
        let total: Duration = steps().map(|step| step.total).sum();
        let row = |step: &Metric| {
            let share = 100.0 * step.total.div_duration_f64(total);
            format!("{:>10.2?} {share:>6.1}% {:>7}  {}\n", step.total, step.count, step.name)
        };
        format!("      time   share    runs  step\n{}{total:>10.2?} in all\n", steps().map(row).collect::<String>())
    }

    /// In the layout of PyTorch/XLA's metrics report.
    fn report(&self, percentiles: &[f64]) -> String {
        let entry = |Metric { name, count, total, latest }: &Metric| {
            let mut sorted = Vec::from(latest.clone());
            sorted.sort();
            let percentile = |share: &f64| {
                let time = sorted[((share * sorted.len() as f64) as usize).min(sorted.len() - 1)];
                format!("{}%={time:.2?}", (100.0 * share) as f32)
            };
            let percentiles = percentiles.iter().map(percentile).collect::<Vec<_>>().join("; ");
            format!(
                "Metric: {name}\n  TotalSamples: {count}\n  Accumulator: {total:.2?}\n  Percentiles: {percentiles}\n"
            )
        };
        self.metrics.iter().map(entry).collect()
    }
}

/// The reports that were asked for.
pub struct Reports {
    timings: bool,
    metrics_file: Option<PathBuf>,
    debug: bool,
    debug_file: Option<PathBuf>,
    percentiles: Vec<f64>,
}

impl Reports {
    /// Starts recording, if anything is to be reported.
    pub fn start(timings: bool, environment: &Environment) -> Result<Option<Self>> {
        let (metrics_file, debug) = (environment.path("XLA_METRICS_FILE"), environment.is_on("PT_XLA_DEBUG")?);
        if !timings && !debug && metrics_file.is_none() {
            return Ok(None);
        }
        let listed = environment.text("XLA_METRICS_PERCENTILES")?.unwrap_or(PERCENTILES);
        let share = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let percentiles = (listed.split(':').map(share).collect::<Option<_>>())
            .with_context(|| format!("XLA_METRICS_PERCENTILES takes shares such as 0.5:0.99, but is {listed:?}"))?;
        let samples = environment.parsed("XLA_METRICS_SAMPLES", "a positive number")?;
        let recorder = Recorder { most_samples: samples.map_or(SAMPLES, NonZeroUsize::get), metrics: Vec::new() };
        *RECORDER.lock().expect("recording does not panic") = Some(recorder);
        Ok(Some(Self { timings, metrics_file, debug, debug_file: environment.path("PT_XLA_DEBUG_FILE"), percentiles }))
    }

    pub fn finish(self) -> Result<()> {
        let recorder = RECORDER.lock().expect("recording does not panic").take();
        let Some(recorder) = recorder.filter(|recorder| !recorder.metrics.is_empty()) else { return Ok(()) };
        if let Some(file) = &self.metrics_file {
            append(file, &recorder.report(&self.percentiles))?;
        }
        let debug_file = self.debug_file.filter(|_| self.debug);
        if let Some(file) = &debug_file {
            append(file, &recorder.timings())?;
        }
        if self.timings || self.debug && debug_file.is_none() {
            Stderr.write_all(recorder.timings().as_bytes())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_are_of_all_samples_and_percentiles_of_the_latest() {
        let mut recorder = Recorder { most_samples: 4, metrics: Vec::new() };
        [50, 4, 1, 3, 2].into_iter().for_each(|time| recorder.record("fuse", Duration::from_millis(time)));
        assert_eq!(
            recorder.report(&[0.0, 0.5, 1.0]),
            "Metric: fuse\n  TotalSamples: 5\n  Accumulator: 60.00ms\n  Percentiles: 0%=1.00ms; 50%=3.00ms; 100%=4.00ms\n"
        );
        recorder.record("emit", Duration::from_millis(20));
        recorder.record(COMPILE_TIME, Duration::from_millis(80));
        assert_eq!(
            recorder.timings().lines().skip(1).collect::<Vec<_>>(),
            ["   60.00ms   75.0%       5  fuse", "   20.00ms   25.0%       1  emit", "   80.00ms in all"]
        );
    }
}
