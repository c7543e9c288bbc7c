//! A warp's `wgmma` groups, and the registers that they hold from `wgmma.fence` to `wgmma.wait_group`.

use crate::kernel::{Action, Operation, Step};
use crate::races::{Agent, History, Timeline};
use crate::registers::Register;
use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use std::mem::replace;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Factor,
    /// Products follow each other in order only if they have the same shape.
    Accumulator { columns: usize, depth: usize },
}

#[derive(Clone, Copy, Default)]
struct Use {
    /// The group of the last product that held the register.
    group: u32,
    role: Role,
    /// How many fences there had been when another instruction last touched it.
    touched: u32,
}

/// Groups count from 1, and each is one time of their agent.
#[derive(Default)]
pub struct InFlight {
    agent: Option<Agent>,
    fences: u32,
    commits: u32,
    completed: u32,
    /// By row.
    uses: Vec<Use>,
}

impl InFlight {
    fn use_of(&mut self, row: u32) -> &mut Use {
        self.uses.resize(self.uses.len().max(row as usize + 1), Use::default());
        &mut self.uses[row as usize]
    }

    /// The agent of the products, and the time of those that start now.
    pub fn present(&mut self, history: &mut History) -> (Agent, u32) {
        (*self.agent.get_or_insert_with(|| history.new_async_agent("wgmma")), self.commits + 1)
    }

    pub fn fence(&mut self) {
        self.fences += 1;
    }

    pub fn commit(&mut self) {
        self.commits += 1;
    }

    pub fn wait(&mut self, left: u32, timeline: &mut Timeline) {
        self.completed = self.completed.max(self.commits.saturating_sub(left));
        self.agent.into_iter().for_each(|agent| timeline.await_own(agent, self.completed));
        timeline.release();
    }

    pub fn hold(&mut self, registers: &[Register], role: Role) -> Result<()> {
        let Self { fences, commits, completed, .. } = *self;
        for register in registers {
            let last = self.use_of(register.low);
            ensure!(last.touched < fences, "there is no wgmma.fence since the last use of its registers");
            ensure!(
                last.group <= completed || last.role == role,
                "a wgmma in flight has its registers in another role"
            );
            (last.group, last.role) = (commits + 1, role);
        }
        Ok(())
    }

    fn touch(&mut self, rows: &[u32]) -> Result<()> {
        let Self { fences, completed, .. } = *self;
        for &row in rows {
            let last = self.use_of(row);
            ensure!(last.group <= completed, "it touches a register of a wgmma that wgmma.wait_group has not awaited");
            last.touched = fences;
        }
        Ok(())
    }
}

/// Adds the check to each step that mentions a row which some product holds. `mentions` are of steps, in order.
pub fn watch(steps: &mut [Step], mentions: &[(usize, u32)], held: &FxHashSet<u32>) {
    for mentions in mentions.chunk_by(|a, b| a.0 == b.0) {
        let rows = Vec::from_iter(mentions.iter().map(|&(_, row)| row).filter(|row| held.contains(row)));
        if rows.is_empty() {
            continue;
        }
        let action = &mut steps[mentions[0].0].action;
        *action = match replace(action, Action::Exit) {
            Action::Run(operation) => Action::Run(Operation::new(move |warp, block, mask| {
                warp.products.touch(&rows)?;
                (operation.0)(warp, block, mask)
            })),
            other => other,
        };
    }
}
