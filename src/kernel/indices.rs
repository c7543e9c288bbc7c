//! Between index expressions and values. A variable's id is the value that it stands for.

use super::*;
use crate::index::{Atom, Expr, Var};

impl Builder {
    /// An index for an integer value that the caller knows to be within `low..=high`, taken as signed.
    pub fn as_index(&mut self, value: Value, low: i64, high: i64) -> Expr {
        match self.as_constant(value) {
            Some(bits) => {
                let unused = 64 - self.prim(value).bits();
                Expr::from((bits << unused) as i64 >> unused)
            }
            None => Var { id: value.0, low, high, lanes: self.lanes(value) }.into(),
        }
    }

    /// An index below `size` that nothing sets, for code that is built only to be measured.
    pub fn unknown_index(&mut self, size: i64) -> Expr {
        let value = self.fresh(Node::Bound, Type { prim: Prim::I64, lanes: 1 }, self.depth());
        self.as_index(value, 0, size - 1)
    }

    /// The index as an `I64`.
    pub fn index_value(&mut self, index: &Expr) -> Value {
        self.index_as(index, Prim::I64)
    }

    /// The index in the narrower of `I32` and `I64` that holds it.
    pub fn narrow_index_value(&mut self, index: &Expr) -> Value {
        let fits = i32::try_from(index.low()).is_ok() && i32::try_from(index.high()).is_ok();
        self.index_as(index, if fits { Prim::I32 } else { Prim::I64 })
    }

    /// The index modulo the size of `prim`.
    pub fn index_as(&mut self, index: &Expr, prim: Prim) -> Value {
        if let Some(lanes) = index.lane_values() {
            return self.integers(prim, &lanes);
        }
        let mut terms: Vec<Value> = Vec::new();
        for (atom, coefficient) in index.terms() {
            let value = self.atom_value(atom, prim);
            let value = self.cast(Cast::Signed, value, prim);
            terms.push(self.mul(value, *coefficient));
        }
        // Scalars and outer terms first, so that their sums are shared and hoisted.
        terms.sort_by_key(|&term| (self.lanes(term), self.depth_of(term)));
        let sum = terms.into_iter().reduce(|sum, term| self.add(sum, term)).expect("a term, as it is no constant");
        self.add(sum, index.constant_term())
    }

    fn atom_value(&mut self, atom: &Atom, prim: Prim) -> Value {
        match atom {
            Atom::Var(var) if var.id == Var::LANE => self.index_as(&Expr::lane(var.lanes), prim),
            Atom::Var(var) => Value(var.id),
            Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => {
                // Unsigned division is cheaper, and rounds down.
                let raised_by = dividend.low().div_euclid(*divisor).min(0);
                let raised = &**dividend - raised_by * divisor;
                let value = if i32::try_from(*divisor).is_ok() {
                    self.narrow_index_value(&raised)
                } else {
                    self.index_value(&raised)
                };
                if matches!(atom, Atom::Mod(..)) {
                    return self.binary(Binary::URem, value, *divisor);
                }
                let quotient = self.binary(Binary::UDiv, value, *divisor);
                self.add(quotient, raised_by)
            }
        }
    }

    /// The outermost depth at which everything in `index` is known.
    pub fn index_depth(&self, index: &[Expr]) -> usize {
        let mut values = Vec::new();
        for coordinate in index {
            coordinate.visit_vars(&mut |var| values.extend((var.id != Var::LANE).then_some(Value(var.id))));
        }
        self.outermost_depth(values)
    }

    /// Whether `0 <= index < size`, as a constant where ranges decide it.
    pub fn is_within(&mut self, index: &Expr, size: i64) -> Value {
        if index.is_within(size) || index.high() < 0 || index.low() >= size {
            return self.boolean(index.is_within(size));
        }
        if let Some(lanes) = index.lane_values() {
            let inside: Vec<i64> = lanes.iter().map(|lane| (0..size).contains(lane).into()).collect();
            return self.integers(Prim::I1, &inside);
        }
        let lanes = i64::from(index.lanes());
        if lanes > 1 && size % lanes == 0 && index.floor_div(lanes).lanes() == 1 {
            // The edges fall between vectors, so all lanes agree.
            return self.is_within(&index.floor_div(lanes), size / lanes);
        }
        let value = self.narrow_index_value(index);
        self.compare(Predicate::ULt, value, size.min(index.high() + 1))
    }

    /// Whether `a < b`, as a constant where ranges decide it.
    pub fn is_less(&mut self, a: &Expr, b: &Expr) -> Value {
        if a.high() < b.low() || a.low() >= b.high() {
            return self.boolean(a.high() < b.low());
        }
        let (a, b) = (self.index_value(a), self.index_value(b));
        self.compare(Predicate::Lt, a, b)
    }

    /// An index that the caller knows to be in `0..size`, whatever its range says.
    pub fn assume_within(&mut self, index: &Expr, size: i64) -> Expr {
        if index.is_within(size) {
            return index.clone();
        }
        let value = self.index_value(index);
        self.as_index(value, 0, size - 1)
    }

    pub fn index_min(&mut self, index: &Expr, limit: i64) -> Expr {
        if index.high() <= limit {
            return index.clone();
        }
        let value = self.index_value(index);
        let least = self.binary(Binary::Min, value, limit);
        if index.low() >= limit { limit.into() } else { self.as_index(least, index.low(), limit) }
    }

    /// The nearest index in `0..size`.
    pub fn clamp_index(&mut self, index: &Expr, size: i64) -> Expr {
        let capped = self.index_min(index, size - 1);
        if capped.low() >= 0 {
            return capped;
        }
        let value = self.index_value(&capped);
        let raised = self.binary(Binary::Max, value, 0);
        self.as_index(raised, 0, capped.high().max(0))
    }
}
