//! Builds, checks and times a problem's candidates on this machine's processor or GPU.

use super::problem::{Candidate, Problem};
use crate::array::{Array, Scalar};
use crate::artifact::{Artifact, Step, TargetManifest};
use crate::driver::{artifact_of_lowered, compile};
use crate::emit::cpu::CpuTarget;
use crate::emit::parallel;
use crate::hlo::{Builder, Module};
use crate::lower::{Lowered, Schedule};
use crate::machine::Machine;
use crate::options::{CompileOptions, Flags, Target};
use crate::runtime::{self, Executable, HostIo, LoadOptions};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

const FINALISTS: usize = 3;
/// The first candidate stays unless another takes at most this share of its time, so that noise changes no result.
const CLEAR_WIN: f64 = 0.98;
const TIME_PER_CANDIDATE: Duration = Duration::from_millis(20);
/// The second call records a GPU's graph, so a third is the first to count.
const FEWEST_CALLS: usize = 3;
/// A GPU runs a candidate this often in one graph, since a launch and a wait take longer than a small kernel.
const GPU_REPEATS: u32 = 16;

/// The least levels at which the inputs are not zeros, results are checked, and wrong ones are no longer reported.
const INITIALISING: i32 = 2;
const CHECKING: i32 = 4;
const SILENT: i32 = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Took(Duration),
    Wrong(String),
    Spills(u64),
    /// The library is missing, or has no algorithm for it.
    Unavailable(String),
}

impl Verdict {
    pub fn time(&self) -> Option<Duration> {
        if let Self::Took(time) = self { Some(*time) } else { None }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Took(time) => write!(f, "takes {time:.2?}"),
            Self::Wrong(difference) => write!(f, "is wrong: {difference}"),
            Self::Spills(bytes) => write!(f, "spills {bytes} bytes of registers"),
            Self::Unavailable(reason) => write!(f, "is left out: {reason}"),
        }
    }
}

/// The position of the fastest that is right.
pub fn winner(verdicts: &[Verdict]) -> Option<usize> {
    let timed = verdicts.iter().enumerate().filter_map(|(position, verdict)| Some((verdict.time()?, position)));
    let handicapped =
        timed.map(|(time, position)| (if position == 0 { time.mul_f64(CLEAR_WIN) } else { time }, position));
    handicapped.min().map(|(_, position)| position)
}

pub struct Bench {
    flags: Flags,
    /// For candidates, whose code is neither dumped nor packaged.
    options: CompileOptions,
    machine: Machine,
    load: LoadOptions,
    level: i32,
    pub device: String,
}

impl Bench {
    /// Fails unless this machine runs what `options` compile for.
    pub fn open(options: &CompileOptions, machine: Machine, load: LoadOptions) -> Result<Self> {
        let flags = options.flags.clone();
        let tools = Flags {
            xla_gpu_cuda_data_dir: flags.xla_gpu_cuda_data_dir.clone(),
            xla_ptxas_path: flags.xla_ptxas_path.clone(),
            ..Flags::default()
        };
        let options = CompileOptions { emit: Vec::new(), name: None, flags: tools, ..options.clone() };
        let mut empty = Module::new("empty");
        let mut b = Builder::new(&mut empty);
        let nothing = b.tuple(&[]);
        let entry = b.finish("main", nothing);
        empty.add(entry);
        Executable::load(&compile(empty, &options, "empty", &|_| {})?, &load)?.run(&[], &mut HostIo::default())?;
        let device = match options.checked_target()? {
            Target::Cuda if load.emulate => "emulator".into(),
            Target::Cuda => runtime::cuda::gpu_name()?,
            Target::Cpu => {
                let threads = load.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
                format!("{} x {threads}", CpuTarget::new(None, None)?.cpu)
            }
        };
        Ok(Self { level: flags.xla_gpu_autotune_level.level, flags, options, machine, load, device })
    }

    /// A verdict for each candidate.
    pub fn judge(&self, problem: &Problem, candidates: &[Candidate]) -> Result<Vec<Verdict>> {
        let build = |candidate: &Candidate| self.build(problem, &candidate.lowered, self.repeats());
        let artifacts = parallel::map(candidates, |_| 0, || Ok(build))?;
        let arguments = problem.arguments(self.level >= INITIALISING);
        let expected = (self.level >= CHECKING).then(|| self.reference_results(problem, &arguments)).transpose()?;
        let filters_spills = self.flags.xla_gpu_filter_kernels_spilling_registers_on_autotuning
            && candidates
                .iter()
                .zip(&artifacts)
                .any(|(candidate, artifact)| candidate.schedule != Schedule::Cublas && spilled_bytes(artifact) == 0);

        let mut verdicts = Vec::new();
        for (Candidate { schedule, .. }, artifact) in candidates.iter().zip(&artifacts) {
            let verdict = match spilled_bytes(artifact) {
                bytes @ 1.. if filters_spills => Verdict::Spills(bytes),
                _ => self
                    .try_out(artifact, &arguments, expected.as_deref())
                    .with_context(|| format!("with {schedule}"))?,
            };
            let level = match verdict {
                Verdict::Wrong(_) if self.level < SILENT => log::Level::Warn,
                Verdict::Unavailable(_) => log::Level::Warn,
                _ => log::Level::Info,
            };
            log::log!(level, "{}: {schedule} {verdict}", problem.key.contraction);
            verdicts.push(verdict);
        }

        // The best are timed again, with the first, since clocks and other work change while a search runs.
        let mut finalists: Vec<usize> = (0..verdicts.len()).filter(|&at| verdicts[at].time().is_some()).collect();
        finalists.sort_by_key(|&at| (at != 0, verdicts[at].time()));
        for &at in finalists.iter().take(1 + FINALISTS) {
            let again = self.try_out(&artifacts[at], &arguments, expected.as_deref())?;
            // No time is less than any, so a candidate that is wrong only now is dropped too.
            if again.time() < verdicts[at].time() {
                verdicts[at] = again;
            }
        }
        Ok(verdicts)
    }

    fn repeats(&self) -> u32 {
        if self.options.target == Some(Target::Cuda) && !self.load.emulate { GPU_REPEATS } else { 1 }
    }

    fn build(&self, problem: &Problem, lowered: &Lowered, repeats: u32) -> Result<Artifact> {
        let lowered = FxHashMap::from_iter([(problem.fusion.clone(), lowered.clone())]);
        artifact_of_lowered(problem.module.clone(), lowered, &self.options, &self.flags, |steps| {
            // The copies that fill the results are not part of the work.
            let copies = steps.iter().take_while(|step| matches!(step, Step::Copy { .. })).count();
            let body = steps.split_off(copies);
            steps.push(Step::Repeat { count: repeats.into(), body });
        })
    }

    fn reference_results(&self, problem: &Problem, arguments: &[Array]) -> Result<Vec<Array>> {
        let lowered = problem.lower_as_reference(self.machine, &self.flags);
        Executable::load(&self.build(problem, &lowered, 1)?, &self.load)?.run(arguments, &mut HostIo::default())
    }

    fn try_out(&self, artifact: &Artifact, arguments: &[Array], expected: Option<&[Array]>) -> Result<Verdict> {
        let calls_library =
            matches!(&artifact.manifest.target, TargetManifest::Cuda(cuda) if !cuda.matmuls().is_empty());
        let executable = match Executable::load(artifact, &self.load) {
            Err(error) if calls_library => return Ok(Verdict::Unavailable(format!("{error:#}"))),
            executable => executable?,
        };
        let (mut call, began, mut times) = (executable.bind(arguments)?, Instant::now(), Vec::new());
        while times.len() < FEWEST_CALLS || began.elapsed() < TIME_PER_CANDIDATE {
            times.push(call.execute(&mut HostIo::default())?);
        }
        if let Some(expected) = expected {
            let rtol = self.flags.xla_gpu_autotune_gemm_rtol.into();
            if let Some(difference) = call.results()?.iter().zip(expected).find_map(|(x, y)| difference(x, y, rtol)) {
                return Ok(Verdict::Wrong(difference));
            }
        }
        Ok(Verdict::Took(times.into_iter().min().expect("a call") / self.repeats()))
    }
}

fn spilled_bytes(artifact: &Artifact) -> u64 {
    let TargetManifest::Cuda(cuda) = &artifact.manifest.target else { return 0 };
    cuda.builds.iter().flat_map(|build| &build.kernels).map(|kernel| kernel.spilled_bytes).sum()
}

/// By XLA's rule for autotuning.
pub fn difference(actual: &Array, expected: &Array, rtol: f64) -> Option<String> {
    if actual == expected {
        return None;
    }
    let agree =
        |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan()) || (x - y).abs() / (x.abs().max(y.abs()) + 1.0) <= rtol;
    let pairs = actual.values().map(Scalar::to_f64).zip(expected.values().map(Scalar::to_f64));
    let (position, (x, y)) = pairs.enumerate().find(|&(_, (x, y))| !agree(x, y))?;
    Some(format!("element {position} of {} is {x}, and {y} in the reference", expected.shape()))
}
