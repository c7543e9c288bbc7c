//! A fusion round a tiled contraction, seen as matrices with flat rows and columns.

use super::Fusion;
use super::access::Accesses;
use super::element::{Elements, round_sum, zero};
use super::math;
use super::summation::Blocks;
use crate::array::ElementType;
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Contraction, Dot, InstId, Operand, Operands};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Cast, Prim, Value};

/// The operand that spans the rows, or the one that spans the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Rows,
    Columns,
}

#[derive(Clone)]
pub struct Product<'a> {
    pub fusion: Fusion<'a>,
    id: InstId,
    contraction: Contraction<'a>,
    /// Whether the right operand spans the rows.
    is_swapped: bool,
    /// How many neighbours along the depth each factor is, as the equal parts of one 32-bit word.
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

    /// The same product, computed as its transpose.
    pub fn swapped(&self) -> Self {
        Self { is_swapped: !self.is_swapped, ..self.clone() }
    }

    /// If the columns' operand is a concatenation of columns, the product for each part. Each reads plain memory.
    pub fn column_parts(&self) -> Option<Vec<Self>> {
        let number = self.operand_on(Side::Columns);
        let part = |(contraction, start)| {
            let mut part = Self { contraction, ..self.clone() };
            part.starts[number] += start;
            part
        };
        Some(self.contraction.parts(self.fusion.computation, number)?.into_iter().map(part).collect())
    }

    /// The way round in which the columns run along the result's memory.
    pub fn along_result(&self) -> Self {
        Self { is_swapped: self.contraction.minor_operand() == Operand::Lhs, ..self.clone() }
    }

    /// Takes small integers two or four at a time if it can, as CPUs multiply and add such groups in one instruction.
    pub fn grouped(&self) -> Self {
        /// Four at a time may need a correction that costs as much as a row.
        const FEWEST_ROWS_FOR_BYTES: i64 = 16;
        let types = [Side::Rows, Side::Columns].map(|side| self.element_type(side));
        let fit_halves = types.iter().all(|ty| ty.is_integer() && ty.integer_range().1 <= i16::MAX.into());
        let has_depth = |depth| self.fusion.machine.dots_for(&self.contraction).any(|dot| dot.depth == depth);
        let takes_bytes = has_depth(4)
            && types.iter().all(|ty| ty.bytes() == 1)
            && self.size(Side::Rows).min(self.size(Side::Columns)) >= FEWEST_ROWS_FOR_BYTES;
        let group = match self.run_length() {
            _ if !has_depth(2) || !fit_halves => 1,
            3.. if takes_bytes => 4,
            length => length.min(2),
        };
        Self { group, ..self.clone() }
    }

    /// The rows' factor that stands for zeros, if that is not zero. Its products are then to be taken from each sum.
    ///
    /// Of two bytes one must be signed and one not, so rows of the columns' signedness have their top bits flipped.
    pub fn row_bias(&self) -> Option<u32> {
        let is_signed = |side| self.element_type(side).is_signed();
        (self.group == 4 && is_signed(Side::Rows) == is_signed(Side::Columns)).then_some(0x8080_8080)
    }

    fn element_type(&self, side: Side) -> ElementType {
        self.fusion.computation.array(self.operand(side)).ty
    }

    fn run_length(&self) -> i64 {
        *self.contraction.depth.last().expect("a contracted dimension")
    }

    fn operand_on(&self, side: Side) -> Operand {
        if (side == Side::Columns) == self.is_swapped { Operand::Lhs } else { Operand::Rhs }
    }

    /// The width of the panels in which the columns' operand lies, if it was packed when compiling.
    pub fn panel_width(&self) -> Option<i64> {
        let panels = self.fusion.kind.panels()?;
        (panels.operand == self.operand_on(Side::Columns)).then_some(panels.width)
    }

    pub fn batches(&self) -> i64 {
        self.contraction.sizes().batch
    }

    pub fn size(&self, side: Side) -> i64 {
        self.contraction.sizes().free(self.operand_on(side))
    }

    pub fn depth(&self) -> i64 {
        self.depth_runs().iter().product()
    }

    /// The depth as a number of runs and their length: that of its last dimension, along which operands may be contiguous.
    pub fn depth_runs(&self) -> [i64; 2] {
        let length = self.run_length();
        [self.contraction.sizes().k / length, (length + self.group - 1) / self.group]
    }

    pub fn element_bytes(&self, side: Side) -> i64 {
        self.element_type(side).bytes() as i64
    }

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
        let (contraction, number) = (&self.contraction, self.operand_on(side));
        let (batch, free) = (delinearize(batch, &contraction.batch), delinearize(free, &contraction.free[number]));
        contraction.operand_index(number, &batch, &free, &delinearize(term, &contraction.depth))
    }

    /// An operand's element at a row or column, and at a run of the depth and a place within it.
    pub fn factor(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        side: Side,
        batch: &Expr,
        free: &Expr,
        [run, place]: [&Expr; 2],
    ) -> Value {
        let (contraction, number) = (&self.contraction, self.operand_on(side));
        let run = delinearize(run, &contraction.depth[..contraction.depth.len() - 1]);
        let (batch, free) = (delinearize(batch, &contraction.batch), delinearize(free, &contraction.free[number]));
        let mut element = |b: &mut Builder, place: Expr, may_be_past_end: bool| {
            let mut read =
                contraction.operand_index(number, &batch, &free, &[&run, std::slice::from_ref(&place)].concat());
            read.guards.extend(may_be_past_end.then_some((place, self.run_length())));
            e.guarded(b, &read.guards, |e, b, inside| {
                vec![if inside { e.factor(b, contraction, number, &read.index) } else { self.zero(b) }]
            })[0]
        };
        if self.group == 1 {
            return element(b, place.clone(), false);
        }
        let (bits, last_count) = (32 / self.group, (self.run_length() - 1) % self.group + 1);
        let places = self.group_places(place);
        let word = if let [wide] = &places[..] {
            let all = element(b, wide.clone(), false);
            let all = b.splat(all, wide.lanes());
            let parts = b.cast(Cast::Signed, all, Prim::integer(bits as u32));
            b.reinterpret(parts, Prim::I32)
        } else {
            let zero = self.zero(b);
            (0..).zip(places).fold(zero, |word, (number, place)| {
                let part = element(b, place, number >= last_count);
                let part = b.and(part, (1 << bits) - 1);
                let part = b.shl(part, bits * number);
                b.or(part, word)
            })
        };
        self.row_bias().filter(|_| side == Side::Rows).map_or(word, |bias| b.xor(word, i64::from(bias as i32)))
    }

    /// Notes what [`Self::factor`] loads in the first batch.
    pub fn follow_factor(&self, accesses: &mut Accesses, side: Side, free: &Expr, [run, place]: [&Expr; 2]) {
        let (contraction, operand) = (&self.contraction, self.operand_on(side));
        let run = delinearize(run, &contraction.depth[..contraction.depth.len() - 1]);
        let (batch, free) = (delinearize(&0.into(), &contraction.batch), delinearize(free, &contraction.free[operand]));
        for place in self.group_places(place) {
            let mut read =
                contraction.operand_index(operand, &batch, &free, &[&run, std::slice::from_ref(&place)].concat());
            read.guards.push((place, self.run_length()));
            accesses.follow_guarded(&[contraction.operands[operand]], &read);
        }
    }

    /// The places of the elements that make up the factors at `place`: one wide vector, if they are consecutive, or
    /// else a vector for each member of the groups.
    fn group_places(&self, place: &Expr) -> Vec<Expr> {
        let (varying, start) = place.split_lanes();
        if place.lanes() > 1 && varying == Expr::lane(place.lanes()) && self.run_length() % self.group == 0 {
            return vec![start * self.group + Expr::lane(self.group as u32 * place.lanes())];
        }
        (0..self.group).map(|member| place * self.group + member).collect()
    }

    /// Whether an operand's elements are the factors as they are, with no conversion or grouping.
    pub fn is_ready_to_multiply(&self, side: Side) -> bool {
        let ty = self.element_type(side);
        ty.bits() == self.accumulator().bits() && ty.is_float() == self.accumulator().is_float()
    }

    /// Adds the product of a row's factor and a column's to a sum.
    pub fn accumulate(&self, b: &mut Builder, row: Value, column: Value, sum: Value) -> Value {
        match self.group {
            1 => b.mul_add(row, column, sum),
            2 => {
                let products = b.sum_of_half_products(row, column);
                b.add(sum, products)
            }
            _ if self.element_type(Side::Columns).is_signed() => b.add_byte_products(row, column, sum),
            _ => b.add_byte_products(column, row, sum),
        }
    }

    /// How the sums are blocked, in a loop over the depth whose steps each add to them `additions` times.
    pub fn blocks(&self, steps: i64, additions: i64) -> Blocks {
        Blocks::of(steps, if self.prim().is_float() { additions } else { 0 })
    }

    /// Computes and stores the fusion's outputs from a finished sum.
    pub fn finish(&self, e: &mut Elements, b: &mut Builder, batch: &Expr, row: &Expr, column: &Expr, sum: Value) {
        let contraction = &self.contraction;
        let free =
            if self.is_swapped { Operands { lhs: column, rhs: row } } else { Operands { lhs: row, rhs: column } };
        let Operands { lhs, rhs } = Operands::from_fn(|number| {
            let mut index = delinearize(free[number], &contraction.free[number]);
            index.iter_mut().take(1).for_each(|first| *first = &*first + self.starts[number]);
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
