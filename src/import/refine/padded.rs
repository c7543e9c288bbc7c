//! Values with their real sizes, and the few ways of moving and masking padding that all operations are built from.

use super::domain::Domain;
use crate::array::{ArrayShape, ElementType, Shape, UNKNOWN_SIZE};
use crate::artifact::Size;
use crate::hlo::{BinaryOp, Builder, Direction, InstId, Op, PadDim, SliceDim, infer};
use std::rc::Rc;

/// A static array whose dimensions are the bounds of `sizes`. The elements past a size may hold anything.
#[derive(Clone)]
pub struct Padded {
    pub id: InstId,
    pub sizes: Vec<Size>,
    /// The values, row-major, of a small array of integers that follow from the dimensions.
    pub elements: Option<Rc<[Size]>>,
    /// For integers that are data: another array, and how much greater than its elements these are.
    pub excess: Option<(InstId, Rc<[Size]>)>,
    /// For rows in descending order: the array whose `topk` they start with, and which of its results that is.
    pub ranking: Option<(Rc<Padded>, usize)>,
}

impl Padded {
    pub fn new(id: InstId, sizes: Vec<Size>) -> Self {
        Self { id, sizes, elements: None, excess: None, ranking: None }
    }

    pub fn is_dynamic(&self, dim: usize) -> bool {
        self.sizes[dim].as_constant().is_none()
    }

    pub fn dynamic_dims(&self) -> Vec<usize> {
        (0..self.sizes.len()).filter(|&dim| self.is_dynamic(dim)).collect()
    }

    /// The values of an operand that gives sizes, and has `count` of them if that is known.
    pub fn known(&self, what: &str, count: Option<usize>) -> Result<Vec<Size>, String> {
        let elements = self
            .elements
            .as_ref()
            .ok_or_else(|| format!("{what} must follow from constants and sizes, without overflow"))?;
        match count {
            Some(count) if count != elements.len() => {
                Err(format!("{what} must be {count} numbers, not {}", elements.len()))
            }
            _ => Ok(elements.to_vec()),
        }
    }
}

#[derive(Clone)]
pub enum Value {
    Array(Padded),
    Tuple(Vec<Value>),
    Token(InstId),
}

impl From<Padded> for Value {
    fn from(array: Padded) -> Self {
        Self::Array(array)
    }
}

impl Value {
    /// A pattern for [`Context::unpack_like`], which has sizes but no instructions.
    pub fn of_shape(shape: &Shape, sizes: &mut impl FnMut(&ArrayShape) -> Vec<Size>) -> Self {
        match shape {
            Shape::Array(array) => Padded::new(InstId(0), sizes(array)).into(),
            Shape::Tuple(shapes) => Self::Tuple(shapes.iter().map(|shape| Self::of_shape(shape, sizes)).collect()),
            Shape::Token => Self::Token(InstId(0)),
        }
    }

    pub fn arrays(&self) -> Vec<&Padded> {
        match self {
            Self::Array(array) => vec![array],
            Self::Tuple(elements) => elements.iter().flat_map(Self::arrays).collect(),
            Self::Token(_) => Vec::new(),
        }
    }

    pub fn map_arrays(&self, change: &mut impl FnMut(&Padded) -> Padded) -> Self {
        match self {
            Self::Array(array) => change(array).into(),
            Self::Tuple(elements) => Self::Tuple(elements.iter().map(|element| element.map_arrays(change)).collect()),
            Self::Token(_) => self.clone(),
        }
    }

    pub fn is_dynamic(&self) -> bool {
        self.arrays().iter().any(|array| !array.dynamic_dims().is_empty())
    }

    /// `path` has a position in each of the nested tuples.
    pub fn array_at(&mut self, path: &[i64]) -> Option<&mut Padded> {
        match (self, path) {
            (Self::Array(array), []) => Some(array),
            (Self::Tuple(elements), [position, rest @ ..]) => elements.get_mut(*position as usize)?.array_at(rest),
            _ => None,
        }
    }

    pub fn into_array(self) -> Result<Padded, String> {
        if let Self::Array(array) = self { Ok(array) } else { Err("an operand must be an array".into()) }
    }
}

/// The computation that is being built, and the sizes that it is for.
pub struct Context<'m, 'd> {
    pub b: Builder<'m>,
    pub domain: &'d Domain,
}

impl Context<'_, '_> {
    pub fn pack(&mut self, value: &Value) -> InstId {
        match value {
            Value::Array(Padded { id, .. }) | Value::Token(id) => *id,
            Value::Tuple(elements) => {
                let elements: Vec<InstId> = elements.iter().map(|element| self.pack(element)).collect();
                self.b.tuple(&elements)
            }
        }
    }

    /// The value of an instruction that has no padding.
    pub fn unpack(&mut self, id: InstId) -> Value {
        let like =
            Value::of_shape(&self.b[id].shape, &mut |array| array.dims.iter().map(|&size| size.into()).collect());
        self.unpack_like(id, &like)
    }

    /// The value of an instruction whose nesting, sizes and known elements are those of `like`.
    pub fn unpack_like(&mut self, id: InstId, like: &Value) -> Value {
        match like {
            Value::Array(array) => Padded { id, excess: None, ranking: None, ..array.clone() }.into(),
            Value::Tuple(likes) => Value::Tuple(
                self.b.elements(id).into_iter().zip(likes).map(|(id, like)| self.unpack_like(id, like)).collect(),
            ),
            Value::Token(_) => Value::Token(id),
        }
    }

    /// `declared`, with the bounds of the sizes in `like`.
    pub fn shape_like(&self, like: &Value, declared: &Shape) -> Result<Shape, String> {
        let arrays = std::cell::RefCell::new(like.arrays().into_iter());
        let shape = declared.map_arrays(&|array| {
            let sizes = &arrays.borrow_mut().next().expect("sizes for each array").sizes;
            ArrayShape { dims: self.domain.bounds(sizes), ..array.clone() }.into()
        });
        like.arrays().into_iter().try_for_each(|array| self.check_sizes(&array.sizes))?;
        infer::check_shape(&shape).map(|()| shape)
    }

    /// Masks compare positions as s32.
    pub fn check_sizes(&self, sizes: &[Size]) -> Result<(), String> {
        for size in sizes {
            match self.domain.most(size) {
                most @ ..0 => return Err(format!("a size is {most} for {}", self.domain)),
                most if size.as_constant().is_none() && i32::try_from(most).is_err() => {
                    return Err(format!("the size {size} can be {most}, and the limit for a range is {}", i32::MAX));
                }
                _ => {}
            }
        }
        let bounds = self.domain.bounds(sizes).into_iter().map(|bound| bound as u64);
        ArrayShape::checked(ElementType::C128, bounds)
            .map(drop)
            .ok_or_else(|| format!("an array is too large for {}", self.domain))
    }

    /// Checks a value against its type in the file. Where that has a number, so does the value from then on.
    pub fn as_declared(&mut self, value: Value, declared: &Shape) -> Result<Value, String> {
        let found = match (value, declared) {
            (Value::Token(id), Shape::Token) => return Ok(Value::Token(id)),
            (Value::Tuple(elements), Shape::Tuple(shapes)) if elements.len() == shapes.len() => {
                let checked = elements.into_iter().zip(shapes).map(|(element, shape)| self.as_declared(element, shape));
                return checked.collect::<Result<_, _>>().map(Value::Tuple);
            }
            (Value::Array(array), Shape::Array(shape))
                if self.b.ty(array.id) == shape.ty && array.sizes.len() == shape.rank() =>
            {
                let size =
                    |(own, &written): (&Size, &i64)| if written == UNKNOWN_SIZE { own.clone() } else { written.into() };
                let sizes: Vec<Size> = array.sizes.iter().zip(&shape.dims).map(size).collect();
                let conformed = self.conform(&array, &sizes);
                if conformed.sizes == sizes {
                    return Ok(conformed.into());
                }
                array.into()
            }
            (value, _) => value,
        };
        let found = self.pack(&found);
        Err(format!("the result is {}, but is declared as {declared}", self.b[found].shape))
    }

    /// An integer scalar with the value of `size`.
    pub fn scalar(&mut self, size: &Size, ty: ElementType) -> InstId {
        match self.domain.settle(size) {
            size if let Some(number) = size.as_constant() => self.b.int(ty, number),
            size => self.b.push(Op::Size(Box::new(size)), &[], ArrayShape::scalar(ty)),
        }
    }

    /// The array with the element at `starts` first, and the bounds of `sizes`. What lies outside the operand is padding.
    pub fn shifted(&mut self, id: InstId, starts: &[Size], sizes: &[Size]) -> Padded {
        let (own, sizes, starts) = (self.b.dims(id), self.domain.settled(sizes), self.domain.settled(starts));
        let bounds = self.domain.bounds(&sizes);
        let room = |dim: usize| PadDim {
            low: (-self.domain.least(&starts[dim])).max(0),
            high: (self.domain.most(&starts[dim]) + bounds[dim] - own[dim]).max(0),
            interior: 0,
        };
        let padding: Vec<PadDim> = (0..own.len()).map(room).collect();
        let roomy = self.padded_by(id, &padding);
        let starts: Vec<Size> = starts.iter().zip(&padding).map(|(start, pad)| start.clone() + pad.low).collect();
        let id = match starts.iter().map(Size::as_constant).collect::<Option<Vec<i64>>>() {
            _ if self.b.dims(roomy) == bounds => roomy,
            Some(starts) => {
                let range = |(start, bound): (i64, &i64)| SliceDim { start, limit: start + bound, stride: 1 };
                self.b.apply(Op::Slice(starts.into_iter().zip(&bounds).map(range).collect()), &[roomy])
            }
            None => {
                let starts: Vec<InstId> = starts.iter().map(|start| self.scalar(start, ElementType::S64)).collect();
                self.b.dynamic_slice(roomy, &starts, &bounds)
            }
        };
        Padded::new(id, sizes)
    }

    /// With more padding, which is zeros.
    pub fn padded_by(&mut self, id: InstId, padding: &[PadDim]) -> InstId {
        if padding.iter().all(|pad| *pad == PadDim::default()) {
            return id;
        }
        let zero = self.b.float(self.b.ty(id), 0.0);
        self.b.apply(Op::Pad(padding.to_vec()), &[id, zero])
    }

    /// The array, cut or padded at its ends to the bounds of `sizes`.
    pub fn fit(&mut self, id: InstId, sizes: &[Size]) -> Padded {
        self.shifted(id, &vec![0.into(); sizes.len()], sizes)
    }

    /// As [`Self::fit`] for each array of a value.
    pub fn fit_all(&mut self, id: InstId, sizes: &mut impl FnMut(usize) -> Vec<Size>) -> Value {
        let mut numbers = 0..;
        self.unpack(id).map_arrays(&mut |array| self.fit(array.id, &sizes(numbers.next().expect("a number"))))
    }

    /// For an array that must have `sizes`. The front end may know two expressions to be equal where we do not, through
    /// a constraint. Numbers that differ stay as they are, for the verifier to report.
    pub fn conform(&mut self, array: &Padded, sizes: &[Size]) -> Padded {
        let differs =
            |(own, wanted): (&Size, &Size)| own != wanted && own.as_constant().and(wanted.as_constant()).is_some();
        match array.sizes == sizes || array.sizes.len() != sizes.len() || array.sizes.iter().zip(sizes).any(differs) {
            true => array.clone(),
            false => self.fit(array.id, sizes),
        }
    }

    /// Conforms the arrays of `value` to those of `like`.
    pub fn conform_all(&mut self, value: &Value, like: &Value) -> Value {
        let mut likes = like.arrays().into_iter();
        value.map_arrays(&mut |array| likes.next().map_or(array.clone(), |like| self.conform(array, &like.sizes)))
    }

    /// Whether each position along `dim` of an array of `bounds` compares so with the s32 scalar `limit`.
    pub fn compare_positions(&mut self, bounds: &[i64], dim: usize, direction: Direction, limit: InstId) -> InstId {
        let positions = self.b.iota(ElementType::S32, bounds, dim);
        self.b.compare(direction, positions, limit)
    }

    pub fn all_of(&mut self, conditions: Vec<InstId>) -> Option<InstId> {
        conditions.into_iter().reduce(|all, condition| self.b.binary(BinaryOp::And, all, condition))
    }

    /// Which elements lie within the sizes of `dims`. `None` if all do.
    pub fn validity(&mut self, array: &Padded, dims: &[usize]) -> Option<InstId> {
        let bounds = self.b.dims(array.id);
        let within = array.dynamic_dims().into_iter().filter(|dim| dims.contains(dim)).map(|dim| {
            let size = self.scalar(&array.sizes[dim], ElementType::S32);
            self.compare_positions(&bounds, dim, Direction::Lt, size)
        });
        let within = within.collect();
        self.all_of(within)
    }

    /// The array, with `fill` past the sizes of `dims`.
    pub fn masked(&mut self, array: &Padded, dims: &[usize], fill: InstId) -> InstId {
        self.validity(array, dims).map_or(array.id, |valid| self.b.select(valid, array.id, fill))
    }

    pub fn zeroed(&mut self, array: &Padded, dims: &[usize]) -> InstId {
        let zero = self.b.float(self.b.ty(array.id), 0.0);
        self.masked(array, dims, zero)
    }

    /// The array with `dims` as HLO's bounded dynamic dimensions, for an operation that `remove-dynamic-dims` masks.
    pub fn bounded(&mut self, array: &Padded, dims: &[usize]) -> InstId {
        array.dynamic_dims().into_iter().filter(|dim| dims.contains(dim)).fold(array.id, |id, dim| {
            let size = self.scalar(&array.sizes[dim], ElementType::S32);
            self.b.apply(Op::SetDimensionSize { dim }, &[id, size])
        })
    }

    /// The inverse of [`Self::bounded`], for each array of such an operation's result.
    pub fn unbounded(&mut self, id: InstId) -> InstId {
        let shape = self.b[id].shape.clone();
        self.b.map_arrays(id, &shape, &mut |b, id, array| {
            array.dynamic_dims.iter().fold(id, |id, &dim| {
                let whole = b.int(ElementType::S32, array.dims[dim]);
                b.push(Op::SetDimensionSize { dim }, &[id, whole], ArrayShape::new(array.ty, &array.dims[..]))
            })
        })
    }
}
