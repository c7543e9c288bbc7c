//! Assembles a build's PTX in parts, in parallel. The time and the memory of ptxas grow faster than its input.

use super::ptx;
use super::tools::{Assembled, Ptxas, Threads};
use crate::artifact::{Architecture, CudaKernel};
use crate::emit::parallel;
use crate::options::Flags;
use anyhow::{Result, ensure};
use std::ops::Range;

/// A part is closed when it has this much PTX, for which ptxas takes about a second and 60 MB.
const PART_BYTES: usize = 512 << 10;

/// One architecture's PTX, as a file for each shard.
pub struct Source {
    pub architecture: Architecture,
    pub shards: Vec<String>,
}

/// The cubins by their names. It records each kernel's part and spills. `runs` has the kernels of each shard.
pub fn assemble(
    ptxas: &Ptxas,
    sources: &[Source],
    runs: &[Range<usize>],
    kernels: &mut [CudaKernel],
    flags: &Flags,
    name: &str,
) -> Result<Vec<(String, Vec<u8>)>> {
    let parts = parts(&sources[0].shards);
    let threads = if parts.len() == 1 { Threads::All } else { Threads::One };
    let jobs = Vec::from_iter(sources.iter().flat_map(|source| (0..parts.len()).map(move |part| (source, part))));
    let bytes = |&(source, part): &(&Source, usize)| source.shards[parts[part].clone()].iter().map(String::len).sum();
    let assemble = |&(source, part): &(&Source, usize)| {
        ptxas.assemble(&ptx::join(&source.shards[parts[part].clone()]), source.architecture, threads)
    };
    let assembled = parallel::map(&jobs, bytes, || Ok(assemble))?;
    let mut cubins = Vec::new();
    for ((source, part), Assembled { cubin, spills }) in jobs.into_iter().zip(assembled) {
        for number in runs[parts[part].clone()].iter().cloned().flatten() {
            let kernel = &mut kernels[number];
            kernel.part = part;
            kernel.spilled_bytes = kernel.spilled_bytes.max(spills.get(&kernel.symbol).copied().unwrap_or(0));
        }
        cubins.push((source.architecture.cubin_file(name, part), cubin));
    }
    for CudaKernel { symbol, spilled_bytes, .. } in kernels.iter().filter(|kernel| kernel.spilled_bytes > 0) {
        let message = format!("kernel {symbol} spills {spilled_bytes} bytes of registers");
        ensure!(
            !flags.xla_gpu_fail_ptx_compilation_on_register_spilling,
            "{message}, which --xla_gpu_fail_ptx_compilation_on_register_spilling forbids"
        );
        log::info!("{message}");
    }
    Ok(cubins)
}

/// The shards of each part.
fn parts(shards: &[String]) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (shard, end) in shards.iter().zip(1..) {
        bytes += shard.len();
        if bytes >= PART_BYTES || end == shards.len() {
            parts.push(start..end);
            (start, bytes) = (end, 0);
        }
    }
    parts
}
