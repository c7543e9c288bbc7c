//! Chooses each contraction's schedule from a file of results, or by timing the candidates.

mod bench;
mod key;
mod problem;
mod results;
#[cfg(test)]
mod tests;

use super::stage::machine;
use super::{EntryModules, Event, Watch, optimize_sharing};
use crate::emit::cpu::CpuTarget;
use crate::emit::{cuda, parallel};
use crate::error::MachineLacks;
use crate::hlo::{FusionSpec, Module};
use crate::lower::Schedule;
use crate::machine::Machine;
use crate::options::{CompileOptions, Target};
use crate::passes::StoredForms;
use crate::runtime::LoadOptions;
use anyhow::{Context, Result, ensure};
use bench::{Bench, Verdict, winner};
use key::Key;
use problem::Problem;
use results::{Entry, Results};
use rustc_hash::FxHashMap;
use std::{fmt, iter};

/// The schedules for a compilation of a fused module. A fusion that gets none takes its first.
pub fn choose_schedules(
    module: &Module,
    machine: Machine,
    options: &CompileOptions,
    watch: Watch,
) -> Result<FxHashMap<FusionSpec, Schedule>> {
    let flags = &options.flags;
    let times = flags.xla_gpu_autotune_level.is_given && flags.xla_gpu_autotune_level.level > 0;
    let has_file =
        flags.xla_gpu_load_autotune_results_from.is_some() || flags.xla_gpu_dump_autotune_results_to.is_some();
    let requires_all = flags.xla_gpu_require_complete_aot_autotune_results;
    if !times && !has_file && !requires_all {
        return Ok(FxHashMap::default());
    }
    let mut tuner = Tuner::new(options, machine)?;
    let problems = tuner.problems(module)?;
    let untuned = tuner.untuned(&problems);
    if let [first, ..] = untuned[..] {
        ensure!(
            !requires_all,
            "the tuning results for {} lack {} of the module's contractions, such as {} (fusion {}); run xla-aot tune \
             with these options, and name its file with --xla_gpu_load_autotune_results_from",
            tuner.target,
            untuned.len(),
            first.key.contraction,
            first.key.fusion
        );
        match times.then(|| Bench::open(options, machine, LoadOptions::default())).transpose() {
            Ok(None) => {}
            Ok(Some(bench)) => tuner.time(&bench, &untuned, watch, &mut |_| Ok(()))?,
            Err(error) if error.is::<MachineLacks>() => {
                log::warn!("cannot time anything here, so the cost model chooses: {error:#}")
            }
            Err(error) => return Err(error),
        }
    }
    let keys = keys(&problems);
    Ok(problems.iter().filter_map(|(spec, problem)| Some((spec.clone(), tuner.known(problem, &keys)?))).collect())
}

fn keys(problems: &[(FusionSpec, Problem)]) -> Vec<&Key> {
    problems.iter().map(|(_, problem)| &problem.key).collect()
}

/// The candidates that a session would time, each as the line of results that chooses it.
pub fn list_candidates(entries: Vec<EntryModules>, options: &CompileOptions, watch: Watch) -> Result<Vec<String>> {
    let (builds, mut lines) = (builds(options)?, Vec::new());
    for (build, entries) in builds.iter().zip(iter::repeat_n(entries, builds.len())) {
        let tuner = Tuner::new(build, machine(build)?)?;
        let problems = tuner.problems_of_entries(entries, options, watch)?;
        for problem in tuner.untuned(&problems) {
            for candidate in problem.candidates(tuner.machine, &options.flags) {
                lines.push(serde_json::to_string(&tuner.entry(problem, candidate.schedule, "none")?)?);
            }
        }
    }
    Ok(lines)
}

/// The options of each lowering that a compilation would make.
fn builds(options: &CompileOptions) -> Result<Vec<CompileOptions>> {
    match options.checked_target()? {
        Target::Cpu => CpuTarget::options_of_levels(options),
        Target::Cuda => cuda::options_of_builds(options),
    }
}

/// The levels that this machine can run, each with a bench.
fn open_cpu_benches(options: &CompileOptions, load: &LoadOptions) -> Result<Vec<(CompileOptions, Bench)>> {
    let (levels, mut benches) = (builds(options)?, Vec::new());
    for (position, level) in levels.iter().enumerate() {
        let is_last_hope = benches.is_empty() && position + 1 == levels.len();
        match Bench::open(level, machine(level)?, load.clone()) {
            Err(error) if error.is::<MachineLacks>() && !is_last_hope => {
                log::warn!("this machine cannot run {}; tune it on another", CpuTarget::of(level)?.cpu)
            }
            bench => benches.push((level.clone(), bench?)),
        }
    }
    Ok(benches)
}

/// The build that `run` would take on this machine, and a bench for it.
fn open_gpu_bench(options: &CompileOptions, load: LoadOptions) -> Result<(CompileOptions, Bench)> {
    let mut builds = builds(options)?;
    if builds.len() > 1 {
        for architecture in cuda::architectures(options)?[1..].iter().rev().map(ToString::to_string) {
            let position = builds.iter().position(|build| build.arch.contains(&architecture)).expect("its build");
            let alone = CompileOptions { arch: vec![architecture], ..options.clone() };
            match Bench::open(&alone, machine(&alone)?, load.clone()) {
                Err(error) if error.is::<MachineLacks>() => {}
                bench => return Ok((builds.swap_remove(position), bench?)),
            }
        }
    }
    let oldest = builds.swap_remove(0);
    Bench::open(&oldest, machine(&oldest)?, load).map(|bench| (oldest, bench))
}

/// Times the contractions of several modules, each kind once, unless the loaded results have it.
pub struct Session {
    options: CompileOptions,
    builds: Vec<(Tuner, Bench)>,
}

impl Session {
    pub fn start(options: &CompileOptions, load: LoadOptions) -> Result<Self> {
        let level = options.flags.xla_gpu_autotune_level.level;
        ensure!(level > 0, "--xla_gpu_autotune_level={level} times nothing; give 1 to 5, or leave it out");
        let target = options.checked_target()?;
        let benches = match target {
            Target::Cpu => open_cpu_benches(options, &load),
            Target::Cuda => open_gpu_bench(options, load).map(|bench| vec![bench]),
        };
        let benches = benches.context("cannot time anything here")?;
        if target == Target::Cuda && builds(options)?.len() > 1 {
            let architectures = benches[0].0.arch.join(",");
            log::warn!("tuning only for {architectures}, which this GPU runs; tune on the other GPUs too");
        }
        let builds = benches.into_iter().map(|(build, bench)| Ok((Tuner::new(&build, machine(&build)?)?, bench)));
        Ok(Self { options: options.clone(), builds: builds.collect::<Result<_>>()? })
    }

    /// `report` hears of each contraction as it is done.
    pub fn tune(
        &mut self,
        entries: Vec<EntryModules>,
        watch: Watch,
        report: &mut dyn FnMut(&Outcome) -> Result<()>,
    ) -> Result<()> {
        for (entries, (tuner, bench)) in iter::repeat_n(entries, self.builds.len()).zip(&mut self.builds) {
            let problems = tuner.problems_of_entries(entries, &self.options, watch)?;
            tuner.time(bench, &tuner.untuned(&problems), watch, report)?;
        }
        Ok(())
    }
}

/// What came of timing one contraction.
pub struct Outcome {
    contraction: String,
    verdicts: Vec<Verdict>,
    /// Its position among the verdicts, and its schedule.
    winner: Option<(usize, Schedule)>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timed = self.verdicts.iter().filter_map(Verdict::time).count();
        write!(f, "{}: timed {timed} of {} candidates; ", self.contraction, self.verdicts.len())?;
        match self.winner {
            None => write!(f, "none is right"),
            Some((0, schedule)) => write!(f, "the default, {schedule}, {}", self.verdicts[0]),
            Some((position, schedule)) => {
                write!(f, "{schedule} {}, and the default {}", self.verdicts[position], self.verdicts[0])
            }
        }
    }
}

struct Tuner {
    /// Those of one build.
    options: CompileOptions,
    machine: Machine,
    target: String,
    /// The other lists of architectures in the results that have one of the build's.
    related_targets: Vec<String>,
    results: Results,
}

impl Tuner {
    fn new(options: &CompileOptions, machine: Machine) -> Result<Self> {
        let target = match options.checked_target()? {
            Target::Cpu => [&[CpuTarget::of(options)?.cpu], &options.features[..]].concat().join(","),
            Target::Cuda => Vec::from_iter(cuda::architectures(options)?.iter().map(ToString::to_string)).join(","),
        };
        let loaded = options.flags.xla_gpu_load_autotune_results_from.as_deref().map(Results::read).transpose()?;
        let results = loaded.unwrap_or_default();
        let related_targets =
            if options.checked_target()? == Target::Cuda { results.targets_related_to(&target) } else { Vec::new() };
        let tuner = Self { options: options.clone(), machine, target, related_targets, results };
        // At once, so that a file that cannot be written costs no search.
        tuner.save()?;
        Ok(tuner)
    }

    fn save(&self) -> Result<()> {
        self.options.flags.xla_gpu_dump_autotune_results_to.iter().try_for_each(|path| self.results.merge_into(path))
    }

    /// Those of every routine, as a compilation of these entries with the `whole` options would meet them in this build.
    fn problems_of_entries(
        &self,
        entries: Vec<EntryModules>,
        whole: &CompileOptions,
        watch: Watch,
    ) -> Result<Vec<(FusionSpec, Problem)>> {
        let mut modules = Vec::from_iter(entries.into_iter().flat_map(EntryModules::into_routines));
        for module in &mut modules {
            crate::passes::lift_tiled_weights(module);
        }
        let levels = CpuTarget::options_of_levels(whole)?;
        let shared = (levels.len() > 1).then(StoredForms::default);
        // The better levels decide how the constants are packed.
        for better in levels.iter().take_while(|level| level.cpu != self.options.cpu) {
            optimize_sharing(&mut modules.clone(), machine(better)?, better, shared.as_ref(), &|_| {})?;
        }
        optimize_sharing(&mut modules, self.machine, &self.options, shared.as_ref(), watch)?;
        let problems = modules.iter().map(|module| self.problems(module)).collect::<Result<Vec<_>>>()?;
        Ok(problems.into_iter().flatten().collect())
    }

    fn problems(&self, module: &Module) -> Result<Vec<(FusionSpec, Problem)>> {
        let (machine, flags) = (self.machine, &self.options.flags);
        let isolate =
            |&spec: &&FusionSpec| Ok(Problem::of(module, spec, machine, flags).map(|problem| (spec.clone(), problem)));
        Ok(parallel::map(&super::fusions(module), |_| 0, || Ok(isolate))?.into_iter().flatten().collect())
    }

    /// The lines that apply to a fusion, the closest first.
    fn matching<'a>(&'a self, key: &'a Key, module: &'a [&Key]) -> impl Iterator<Item = &'a Entry> {
        let targets = iter::once(&self.target).chain(&self.related_targets);
        targets.flat_map(move |target| self.results.matching(target, key, module))
    }

    /// Only ever one of the problem's own schedules, whatever a file says.
    fn known(&self, problem: &Problem, module: &[&Key]) -> Option<Schedule> {
        let entries = self.matching(&problem.key, module);
        let mut schedules = entries.filter_map(|entry| serde_json::from_value(entry.schedule.clone()).ok());
        schedules.find(|schedule| problem.schedules.contains(schedule))
    }

    /// One of each kind.
    fn untuned<'p>(&self, problems: &'p [(FusionSpec, Problem)]) -> Vec<&'p Problem> {
        let (mut untuned, keys): (Vec<&Problem>, _) = (Vec::new(), keys(problems));
        for (_, problem) in problems {
            if self.known(problem, &keys).is_none()
                && untuned.iter().all(|other| other.key.fusion != problem.key.fusion)
            {
                if let Some(Entry { schedule, contraction, .. }) = self.matching(&problem.key, &keys).next() {
                    log::warn!(
                        "the tuning result {schedule} is passed over: these options do not allow it for {contraction}"
                    );
                }
                untuned.push(problem);
            }
        }
        untuned
    }

    fn entry(&self, problem: &Problem, schedule: Schedule, device: &str) -> Result<Entry> {
        Ok(Entry {
            version: results::VERSION,
            target: self.target.clone(),
            fusion: problem.key.fusion.clone(),
            contraction: problem.key.contraction.clone(),
            schedule: serde_json::to_value(schedule)?,
            device: device.to_owned(),
        })
    }

    /// Saves after each problem, so that an interrupted search keeps what it has found.
    fn time(
        &mut self,
        bench: &Bench,
        problems: &[&Problem],
        watch: Watch,
        report: &mut dyn FnMut(&Outcome) -> Result<()>,
    ) -> Result<()> {
        watch(Event::Stage("tune"));
        for (done, problem) in problems.iter().enumerate() {
            let contraction = problem.key.contraction.clone();
            watch(Event::Progress { done, total: problems.len() });
            let candidates = problem.candidates(self.machine, &self.options.flags);
            let verdicts = bench.judge(problem, &candidates).with_context(|| format!("cannot time {contraction}"))?;
            let winner = winner(&verdicts).map(|position| (position, candidates[position].schedule));
            if let Some((_, schedule)) = winner {
                self.results.insert(self.entry(problem, schedule, &bench.device)?);
                self.save()?;
            } else {
                log::warn!(
                    "{contraction} stays untuned: no candidate is within --xla_gpu_autotune_gemm_rtol of plain loops"
                );
            }
            report(&Outcome { contraction, verdicts, winner })?;
        }
        Ok(())
    }
}
