//! An operand of a dot as TMA sees it: a tensor of matrices, each of lines, each of contiguous elements.
//!
//! TMA computes nothing, its strides are multiples of 16 bytes, and `wgmma` transposes only 16-bit factors. An operand
//! that suits is read in place, through any views and dynamic slices. A prologue *packs* any other into a temporary.

use super::super::attention::IndexMap;
use super::super::axes::OperandAxes;
use super::super::math_unit::{MathUnit, before_widening};
use super::tile::SWIZZLE_BYTES;
use crate::array::{ArrayShape, ElementType};
use crate::artifact::{TensorMap, gcd};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{self, InstId, PadDim};
use crate::index::{Atom, Expr, linearize};
use crate::kernel::{Access, Builder, Storage, TensorType, WarpgroupType};
use crate::lower::cuda::subfusion;
use crate::lower::element::access::Accesses;
use crate::lower::element::{Elements, is_in_memory};
use crate::lower::math::memory_prim;
use crate::lower::product::{Product, Side};
use crate::lower::{Argument, Fusion, Lowered, ceil_div};
use std::rc::Rc;

/// What a tensor map's address and strides must be multiples of.
const ALIGNMENT_BYTES: i64 = 16;
/// The elements of K among which [`KOrder::Interleaved`] moves each.
const INTERLEAVED: [i64; 2] = [4, 2];

#[derive(Clone, Copy, PartialEq)]
pub enum KOrder {
    Plain,
    /// Each eight in the order 0 2 4 6 1 3 5 7, which is how a product's columns lie in registers if they are taken for
    /// the TF32 rows of the next.
    Interleaved,
}

/// An operand that is yet to be located.
pub struct Request<'a> {
    pub side: Side,
    pub ty: WarpgroupType,
    pub sizes: OperandAxes<i64>,
    pub index: Rc<IndexMap<'a>>,
    pub k_order: KOrder,
}

pub struct Operand<'a> {
    fusion: Fusion<'a>,
    id: InstId,
    index: Rc<IndexMap<'a>>,
    pub ty: WarpgroupType,
    /// Whether lines run along K.
    pub is_k_major: bool,
    strides: Strides,
    packing: Option<Packing>,
}

/// Where the elements are in a buffer, counted in elements.
#[derive(Clone, Copy)]
struct Strides {
    start: i64,
    /// The elements in a line, the lines in a matrix, and the matrices.
    sizes: [i64; 3],
    line: i64,
    /// Not every multiple of this need start a batch. One coordinate thus serves any number of batch dimensions, and
    /// the starts of dynamic slices.
    matrix: i64,
}

/// The layout of a temporary: the operand's `outer` dimensions, and then its `inner` ones as one line, padded.
struct Packing {
    outer: Vec<usize>,
    inner: Vec<usize>,
    shape: ArrayShape,
    k_order: KOrder,
}

/// The types in which `wgmma` takes a product's rows and columns. `None` if it cannot.
pub fn factor_types(product: &Product) -> Option<[WarpgroupType; 2]> {
    let (fusion, contraction) = (product.fusion, product.contraction());
    let as_f8 = |side| match fusion.computation.array(before_widening(fusion.computation, product.operand(side))).ty {
        ElementType::F8E4M3Fn => Some(WarpgroupType::E4M3),
        ElementType::F8E5M2 => Some(WarpgroupType::E5M2),
        _ => None,
    };
    let wide = wide_type(product)?;
    // Its sums of 8-bit products keep fewer bits than an f32 has, so they need the same leave as TF32.
    let may_lose_bits = fusion.machine.may_round_to_tf32(contraction.precision());
    Some(as_f8(Side::M).zip(as_f8(Side::N)).filter(|_| may_lose_bits).map_or([wide; 2], Into::into))
}

/// The type of at least 16 bits in which `wgmma` takes both sides of a product. `None` if it cannot.
pub fn wide_type(product: &Product) -> Option<WarpgroupType> {
    if !product.fusion.machine.gpu().has_warpgroup_mma || product.contraction().is_convolution() {
        return None;
    }
    match MathUnit::of(product) {
        MathUnit::TensorCores(TensorType::F16) => Some(WarpgroupType::F16),
        MathUnit::TensorCores(TensorType::Bf16) => Some(WarpgroupType::Bf16),
        MathUnit::TensorCores(TensorType::Tf32) => Some(WarpgroupType::Tf32),
        MathUnit::TensorCores(TensorType::S8) | MathUnit::Fma(_) => None,
    }
}

fn element_type(ty: WarpgroupType) -> ElementType {
    match ty {
        WarpgroupType::F16 => ElementType::F16,
        WarpgroupType::Bf16 => ElementType::Bf16,
        WarpgroupType::Tf32 => ElementType::F32,
        WarpgroupType::E4M3 => ElementType::F8E4M3Fn,
        WarpgroupType::E5M2 => ElementType::F8E5M2,
    }
}

impl<'a> Request<'a> {
    /// For the operand on one side of a product, as the product numbers its elements.
    pub fn of(product: &Product<'a>, side: Side, ty: WarpgroupType) -> Self {
        let (sizes, product) =
            (OperandAxes { batch: product.batches(), free: product.size(side), k: product.k() }, product.clone());
        let index =
            Rc::new(move |at: &OperandAxes<Expr>| product.operand_index(side, &at.batch, &at.free, &at.k).index);
        Self { side, ty, sizes, index, k_order: KOrder::Plain }
    }

    /// In place if it can be, and else packed. `None` if even then its lines would have no single stride.
    pub fn locate(self, product: &Product<'a>) -> Option<Operand<'a>> {
        let Self { side, ty, mut sizes, index, k_order } = self;
        let (fusion, id) = (product.fusion, before_widening(product.fusion.computation, product.operand(side)));
        let (shape, stored) = (fusion.computation.array(id), element_type(ty));
        let (unit, may_transpose) = (ALIGNMENT_BYTES / stored.bytes() as i64, stored.bits() == 16);
        let mut accesses = Accesses::new(fusion);
        let [batch, free, k] = accesses.any_index(&[sizes.batch, sizes.free, sizes.k]).try_into().expect("three sizes");
        let at = OperandAxes { batch, free, k };
        accesses.follow(id, &index(&at));
        let operand = |is_k_major, strides, packing| Operand {
            fusion,
            id,
            index: index.clone(),
            ty,
            is_k_major,
            strides,
            packing,
        };

        if shape.ty == stored && k_order == KOrder::Plain && is_in_memory(fusion.computation, id) {
            // The data is the last load. Any before it are the starts of dynamic slices.
            let load = accesses.loads.last().expect("a load of the operand");
            for is_k_major in [true, false].into_iter().filter(|&is_k_major| is_k_major || may_transpose) {
                let strides = Strides::of(&load.offset, &at, sizes, is_k_major, unit);
                if let Some(strides) = strides.filter(|strides| strides.end() <= load.shape.element_count()) {
                    return Some(operand(is_k_major, strides, None));
                }
            }
        }
        // The prologue is spared a transposition if the largest array that it reads runs across K.
        let largest = accesses.loads.iter().max_by_key(|load| load.shape.element_count());
        let is_k_major = !may_transpose || largest.is_none_or(|load| load.stride(&at.free) != 1);
        let index_at = |free: i64, k: i64| index(&OperandAxes { batch: 0.into(), free: free.into(), k: k.into() });
        let free = dims_along(&shape.dims, sizes.free, |free| index_at(free, 0))?;
        let contracted = dims_along(&shape.dims, sizes.k, |k| index_at(0, k))?;
        let (lines, inner) = if is_k_major { (free, contracted) } else { (contracted, free) };
        let outer = [other_dims(shape.rank(), &[&lines[..], &inner].concat()), lines].concat();
        let multiple = if k_order == KOrder::Interleaved { INTERLEAVED.iter().product() } else { unit };
        let length = ceil_div(pick(&shape.dims, &inner).iter().product(), multiple) * multiple;
        let packed = ArrayShape::new(stored, [pick(&shape.dims, &outer), vec![length]].concat());
        let packing = Packing { outer, inner, shape: packed, k_order };
        if k_order == KOrder::Interleaved {
            sizes.k = length;
        }
        let strides = Strides::of(&packing.offset(&shape.dims, &index(&at)), &at, sizes, is_k_major, unit)?;
        (strides.end() <= packing.shape.element_count()).then(|| operand(is_k_major, strides, Some(packing)))
    }
}

/// The dimensions of an array that make up an axis of so many positions, the outermost first.
fn dims_along(dims: &[i64], positions: i64, index_at: impl Fn(i64) -> Vec<Expr>) -> Option<Vec<usize>> {
    let (mut along, mut stride) = (Vec::new(), 1);
    while stride < positions {
        let dim =
            index_at(stride).iter().position(|at| at.as_constant() == Some(1)).filter(|dim| !along.contains(dim))?;
        along.insert(0, dim);
        stride *= dims[dim];
    }
    Some(along)
}

impl Strides {
    /// From the offset of the element at the variables `at`. `None` unless it is linear in the line and the position
    /// in it, and lines start at multiples of `unit`.
    fn of(offset: &Expr, at: &OperandAxes<Expr>, sizes: OperandAxes<i64>, is_k_major: bool, unit: i64) -> Option<Self> {
        let [(in_line, length), (line, lines)] = match is_k_major {
            true => [(&at.k, sizes.k), (&at.free, sizes.free)],
            false => [(&at.free, sizes.free), (&at.k, sizes.k)],
        };
        // Along a size of one there is no variable, and any stride will do.
        let stride = |axis: &Expr, any: i64| match axis.terms() {
            [(variable, _)] => offset.terms().iter().find(|term| term.0 == *variable).map_or(0, |term| term.1),
            _ => any,
        };
        let line_stride = stride(line, ceil_div(length, unit) * unit);
        let first = offset - in_line - line * line_stride;
        let mut is_linear = stride(in_line, 1) == 1;
        first.visit_vars(&mut |&var| is_linear &= ![in_line, line].contains(&&Atom::Var(var).into()));
        let matrix = first.terms().iter().map(|term| term.1.abs()).reduce(gcd).unwrap_or(lines * line_stride);
        let start = first.low();
        let is_aligned = [start, line_stride, matrix].iter().all(|elements| elements % unit == 0);
        let sizes = [length, lines, (first.high() - start) / matrix.max(1) + 1];
        let is_addressable = start >= 0 && line_stride >= length && sizes.iter().all(|&size| size <= MOST_SIZE);
        (is_linear && is_aligned && is_addressable).then_some(Self { start, sizes, line: line_stride, matrix })
    }

    /// The offset after the last element.
    fn end(self) -> i64 {
        self.start + self.sizes[0] + (self.sizes[1] - 1) * self.line + (self.sizes[2] - 1) * self.matrix
    }
}

/// Coordinates are signed words, and those of a ragged tile go a little past the size.
const MOST_SIZE: i64 = 1 << 30;

impl Packing {
    /// Where an element of the operand, whose sizes are `dims`, is in the temporary, before any interleaving.
    fn offset(&self, dims: &[i64], index: &[Expr]) -> Expr {
        let in_line = linearize(&pick(index, &self.inner), &pick(dims, &self.inner));
        linearize(&[pick(index, &self.outer), vec![in_line]].concat(), &self.shape.dims)
    }

    fn pack(&self, b: &mut hlo::Builder, operand: InstId) -> InstId {
        let (ty, (&length, outer)) = (self.shape.ty, self.shape.dims.split_last().expect("a line"));
        let filled: i64 = pick(&b.dims(operand), &self.inner).iter().product();
        let mut value = b.convert(operand, ty);
        value = b.transpose(value, &[&self.outer[..], &self.inner].concat());
        value = b.reshape(value, &[outer, &[filled]].concat());
        if length > filled {
            let zero = b.float(ty, 0.0);
            value = b.pad_in_dim(value, zero, outer.len(), PadDim { high: length - filled, ..PadDim::default() });
        }
        if self.k_order == KOrder::Interleaved {
            let groups = self.shape.element_count() / INTERLEAVED.iter().product::<i64>();
            value = b.reshape(value, &[&[groups], &INTERLEAVED[..]].concat());
            value = b.transpose(value, &[0, 2, 1]);
        }
        value
    }
}

impl Operand<'_> {
    /// What its prologue writes, if it has one.
    pub fn packed_bytes(&self) -> Option<usize> {
        self.packing.as_ref().map(|packing| packing.shape.byte_size())
    }

    pub fn factor_bytes(&self) -> i64 {
        element_type(self.ty).bytes() as i64
    }

    /// The map whose boxes have so many lines. A temporary becomes the kernel's next argument.
    pub fn tensor_map(&self, e: &mut Elements, b: &mut Builder, box_lines: i64) -> TensorMap {
        let buffer = match &self.packing {
            Some(Packing { shape, .. }) => {
                b.argument(memory_prim(shape.ty), shape.element_count(), Access { written: false, may_alias: false })
            }
            None => self.first_element(e, b, &0.into()).0,
        };
        let Storage::Argument(argument) = b.describe(buffer).storage else { unreachable!("an operand's buffer") };
        let (bytes, Strides { start, sizes, line, matrix }) = (self.factor_bytes(), self.strides);
        TensorMap {
            argument,
            offset: (start * bytes) as u64,
            element_bytes: bytes as u32,
            dims: sizes.map(|size| size as u64).into(),
            strides: [line, matrix].map(|stride| (stride * bytes) as u64).into(),
            box_dims: [SWIZZLE_BYTES / bytes, box_lines, 1].map(|size| size as u32).into(),
            swizzle_bytes: SWIZZLE_BYTES as u32,
            // `wgmma` would cut the low bits off, which biases products towards zero.
            rounds_to_tf32: self.ty == WarpgroupType::Tf32,
        }
    }

    /// The coordinates of an element in the tensor map.
    pub fn coordinates(&self, e: &mut Elements, b: &mut Builder, at: &OperandAxes<Expr>) -> [Expr; 3] {
        let first = match &self.packing {
            Some(packing) => packing.offset(&self.fusion.computation.array(self.id).dims, &self.first_index(&at.batch)),
            None => self.first_element(e, b, &at.batch).1,
        };
        let (matrix, free, k) =
            ((first - self.strides.start).floor_div(self.strides.matrix), at.free.clone(), at.k.clone());
        if self.is_k_major { [k, free, matrix] } else { [free, k, matrix] }
    }

    fn first_index(&self, batch: &Expr) -> Vec<Expr> {
        (self.index)(&OperandAxes { batch: batch.clone(), free: 0.into(), k: 0.into() })
    }

    /// Where a batch starts, for an operand that is read in place.
    fn first_element(&self, e: &mut Elements, b: &mut Builder, batch: &Expr) -> (crate::kernel::BufferId, Expr) {
        e.location(b, self.id, &self.first_index(batch)).expect("an operand in memory")
    }
}

/// Puts the prologues of these operands before `main`, the kernel that made their tensor maps in this order.
pub fn with_prologues(operands: &[&Operand], mut main: Lowered) -> Lowered {
    let mut launch = main.launches.pop().expect("the kernel");
    for Operand { fusion, id, packing, .. } in operands {
        let Some(packing) = packing else { continue };
        let temporary = Argument::Temporary(main.temporaries.len());
        main.temporaries.push(packing.shape.byte_size() as u64);
        subfusion::prologue(*fusion, *id, |b, operand| packing.pack(b, operand)).add_to(&mut main, &[temporary]);
        launch.arguments.push(temporary);
    }
    main.launches.push(launch);
    main
}
