//! A wave as one kernel, in which each member has its own range of blocks.
//!
//! ```text
//! block     0 1 2 | 3 4 5 | 6
//! member      a   |   b   | c      a and b are equal kernels, so they share code and differ in their arguments
//! ```
//!
//! A block has the most threads and shared memory that any member needs. A member's spare threads end at once.

use super::Composed;
use super::member::Member;
use super::memory::Arguments;
use crate::kernel::{Builder, Prim};
use crate::machine::Machine;

/// So many equal members share their code. Each thread picks among all their arguments, so more would cost it too much.
const MOST_INSTANCES: usize = 8;

pub fn compose(members: &[Member], machine: Machine) -> Composed {
    let mut sets: Vec<Vec<&Member>> = Vec::new();
    for member in members {
        match sets.iter_mut().find(|set| set[0].code.number == member.code.number && set.len() < MOST_INSTANCES) {
            Some(set) => set.push(member),
            None => sets.push(vec![member]),
        }
    }
    // Blocks start in order, and the longest should not be left to run alone at the end.
    sets.sort_by(|a, b| b[0].code.cycles.total_cmp(&a[0].code.cycles));

    let mut b = Builder::new(machine);
    let mut arguments = Arguments::new(members.iter().flat_map(Member::touched).collect());
    let kernels = || members.iter().map(|member| &member.code.kernel);
    let mut block = b.tasks(kernels().map(|kernel| kernel.tasks as i64).sum());
    let thread = b.threads(kernels().map(|kernel| kernel.threads.into()).fold(1, i64::max));
    let workspace = b.local(Prim::I8, kernels().map(|kernel| kernel.workspace_bytes as i64).fold(0, i64::max));
    for set in sets {
        let kernel = &set[0].code.kernel;
        let (tasks, threads) = (kernel.tasks as i64, i64::from(kernel.threads));
        let blocks = tasks * set.len() as i64;
        let mut buffers = |member: &&Member| member.arguments.iter().map(|&it| arguments.buffer(&mut b, it)).collect();
        let instances = Vec::from_iter(set.iter().map(&mut buffers));
        let (is_its_block, is_its_thread) = (b.is_within(&block, blocks), b.is_within(&thread, threads));
        let takes_part = b.and(is_its_block, is_its_thread);
        b.when(takes_part, |b| {
            let (block, thread) = (b.assume_within(&block, blocks), b.assume_within(&thread, threads));
            let coordinates = [&block.modulo(tasks), &thread];
            b.call_in_thread(kernel.clone(), instances, &block.floor_div(tasks), coordinates, workspace);
        });
        block = block - blocks;
    }
    Composed { kernel: b.finish(), arguments: arguments.slices }
}
