//! `--bench`: how long one call takes.

use crate::cli::metrics;
use crate::runtime::HostIo;
use crate::runtime::collectives::World;
use anyhow::Result;
use std::fmt;
use std::time::{Duration, Instant};

/// What the help of `--bench` promises.
const DURATION: Duration = Duration::from_secs(1);
/// The fewest whose median is neither the fastest nor the slowest.
const FEWEST_CALLS: usize = 3;

/// The time of each call, ascending.
pub struct Timing(Vec<Duration>);

/// Collects the times of calls that each start from the state of `host`. The caller has made one already, to warm up.
pub fn measure(
    host: &HostIo,
    world: Option<&World>,
    mut call: impl FnMut(&mut HostIo) -> Result<Duration>,
) -> Result<Timing> {
    let mut samples = Vec::new();
    let began = Instant::now();
    // Every process must make as many calls, so the first decides.
    let agree = |goes_on: bool| world.map_or(goes_on, |world| world.broadcast(goes_on));
    while agree(samples.len() < FEWEST_CALLS || began.elapsed() < DURATION) {
        samples.push(call(&mut host.clone())?);
    }
    samples.iter().for_each(|&time| metrics::record(metrics::EXECUTE_TIME, time));
    samples.sort_unstable();
    Ok(Timing(samples))
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = self.0.len();
        let [fastest, median, slowest] = [0, calls / 2, calls - 1].map(|position| self.0[position]);
        write!(f, "median {median:.2?} over {calls} calls (fastest {fastest:.2?}, slowest {slowest:.2?})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_is_the_median_and_the_extremes() {
        let timing = Timing([900, 1250, 40_000].map(Duration::from_micros).to_vec());
        assert_eq!(timing.to_string(), "median 1.25ms over 3 calls (fastest 900.00µs, slowest 40.00ms)");
    }
}
