//! Operations whose positions are data. HLO clamps or checks them against the bounds, so here they meet the real sizes.

use super::padded::{Context, Padded, Value};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::artifact::Size;
use crate::hlo::formula::Formula;
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{BinaryOp, Direction, GatherSpec, InstId, Op, PadDim, ScatterSpec, SliceIndexing, infer};

fn known_start(start: &Padded) -> Option<Size> {
    start.elements.as_ref()?.first().cloned()
}

/// Where the one window of a gather or a scatter starts along `dim`, if it has only one, and that follows from the sizes.
fn known_index(indexing: &SliceIndexing, indices: &Padded, dim: usize) -> Option<Size> {
    let is_one = |vector: &&[Size]| vector.len() == indexing.indexed_dims.len() && !vector.is_empty();
    let vector = indices.elements.as_deref().filter(is_one)?;
    Some(indexing.indexed_dims.iter().position(|&indexed| indexed == dim).map_or(0.into(), |at| vector[at].clone()))
}

impl Context<'_, '_> {
    /// Indices as signed integers that can hold any size. One too large for that stays out of range.
    fn widened(&mut self, indices: InstId) -> InstId {
        let formula = Formula::new(&mut self.b);
        match formula.term(indices) {
            index if index.ty == ElementType::S32 => index.id,
            index if index.ty == ElementType::U64 => index.min(i64::MAX as u64).convert(ElementType::S64).id,
            index => index.convert(ElementType::S64).id,
        }
    }

    /// The last start along each dimension at which a window of `sizes` fits.
    fn last_starts(&self, operand: &Padded, sizes: &[Size]) -> Vec<Size> {
        operand.sizes.iter().zip(sizes).map(|(size, window)| self.domain.settle(&(size - window))).collect()
    }

    /// The operand with enough padding for the bounds of a window of `sizes`. That may start anywhere, except along the
    /// dimensions whose start is `known`.
    fn with_room(&mut self, operand: &Padded, sizes: &[Size], known: &dyn Fn(usize) -> Option<Size>) -> InstId {
        let (bounds, domain) = (self.b.dims(operand.id), self.domain);
        let room = self.last_starts(operand, sizes).into_iter().enumerate().map(|(dim, last)| {
            let start = known(dim).map_or(last.clone(), |start| domain.min(&start, &last));
            PadDim {
                high: (domain.bound(&start) + domain.bound(&sizes[dim]) - bounds[dim]).max(0),
                ..PadDim::default()
            }
        });
        let room: Vec<PadDim> = room.collect();
        self.padded_by(operand.id, &room)
    }

    /// Each start, no later than the last at which a window of `sizes` fits.
    fn clamped_starts(&mut self, operand: &Padded, starts: &[Padded], sizes: &[Size]) -> Result<Vec<InstId>, String> {
        let is_start = |start: &Padded| start.sizes.is_empty() && self.b.ty(start.id).is_integer();
        if starts.len() != operand.sizes.len() || sizes.len() != starts.len() || !starts.iter().all(is_start) {
            return Err("expected a size and an integer start for each dimension".into());
        }
        let clamp = |(dim, (start, last)): (usize, (&Padded, Size))| match start.elements.as_deref() {
            _ if last == 0.into() => self.b.int(ElementType::S32, 0),
            Some([start]) => self.scalar(&self.domain.min(start, &last), ElementType::S64),
            _ if !operand.is_dynamic(dim) && last.as_constant().is_some() => start.id,
            _ => {
                let start = self.widened(start.id);
                let last = self.scalar(&last, self.b.ty(start));
                self.b.binary(BinaryOp::Minimum, start, last)
            }
        };
        let lasts = operand.sizes.iter().zip(sizes).map(|(size, window)| size - window).collect::<Vec<_>>();
        Ok(starts.iter().zip(lasts).enumerate().map(clamp).collect())
    }

    pub fn dynamic_slice(&mut self, operand: &Padded, starts: &[Padded], sizes: &[Size]) -> Result<Padded, String> {
        let clamped = self.clamped_starts(operand, starts, sizes)?;
        self.check_fits(operand, sizes)?;
        let roomy = self.with_room(operand, sizes, &|dim| known_start(&starts[dim]));
        Ok(Padded::new(self.b.dynamic_slice(roomy, &clamped, &self.domain.bounds(sizes)), sizes.to_vec()))
    }

    fn check_fits(&self, operand: &Padded, sizes: &[Size]) -> Result<(), String> {
        self.check_sizes(sizes)?;
        match self.last_starts(operand, sizes).iter().position(|last| self.domain.most(last) < 0) {
            Some(dim) => {
                Err(format!("{} elements do not fit in dimension {dim}, of size {}", sizes[dim], operand.sizes[dim]))
            }
            None => Ok(()),
        }
    }

    pub fn dynamic_update_slice(
        &mut self,
        operand: &Padded,
        update: &Padded,
        starts: &[Padded],
    ) -> Result<Padded, String> {
        let (given, starts) = (starts, self.clamped_starts(operand, starts, &update.sizes)?);
        self.check_fits(operand, &update.sizes)?;
        if self.b.ty(operand.id) != self.b.ty(update.id) {
            return Err("the operand and the update must have one type".into());
        }
        let (roomy, mut new) = (self.with_room(operand, &update.sizes, &|dim| known_start(&given[dim])), update.id);
        // The update's padding must leave the real elements that it covers as they were.
        let partial = Vec::from_iter((0..starts.len()).filter(|&dim| update.sizes[dim] != operand.sizes[dim]));
        if let Some(valid) = self.validity(update, &partial) {
            let covered = self.b.dynamic_slice(roomy, &starts, &self.b.dims(update.id));
            new = self.b.select(valid, new, covered);
        }
        let updated = self.b.dynamic_update_slice(roomy, new, &starts);
        Ok(self.fit(updated, &operand.sizes))
    }

    /// For each index, the last start of its dimension at which a window of `sizes` fits. `None` if HLO knows them all.
    fn last_indices(
        &mut self,
        indexing: &SliceIndexing,
        operand: &Padded,
        indices: InstId,
        sizes: &[Size],
    ) -> Option<InstId> {
        indexing
            .indexed_dims
            .iter()
            .any(|&dim| operand.is_dynamic(dim) || sizes[dim].as_constant().is_none())
            .then_some(())?;
        let (lasts, shape) =
            (pick(&self.last_starts(operand, sizes), &indexing.indexed_dims), self.b.array(indices).clone());
        Some(match &Vec::from_iter(lasts.iter().map(|last| self.scalar(last, shape.ty)))[..] {
            &[only] => self.b.broadcast(only, &shape.dims, &[]),
            several => {
                let vector = self.b.stack(several);
                self.b.broadcast(vector, &shape.dims, &[indexing.index_vector_dim])
            }
        })
    }

    /// The indices, with the operand's sizes along the dimensions that the two share.
    fn conformed_indices(&mut self, indexing: &SliceIndexing, operand: &Padded, indices: &Padded) -> Padded {
        let mut sizes = indices.sizes.clone();
        for (&own, &other) in indexing.indices_batch_dims.iter().zip(&indexing.operand_batch_dims) {
            if let Some((size, shared)) = sizes.get_mut(own).zip(operand.sizes.get(other)) {
                *size = shared.clone();
            }
        }
        self.conform(indices, &sizes)
    }

    pub fn gather(
        &mut self,
        spec: &GatherSpec,
        operand: &Padded,
        indices: &Padded,
        sizes: &[Size],
    ) -> Result<Padded, String> {
        if sizes.len() != operand.sizes.len() {
            return Err("the slices must have a size for each dimension".into());
        }
        self.check_fits(operand, sizes)?;
        let (indexing, indices) = (&spec.indexing, self.conformed_indices(&spec.indexing, operand, indices));
        // Indices in the padding are in no order.
        let indices_are_sorted = indexing.indices_are_sorted && indices.dynamic_dims().is_empty();
        let spec = GatherSpec {
            indexing: SliceIndexing { indices_are_sorted, ..indexing.clone() },
            slice_sizes: self.domain.bounds(sizes),
        };
        let known = |dim| known_index(indexing, &indices, dim);
        let (op, roomy) = (Op::Gather(Box::new(spec)), self.with_room(operand, sizes, &known));
        let mut gathered = self.b.try_apply(op.clone(), &[roomy, indices.id], None)?;
        let wide = self.widened(indices.id);
        let clamp =
            |(dim, last): (usize, Size)| Some(self.domain.max(&self.domain.min(&known(dim)?, &last), &0.into()));
        if let Some(starts) =
            self.last_starts(operand, sizes).into_iter().enumerate().map(clamp).collect::<Option<Vec<_>>>()
        {
            // This is how JAX writes `x[:n]`.
            let (slice, bounds) = (self.shifted(operand.id, &starts, sizes), self.b.dims(gathered));
            gathered = self.b.reshape(slice.id, &bounds);
        } else if let Some(lasts) = self.last_indices(indexing, operand, wide, sizes) {
            let clamped = self.b.binary(BinaryOp::Minimum, wide, lasts);
            gathered = self.b.apply(op, &[roomy, clamped]);
        }
        let mut result = pick(&indices.sizes, &other_dims(indices.sizes.len(), &[indexing.index_vector_dim]));
        for (&place, dim) in indexing.window_dims.iter().zip(indexing.operand_window_dims(sizes.len())) {
            result.insert(place, sizes[dim].clone());
        }
        Ok(self.fit(gathered, &result))
    }

    pub fn scatter(&mut self, spec: &ScatterSpec, operands: &[Padded]) -> Result<Value, String> {
        let (indexing, count) = (&spec.indexing, operands.len() / 2);
        if count == 0 || operands.len().is_multiple_of(2) {
            return Err("expected N arrays, the indices and N updates".into());
        }
        let (operand, update) = (&operands[0], &operands[count + 1]);
        let indices = self.conformed_indices(indexing, operand, &operands[count]);
        let listing_dims = other_dims(indices.sizes.len(), &[indexing.index_vector_dim]);
        let mut update_sizes = update.sizes.clone();
        for (place, &dim) in other_dims(update_sizes.len(), &indexing.window_dims).into_iter().zip(&listing_dims) {
            update_sizes[place] = indices.sizes[dim].clone();
        }
        let updates: Vec<Padded> =
            operands[count + 1..].iter().map(|update| self.conform(update, &update_sizes)).collect();
        let targets: Vec<Padded> =
            operands[..count].iter().map(|target| self.conform(target, &operand.sizes)).collect();
        let mut window = vec![Size::from(1); operand.sizes.len()];
        let window_dims = Vec::from_iter(
            indexing.operand_window_dims(window.len()).into_iter().zip(indexing.window_dims.iter().copied()),
        );
        for &(dim, place) in &window_dims {
            window[dim] = update_sizes.get(place).ok_or("the updates have too few dimensions")?.clone();
        }
        let mut targets: Vec<InstId> = targets
            .iter()
            .map(|target| self.with_room(target, &window, &|dim| known_index(indexing, &indices, dim)))
            .collect();
        let mut new: Vec<InstId> = updates.iter().map(|update| update.id).collect();
        let shapes = Vec::from_iter(targets.iter().chain([&indices.id]).chain(&new).map(|&id| &self.b[id].shape));
        infer::result_shape(self.b.module, &Op::Scatter(Box::new(spec.clone())), &shapes, None)?;

        // A window that is padding, or that ends in the operand's padding, is dropped by a negative index.
        let wide = self.widened(indices.id);
        let mut kept = Vec::from_iter(self.validity(&indices, &listing_dims));
        kept.extend(
            self.last_indices(indexing, operand, wide, &window).map(|lasts| self.b.compare(Direction::Le, wide, lasts)),
        );
        let dropped = self.b.int(self.b.ty(wide), -1);
        let starts = self.all_of(kept).map_or(indices.id, |kept| self.b.select(kept, wide, dropped));

        // Padding that no index can drop has a flag, by which it leaves the operand's element as it is.
        let mut flagged =
            Vec::from_iter(window_dims.iter().filter(|&&(dim, _)| window[dim] != operand.sizes[dim]).map(|it| it.1));
        if indexing.indexed_dims.is_empty() {
            flagged.extend(other_dims(update_sizes.len(), &indexing.window_dims));
        }
        let mut spec =
            ScatterSpec { indexing: SliceIndexing { indices_are_sorted: false, ..indexing.clone() }, ..*spec };
        if let Some(valid) = self.validity(&updates[0], &flagged) {
            targets.push(self.b.full(&ArrayShape::new(ElementType::Pred, self.b.dims(targets[0])), 0.0));
            new.push(valid);
            spec = ScatterSpec { combiner: self.flagged_combiner(&spec), unique_indices: false, ..spec };
        }
        let scattered = self.b.apply(Op::Scatter(Box::new(spec)), &[targets, vec![starts], new].concat());
        let mut arrays =
            Vec::from_iter(self.b.elements(scattered)[..count].iter().map(|&id| self.fit(id, &operand.sizes).into()));
        Ok(if count == 1 { arrays.remove(0) } else { Value::Tuple(arrays) })
    }

    /// The combiner for one more pair of operands, the second of which says whether to combine the others.
    fn flagged_combiner(&mut self, spec: &ScatterSpec) -> crate::hlo::ComputationId {
        let inner = self.b.module[spec.combiner].clone();
        let (count, flag) = (inner.parameters.len() / 2, Shape::from(ArrayShape::scalar(ElementType::Pred)));
        let side: Vec<Shape> = inner.parameter_shapes().take(count).cloned().chain([flag]).collect();
        self.b.computation(&inner.name, &[&side[..], &side].concat(), |b, parameters| {
            let (old, new) = parameters.split_at(count + 1);
            let combined = b.inline(&inner, &[&old[..count], &new[..count]].concat());
            let kept =
                b.elements(combined).into_iter().zip(old).map(|(combined, &old)| b.select(new[count], combined, old));
            let results: Vec<InstId> = kept.chain([old[count]]).collect();
            b.tuple(&results)
        })
    }
}
