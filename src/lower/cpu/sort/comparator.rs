//! Recognises comparators that order by keys.
//!
//! A *key* is any function that the comparator applies to its left and its right element alike. Several keys are
//! compared lexicographically:
//!
//! ```text
//! less(l, r)  =  f(l) < f(r)   or   f(l) == f(r) and g(l) < g(r)        has the keys f and g
//! ```

use crate::hlo::{BinaryOp, CompareOrder, Computation, Direction, InstId, Op};
use rustc_hash::FxHashMap;

pub struct Key {
    /// The comparator, with the key of one element as its result.
    pub function: Computation,
    pub order: CompareOrder,
    pub descending: bool,
}

/// A comparator's keys, the most significant first, if it has that form.
pub fn keys_of(comparator: &Computation) -> Option<Vec<Key>> {
    let analysis = Analysis::of(comparator);
    let (mut keys, mut rest) = (Vec::new(), comparator.root);
    while let Some(Lexicographic { first, on_tie }) = analysis.lexicographic(rest) {
        keys.push(analysis.key(first)?);
        rest = on_tie;
    }
    keys.push(analysis.key(analysis.comparison(rest)?)?);
    Some(keys)
}

/// Which of the two elements an instruction depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reads {
    Neither,
    Left,
    Right,
    Both,
}

impl Reads {
    fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Neither, reads) | (reads, Self::Neither) => reads,
            _ if self == other => self,
            _ => Self::Both,
        }
    }
}

/// What an instruction of a comparator computes.
#[derive(Clone, Copy)]
struct Meaning {
    /// A value number that ignores which element is read, so that `f(l)` and `f(r)` have the same one.
    function: usize,
    reads: Reads,
}

/// One function of the left element, compared with the same function of the right.
#[derive(Clone, Copy)]
struct Comparison {
    key: InstId,
    direction: Direction,
    order: CompareOrder,
    /// Whether the right element is the comparison's first operand.
    is_swapped: bool,
}

/// `first or (first's keys are equal and on_tie)`.
struct Lexicographic {
    first: Comparison,
    on_tie: InstId,
}

struct Analysis<'a> {
    comparator: &'a Computation,
    /// One for each instruction.
    meanings: Vec<Meaning>,
}

impl<'a> Analysis<'a> {
    fn of(comparator: &'a Computation) -> Self {
        let (mut functions, mut meanings) = (FxHashMap::default(), Vec::<Meaning>::new());
        for inst in &comparator.insts {
            let operands = || inst.operands.iter().map(|operand| meanings[operand.index()]);
            let (op, reads) = match inst.op {
                // The parameters are the left and the right element of each array in turn.
                Op::Parameter(number) => {
                    (Op::Parameter(number / 2), if number % 2 == 0 { Reads::Left } else { Reads::Right })
                }
                _ => (inst.op.clone(), operands().map(|operand| operand.reads).fold(Reads::Neither, Reads::union)),
            };
            let (arguments, fresh) = (Vec::from_iter(operands().map(|operand| operand.function)), functions.len());
            let function = *functions.entry((op, &inst.shape, arguments)).or_insert(fresh);
            meanings.push(Meaning { function, reads });
        }
        Self { comparator, meanings }
    }

    fn lexicographic(&self, id: InstId) -> Option<Lexicographic> {
        self.match_commutative(id, BinaryOp::Or, |first, tie| {
            let first = self.comparison(first)?;
            self.match_commutative(tie, BinaryOp::And, |equality, on_tie| {
                self.tests_equality(self.comparison(equality)?, first).then_some(Lexicographic { first, on_tie })
            })
        })
    }

    /// Whether `test` holds just when the keys that `of` compares are tied.
    fn tests_equality(&self, test: Comparison, of: Comparison) -> bool {
        test.direction == Direction::Eq
            && self.meanings[test.key.index()].function == self.meanings[of.key.index()].function
            && (test.order == of.order || !self.comparator.array(of.key).ty.is_float())
    }

    /// If an instruction is `op`, tries `pattern` on its operands in both orders.
    fn match_commutative<T>(
        &self,
        id: InstId,
        op: BinaryOp,
        pattern: impl Fn(InstId, InstId) -> Option<T>,
    ) -> Option<T> {
        let inst = &self.comparator[id];
        match inst.operands[..] {
            [x, y] if inst.op == Op::Binary(op) => pattern(x, y).or_else(|| pattern(y, x)),
            _ => None,
        }
    }

    fn comparison(&self, id: InstId) -> Option<Comparison> {
        let inst = &self.comparator[id];
        let (&Op::Compare { direction, order }, &[key, other]) = (&inst.op, &inst.operands[..]) else { return None };
        let (lhs, rhs) = (self.meanings[key.index()], self.meanings[other.index()]);
        let is_swapped = match (lhs.reads, rhs.reads) {
            (Reads::Left, Reads::Right) => false,
            (Reads::Right, Reads::Left) => true,
            _ => return None,
        };
        (lhs.function == rhs.function).then_some(Comparison { key, direction, order, is_swapped })
    }

    /// The key of a strict comparison.
    fn key(&self, Comparison { key, direction, order, is_swapped }: Comparison) -> Option<Key> {
        let descending = match direction {
            Direction::Lt => is_swapped,
            Direction::Gt => !is_swapped,
            Direction::Eq | Direction::Ne | Direction::Le | Direction::Ge => return None,
        };
        Some(Key { function: Computation { root: key, ..self.comparator.clone() }, order, descending })
    }
}
