//! What stands for a value once its arrays are static, and how it passes from one computation to another.

use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{BinaryOp, Builder, Direction, InstId, Op};

/// The type of a dimension's size.
pub const SIZE: ElementType = ElementType::S32;

/// An array of its bounds' sizes. The elements past a dimension's size may hold anything.
#[derive(Clone)]
pub struct Padded {
    pub data: InstId,
    /// A scalar for each dynamic dimension.
    pub sizes: Vec<Option<InstId>>,
}

impl Padded {
    pub fn is_dynamic(&self) -> bool {
        self.sizes.iter().any(Option::is_some)
    }

    pub fn size(&self, b: &mut Builder, dim: usize) -> InstId {
        self.sizes[dim].unwrap_or_else(|| b.int(SIZE, b.dims(self.data)[dim]))
    }

    pub fn all_sizes(&self, b: &mut Builder) -> Vec<InstId> {
        (0..self.sizes.len()).map(|dim| self.size(b, dim)).collect()
    }

    /// Which elements lie within the sizes of `dims`. `None` if all of those are static.
    pub fn validity(&self, b: &mut Builder, dims: impl IntoIterator<Item = usize>) -> Option<InstId> {
        let bounds = b.dims(self.data);
        let mut all = None;
        for (dim, size) in dims.into_iter().filter_map(|dim| Some((dim, self.sizes[dim]?))) {
            let positions = b.iota(SIZE, &bounds, dim);
            let within = b.compare(Direction::Lt, positions, size);
            all = Some(all.map_or(within, |all| b.binary(BinaryOp::And, all, within)));
        }
        all
    }

    /// The data, with `fill` past the sizes of `dims`.
    pub fn masked(&self, b: &mut Builder, dims: impl IntoIterator<Item = usize>, fill: InstId) -> InstId {
        self.validity(b, dims).map_or(self.data, |valid| b.select(valid, self.data, fill))
    }

    pub fn zeroed(&self, b: &mut Builder, dims: impl IntoIterator<Item = usize>) -> InstId {
        let zero = b.float(b.ty(self.data), 0.0);
        self.masked(b, dims, zero)
    }
}

/// The sizes of arrays that must agree, taken from whichever knows each. Scalars have no say.
pub fn shared_sizes(arrays: &[&Padded]) -> Vec<Option<InstId>> {
    let rank = arrays.iter().map(|array| array.sizes.len()).max().unwrap_or(0);
    (0..rank).map(|dim| arrays.iter().find_map(|array| *array.sizes.get(dim)?)).collect()
}

/// A size that the module or its caller supplies, brought within `0..=bound`.
pub fn bounded(b: &mut Builder, size: InstId, bound: i64) -> InstId {
    // Shape refinement keeps its own within their bounds.
    if let Op::Size(_) = b[size].op {
        return size;
    }
    let [least, greatest] = [0, bound].map(|limit| b.int(SIZE, limit));
    let raised = b.binary(BinaryOp::Maximum, size, least);
    b.binary(BinaryOp::Minimum, raised, greatest)
}

#[derive(Clone)]
pub enum SizedValue {
    Array(Padded),
    Tuple(Vec<SizedValue>),
    /// A token, or a tuple with nothing dynamic in it.
    Whole(InstId),
}

impl SizedValue {
    /// A value with nothing dynamic in it.
    pub fn fixed(b: &Builder, id: InstId) -> Self {
        match &b[id].shape {
            Shape::Array(array) => Self::Array(Padded { data: id, sizes: vec![None; array.rank()] }),
            Shape::Tuple(_) | Shape::Token => Self::Whole(id),
        }
    }

    /// An array, or a tuple of arrays, whose leading dimensions have these sizes and whose others are static.
    pub fn sized(b: &mut Builder, id: InstId, mut sizes: Vec<Option<InstId>>) -> Self {
        match b[id].shape {
            Shape::Tuple(_) => {
                Self::Tuple(b.elements(id).into_iter().map(|id| Self::sized(b, id, sizes.clone())).collect())
            }
            Shape::Array(_) | Shape::Token => {
                sizes.resize(b.array(id).rank(), None);
                Self::Array(Padded { data: id, sizes })
            }
        }
    }

    pub fn as_array(&self) -> Option<&Padded> {
        match self {
            Self::Array(array) => Some(array),
            Self::Tuple(_) | Self::Whole(_) => None,
        }
    }

    pub fn element(&self, b: &mut Builder, position: usize) -> Self {
        match self {
            Self::Tuple(elements) => elements[position].clone(),
            Self::Whole(id) | Self::Array(Padded { data: id, .. }) => {
                let element = b.element(*id, position);
                Self::fixed(b, element)
            }
        }
    }

    /// The shape, with the dimensions dynamic that are so in fact, whatever the module declares.
    pub fn shape(&self, b: &Builder) -> Shape {
        match self {
            Self::Array(Padded { data, sizes }) => {
                let dynamic_dims = (0..sizes.len()).filter(|&dim| sizes[dim].is_some()).collect();
                ArrayShape { dynamic_dims, ..b.array(*data).clone() }.into()
            }
            Self::Tuple(elements) => Shape::Tuple(elements.iter().map(|element| element.shape(b)).collect()),
            Self::Whole(id) => b[*id].shape.clone(),
        }
    }

    /// One value of the shape `packed(declared)`.
    pub fn pack(&self, b: &mut Builder, declared: &Shape) -> Result<InstId, String> {
        match (self, declared) {
            (Self::Whole(id), _) if !is_dynamic(declared) => Ok(*id),
            (Self::Array(array), Shape::Array(shape)) => {
                if (0..shape.rank()).any(|dim| array.sizes[dim].is_some() && !shape.dynamic_dims.contains(&dim)) {
                    return Err(format!("an array of shape {} is passed on as {shape}", self.shape(b)));
                }
                let sizes: Vec<InstId> = shape.dynamic_dims.iter().map(|&dim| array.size(b, dim)).collect();
                Ok(if sizes.is_empty() { array.data } else { b.tuple(&[&[array.data], &sizes[..]].concat()) })
            }
            (_, Shape::Tuple(shapes)) => {
                let elements =
                    shapes.iter().enumerate().map(|(position, shape)| self.element(b, position).pack(b, shape));
                let elements = elements.collect::<Result<Vec<InstId>, String>>()?;
                Ok(b.tuple(&elements))
            }
            _ => Err(format!("a value of shape {} is passed on as {declared}", self.shape(b))),
        }
    }

    pub fn unpack(b: &mut Builder, id: InstId, declared: &Shape) -> Self {
        match declared {
            Shape::Array(shape) if is_dynamic(declared) => {
                let fields = b.elements(id);
                let mut sizes = vec![None; shape.rank()];
                std::iter::zip(&shape.dynamic_dims, &fields[1..]).for_each(|(&dim, &size)| sizes[dim] = Some(size));
                Self::Array(Padded { data: fields[0], sizes })
            }
            Shape::Tuple(shapes) if is_dynamic(declared) => Self::Tuple(
                std::iter::zip(b.elements(id), shapes).map(|(id, shape)| Self::unpack(b, id, shape)).collect(),
            ),
            _ => Self::fixed(b, id),
        }
    }
}

pub fn is_dynamic(shape: &Shape) -> bool {
    shape.arrays().iter().any(|array| !array.dynamic_dims.is_empty())
}

/// Each dynamic array as a tuple of its data and the sizes of its dynamic dimensions.
pub fn packed(shape: &Shape) -> Shape {
    shape.map_arrays(&|array| {
        let data = Shape::from(ArrayShape::new(array.ty, &array.dims[..]));
        match array.dynamic_dims.len() {
            0 => data,
            count => Shape::Tuple([vec![data], vec![ArrayShape::scalar(SIZE).into(); count]].concat()),
        }
    })
}
