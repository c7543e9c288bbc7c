//! The sizes that an entry takes, when it was compiled for symbolic dimensions in ranges.

use super::{Signature, Size, Space};
use crate::array::ElementType;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::str::FromStr;

/// A symbolic dimension, and the sizes that it may have: from `least` to `most`, inclusive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub least: i64,
    pub most: i64,
}

/// One of the module's shape assertions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    /// 1 for sizes that meet it, and 0 for others.
    pub holds: Size,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    pub dimensions: Vec<Dimension>,
    /// Only those that some sizes in the ranges fail.
    pub constraints: Vec<Constraint>,
    /// The real size of each dimension of each array.
    pub parameters: Vec<Vec<Size>>,
    pub results: Vec<Vec<Size>>,
}

/// Whether an array of these sizes depends on a dimension.
pub fn is_symbolic(sizes: &[Size]) -> bool {
    sizes.iter().any(|size| size.as_constant().is_none())
}

/// A shape as messages show it: `f32[b,2*n]`.
pub fn symbolic_shape(ty: ElementType, sizes: &[Size]) -> String {
    format!("{ty}[{}]", Vec::from_iter(sizes.iter().map(Size::to_string)).join(","))
}

/// `b=1..16`, as `--dim` takes it.
impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, least, most } = self;
        if least == most { write!(f, "{name}={least}") } else { write!(f, "{name}={least}..{most}") }
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, sizes) = text.split_once('=').ok_or("expected NAME=N or NAME=LEAST..MOST")?;
        let (least, most) = sizes.split_once("..").unwrap_or((sizes, sizes));
        let [least, most] = [least, most].map(|size| {
            let read = size.trim().parse::<i32>().ok().filter(|&size| size >= 0);
            read.ok_or_else(|| format!("{size:?} is not a size from 0 to {}", i32::MAX))
        });
        let (least, most) = (least?.into(), most?.into());
        if least > most {
            return Err(format!("the range is empty, as {least} is more than {most}"));
        }
        Ok(Self { name: name.trim().into(), least, most })
    }
}

/// Here `values` has a size for each of the dimensions, in their order.
impl Ranges {
    /// Empty unless it is one of the parameters or results.
    pub fn sizes_of(&self, array: Space) -> &[Size] {
        match array {
            Space::Parameter(index) => self.parameters.get(index).map_or(&[], Vec::as_slice),
            Space::Result(index) => self.results.get(index).map_or(&[], Vec::as_slice),
            Space::Constants | Space::Scratch => &[],
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.dimensions.iter().position(|dimension| dimension.name == name)
    }

    fn evaluate(&self, size: &Size, values: &[i64]) -> i64 {
        size.evaluate(&|name| values[self.position(name).expect("one of the dimensions")])
    }

    /// The real sizes of an array.
    pub fn dims_at(&self, array: Space, values: &[i64]) -> Vec<i64> {
        self.sizes_of(array).iter().map(|size| self.evaluate(size, values)).collect()
    }

    /// The arrays of a call, from those at the bounds.
    pub fn signature_at(&self, bounded: &Signature, values: &[i64]) -> Signature {
        let mut real = bounded.clone();
        for array in bounded.spaces().filter(|&array| is_symbolic(self.sizes_of(array))) {
            real.shape_of_mut(array).expect("one of its arrays").dims = self.dims_at(array, values);
        }
        real
    }

    /// Refuses sizes that the entry with that signature does not take.
    pub fn check(&self, bounded: &Signature, values: &[i64]) -> Result<()> {
        let (given, wanted) = (values.len(), self.dimensions.len());
        ensure!(given == wanted, "the number of sizes is {given}, but the number of dimensions is {wanted}");
        for (Dimension { name, least, most }, value) in self.dimensions.iter().zip(values) {
            ensure!(
                (least..=most).contains(&value),
                "the dimension {name} is {value}, but the model is compiled for {name}={least}..{most}"
            );
        }
        let sizes = || {
            let each = self.dimensions.iter().zip(values).map(|(it, value)| format!("{}={value}", it.name));
            Vec::from_iter(each).join(", ")
        };
        for Constraint { holds, message } in &self.constraints {
            ensure!(self.evaluate(holds, values) != 0, "the model does not take {}: {message}", sizes());
        }
        for array in bounded.spaces() {
            let (dims, bounds) = (self.dims_at(array, values), &bounded.shape_of(array).expect("its array").dims);
            let fits = dims.iter().zip(bounds).all(|(size, &bound)| (0..=bound).contains(size));
            ensure!(fits, "the model does not take {}: an array would have the sizes {dims:?}", sizes());
        }
        Ok(())
    }

    /// The greatest sizes that the entry takes, among those that agree with what is `known`.
    pub fn greatest(&self, bounded: &Signature, known: &BTreeMap<String, i64>) -> Result<Vec<i64>> {
        /// Constraints ask for a multiple or an order of sizes, so what meets them is near.
        const MOST_TRIES: usize = 1 << 16;
        let fixed = Vec::from_iter(self.dimensions.iter().map(|it| known.get(&it.name)));
        let start = Vec::from_iter(self.dimensions.iter().zip(&fixed).map(|(it, fixed)| *fixed.unwrap_or(&it.most)));
        // Breadth first. Each candidate lowers only the dimensions from one on, so that none is reached twice.
        let mut candidates = VecDeque::from([(start.clone(), 0)]);
        for _ in 0..MOST_TRIES {
            let Some((values, first)) = candidates.pop_front() else { break };
            if self.constraints.iter().all(|constraint| self.evaluate(&constraint.holds, &values) != 0) {
                return self.check(bounded, &values).map(|()| values);
            }
            for at in (first..values.len()).filter(|&at| fixed[at].is_none() && values[at] > self.dimensions[at].least)
            {
                let mut lower = values.clone();
                lower[at] -= 1;
                candidates.push_back((lower, at));
            }
        }
        self.check(bounded, &start).map(|()| start)
    }

    /// Refuses ranges that do not describe these arrays, so that the other methods can be used.
    pub fn check_suits(&self, bounded: &Signature) -> Result<()> {
        let is_sound = |(at, it): (usize, &Dimension)| {
            self.position(&it.name) == Some(at) && 0 <= it.least && it.least <= it.most && it.most <= i32::MAX.into()
        };
        ensure!(
            !self.dimensions.is_empty() && self.dimensions.iter().enumerate().all(is_sound),
            "the ranges of its dimensions are wrong"
        );
        let arrays = self.parameters.iter().chain(&self.results).flatten();
        let mut names = arrays.chain(self.constraints.iter().map(|it| &it.holds)).flat_map(Size::dimensions);
        ensure!(names.all(|name| self.position(name).is_some()), "a size depends on a dimension that has no range");
        ensure!(
            (self.parameters.len(), self.results.len()) == (bounded.parameters.len(), bounded.results.len()),
            "its ranges are for other arrays"
        );
        let shape_of = |array| bounded.shape_of(array).expect("one of its arrays");
        for array in bounded.spaces() {
            let (shape, sizes) = (shape_of(array), self.sizes_of(array));
            ensure!(shape.rank() == sizes.len(), "its ranges are for other arrays");
            ensure!(
                shape.dynamic_dims.is_empty() || !is_symbolic(sizes),
                "{shape} cannot have both a dynamic and a symbolic dimension"
            );
        }
        let bytes = |array| {
            /// A product of sums doubles with each, so a damaged manifest could make it take for ever.
            const MOST_LENGTH: usize = 1 << 16;
            let width = Size::from(shape_of(array).ty.bytes() as i64);
            let times =
                |bytes: Size, size: &Size| (bytes.length() * size.length() <= MOST_LENGTH).then(|| bytes * size);
            self.sizes_of(array).iter().try_fold(width, times)
        };
        for (result, parameter) in bounded.results.iter().enumerate().filter_map(|(at, it)| Some((at, it.alias?))) {
            ensure!(
                bytes(Space::Result(result)).is_some_and(|own| bytes(Space::Parameter(parameter)) == Some(own)),
                "parameter {parameter} cannot be donated to result {result}, as their sizes may differ"
            );
        }
        Ok(())
    }
}
