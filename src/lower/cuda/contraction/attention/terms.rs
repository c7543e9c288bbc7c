//! The elementwise work on one tile of a sweep's products, an accumulator at a time.

use super::accumulators::{COLUMNS, ROWS};
use super::online_softmax::{self, Scores};
use crate::array::ElementType::{self, Bf16, F16, F32};
use crate::hlo::{BinaryOp, NodeId, Op, Source, Sweep, TernaryOp, UnaryOp, splat_value};
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Unary, Value};
use crate::lower::cuda::contraction::mma::ACCUMULATOR_LANES;
use crate::lower::element::{Elements, round_sum};
use crate::lower::math;
use rustc_hash::FxHashMap;

pub struct Terms<'t> {
    pub sweep: &'t Sweep<'t>,
    /// The accumulators of each first dot.
    pub products: &'t [Vec<Value>],
    pub batch: &'t Expr,
    /// The thread's rows, and its keys in each accumulator. All are within bounds.
    pub rows: [Expr; ROWS],
    pub keys: Vec<[Expr; COLUMNS]>,
    /// The masks whose values are known throughout the tile.
    pub conditions: &'t [(NodeId, bool)],
    pub known: FxHashMap<(NodeId, usize), Value>,
}

impl Terms<'_> {
    pub fn ty(&self, node: NodeId) -> ElementType {
        self.sweep.computation.array(self.sweep.nodes[node].id).ty
    }

    /// One of the sweep's indices, for a lane of an accumulator.
    pub fn index(&self, index: &[Expr], accumulator: usize, lane: usize) -> Vec<Expr> {
        let at = [self.batch, &self.rows[lane / COLUMNS], &self.keys[accumulator][lane % COLUMNS]];
        self.sweep.index_at(index, at, &0.into())
    }

    /// A node's accumulators, converted to `ty`.
    pub fn values(&mut self, e: &mut Elements, b: &mut Builder, node: NodeId, ty: ElementType) -> Vec<Value> {
        let accumulators = 0..self.products[0].len();
        let convert = |accumulator| {
            let value = self.value(e, b, node, accumulator);
            let value = math::convert(b, self.ty(node), ty, value);
            b.splat(value, ACCUMULATOR_LANES as u32)
        };
        accumulators.map(convert).collect()
    }

    /// The same in f32, but for a last scaling by a constant, which the softmax can do for nothing.
    pub fn scores(&mut self, e: &mut Elements, b: &mut Builder, node: NodeId) -> Scores {
        let (node, scale) = self.as_scaling(node).map_or((node, None), |(unscaled, scale)| (unscaled, Some(scale)));
        Scores { unscaled: self.values(e, b, node, F32), scale }
    }

    fn as_scaling(&self, node: NodeId) -> Option<(NodeId, (Binary, f64))> {
        let node = self.resolved(node);
        let (unscaled, op, constant) = match (self.sweep.op(node), self.operands(node)) {
            (Op::Convert, &[narrow]) if self.ty(node) == F32 => return self.as_scaling(narrow),
            (Op::Binary(BinaryOp::Divide), &[x, y]) => (x, Binary::Div, self.constant(y)?),
            (Op::Binary(BinaryOp::Multiply), &[x, y]) => match self.constant(y) {
                Some(constant) => (x, Binary::Mul, constant),
                None => (y, Binary::Mul, self.constant(x)?),
            },
            _ => return None,
        };
        // A narrow product is rounded, unless it is only made smaller by a power of two.
        let shrinks_exactly = constant.log2().fract() == 0.0 && (constant < 1.0) == (op == Binary::Mul);
        let is_exact = self.ty(node) == F32 || matches!(self.ty(node), F16 | Bf16) && shrinks_exactly;
        (is_exact && (1e-30..1e30).contains(&constant)).then_some((unscaled, (op, constant)))
    }

    fn operands(&self, node: NodeId) -> &[NodeId] {
        if let Source::Elementwise(operands) = &self.sweep.nodes[node].source { operands } else { &[] }
    }

    fn constant(&self, node: NodeId) -> Option<f64> {
        splat_value(self.sweep.computation, self.sweep.nodes[self.resolved(node)].id).map(|value| value.to_f64())
    }

    fn condition(&self, node: NodeId) -> Option<bool> {
        self.conditions.iter().find(|(condition, _)| *condition == node).map(|&(_, holds)| holds)
    }

    /// The node that has the same value once the known masks are left out.
    fn resolved(&self, mut node: NodeId) -> NodeId {
        loop {
            node = match (self.sweep.op(node), self.operands(node)) {
                (Op::Ternary(TernaryOp::Select), &[mask, x, y]) if let Some(holds) = self.condition(mask) => {
                    if holds {
                        x
                    } else {
                        y
                    }
                }
                (Op::Binary(BinaryOp::And), &[x, y] | &[y, x]) if self.condition(y) == Some(true) => x,
                (Op::Binary(BinaryOp::Add), &[x, y] | &[y, x]) if self.is_known_zero(y) => x,
                _ => return node,
            };
        }
    }

    /// Whether it is a bias that the known masks make zero.
    fn is_known_zero(&self, node: NodeId) -> bool {
        let is_mask = *self.sweep.op(node) == Op::Ternary(TernaryOp::Select);
        is_mask && !self.sweep.nodes[node].is_of_products && self.constant(node) == Some(0.0)
    }

    fn value(&mut self, e: &mut Elements, b: &mut Builder, node: NodeId, accumulator: usize) -> Value {
        let node = self.resolved(node);
        if let Some(&value) = self.known.get(&(node, accumulator)) {
            return value;
        }
        let (sweep, ty) = (self.sweep, self.ty(node));
        let value = match (&sweep.nodes[node].source, sweep.op(node)) {
            (&Source::Product(number), _) => {
                round_sum(b, &sweep.products[number].dot.contraction, self.products[number][accumulator])
            }
            (Source::Elementwise(operands), op) if sweep.nodes[node].is_of_products => {
                let values = Vec::from_iter(operands.iter().map(|&operand| self.value(e, b, operand, accumulator)));
                match op {
                    Op::Unary(UnaryOp::Exp) if self.is_power(node) => in_f32(b, ty, values[0], online_softmax::exp),
                    _ if let Some(sum) = self.shared_divisor(node) => {
                        let reciprocals = self.reciprocals(e, b, sum, accumulator);
                        in_f32(b, ty, values[0], |b, powers| b.mul(powers, reciprocals))
                    }
                    _ => math::elementwise(b, op, &Vec::from_iter(operands.iter().map(|&it| self.ty(it))), ty, &values),
                }
            }
            _ => {
                let lanes = self.lanes(e, b, node, accumulator);
                if lanes.iter().all(|&lane| lane == lanes[0]) { lanes[0] } else { b.vector(lanes) }
            }
        };
        self.known.insert((node, accumulator), value);
        value
    }

    /// Computes all that is the same for every key. The builder takes it out of the loop, which it would not do from
    /// within a branch.
    pub fn hoist(&self, e: &mut Elements, b: &mut Builder) {
        let is_invariant = |&node: &NodeId| !self.sweep.nodes[node].varies_with_keys;
        let nodes = 0..self.sweep.nodes.len();
        for node in nodes.clone().filter(is_invariant) {
            self.lanes(e, b, node, 0);
        }
        for sum in nodes.filter_map(|node| self.shared_divisor(node)).filter(is_invariant) {
            self.reciprocals(e, b, sum, 0);
        }
    }

    /// The divisor, if a node divides a power by a sum that many share.
    fn shared_divisor(&self, node: NodeId) -> Option<NodeId> {
        let (Op::Binary(BinaryOp::Divide), &[power, sum]) = (self.sweep.op(node), self.operands(node)) else {
            return None;
        };
        (self.is_power(power) && !self.sweep.nodes[sum].is_of_products).then_some(sum)
    }

    fn reciprocals(&self, e: &mut Elements, b: &mut Builder, node: NodeId, accumulator: usize) -> Value {
        let reciprocals = Vec::from_iter(self.lanes(e, b, node, accumulator).into_iter().map(|divisor| {
            let divisor = math::convert(b, self.ty(node), F32, divisor);
            b.unary(Unary::RoughReciprocal, divisor)
        }));
        b.vector(reciprocals)
    }

    /// Whether it is an exponential that f32 can compute, or a conversion of one.
    fn is_power(&self, node: NodeId) -> bool {
        matches!(self.ty(node), F32 | F16 | Bf16)
            && match (self.sweep.op(node), self.operands(node)) {
                (Op::Convert, &[operand]) => self.is_power(operand),
                (op, _) => *op == Op::Unary(UnaryOp::Exp),
            }
    }

    /// The lanes of a node that is not made from products.
    fn lanes(&self, e: &mut Elements, b: &mut Builder, node: NodeId, accumulator: usize) -> Vec<Value> {
        let node = &self.sweep.nodes[node];
        (0..ACCUMULATOR_LANES).map(|lane| e.value(b, node.id, &self.index(&node.index, accumulator, lane))).collect()
    }
}

fn in_f32(b: &mut Builder, ty: ElementType, value: Value, work: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
    let wide = math::convert(b, ty, F32, value);
    let result = work(b, wide);
    math::convert(b, F32, ty, result)
}
