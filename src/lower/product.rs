//! A fusion round a tiled contraction, seen as a batch of matrix products with flat coordinates:
//!
//! ```text
//! for each batch, m in 0..M, n in 0..N
//!   sum = Σ over k in 0..K of  factor(M side, m, k) × factor(N side, n, k)     `factor` computes the fused producers
//!   finish(batch, m, n, sum)                                                   `finish` computes the epilogue
//! ```
//!
//! M counts the rows and N the columns. Each back end tiles these loops in its own way, and may swap the operands to
//! compute the transpose.

use super::element::access::Accesses;
use super::element::{Elements, round_sum, zero};
use super::extent::Extent;
use super::summation::{Blocks, LONGEST_CHAIN};
use super::{Fusion, ceil_div, math};
use crate::array::ElementType;
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Contraction, Dot, InstId, Operand, Operands};
use crate::index::{Expr, Var, delinearize, linearize};
use crate::kernel::{Builder, Cast, LanePattern, Prim, Value};
use crate::machine::DotOpcode;

/// One side of the product: the operand that spans M, the rows, or the one that spans N, the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    M,
    N,
}

/// Sizes or coordinates along K, which is split in two. `inner` is the last contracted dimension or two, along
/// which the operands may be contiguous, and `outer` is all the others. For a convolution they are usually the input
/// channels and the taps of the window.
#[derive(Clone, Copy, Debug)]
pub struct KSplit<T> {
    pub outer: T,
    pub inner: T,
}

/// A dot instruction, as a product uses it.
#[derive(Clone, Copy)]
pub struct Instruction {
    opcode: DotOpcode,
    /// Whether the columns' factors are its first operand, because only that may have their type.
    pub takes_columns_first: bool,
}

impl Instruction {
    pub fn accumulate(self, b: &mut Builder, rows: Value, columns: Value, sums: Value) -> Value {
        b.dot(self.opcode, if self.takes_columns_first { [columns, rows, sums] } else { [rows, columns, sums] })
    }
}

#[derive(Clone)]
pub struct Product<'a> {
    pub fusion: Fusion<'a>,
    id: InstId,
    contraction: Contraction<'a>,
    /// Whether the right operand spans the rows.
    is_swapped: bool,
    /// How many neighbours along K each factor holds, as the equal parts of one 32-bit word: 1, 2 or 4.
    group: i64,
    /// Where its first row and column are in the result, along the first free dimension of each operand.
    starts: Operands<i64>,
}

impl<'a> Product<'a> {
    pub fn new(fusion: Fusion<'a>, Dot { id, contraction }: Dot<'a>) -> Self {
        Self { fusion, id, contraction, is_swapped: false, group: 1, starts: Operands::default() }
    }

    /// For a fusion of kind [`Contraction`](crate::hlo::FusionKind::Contraction).
    pub fn of(fusion: Fusion<'a>) -> Self {
        Self::new(fusion, fusion.contraction())
    }

    /// The same product, computed as its transpose: the operands change sides.
    pub fn swapped(&self) -> Self {
        Self { is_swapped: !self.is_swapped, ..self.clone() }
    }

    /// If the columns' operand is a concatenation of columns, the product for each part. Each reads plain memory.
    pub fn column_parts(&self) -> Option<Vec<Self>> {
        let operand = self.operand_on(Side::N);
        let part = |(contraction, start)| {
            let mut part = Self { contraction, ..self.clone() };
            part.starts[operand] += start;
            part
        };
        Some(self.contraction.parts(self.fusion.computation, operand)?.into_iter().map(part).collect())
    }

    /// The orientation in which the columns run along the result's memory.
    pub fn along_result(&self) -> Self {
        Self { is_swapped: self.contraction.minor_operand() == Operand::Lhs, ..self.clone() }
    }

    /// Takes small integers or bf16s several at a time, if the CPU multiplies and adds such groups in one instruction.
    pub fn grouped(&self) -> Self {
        /// Four at a time may need a correction that costs as much as one more row. With 16 rows, that is 6%.
        const FEWEST_ROWS_FOR_BYTES: i64 = 16;
        /// With fewer rows, a product waits for memory, and pairing bf16s gains nothing.
        const FEWEST_ROWS_FOR_PAIRS: i64 = 4;
        let types = [Side::M, Side::N].map(|side| self.element_type(side));
        let fit_halves = types.iter().all(|ty| ty.is_integer() && ty.integer_range().1 <= i16::MAX.into());
        let dots = || self.fusion.machine.dots_for(&self.contraction);
        let takes = |ty, depth| dots().any(|dot| dot.factors.rhs == ty && dot.depth == depth);
        let (rows, elements) = (self.size(Side::M).min(self.size(Side::N)), self.inner_k_elements());
        let in_fours = Self { group: 4, ..self.clone() };
        let are_bytes = fit_halves && types.iter().all(|ty| ty.bytes() == 1) && takes(ElementType::S8, 4);
        if are_bytes && elements > 2 && (rows >= FEWEST_ROWS_FOR_BYTES || in_fours.row_bias().is_none()) {
            return in_fours;
        }
        // A pair may reach past a limit on K, where the other half could be NaN.
        let are_bf16_pairs =
            types == [ElementType::Bf16; 2] && rows >= FEWEST_ROWS_FOR_PAIRS && !self.needed_k().inner.has_limits();
        let are_pairs = fit_halves && takes(ElementType::S16, 2) || are_bf16_pairs && takes(ElementType::Bf16, 2);
        Self { group: if are_pairs { elements.min(2) } else { 1 }, ..self.clone() }
    }

    /// The rows' factor that stands for zeros, if that is not zero. Its products are then to be taken from each sum.
    ///
    /// If no instruction takes bytes of the operands' signedness, the rows change theirs: their top bits are flipped.
    pub fn row_bias(&self) -> Option<u32> {
        (self.group == 4 && self.instruction(self.member_type(Side::M), 1).is_none()).then_some(0x8080_8080)
    }

    /// The instruction that takes two steps of K at once, for two rows and two columns, if one is there and pays.
    pub fn matrix_instruction(&self) -> Option<Instruction> {
        /// Each operand must first be rearranged, which takes about as long as its products with 8 rows or columns.
        const FEWEST_ROWS: i64 = 16;
        let pays = self.group > 1 && self.size(Side::M).min(self.size(Side::N)) >= FEWEST_ROWS;
        self.instruction(self.member_type(Side::M), 2).filter(|_| pays)
    }

    /// The instruction that takes so many `steps` of K at once, if the members of the rows' groups have that type.
    fn instruction(&self, rows: ElementType, steps: i64) -> Option<Instruction> {
        let (columns, dots) = (self.member_type(Side::N), self.fusion.machine.dots_for(&self.contraction));
        dots.filter(|dot| dot.depth == steps * self.group).find_map(|dot| {
            let factors = [dot.factors.lhs, dot.factors.rhs];
            let instruction = Instruction { opcode: dot.opcode?, takes_columns_first: factors != [rows, columns] };
            (factors == [rows, columns] || factors == [columns, rows]).then_some(instruction)
        })
    }

    /// The type in which a [group](Self::grouped) holds a side's elements, before any bias.
    fn member_type(&self, side: Side) -> ElementType {
        match (self.group, self.element_type(side)) {
            (4, ty) if ty.is_signed() => ElementType::S8,
            (4, _) => ElementType::U8,
            (2, ty) if ty.is_integer() => ElementType::S16,
            (_, ty) => ty,
        }
    }

    fn element_type(&self, side: Side) -> ElementType {
        self.fusion.computation.array(self.operand(side)).ty
    }

    fn inner_k_elements(&self) -> i64 {
        self.depth().inner.iter().product()
    }

    /// The contracted dimensions of each part of K. The few channels of an image's pixel would fill no vector, so the
    /// inner part then takes in a row of the window, whose pixels are neighbours in memory.
    fn depth(&self) -> KSplit<&[i64]> {
        const FEW_CHANNELS: i64 = 8;
        let (contraction, depth) = (&self.contraction, &self.contraction.depth);
        let joins_row = depth[depth.len() - 1] < FEW_CHANNELS
            && contraction.has_contiguous_window_rows()
            && self.fusion.limits.of(self.id).is_empty();
        let (outer, inner) = depth.split_at(depth.len() - 1 - usize::from(joins_row));
        KSplit { outer, inner }
    }

    /// Which operand of the instruction is on a side.
    fn operand_on(&self, side: Side) -> Operand {
        if (side == Side::N) == self.is_swapped { Operand::Lhs } else { Operand::Rhs }
    }

    /// The width of the panels in which the columns' operand lies, if it was packed when compiling.
    pub fn panel_width(&self) -> Option<i64> {
        let panels = self.fusion.kind.panels()?;
        (panels.operand == self.operand_on(Side::N)).then_some(panels.width)
    }

    pub fn batches(&self) -> i64 {
        self.contraction.sizes().batch
    }

    /// M or N.
    pub fn size(&self, side: Side) -> i64 {
        self.contraction.sizes().free(self.operand_on(side))
    }

    /// The batches, and the rows or columns of each operand, whose results are needed.
    fn extents(&self) -> (Extent, Operands<Extent>) {
        let (contraction, dims) = (&self.contraction, &self.contraction.result.dims);
        let of_dims = Extent::of_each(dims, &self.fusion.limits.outputs);
        // A coordinate of the product that is a dimension of the result has that dimension's variable.
        let variables = Vec::from_iter(
            dims.iter().zip(0..).map(|(&size, id)| Expr::from(Var { id, low: 0, high: size - 1, lanes: 1 })),
        );
        let merged = |index: &[Expr], sizes: &[i64]| {
            let extent = |(at, &size): (&Expr, &i64)| match variables.iter().position(|variable| variable == at) {
                Some(dim) if dims[dim] == size => of_dims[dim].clone(),
                _ => Extent::new(size, Vec::new()),
            };
            Extent::merged(&Vec::from_iter(index.iter().zip(sizes).map(extent)))
        };
        let (batch, free) = contraction.split_result_index(&variables);
        (merged(&batch, &contraction.batch), Operands::from_fn(|side| merged(&free[side], &contraction.free[side])))
    }

    pub fn needed_batches(&self) -> Extent {
        self.extents().0
    }

    /// The rows or the columns whose results are needed.
    pub fn needed(&self, side: Side) -> Extent {
        self.extents().1[self.operand_on(side)].clone()
    }

    /// The steps of K that may change a sum.
    pub fn needed_k(&self) -> KSplit<Extent> {
        let mut extents = Extent::of_each(&self.contraction.depth, self.fusion.limits.of(self.id));
        let elements = Extent::merged(&extents.split_off(self.depth().outer.len()));
        let inner = if self.group == 1 { elements } else { Extent::new(self.k_shape().inner, Vec::new()) };
        KSplit { outer: Extent::merged(&extents), inner }
    }

    /// K, in factors: a [group](Self::grouped) of elements counts as one.
    pub fn k(&self) -> i64 {
        let KSplit { outer, inner } = self.k_shape();
        outer * inner
    }

    pub fn k_shape(&self) -> KSplit<i64> {
        let elements = self.inner_k_elements();
        KSplit { outer: self.contraction.sizes().k / elements, inner: ceil_div(elements, self.group) }
    }

    pub fn element_bytes(&self, side: Side) -> i64 {
        self.element_type(side).bytes() as i64
    }

    /// The bytes that a side's factors come from, counting a convolution's input once for each tap.
    pub fn operand_bytes(&self, side: Side) -> i64 {
        self.batches() * self.size(side) * self.k() * self.element_bytes(side)
    }

    /// The type of the factors and sums in registers.
    pub fn prim(&self) -> Prim {
        math::register_prim(self.accumulator())
    }

    pub fn contraction(&self) -> &Contraction<'a> {
        &self.contraction
    }

    pub fn accumulator(&self) -> ElementType {
        self.contraction.accumulator()
    }

    pub fn zero(&self, b: &mut Builder) -> Value {
        zero(b, self.accumulator())
    }

    pub fn operand(&self, side: Side) -> InstId {
        self.contraction.operands[self.operand_on(side)]
    }

    /// The size of the last of the dimensions that make up the rows or columns, but for those of one element.
    pub fn minor_size(&self, side: Side) -> i64 {
        self.contraction.free[self.operand_on(side)].iter().copied().rfind(|&size| size > 1).unwrap_or(1)
    }

    /// Where an operand has the factor of a row or column, for one term of the sum.
    pub fn operand_index(&self, side: Side, batch: &Expr, free: &Expr, term: &Expr) -> GuardedIndex {
        let (contraction, operand) = (&self.contraction, self.operand_on(side));
        let (batch, free) = (delinearize(batch, &contraction.batch), delinearize(free, &contraction.free[operand]));
        contraction.operand_index(operand, &batch, &free, &delinearize(term, &contraction.depth))
    }

    /// An operand's factor for a row or column and a step along K. Where the element does not exist, it is zero.
    pub fn factor(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        side: Side,
        batch: &Expr,
        free: &Expr,
        k: KSplit<&Expr>,
    ) -> Value {
        let (contraction, operand) = (&self.contraction, self.operand_on(side));
        // A group holds floats as they are stored, and integers in the accumulator's type.
        let keeps_bits = self.group > 1 && self.prim().is_float();
        let mut element = |b: &mut Builder, inner: Expr, may_be_past_end: bool| {
            let nothing = if keeps_bits { zero(b, self.element_type(side)) } else { self.zero(b) };
            let reads = self.element_reads(side, batch, free, KSplit { outer: k.outer, inner: &inner });
            reads.into_iter().fold(nothing, |others, mut read| {
                read.guards.extend(may_be_past_end.then(|| (inner.clone(), self.inner_k_elements())));
                e.guarded(b, &read.guards, |e, b, inside| {
                    vec![match (inside, keeps_bits) {
                        (true, false) => e.factor(b, contraction, operand, &read.index),
                        (true, true) => e.value(b, self.operand(side), &read.index),
                        (false, _) => others,
                    }]
                })[0]
            })
        };
        if self.group == 1 {
            return element(b, k.inner.clone(), false);
        }
        let (bits, last_count) = (32 / self.group, (self.inner_k_elements() - 1) % self.group + 1);
        let mut word = |b: &mut Builder, run: Option<Expr>| {
            if let Some(run) = run {
                let all = element(b, run.clone(), false);
                let all = b.splat(all, run.lanes());
                let parts = b.cast(Cast::Signed, all, Prim::integer(bits as u32));
                return b.reinterpret(parts, Prim::I32);
            }
            let zero = b.bits(Prim::I32, 0);
            (0..).zip(self.group_members(k.inner)).fold(zero, |word, (number, inner)| {
                let part = element(b, inner, number >= last_count);
                let part = b.cast(Cast::Unsigned, part, Prim::I32);
                let part = b.and(part, (1 << bits) - 1);
                let part = b.shl(part, bits * number);
                b.or(part, word)
            })
        };
        let word = match self.group_run(k.inner) {
            // Only the vector with the last group runs past the end of K.
            Some(run) if last_count < self.group => {
                let end = run.split_lanes().1 + i64::from(run.lanes());
                let is_ragged = b.is_less(&self.inner_k_elements().into(), &end);
                b.rare_branch(is_ragged, |b, is_ragged| vec![word(b, (!is_ragged).then(|| run.clone()))])[0]
            }
            run => word(b, run),
        };
        let word = b.cast(Cast::Bits, word, self.prim());
        self.row_bias().filter(|_| side == Side::M).map_or(word, |bias| b.xor(word, i64::from(bias as i32)))
    }

    /// Notes what [`Self::factor`] loads in the first batch.
    pub fn follow_factor(&self, accesses: &mut Accesses, side: Side, free: &Expr, k: KSplit<&Expr>) {
        for inner in self.group_run(k.inner).map_or_else(|| self.group_members(k.inner), |run| vec![run]) {
            let mut read = self.element_index(side, &0.into(), free, KSplit { outer: k.outer, inner: &inner });
            read.guards.push((inner, self.inner_k_elements()));
            accesses.follow_guarded(&[self.operand(side)], &read);
        }
    }

    /// Where an operand has the element of a row or column at `k`, whose inner coordinate counts elements, not groups.
    fn element_index(&self, side: Side, batch: &Expr, free: &Expr, k: KSplit<&Expr>) -> GuardedIndex {
        self.index_at(side, batch, &delinearize(free, &self.contraction.free[self.operand_on(side)]), k)
    }

    /// The same, given a coordinate for each free dimension.
    fn index_at(&self, side: Side, batch: &Expr, free: &[Expr], k: KSplit<&Expr>) -> GuardedIndex {
        let contraction = &self.contraction;
        let term = match self.depth() {
            KSplit { outer, inner: [_] } => [delinearize(k.outer, outer), vec![k.inner.clone()]].concat(),
            KSplit { outer, inner } => [delinearize(k.outer, outer), delinearize(k.inner, inner)].concat(),
        };
        contraction.operand_index(self.operand_on(side), &delinearize(batch, &contraction.batch), free, &term)
    }

    /// [`Self::element_index`], as reads of which at most one holds in each lane.
    ///
    /// A vector that runs over the end of a line, as one of an NCHW image's pixels does, would be gathered. So it gets
    /// a masked read for each line that it may touch.
    fn element_reads(&self, side: Side, batch: &Expr, free: &Expr, k: KSplit<&Expr>) -> Vec<GuardedIndex> {
        /// With more, a gather costs no more. A guess.
        const MOST_LINES: i64 = 4;
        let (operand, whole) = (self.operand_on(side), self.element_index(side, batch, free, k));
        let gathers = |read: &GuardedIndex| {
            LanePattern::of(&linearize(&read.index, &self.contraction.shapes[operand].dims)) == LanePattern::Scattered
        };
        let (lanes, start) = free.split_lanes();
        let may_mask = self.fusion.machine.instructions.has_masked_loads && self.element_bytes(side) >= 4;
        let [ref outer @ .., length] = self.contraction.free[operand][..] else { return vec![whole] };
        if !may_mask || outer.is_empty() || lanes != Expr::lane(free.lanes()) || !gathers(&whole) {
            return vec![whole];
        }
        let (first_line, positions) = (start.floor_div(length), start.modulo(length) + lanes);
        let read_line = |number: i64| {
            let (line, position) = (&first_line + number, &positions - number * length);
            let mut read = self.index_at(side, batch, &[delinearize(&line, outer), vec![position.clone()]].concat(), k);
            read.guards.extend([(line, outer.iter().product()), (position, length)]);
            read
        };
        let lines = positions.high() / length + 1;
        if lines > MOST_LINES || gathers(&read_line(0)) { vec![whole] } else { (0..lines).map(read_line).collect() }
    }

    /// The inner coordinates of the elements that make up the factors at `inner`, if they are consecutive.
    fn group_run(&self, inner: &Expr) -> Option<Expr> {
        let (varying, start) = inner.split_lanes();
        (inner.lanes() > 1 && varying == Expr::lane(inner.lanes()))
            .then(|| start * self.group + Expr::lane(self.group as u32 * inner.lanes()))
    }

    /// The same in any case, as a vector for each member of the groups.
    fn group_members(&self, inner: &Expr) -> Vec<Expr> {
        (0..self.group).map(|member| inner * self.group + member).collect()
    }

    /// Whether an operand is a convolution's input.
    pub fn is_windowed(&self, side: Side) -> bool {
        self.contraction.is_convolution() && self.operand_on(side) == Operand::Lhs
    }

    /// Whether an operand's elements are the factors as they are, with no conversion or grouping.
    pub fn is_ready_to_multiply(&self, side: Side) -> bool {
        let ty = self.element_type(side);
        ty.bits() == self.accumulator().bits() && ty.is_float() == self.accumulator().is_float()
    }

    /// Adds the product of a row's factor and a column's to a sum.
    pub fn accumulate(&self, b: &mut Builder, row: Value, column: Value, sum: Value) -> Value {
        let rows = match (self.group, self.member_type(Side::M), self.row_bias()) {
            (1, ..) => return b.mul_add(row, column, sum),
            (_, ElementType::S16, _) => {
                let products = b.sum_of_half_products(row, column);
                return b.add(sum, products);
            }
            (_, ty, None) => ty,
            (_, ElementType::S8, Some(_)) => ElementType::U8,
            (_, _, Some(_)) => ElementType::S8,
        };
        self.instruction(rows, 1).expect("an instruction for the groups").accumulate(b, row, column, sum)
    }

    /// The most steps of K that one sum may take in a register.
    pub fn longest_chain(&self) -> i64 {
        if self.prim().is_float() { LONGEST_CHAIN / self.group } else { i64::MAX }
    }

    /// How the sums are blocked, in a loop over K whose steps each add to them `additions` times.
    pub fn blocks(&self, steps: i64, additions: i64) -> Blocks {
        Blocks::of(steps, if self.prim().is_float() { additions } else { 0 })
    }

    /// Computes and stores the fusion's outputs from a finished sum.
    pub fn finish(&self, e: &mut Elements, b: &mut Builder, batch: &Expr, row: &Expr, column: &Expr, sum: Value) {
        let contraction = &self.contraction;
        let free =
            if self.is_swapped { Operands { lhs: column, rhs: row } } else { Operands { lhs: row, rhs: column } };
        let Operands { lhs, rhs } = Operands::from_fn(|operand| {
            let mut index = delinearize(free[operand], &contraction.free[operand]);
            index.iter_mut().take(1).for_each(|first| *first = &*first + self.starts[operand]);
            index
        });
        let index = contraction.result_index(&delinearize(batch, &contraction.batch), &lhs, &rhs);
        let value = round_sum(b, contraction, sum);
        e.store_outputs(b, &index, &contraction.result.dims, Some((self.id, value)));
    }
}

/// Merges two sets of a contraction's partial sums.
pub fn add_sums(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Vec<Value> {
    earlier.iter().zip(later).map(|(&earlier, &later)| b.add(earlier, later)).collect()
}
