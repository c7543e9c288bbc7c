//! Sizes as text: in JAX's notation, which the manifest uses too, and in C.

use super::{Factor, Function, Size};
use std::fmt;
use std::str::FromStr;

/// The most terms and factors of a size that is read, since a short text of nested products could expand to millions.
const LENGTH_LIMIT: usize = 4096;
const DEPTH_LIMIT: usize = 64;

impl Size {
    fn spell(&self, factor: &dyn Fn(&Factor) -> String) -> String {
        let mut text = String::new();
        for (coefficient, factors) in self.terms() {
            text += match (coefficient < 0, text.is_empty()) {
                (true, true) => "-",
                (true, false) => " - ",
                (false, true) => "",
                (false, false) => " + ",
            };
            let number = Some(coefficient.unsigned_abs()).filter(|&number| number != 1 || factors.is_empty());
            let parts = number.iter().map(u64::to_string).chain(factors.iter().map(factor));
            text += &parts.collect::<Vec<_>>().join("*");
        }
        if text.is_empty() { "0".into() } else { text }
    }

    /// An expression of C, in which `dimension` spells each dimension. It calls `xla_aot_floordiv`, `xla_aot_mod`,
    /// `xla_aot_min` and `xla_aot_max`, for the functions of those names.
    pub fn to_c(&self, dimension: &dyn Fn(&str) -> String) -> String {
        self.spell(&|factor| match factor {
            Factor::Dimension(name) => dimension(name),
            Factor::Call(function, of) => {
                format!("xla_aot_{}({}, {})", function.name(), of[0].to_c(dimension), of[1].to_c(dimension))
            }
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spell(&|factor| match factor {
            Factor::Dimension(name) => name.to_string(),
            Factor::Call(function, of) => format!("{}({}, {})", function.name(), of[0], of[1]),
        }))
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text };
        let size = parser.sum(0).filter(|_| parser.rest.trim().is_empty());
        size.ok_or_else(|| format!("{text:?} is not a size such as 2*b + 1"))
    }
}

struct Parser<'t> {
    rest: &'t str,
}

impl<'t> Parser<'t> {
    fn take(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'t str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        word
    }

    fn sum(&mut self, depth: usize) -> Option<Size> {
        let (mut sum, mut is_first) = (Size::from(0), true);
        loop {
            let sign = match self.take('-') {
                true => -1,
                false if is_first || self.take('+') => 1,
                false => return Some(sum),
            };
            (sum, is_first) = (sum + self.product(depth)? * sign, false);
            (sum.length() <= LENGTH_LIMIT).then_some(())?;
        }
    }

    fn product(&mut self, depth: usize) -> Option<Size> {
        let mut product = Size::from(1);
        loop {
            let factor = self.factor(depth)?;
            let power: u8 = if self.take('^') { self.word().parse().ok()? } else { 1 };
            for _ in 0..power {
                (product.length().saturating_mul(factor.length()) <= 16 * LENGTH_LIMIT).then_some(())?;
                product = product * &factor;
            }
            if !self.take('*') {
                return Some(product);
            }
        }
    }

    fn factor(&mut self, depth: usize) -> Option<Size> {
        let word = self.word();
        if !self.take('(') {
            return match word.chars().next()?.is_ascii_digit() {
                true => word.parse::<i64>().ok().map(Size::from),
                false => Some(Size::dimension(word)),
            };
        }
        let mut size = (depth < DEPTH_LIMIT).then(|| self.sum(depth + 1))??;
        if !word.is_empty() {
            let function = Function::ALL.into_iter().find(|function| function.name() == word)?;
            size = Size::call(function, size, self.take(',').then(|| self.sum(depth + 1))??);
        }
        self.take(')').then_some(size)
    }
}
