//! Finds all the arrays of one attention that are as large as its scores, forward and backward.

use crate::hlo::{BinaryOp, Computation, Direction, InstId, Module, Op, UnaryOp, keeps_elements, splat_value};
use std::collections::BTreeSet;

/// Bounds the code for each score.
const MOST_MEMBERS: usize = 200;

/// Some first dots, and all that is made of their elements.
pub struct Scores {
    pub members: BTreeSet<InstId>,
    /// The dots and reductions that read the members. Nothing else does.
    pub totals: BTreeSet<InstId>,
}

impl Scores {
    /// Those of which a maximum is taken, as a softmax does.
    pub fn all_in(
        module: &Module,
        computation: &Computation,
        users: &[Vec<InstId>],
        suits_first: impl Fn(InstId) -> bool,
    ) -> Vec<Self> {
        let mut is_free: Vec<bool> = Vec::new();
        for (id, inst) in computation.iter() {
            let reads_products = inst.operands.iter().any(|operand| is_free[operand.index()]);
            is_free.push(if let Op::Dot(_) = inst.op {
                suits_first(id)
            } else {
                reads_products && keeps_elements(computation, id)
            });
        }
        let maximised = computation.iter().filter_map(|(_, inst)| match inst.op {
            Op::Reduce { combiner, .. } if module[combiner].plain_combiner() == Some(BinaryOp::Maximum) => {
                Some(inst.operands[0])
            }
            _ => None,
        });
        maximised.filter_map(|seed| Self::round(computation, users, seed, &mut is_free)).collect()
    }

    /// Takes all that is joined to `seed`, of the values that are made of products and that no other has taken.
    fn round(computation: &Computation, users: &[Vec<InstId>], seed: InstId, is_free: &mut [bool]) -> Option<Self> {
        let is_dot = |id: InstId| matches!(computation[id].op, Op::Dot(_));
        let (mut pending, mut members) = (vec![seed], BTreeSet::new());
        while let Some(id) = pending.pop() {
            if std::mem::take(&mut is_free[id.index()]) {
                members.insert(id);
                pending.extend(users[id.index()].iter().filter(|&&user| !is_dot(user)));
                pending.extend(computation[id].operands.iter().filter(|_| !is_dot(id)));
            }
        }
        let readers = members.iter().flat_map(|id| &users[id.index()]).copied();
        let totals: BTreeSet<InstId> = readers.filter(|&id| is_dot(id) || !members.contains(&id)).collect();
        let is_total =
            |&id: &InstId| !members.contains(&id) && (is_dot(id) || matches!(computation[id].op, Op::Reduce { .. }));
        let suits =
            members.len() <= MOST_MEMBERS && !members.contains(&computation.root) && totals.iter().all(is_total);
        (suits && totals.iter().copied().any(is_dot)).then_some(Self { members, totals })
    }

    /// Whether a member is tested for equality, as with its row's maximum. One that is computed again, with its
    /// factors in another order, is not sure to have the same bits.
    pub fn needs_exact_bits(&self, computation: &Computation) -> bool {
        let tests = |op: &Op| matches!(op, Op::Compare { direction: Direction::Eq | Direction::Ne, .. });
        self.members.iter().any(|&id| tests(&computation[id].op))
    }

    /// The reductions, and the cheap steps from those to the members, which a kernel repeats.
    pub fn statistics(&self, computation: &Computation, users: &[Vec<InstId>]) -> BTreeSet<InstId> {
        let is_cheap = |id: InstId| match &computation[id].op {
            Op::Reduce { dims, .. } if computation[id].operands.len() == 2 => {
                dims.iter().all(|&dim| computation.array(computation[id].operands[0]).dims[dim] == 1)
            }
            Op::Compare { .. } => splat_value(computation, computation[id].operands[1]).is_some(),
            Op::Unary(UnaryOp::Not) => true,
            op => matches!(op, Op::Convert | Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. }),
        };
        let is_reduction = |id: &InstId| matches!(computation[*id].op, Op::Reduce { .. });
        let mut pending = Vec::from_iter(self.totals.iter().copied().filter(is_reduction));
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(users[id.index()].iter().filter(|&&user| is_cheap(user)));
            }
        }
        found
    }
}
