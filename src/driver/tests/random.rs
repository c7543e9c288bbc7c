//! Random modules on random back ends, against the interpreter. `scripts/fuzz` makes long runs of this.

use super::differential::{BackEnd, as_hopper, check, in_emulator, on_cpu, processors};
use super::generator::random_case;
use super::shrink::{Case, shrink};
use super::xla_quirks::xla_can_judge;
use super::{in_repository, seeds};
use crate::driver::list_passes;
use crate::hlo;
use crate::options::{CompileOptions, EmitKind, Flags};
use fastrand::Rng;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

fn with_random_flags((name, options, loads): BackEnd, rng: &mut Rng) -> BackEnd {
    let passes = list_passes(&options).unwrap().into_iter();
    let disabled = passes.filter(|&(_, is_needed)| !is_needed && rng.u8(..8) == 0).map(|(name, _)| name.into());
    let flags = Flags {
        xla_disable_hlo_passes: disabled.collect(),
        xla_gpu_dot_merger_threshold_mb: rng.i32(0..2),
        xla_gpu_enable_dynamic_slice_fusion: rng.bool(),
        xla_gpu_enable_while_loop_double_buffering: rng.bool(),
        xla_gpu_enable_triton_gemm: rng.bool(),
        ..options.flags.clone()
    };
    (name, CompileOptions { flags, ..options }, loads)
}

/// One instruction set, which is this machine's own half of the time, and the emulator.
fn back_ends(rng: &mut Rng) -> [BackEnd; 2] {
    let processor = if rng.bool() { "native" } else { rng.choice(processors()).unwrap() };
    let mut emulator = if rng.u8(..3) == 0 { as_hopper() } else { in_emulator() };
    // ptxas is slow, and what it makes is not run.
    emulator.1.emit = if rng.u8(..8) > 0 { vec![EmitKind::Ptx] } else { vec![EmitKind::Ptx, EmitKind::Cubin] };
    [on_cpu(processor), emulator]
        .map(|back_end| if rng.u8(..3) == 0 { with_random_flags(back_end, rng) } else { back_end })
}

/// Ends the process unless it is dropped in time, so that a hang is reported as a crash is.
fn watchdog() -> Sender<()> {
    let (sender, dropped) = channel();
    std::thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout) {
            std::process::abort();
        }
    });
    sender
}

#[test]
fn random_modules_match_the_interpreter() {
    let fails = |&seed: &u64| {
        // A guard page or the watchdog ends the process, and then this is the last line.
        println!("seed {seed}");
        let _watchdog = watchdog();
        let case = random_case(seed);
        hlo::verify(&case.module).unwrap_or_else(|faults| panic!("{faults}\n{}", hlo::print(&case.module)));
        if let Some(folder) = std::env::var_os("CASES_FOR_XLA").filter(|_| xla_can_judge(&case.module)) {
            case.save(Path::new(&folder), &seed.to_string());
        }
        let (expected, back_ends) = (case.results(), back_ends(&mut Rng::with_seed(!seed)));
        let failing =
            back_ends.iter().find(|back_end| check(&case.module, &case.arguments, &expected, back_end).is_err());
        let Some(back_end) = failing else { return false };
        let fault = |case: &Case| check(&case.module, &case.arguments, &case.results(), back_end).err();
        let small = shrink(case, |case| fault(case).is_some());
        small.save(&in_repository("target/fuzz"), &seed.to_string());
        let flags: Vec<_> = back_end.1.flags.recorded().into_iter().collect();
        let fault = fault(&small).map_or("not every time".into(), |fault| format!("{fault:#}"));
        println!("seed {seed} fails: {fault}; target/fuzz/{seed}.hlo shows it, with the flags {flags:?}");
        true
    };
    let failed: Vec<u64> = seeds(0..60).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
