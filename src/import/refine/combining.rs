//! Operations that combine many elements into one, from which the padding must be kept.

use super::cases::SORTING;
use super::movement::Spacing;
use super::padded::{Context, Padded, Value};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::artifact::{Function, Size};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{CompareOrder, ComputationId, ConvSpec, Direction, DotSpec, InstId, Op, WindowDim};
use std::rc::Rc;

/// One dimension of a window, whose size and padding may depend on the dimensions.
#[derive(Clone)]
pub struct Window {
    pub size: Size,
    pub low: Size,
    pub high: Size,
    /// Has the stride, the dilations and the direction.
    pub rest: WindowDim,
}

impl From<&WindowDim> for Window {
    fn from(dim: &WindowDim) -> Self {
        Self { size: dim.size.into(), low: dim.pad_low.into(), high: dim.pad_high.into(), rest: *dim }
    }
}

impl Window {
    fn check(&self) -> Result<(), String> {
        let WindowDim { stride, base_dilation, window_dilation, .. } = self.rest;
        let are_sound =
            [stride, base_dilation, window_dilation].iter().all(|step| (1..=i32::MAX.into()).contains(step));
        if are_sound { Ok(()) } else { Err("strides and dilations must be positive, and fit in s32".into()) }
    }
}

impl Context<'_, '_> {
    /// Applies an operation that takes `dims` of its operands as bounded dynamic dimensions.
    pub fn apply_bounded(
        &mut self,
        op: Op,
        operands: &[(&Padded, &[usize])],
        ty: Option<ElementType>,
    ) -> Result<InstId, String> {
        let ids: Vec<InstId> = operands.iter().map(|(operand, dims)| self.bounded(operand, dims)).collect();
        let hint = ty.map(|ty| Shape::from(ArrayShape::scalar(ty)));
        let result = self.b.try_apply(op, &ids, hint.as_ref())?;
        Ok(self.unbounded(result))
    }

    pub fn reduce(&mut self, op: Op, dims: &[usize], operands: &[Padded]) -> Result<Value, String> {
        let reduced = self.apply_bounded(op, &Vec::from_iter(operands.iter().map(|operand| (operand, dims))), None)?;
        let sizes = &operands[0].sizes;
        Ok(self.fit_all(reduced, &mut |_| pick(sizes, &other_dims(sizes.len(), dims))))
    }

    pub fn dot(&mut self, spec: &DotSpec, lhs: &Padded, rhs: &Padded, ty: ElementType) -> Result<Padded, String> {
        let mut sizes = rhs.sizes.clone();
        for (&left, &right) in
            spec.lhs_batch.iter().zip(&spec.rhs_batch).chain(spec.lhs_contracting.iter().zip(&spec.rhs_contracting))
        {
            if let Some((size, shared)) = sizes.get_mut(right).zip(lhs.sizes.get(left)) {
                *size = shared.clone();
            }
        }
        let rhs = &self.conform(rhs, &sizes);
        let sides = [(lhs, &spec.lhs_contracting[..]), (rhs, &spec.rhs_contracting[..])];
        let product = self.apply_bounded(Op::Dot(Box::new(spec.clone())), &sides, Some(ty))?;
        let from_lhs = pick(&lhs.sizes, &[spec.lhs_batch.clone(), spec.lhs_free(lhs.sizes.len())].concat());
        Ok(self.fit(product, &[from_lhs, pick(&rhs.sizes, &spec.rhs_free(rhs.sizes.len()))].concat()))
    }

    /// How many windows fit along a dimension of `size`.
    fn window_count(&self, size: &Size, window: &Window) -> Size {
        let padded = self.spaced(size, window.rest.base_dilation - 1) + &window.low + &window.high;
        let room = padded - self.spaced(&window.size, window.rest.window_dilation - 1);
        let count = Size::call(Function::FloorDiv, room, window.rest.stride.into()) + 1;
        let count = self.domain.max(&count, &0.into());
        // With "SAME" padding it is this, as JAX writes it, which keeps the sizes of deeper layers short.
        let same = -&Size::call(Function::FloorDiv, -size, window.rest.stride.into());
        self.domain.settle(if self.domain.are_equal(&count, &same) { &same } else { &count })
    }

    /// A static window of `size` with `low` padding, and with as much at the end as makes `count` windows over `bound`.
    fn window_at_bounds(&self, window: &Window, [size, low, bound, count]: [i64; 4]) -> WindowDim {
        let spaced = |size: i64, dilation: i64| size + (size - 1).max(0) * (dilation - 1);
        let needed = (count.max(1) - 1) * window.rest.stride + spaced(size, window.rest.window_dilation);
        let exact = needed - low - spaced(bound, window.rest.base_dilation);
        // Padding that gives the same count stays, for the passes that know windows by their form.
        let pad_high = window.high.as_constant().filter(|high| (exact..exact + window.rest.stride).contains(high));
        WindowDim { size, pad_low: low, pad_high: pad_high.unwrap_or(exact), ..window.rest }
    }

    /// Does the padding of each dimension whose low padding depends on the sizes, and takes it out of `windows`.
    fn pad_first(
        &mut self,
        operands: &mut [Padded],
        fills: &[InstId],
        dims: &[usize],
        windows: &mut [Window],
    ) -> Result<(), String> {
        let mut spacing = vec![Spacing { low: 0.into(), high: 0.into(), interior: 0 }; operands[0].sizes.len()];
        let mut is_needed = false;
        for (&dim, window) in dims.iter().zip(windows).filter(|(_, window)| window.low.as_constant().is_none()) {
            let [low, high] = [&mut window.low, &mut window.high].map(std::mem::take);
            spacing[dim] = Spacing { low, high, interior: std::mem::replace(&mut window.rest.base_dilation, 1) - 1 };
            is_needed = true;
        }
        for (operand, &fill) in operands.iter_mut().zip(fills).filter(|_| is_needed) {
            *operand = self.pad(operand, fill, &spacing)?;
        }
        Ok(())
    }

    /// Whether any window reaches past the end, so that it could take in padding.
    fn overhangs(&self, window: &Window) -> bool {
        self.domain.most(&window.high) > 0 || window.size.as_constant().is_none()
    }

    pub fn reduce_window(
        &mut self,
        combiner: ComputationId,
        mut windows: Vec<Window>,
        operands: &[Padded],
    ) -> Result<Value, String> {
        let (inputs, inits) = operands.split_at(operands.len() / 2);
        let is_init =
            |(input, init): (&Padded, &Padded)| *self.b.array(init.id) == ArrayShape::scalar(self.b.ty(input.id));
        if inputs.is_empty() || inputs.len() != inits.len() || !inputs.iter().zip(inits).all(is_init) {
            return Err("expected N arrays and N initial values".into());
        } else if inputs.iter().any(|input| input.sizes.len() != windows.len()) {
            return Err("the window must have a size for each dimension".into());
        }
        windows.iter().try_for_each(Window::check)?;
        let (domain, inits) = (self.domain, Vec::from_iter(inits.iter().map(|init| init.id)));
        let counts =
            Vec::from_iter(inputs[0].sizes.iter().zip(&windows).map(|(size, window)| self.window_count(size, window)));
        self.check_sizes(&counts)?;

        // A window whose size varies can be made longer only at an end where it is past the operand anyway.
        for ((window, size), count) in windows.iter_mut().zip(&inputs[0].sizes).zip(&counts) {
            let WindowDim { stride, base_dilation, window_dilation, .. } = window.rest;
            let (reach, last_start) = (&window.size - &window.low, (count.clone() - 1) * stride - &window.low);
            let is_dense = base_dilation == 1 && window_dilation == 1;
            if window.size.as_constant().is_some() {
                continue;
            } else if let Some(reach) =
                domain.settle(&reach).as_constant().filter(|_| is_dense && domain.most(&last_start) <= 0)
            {
                window.low = ((domain.bound(count) - 1).max(0) * stride).into();
                window.size = window.low.clone() + reach;
            } else if is_dense && domain.least(&(reach - size)) >= 0 {
                window.size = (domain.bound(size) + domain.most(&window.low)).into();
                window.high = window.size.clone() - 1;
            } else {
                return Err(format!("a window of {} elements needs one size, not a range", window.size));
            }
        }
        let mut inputs = inputs.to_vec();
        self.pad_first(&mut inputs, &inits, &Vec::from_iter(0..counts.len()), &mut windows)?;
        let bounds = self.b.dims(inputs[0].id);
        let at_bounds = |(dim, window): (usize, &Window)| {
            self.window_at_bounds(
                window,
                [domain.most(&window.size), domain.most(&window.low), bounds[dim], domain.bound(&counts[dim])],
            )
        };
        let window = windows.iter().enumerate().map(at_bounds).collect();
        let overhung = Vec::from_iter((0..windows.len()).filter(|&dim| self.overhangs(&windows[dim])));
        let masked =
            Vec::from_iter(inputs.iter().zip(&inits).map(|(input, &init)| self.masked(input, &overhung, init)));
        let reduced = self.b.try_apply(Op::ReduceWindow { window, combiner }, &[masked, inits].concat(), None)?;
        Ok(self.fit_all(reduced, &mut |_| counts.clone()))
    }

    /// `padding` has the low and the high end of each spatial dimension, if that is not the spec's.
    pub fn convolution(
        &mut self,
        spec: &ConvSpec,
        input: &Padded,
        kernel: &Padded,
        padding: Option<&[Size]>,
        ty: ElementType,
    ) -> Result<Padded, String> {
        let (mut spec, rank, domain) = (spec.clone(), spec.window.len() + 2, self.domain);
        let suits = |dims: &crate::hlo::ConvDims| {
            dims.spatial.len() + 2 == rank
                && dims.spatial.iter().chain([&dims.batch, &dims.feature]).all(|&dim| dim < rank)
        };
        if input.sizes.len() != rank
            || kernel.sizes.len() != rank
            || ![&spec.input, &spec.kernel, &spec.output].into_iter().all(suits)
        {
            return Err("the dimension numbers do not suit the operands".into());
        }
        let (features, outputs) = (input.is_dynamic(spec.input.feature), kernel.is_dynamic(spec.kernel.batch));
        if spec.feature_groups > 1 && (features || outputs)
            || spec.batch_groups > 1 && (input.is_dynamic(spec.input.batch) || outputs)
        {
            return Err("a dimension that is divided into groups needs one size, not a range".into());
        }
        let mut windows: Vec<Window> = spec.window.iter().map(Window::from).collect();
        for (axis, window) in windows.iter_mut().enumerate() {
            window.check()?;
            window.size = kernel.sizes[spec.kernel.spatial[axis]].clone();
            if let Some(padding) = padding {
                (window.low, window.high) = (padding[2 * axis].clone(), padding[2 * axis + 1].clone());
            }
        }
        let mut sizes = vec![Size::from(0); rank];
        sizes[spec.output.batch] =
            Size::call(Function::FloorDiv, input.sizes[spec.input.batch].clone(), spec.batch_groups.into());
        sizes[spec.output.feature] = kernel.sizes[spec.kernel.batch].clone();
        for (axis, window) in windows.iter().enumerate() {
            sizes[spec.output.spatial[axis]] = self.window_count(&input.sizes[spec.input.spatial[axis]], window);
        }
        self.check_sizes(&sizes)?;

        // The kernel's padding must stay at its end.
        let mut reversed = Vec::new();
        for (window, &dim) in windows.iter_mut().zip(&spec.kernel.spatial).filter(|(_, dim)| kernel.is_dynamic(**dim)) {
            reversed.extend(std::mem::take(&mut window.rest.reversed).then_some(dim));
        }
        let kernel = if reversed.is_empty() { kernel.clone() } else { self.reverse(kernel, &reversed)? };
        let (mut inputs, zero) = ([input.clone()], self.b.float(self.b.ty(input.id), 0.0));
        self.pad_first(&mut inputs, &[zero], &spec.input.spatial, &mut windows)?;
        let (bounds, mut summed) = (self.b.dims(inputs[0].id), vec![spec.input.feature]);
        for (axis, window) in windows.iter().enumerate() {
            let (dim, count) = (spec.input.spatial[axis], domain.bound(&sizes[spec.output.spatial[axis]]));
            spec.window[axis] = self
                .window_at_bounds(window, [domain.bound(&window.size), domain.most(&window.low), bounds[dim], count]);
            // Winograd's algorithm mixes the pixels of neighbouring windows, so garbage must not lie beside a real one.
            let may_mix = windows.len() == 2 && spec.window[axis].suits_winograd();
            summed.extend((may_mix || self.overhangs(window)).then_some(dim));
        }
        let sides = [
            self.zeroed(&inputs[0], &summed),
            self.zeroed(&kernel, &[&spec.kernel.spatial[..], &[spec.kernel.feature]].concat()),
        ];
        let convolved =
            self.b.try_apply(Op::Convolution(Box::new(spec)), &sides, Some(&ArrayShape::scalar(ty).into()))?;
        Ok(self.fit(convolved, &sizes))
    }

    pub fn sort(&mut self, op: &Op, dim: usize, operands: &[Padded]) -> Result<Value, String> {
        let (sizes, dims) = (&operands[0].sizes, [dim]);
        let operands = Vec::from_iter(operands.iter().map(|operand| self.conform(operand, sizes)));
        let sorted =
            self.apply_bounded(op.clone(), &Vec::from_iter(operands.iter().map(|it| (it, &dims[..]))), None)?;
        Ok(self.fit_all(sorted, &mut |_| sizes.clone()))
    }

    /// JAX exports a `top_k` of symbolic shape as a sort of the values and their positions, and slices. If `op` is such
    /// a sort, this notes that in its results.
    pub fn note_ranking(&self, op: &Op, operands: &[Padded], sorted: &mut Value) {
        let (&Op::Sort { dim, stable: true, comparator }, [values, positions], Value::Tuple(results)) =
            (op, operands, sorted)
        else {
            return;
        };
        let comparator = &self.b.module[comparator];
        let test = &comparator[comparator.root];
        let Op::Compare { direction: Direction::Gt, order } = test.op else { return };
        let is_ranking = (order == CompareOrder::Total || self.b.ty(values.id).is_integer())
            && test.operands[..] == comparator.parameters[..2]
            && dim + 1 == values.sizes.len()
            && self.b[positions.id].op == Op::Iota { dim }
            && self.b.ty(positions.id) == ElementType::S32;
        for (result, position) in results.iter_mut().zip(0..).filter(|_| is_ranking) {
            if let Value::Array(array) = result {
                array.ranking = Some((Rc::new(values.clone()), position));
            }
        }
    }

    /// An array with the same first `k` elements in each row as `array`, and no more if that is cheaper.
    pub fn leaders(&mut self, array: Padded, k: Option<&Size>) -> Result<Padded, String> {
        let k = k.and_then(Size::as_constant).filter(|&k| 0 < k && k < *self.b.dims(array.id).last().expect("a row"));
        let Some(((values, position), k)) = array.ranking.clone().zip(k) else { return Ok(array) };
        Ok(self.top_k(&values, &k.into(), true)?.arrays()[position].clone())
    }

    pub fn top_k(&mut self, operand: &Padded, k: &Size, largest: bool) -> Result<Value, String> {
        let last = operand.sizes.len().checked_sub(1).ok_or("the operand cannot be a scalar")?;
        if self.domain.least(&(k - &operand.sizes[last])) > 0 {
            return Err(format!("k is {k}, but a row has only {} elements", operand.sizes[last]));
        }
        let like = Value::from(Padded::new(operand.id, [&operand.sizes[..last], std::slice::from_ref(k)].concat()));
        let build = |cx: &mut Context, operands: &[Value], like: &Value| {
            let (operand, sizes) = (operands[0].arrays()[0], &like.arrays()[0].sizes);
            let k = cx.domain.most(k).min(cx.b.dims(operand.id)[last]);
            let found = cx.apply_bounded(Op::TopK { k, largest }, &[(operand, &[last])], None)?;
            Ok(cx.fit_all(found, &mut |_| sizes.clone()))
        };
        let arrays = (&[operand.clone().into()][..], &Value::Tuple(vec![like.clone(), like]));
        self.near_bounds(&operand.sizes[last..], &SORTING, &[], arrays, &build)
    }
}
