//! The sizes that the symbolic dimensions may have, and so what is known of each size.

use crate::artifact::{Dimension, Function, Size};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::fmt;

pub struct Domain {
    pub dimensions: Vec<Dimension>,
    greatest: RefCell<FxHashMap<Size, i64>>,
    /// See `integers::divide`.
    pub shorter_forms: RefCell<FxHashMap<Size, Size>>,
}

impl Domain {
    pub fn new(dimensions: Vec<Dimension>) -> Self {
        Self { dimensions, greatest: RefCell::default(), shorter_forms: RefCell::default() }
    }

    pub fn most(&self, size: &Size) -> i64 {
        let search = || *self.greatest.borrow_mut().entry(size.clone()).or_insert_with(|| size.most(&self.dimensions));
        size.as_constant().unwrap_or_else(search)
    }

    pub fn least(&self, size: &Size) -> i64 {
        self.most(&-size).saturating_neg()
    }

    /// The length to which a dimension of this size is padded. Sizes that an assertion rules out can be negative.
    pub fn bound(&self, size: &Size) -> i64 {
        self.most(size).max(0)
    }

    pub fn bounds(&self, sizes: &[Size]) -> Vec<i64> {
        sizes.iter().map(|size| self.bound(size)).collect()
    }

    /// A number, if the size has only one value. It no longer names a dimension that has only one.
    pub fn settle(&self, size: &Size) -> Size {
        let fixed =
            |name: &str| self.dimensions.iter().find(|it| it.name == name && it.least == it.most).map(|it| it.most);
        let size = size.substitute(&|name| fixed(name).map(Size::from));
        if self.least(&size) == self.most(&size) { self.most(&size).into() } else { size }
    }

    pub fn settled(&self, sizes: &[Size]) -> Vec<Size> {
        sizes.iter().map(|size| self.settle(size)).collect()
    }

    /// Whether two sizes have the same value throughout, however they are written.
    pub fn are_equal(&self, a: &Size, b: &Size) -> bool {
        self.settle(&(a - b)) == 0.into()
    }

    pub fn max(&self, a: &Size, b: &Size) -> Size {
        match (self.least(&(a - b)), self.most(&(a - b))) {
            (0.., _) => a.clone(),
            (_, ..=0) => b.clone(),
            _ => Size::call(Function::Max, a.clone(), b.clone()),
        }
    }

    pub fn min(&self, a: &Size, b: &Size) -> Size {
        match self.max(a, b) {
            greater if greater == *a => b.clone(),
            greater if greater == *b => a.clone(),
            _ => Size::call(Function::Min, a.clone(), b.clone()),
        }
    }
}

/// As `--dim` gives them.
impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |Dimension { name, least, most }: &Dimension| match least == most {
            true => format!("{name}={most}"),
            false => format!("{name}={least}..{most}"),
        };
        f.write_str(&self.dimensions.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}
