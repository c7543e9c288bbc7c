//! Steps that could run within a composed kernel, with their launches and copies in waves.

use super::MOST_ARGUMENTS;
use super::member::{Member, Members};
use crate::artifact::{Slice, Step};
use crate::plan::footprint::{Touch, conflict};
use rustc_hash::FxHashSet;

/// In a composed kernel. About what a multiprocessor's instruction cache holds, and ptxas is still quick at this size.
pub const MOST_VALUES: usize = 6000;

/// Loops and branches are as in [`Step`].
pub enum Part {
    /// No member writes a byte that another touches.
    Wave(Vec<Member>),
    Repeat {
        count: u64,
        body: Vec<Part>,
    },
    While {
        condition: Vec<Part>,
        predicate: Slice,
        body: Vec<Part>,
    },
    Branch {
        selector: Slice,
        branches: Vec<Vec<Part>>,
    },
}

impl Part {
    /// Those of as many steps from the first as can be parts. Their copies are divided to suit so many `blocks`.
    pub fn leading(steps: &[Step], members: &mut Members, blocks: u64) -> Vec<Self> {
        let (mut parts, mut wave) = (Vec::new(), OpenWave::default());
        for step in steps {
            let Some(member) = members.of(step, blocks) else {
                let Some(part) = Self::control_flow(step, members, blocks) else { break };
                parts.push(part);
                continue;
            };
            match parts.last_mut() {
                Some(Self::Wave(earlier)) if wave.admits(&member) => {
                    wave.add(&member);
                    earlier.push(member);
                }
                _ => {
                    wave = OpenWave::default();
                    wave.add(&member);
                    parts.push(Self::Wave(vec![member]));
                }
            }
        }
        parts
    }

    fn control_flow(step: &Step, members: &mut Members, blocks: u64) -> Option<Self> {
        let mut all = |steps: &[Step]| {
            let parts = Self::leading(steps, members, blocks);
            (parts.iter().map(Self::step_count).sum::<usize>() == steps.len()).then_some(parts)
        };
        Some(match step {
            Step::Repeat { count, body } => Self::Repeat { count: *count, body: all(body)? },
            Step::While { condition, predicate, body } => {
                Self::While { condition: all(condition)?, predicate: *predicate, body: all(body)? }
            }
            Step::Branch { selector, branches } => {
                let branches = branches.iter().map(|branch| all(branch)).collect::<Option<_>>()?;
                Self::Branch { selector: *selector, branches }
            }
            _ => return None,
        })
    }

    /// How many steps of its list it stands for.
    pub fn step_count(&self) -> usize {
        if let Self::Wave(members) = self { members.len() } else { 1 }
    }

    /// These parts and all within them.
    pub fn all(parts: &[Self]) -> Vec<&Self> {
        let mut all = Vec::new();
        for part in parts {
            all.push(part);
            match part {
                Self::Wave(_) => {}
                Self::Repeat { body, .. } => all.extend(Self::all(body)),
                Self::While { condition, body, .. } => {
                    all.extend([condition, body].into_iter().flat_map(|it| Self::all(it)))
                }
                Self::Branch { branches, .. } => all.extend(branches.iter().flat_map(|branch| Self::all(branch))),
            }
        }
        all
    }

    /// Its own members, of which a loop or a branch has none.
    pub fn wave(&self) -> &[Member] {
        if let Self::Wave(members) = self { members } else { &[] }
    }

    pub fn members(parts: &[Self]) -> Vec<&Member> {
        Self::all(parts).into_iter().flat_map(Self::wave).collect()
    }

    /// Its predicate or its selector.
    pub fn tested(&self) -> Option<Slice> {
        match *self {
            Self::While { predicate: tested, .. } | Self::Branch { selector: tested, .. } => Some(tested),
            Self::Wave(_) | Self::Repeat { .. } => None,
        }
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Self::Repeat { .. } | Self::While { .. })
    }

    pub fn has_loop(&self) -> bool {
        Self::all(std::slice::from_ref(self)).into_iter().any(Self::is_loop)
    }

    pub fn touched(parts: &[Self]) -> Vec<Touch> {
        let tested = Self::all(parts).into_iter().filter_map(Self::tested).map(|slice| (slice, false));
        Self::members(parts).into_iter().flat_map(Member::touched).chain(tested).collect()
    }
}

/// What the members of the latest wave come to.
#[derive(Default)]
struct OpenWave {
    touched: Vec<Touch>,
    kernels: FxHashSet<usize>,
    /// Equal members share their code.
    values: usize,
}

impl OpenWave {
    fn new_values(&self, member: &Member) -> usize {
        if self.kernels.contains(&member.code.number) { 0 } else { member.code.kernel.value_count() }
    }

    fn admits(&self, member: &Member) -> bool {
        self.touched.len() + member.arguments.len() <= MOST_ARGUMENTS
            && self.values + self.new_values(member) <= MOST_VALUES
            && !conflict(&Vec::from_iter(member.touched()), &self.touched)
    }

    fn add(&mut self, member: &Member) {
        self.values += self.new_values(member);
        self.kernels.insert(member.code.number);
        self.touched.extend(member.touched());
    }
}
