//! Finds what an element of a fusion loads, and at which offsets, by composing index maps. No code is built.
//!
//! Skeletons choose their loop order and vector width from this. It takes the same path through a fusion as
//! [`Elements`](super::Elements) does, with a fresh variable for each loop and for each index that is data.

use super::Combiner;
use super::reduction::MOST_UNROLLED_TERMS;
use super::window::may_share_window;
use crate::array::ArrayShape;
use crate::hlo::indexing::{GuardedIndex, padded_index, pick, rearranged_index, reduced_index, window_index};
use crate::hlo::{Contraction, Inst, InstId, Op, Operand, SliceIndexing, ops};
use crate::index::{Expr, Var, delinearize, lanes_of, linearize};
use crate::lower::Fusion;
use rustc_hash::FxHashSet;

/// The ids of our variables start above those of any kernel's values, so that an index may hold both.
const FIRST_VARIABLE: u32 = 1 << 31;
/// An array this many times smaller than the largest, such as a bias, adds little to the memory traffic. An estimate.
const SMALL_ARRAY_RATIO: i64 = 4;

/// Whether an array of so many `elements` is large enough, beside the `largest`, that its access pattern matters.
pub fn is_large(elements: i64, largest: i64) -> bool {
    SMALL_ARRAY_RATIO * elements >= largest
}

#[derive(Clone, Debug, PartialEq)]
pub struct Load<'a> {
    /// The number of the fusion's operand.
    pub operand: usize,
    pub shape: &'a ArrayShape,
    pub offset: Expr,
}

/// A result of a reduction or a small contraction, whose terms several lanes or threads could share.
pub struct ReductionAccess {
    pub index: Vec<Expr>,
    pub terms: i64,
    /// Whether consecutive terms lie next to each other in one of the operands of which it reads the most.
    pub is_contiguous: bool,
}

pub struct Accesses<'a> {
    fusion: Fusion<'a>,
    variable_count: u32,
    followed: FxHashSet<(InstId, Vec<Expr>)>,
    unroll_budget: i64,
    /// In the order in which a kernel makes them.
    pub loads: Vec<Load<'a>>,
    pub reductions: Vec<ReductionAccess>,
    /// Whether some index is tested, for padding or for the part of a concatenation.
    pub has_guards: bool,
    /// Whether some index is read from memory.
    pub has_indirection: bool,
    /// Whether there is any elementwise work.
    pub has_arithmetic: bool,
}

impl<'a> Accesses<'a> {
    pub fn new(fusion: Fusion<'a>) -> Self {
        Self {
            fusion,
            variable_count: 0,
            followed: FxHashSet::default(),
            unroll_budget: MOST_UNROLLED_TERMS,
            loads: Vec::new(),
            reductions: Vec::new(),
            has_guards: false,
            has_indirection: false,
            has_arithmetic: false,
        }
    }

    /// An index that stands for any within these sizes. Along a size of one it is zero.
    pub fn any_index(&mut self, sizes: &[i64]) -> Vec<Expr> {
        sizes.iter().map(|&size| self.variable(size - 1, 1)).collect()
    }

    fn variable(&mut self, high: i64, lanes: u32) -> Expr {
        self.variable_count += 1;
        Var { id: FIRST_VARIABLE + self.variable_count, low: 0, high, lanes }.into()
    }

    /// Notes all that the element of `id` at `index` takes.
    pub fn follow(&mut self, id: InstId, index: &[Expr]) {
        if !self.followed.insert((id, index.to_vec())) {
            return;
        }
        let (computation, inst) = (self.fusion.computation, &self.fusion.computation[id]);
        let first = || computation.array(inst.operands[0]);
        match &inst.op {
            &Op::Parameter(operand) => {
                let shape = inst.shape.array();
                self.loads.push(Load { operand, shape, offset: linearize(index, &shape.dims) });
            }
            Op::Constant(_) | Op::Iota { .. } | Op::Size(_) => {}
            ops!(Elementwise) | Op::BitcastConvert => {
                self.has_arithmetic = true;
                self.follow_all(&inst.operands, index);
            }
            ops!(View) => {
                self.follow(inst.operands[0], &rearranged_index(inst, &first().dims, index).expect("a view's index"));
            }
            Op::KeptRow => {
                // A kernel fills each row once, however many of its columns it reads.
                let row = &index[..index.len() - 1];
                if self.followed.insert((id, row.to_vec())) {
                    let any_column = [row, &self.any_index(&first().dims[row.len()..])].concat();
                    self.follow(inst.operands[0], &any_column);
                }
            }
            Op::DynamicSlice => {
                let source = self.offset_by_starts(&inst.operands[1..], &first().dims, &inst.shape.array().dims, index);
                self.follow(inst.operands[0], &source);
            }
            Op::Gather(spec) => {
                let (operand, indices) = (first(), inst.operands[1]);
                let starts = self.starts(&spec.indexing, indices, &operand.dims, &spec.slice_sizes, index);
                let indices_rank = computation.array(indices).rank();
                self.follow(
                    inst.operands[0],
                    &spec.indexing.operand_index(operand.rank(), indices_rank, index, &starts),
                );
            }
            Op::Pad(padding) => {
                self.follow(inst.operands[1], &[]);
                self.follow_guarded(&inst.operands[..1], &padded_index(padding, &first().dims, index));
            }
            &Op::Concatenate { dim } => {
                let mut shifted = index.to_vec();
                for &part in &inst.operands {
                    let size = computation.array(part).dims[dim];
                    let guards = vec![(shifted[dim].clone(), size)];
                    self.follow_guarded(&[part], &GuardedIndex { index: shifted.clone(), guards });
                    shifted[dim] = &shifted[dim] - size;
                }
            }
            Op::Reduce { dims, .. } => {
                let mut dims = dims.clone();
                dims.sort_unstable();
                let inputs = self.follow_initial_values(inst);
                self.follow_reduction(index, &pick(&first().dims, &dims), &|this, at| {
                    this.follow_all(inputs, &reduced_index(&dims, index, at));
                });
            }
            Op::ReduceWindow { window, combiner } => {
                let (inputs, extents) =
                    (self.follow_initial_values(inst), Vec::from_iter(window.iter().map(|dim| dim.size)));
                let term = |this: &mut Self, at: &[Expr]| {
                    this.follow_guarded(inputs, &window_index(window, &first().dims, index, at));
                };
                if may_share_window(Combiner::of(&self.fusion.module[*combiner]), &extents) {
                    self.follow_reduction(index, &extents, &term);
                } else {
                    self.follow_terms(Vec::new(), &extents, &term);
                }
            }
            ops!(Contraction) => {
                let contraction = Contraction::of(computation, id).expect("a dot or convolution");
                let (batch, free) = contraction.split_result_index(index);
                self.follow_reduction(index, &contraction.depth, &|this, at| {
                    let [lhs, rhs] = Operand::BOTH.map(|side| contraction.operand_index(side, &batch, &free[side], at));
                    if this.follow_guarded(&[contraction.operands.lhs], &lhs) {
                        this.follow(contraction.operands.rhs, &rhs.index);
                    }
                });
            }
            Op::Tuple
            | Op::GetTupleElement(_)
            | Op::AfterAll
            | ops!(Root | Fusion | ControlFlow | HostCall | Removed) => {
                unreachable!("{} has no elements of its own in a kernel", inst.op.name())
            }
        }
    }

    pub fn follow_all(&mut self, ids: &[InstId], index: &[Expr]) {
        ids.iter().for_each(|&id| self.follow(id, index));
    }

    /// Follows an element that exists only where its guards hold. Returns whether it may exist.
    pub fn follow_guarded(&mut self, ids: &[InstId], read: &GuardedIndex) -> bool {
        let may_exist = read.guards.iter().all(|(guard, size)| guard.high() >= 0 && guard.low() < *size);
        if may_exist {
            self.has_guards |= read.guards.iter().any(|(guard, size)| !guard.is_within(*size));
            self.follow_all(ids, &read.index);
        }
        may_exist
    }

    /// The index in an array of sizes `whole` for `index` in a part of it that begins at the scalars `starts`.
    pub fn offset_by_starts(&mut self, starts: &[InstId], whole: &[i64], part: &[i64], index: &[Expr]) -> Vec<Expr> {
        (0..index.len()).map(|dim| self.start(starts[dim], &[], whole[dim] - part[dim]) + &index[dim]).collect()
    }

    /// Where a gather's or a scatter's window starts, along each dimension that its `indices` give.
    pub fn starts(
        &mut self,
        indexing: &SliceIndexing,
        indices: InstId,
        whole: &[i64],
        window: &[i64],
        index: &[Expr],
    ) -> Vec<Expr> {
        let rank = self.fusion.computation.array(indices).rank();
        let start = |(component, &dim): (usize, &usize)| {
            self.start(indices, &indexing.start_index(rank, index, component), whole[dim] - window[dim].max(1))
        };
        indexing.indexed_dims.iter().enumerate().map(start).collect()
    }

    /// An element of an integer array, clamped to `0..=last`.
    fn start(&mut self, id: InstId, index: &[Expr], last: i64) -> Expr {
        if let Op::Constant(array) = &self.fusion.computation[id].op
            && let Some(start) = array.get(0).as_int()
        {
            return (start.clamp(0, last.into()) as i64).into();
        }
        self.follow(id, index);
        self.has_indirection = true;
        self.variable(last, lanes_of(index))
    }

    /// Returns the reduction's other operands.
    fn follow_initial_values(&mut self, inst: &'a Inst) -> &'a [InstId] {
        let (inputs, initial) = inst.operands.split_at(inst.operands.len() / 2);
        self.follow_all(initial, &[]);
        inputs
    }

    fn follow_reduction(&mut self, index: &[Expr], extents: &[i64], term: &dyn Fn(&mut Self, &[Expr])) {
        self.follow_terms(Vec::new(), extents, &|this, at| {
            let first_load = this.loads.len();
            term(this, at);
            // Of the copies that unrolling makes, the first speaks for the innermost loop.
            if let Some(innermost) = at.iter().rfind(|at| at.high() > 0)
                && let [step] = innermost.terms()
            {
                let moving = this.loads[first_load..].iter().filter(|load| load.stride(innermost) != 0);
                let moving = Vec::from_iter(moving.map(|load| (load, load.footprint(index.iter().chain(at)))));
                let largest = moving.iter().map(|&(_, elements)| elements).fold(0, i64::max);
                let is_contiguous = (moving.iter())
                    .any(|&(load, elements)| is_large(elements, largest) && load.offset.terms().contains(step));
                let terms = extents.iter().product();
                this.reductions.push(ReductionAccess { index: index.to_vec(), terms, is_contiguous });
            }
        });
    }

    /// Visits the terms within `extents`, whose coordinates follow `outer`: each of them where a kernel would unroll
    /// its loop, and otherwise any one.
    fn follow_terms(&mut self, mut outer: Vec<Expr>, extents: &[i64], term: &dyn Fn(&mut Self, &[Expr])) {
        let (count, budget): (i64, _) = (extents.iter().product(), self.unroll_budget);
        if count > budget.max(1) {
            outer.extend(self.any_index(&extents[..1]));
            return self.follow_terms(outer, &extents[1..], term);
        }
        self.unroll_budget /= count;
        (0..count).for_each(|at| term(self, &[outer.clone(), delinearize(&at.into(), extents)].concat()));
        self.unroll_budget = budget;
    }
}

impl Load<'_> {
    /// How far the offset moves with the first step along a coordinate that [`Accesses::any_index`] gave.
    pub fn stride(&self, coordinate: &Expr) -> i64 {
        let at = |step: i64| {
            let value = |var: &Var| Some(if Expr::from(*var) == *coordinate { step } else { var.low });
            self.offset.evaluate(&value).expect("every variable has a value")
        };
        at(1) - at(0)
    }

    /// About how many elements it reads over all values of these coordinates, while other variables stay as they are.
    fn footprint<'e>(&self, coordinates: impl Iterator<Item = &'e Expr>) -> i64 {
        let (mut running, mut elements) = (FxHashSet::default(), 1i64);
        coordinates.for_each(|coordinate| coordinate.visit_vars(&mut |var| _ = running.insert(var.id)));
        self.offset.visit_vars(&mut |var| {
            if running.remove(&var.id) {
                elements = elements.saturating_mul(var.high - var.low + 1);
            }
        });
        elements.min(self.shape.element_count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hlo::{FusionKind, FusionSpec};
    use crate::import::parse_text;
    use crate::machine::{Machine, VectorUnit};
    use crate::options::Flags;

    /// Gives `check` the accesses for any element of the root of `body`, and the strides of each load along its index.
    fn analyse(body: &str, check: impl FnOnce(&Accesses, Vec<Vec<i64>>)) {
        let add = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }";
        let (mut module, flags) = (parse_text(&format!("{add} ENTRY main {{ {body} }}")).unwrap(), Flags::default());
        // Text spells a kept row as a copy.
        let insts = module.computations.iter_mut().flat_map(|computation| &mut computation.insts);
        insts.filter(|inst| inst.op == Op::Copy).for_each(|inst| inst.op = Op::KeptRow);
        let (spec, entry) = (FusionSpec::new(module.entry, FusionKind::Loop), module.entry());
        let mut accesses = Accesses::new(Fusion::new(&module, &spec, Machine::for_cpu(VectorUnit::AVX2), &flags));
        let index = accesses.any_index(&entry.array(entry.root).dims);
        accesses.follow(entry.root, &index);
        check(&accesses, accesses.loads.iter().map(|load| index.iter().map(|at| load.stride(at)).collect()).collect());
    }

    #[test]
    fn strides_follow_transposes_slices_and_reversals() {
        let body = "x = f32[6,40] parameter(0)  y = f32[20,6] parameter(1)
            t = f32[40,6] transpose(x), dimensions={1,0}  s = f32[20,6] slice(t), slice={[0:40:2], [0:6]}
            r = f32[20,6] reverse(y), dimensions={1}  ROOT z = f32[20,6] add(s, r)";
        analyse(body, |accesses, strides| {
            assert_eq!(strides, [[2, 40], [6, -1]]);
            assert!(!accesses.has_guards && !accesses.has_indirection);
        });
    }

    #[test]
    fn a_reduction_is_contiguous_only_along_rows() {
        for (dim, is_contiguous) in [(0, false), (1, true)] {
            let body = format!(
                "x = f32[64,64] parameter(0)  zero = f32[] constant(0)
                 ROOT y = f32[64] reduce(x, zero), dimensions={{{dim}}}, to_apply=add"
            );
            analyse(&body, |accesses, _| {
                let found = Vec::from_iter(accesses.reductions.iter().map(|it| (it.terms, it.is_contiguous)));
                assert_eq!(found, [(64, is_contiguous)]);
            });
        }
    }

    #[test]
    fn a_matrix_decides_whether_its_product_with_a_vector_is_contiguous() {
        for (dim, is_contiguous) in [(0, false), (1, true)] {
            let body = format!(
                "x = f32[64] parameter(0)  w = f32[64,64] parameter(1)
                 ROOT y = f32[64] dot(x, w), lhs_contracting_dims={{0}}, rhs_contracting_dims={{{dim}}}"
            );
            analyse(&body, |accesses, _| assert_eq!(accesses.reductions[0].is_contiguous, is_contiguous));
        }
    }

    /// Following it for each read would double the work with every layer.
    #[test]
    fn a_kept_row_is_followed_once() {
        let layer = |n: usize| {
            format!("k{n} = copy(y{n})  r{n} = reverse(k{n}), dimensions={{1}}  y{} = add(k{n}, r{n}) ", n + 1)
        };
        let body = format!("y0 = f32[4,64] parameter(0) {}", String::from_iter((0..8).map(layer)));
        analyse(&body, |accesses, _| assert_eq!(accesses.loads.len(), 1));
    }

    #[test]
    fn padding_is_guarded_and_a_dynamic_slice_is_indirect() {
        let body = "x = f32[30] parameter(0)  start = s32[] parameter(1)  zero = f32[] constant(0)
            part = f32[8] dynamic-slice(x, start), dynamic_slice_sizes={8}  ROOT y = f32[10] pad(part, zero), padding=1_1";
        analyse(body, |accesses, strides| {
            assert!(accesses.has_guards && accesses.has_indirection);
            assert_eq!(strides, [[0], [1]]);
        });
    }
}
