//! `--profile`: where the time of a call goes.

use super::bench;
use crate::artifact::Site;
use crate::runtime::HostIo;
use crate::runtime::profile::{self, SiteTime};
use anyhow::Result;
use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

/// The sites that ran, the slowest first, with their totals over `calls` calls.
pub struct Profile {
    rows: Vec<(Site, SiteTime)>,
    calls: u32,
}

pub fn measure(
    sites: Vec<Site>,
    host: &HostIo,
    mut call: impl FnMut(&mut HostIo) -> Result<Duration>,
) -> Result<Profile> {
    let (mut times, mut calls) = (vec![SiteTime::default(); sites.len()], 0);
    bench::measure(host, None, |host| {
        calls += 1;
        profile::record(&mut times, || call(host))
    })?;
    let mut rows: Vec<_> = sites.into_iter().zip(times).filter(|(_, time)| time.count > 0).collect();
    rows.sort_by_key(|(_, time)| Reverse(time.time));
    Ok(Profile { rows, calls })
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.rows.iter().map(|(_, time)| time.time).sum();
        let label = |site: &Site| format!("{} {}", site.operation, site.instruction.escape_debug());
        let width = self.rows.iter().map(|(site, _)| label(site).len()).fold("instruction".len(), usize::max);
        writeln!(f, "      time   share    runs  GFLOP/s     GB/s  {:width$}  source", "instruction")?;
        for (site, SiteTime { count, time }) in &self.rows {
            let rate = |amount: u64| match amount {
                0 => "-".into(),
                _ => format!("{:.1}", amount as f64 * *count as f64 / time.as_nanos() as f64),
            };
            let source = site.source.as_deref().unwrap_or("-").replace(char::is_control, " ");
            writeln!(
                f,
                "{:>10.2?} {:>6.1}% {:>7} {:>8} {:>8}  {:width$}  {source}",
                *time / self.calls,
                100.0 * time.div_duration_f64(total),
                count / u64::from(self.calls),
                rate(site.flops),
                rate(site.bytes),
                label(site),
            )?;
        }
        write!(f, "{:>10.2?} in all, the mean of {} calls", total / self.calls, self.calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_for_one_call() {
        let (operation, instruction, source) = ("dot".into(), "dot.7".into(), Some("jit(f)/dot_general".into()));
        let site = Site { operation, instruction, source, location: None, flops: 5_000_000, bytes: 0 };
        let profile = Profile { rows: vec![(site, SiteTime { count: 30, time: Duration::from_millis(3) })], calls: 10 };
        assert_eq!(
            profile.to_string().lines().collect::<Vec<_>>(),
            [
                "      time   share    runs  GFLOP/s     GB/s  instruction  source",
                "  300.00µs  100.0%       3     50.0        -  dot dot.7    jit(f)/dot_general",
                "  300.00µs in all, the mean of 10 calls",
            ]
        );
    }
}
