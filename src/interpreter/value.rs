//! What an instruction evaluates to.

use crate::array::{Array, Shape};
use anyhow::{Context, Result};

#[derive(Clone, Debug, Default)]
pub enum RuntimeValue {
    Array(Array),
    Tuple(Vec<RuntimeValue>),
    /// Also what is left where a dead value was moved out.
    #[default]
    Token,
}

impl RuntimeValue {
    /// Arranges the next arrays into the tuples and tokens of `shape`.
    pub fn assemble(shape: &Shape, arrays: &mut impl Iterator<Item = Array>) -> Result<Self> {
        Ok(match shape {
            Shape::Array(array) => Self::Array(arrays.next().with_context(|| format!("nothing gives its {array}"))?),
            Shape::Tuple(shapes) => {
                Self::Tuple(shapes.iter().map(|shape| Self::assemble(shape, arrays)).collect::<Result<_>>()?)
            }
            Shape::Token => Self::Token,
        })
    }

    /// The arrays within `values`, depth first.
    pub fn flatten(values: impl IntoIterator<Item = Self>) -> Vec<Array> {
        let mut arrays = Vec::new();
        values.into_iter().for_each(|value| value.append_to(&mut arrays));
        arrays
    }

    fn append_to(self, arrays: &mut Vec<Array>) {
        match self {
            Self::Array(array) => arrays.push(array),
            Self::Tuple(elements) => elements.into_iter().for_each(|element| element.append_to(arrays)),
            Self::Token => {}
        }
    }

    #[track_caller]
    pub fn array(&self) -> &Array {
        let Self::Array(array) = self else { panic!("a verified module has an array here") };
        array
    }

    #[track_caller]
    pub fn element(&mut self, position: usize) -> &mut Self {
        let Self::Tuple(elements) = self else { panic!("a verified module has a tuple here") };
        &mut elements[position]
    }
}
