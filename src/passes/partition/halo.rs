//! Gives each device a range of a dimension that is not just its tile: the tile with a halo, or shifted, or reversed.

use super::spmd::{Spmd, Tile, position_type};
use crate::hlo::sharding::Axis;
use crate::hlo::{BinaryOp, Direction, InstId, Op, PadDim, WindowDim};

/// Consecutive elements that go from the tile at one position along the axes to the range of another.
#[derive(Clone, Copy)]
struct Piece {
    source: i64,
    target: i64,
    /// Where it starts in the source's tile, and in the target's range.
    from: i64,
    to: i64,
    length: i64,
}

/// Pieces that move in one `collective-permute`, so that no device sends or receives two.
struct Round {
    by_source: Vec<Option<Piece>>,
    by_target: Vec<Option<Piece>>,
}

/// A dimension over which windows slide. Each device takes `places` of their places, along `axes`.
pub struct Sliding<'a> {
    pub dim: usize,
    pub axes: &'a [Axis],
    pub window: WindowDim,
    pub places: i64,
}

impl Spmd<'_, '_> {
    /// Copies into `base` the elements of `source` from `start` on along `dim`, which depends on the device's position
    /// along `axes`. Where the array has none, `base` stays. Those axes cut that dimension of `source`, or none does.
    pub fn fetch(
        &mut self,
        base: InstId,
        source: &Tile,
        dim: usize,
        axes: &[Axis],
        start: impl Fn(i64) -> i64,
    ) -> InstId {
        let (count, range, tile) = (self.mesh.size(axes), self.b.dims(base)[dim], self.b.dims(source.id)[dim]);
        let mut pieces = Vec::new();
        for target in 0..count {
            let (mut next, end) = (start(target).max(0), (start(target) + range).min(source.whole[dim]));
            while next < end {
                let (from, length) = (next % tile, (tile - next % tile).min(end - next));
                let holder = if source.sharding.cuts(dim) { next / tile } else { target };
                pieces.push(Piece { source: holder, target, from, to: next - start(target), length });
                next += length;
            }
        }
        // Where all ranges lie alike on their tiles, so do the pieces that go equally far, and they need no tables.
        let is_regular = start(1) - start(0) == tile;
        let kind = |piece: &Piece| {
            if is_regular { piece.source - piece.target } else { i64::from(piece.source != piece.target) }
        };
        pieces.sort_by_key(|piece| (kind(piece), piece.source - piece.target));
        let rounds = pieces.chunk_by(|a, b| kind(a) == kind(b)).flat_map(|pieces| in_rounds(pieces, count as usize));
        rounds.fold(base, |base, round| self.deliver(base, source.id, dim, axes, &round))
    }

    fn deliver(&mut self, base: InstId, tile: InstId, dim: usize, axes: &[Axis], round: &Round) -> InstId {
        let pieces = Vec::from_iter(round.by_target.iter().flatten().copied());
        let (range, mut message) = (self.b.dims(base)[dim], tile);
        let (held, mut length) = (self.b.dims(tile)[dim], self.b.dims(tile)[dim]);
        let is_sent = pieces[0].source != pieces[0].target;
        if is_sent {
            length = pieces.iter().map(|piece| piece.length).max().expect("a piece");
        }
        // A device without a piece does as another does, so that equal pieces need no table.
        let piece = |of: &[Option<Piece>], position: i64| of[position as usize].unwrap_or(pieces[0]);
        let message_start = |piece: Piece| piece.from.min(held - length);
        if is_sent {
            message = self.part(tile, dim, length, axes, |position| message_start(piece(&round.by_source, position)));
            let groups = self.mesh.groups(axes);
            let pair = |group: &Vec<i64>, piece: &Piece| (group[piece.source as usize], group[piece.target as usize]);
            message = self.permute(message, groups.iter().flat_map(|group| pieces.iter().map(|it| pair(group, it))));
        }

        // Where the range starts, counted from the start of the message.
        let shift = |piece: Piece| piece.from - message_start(piece) - piece.to;
        let place = |piece: &Piece| (piece.to, piece.length, shift(*piece));
        if pieces.iter().all(|piece| place(piece) == place(&pieces[0])) {
            let (to, length, shift) = place(&pieces[0]);
            let mut own = self.b.slice_in_dim(message, dim, to + shift, to + shift + length);
            if pieces.len() < round.by_target.len() {
                let has_piece = self.holds_where(axes, |position| round.by_target[position as usize].is_some());
                let old = self.segments(base, dim, to, to + length);
                let old = self.b.concatenate(&old, dim);
                own = self.b.select(has_piece, own, old);
            }
            let (before, after) = (self.segments(base, dim, 0, to), self.segments(base, dim, to + length, range));
            return self.b.concatenate(&[before, vec![own], after].concat(), dim);
        }
        let shifts = || pieces.iter().map(|&piece| shift(piece));
        let (least, most) = (shifts().min().expect("a piece"), shifts().max().expect("a piece"));
        let zero = self.b.float(self.b.ty(tile), 0.0);
        let padded =
            self.b.pad_in_dim(message, zero, dim, PadDim { low: -least, high: most + range - length, interior: 0 });
        let placed = self.part(padded, dim, range, axes, |position| shift(piece(&round.by_target, position)) - least);

        if round.by_target.iter().all(|piece| piece.is_some_and(|piece| piece.length == range)) {
            return placed;
        }
        let ty = position_type(range);
        let positions = self.b.iota(ty, &self.b.dims(base), dim);
        let first = self.by_position(axes, ty, |position| piece(&round.by_target, position).to);
        let end =
            self.by_position(axes, ty, |position| round.by_target[position as usize].map_or(0, |it| it.to + it.length));
        let (has_begun, goes_on) =
            (self.b.compare(Direction::Ge, positions, first), self.b.compare(Direction::Lt, positions, end));
        let is_within = self.b.binary(BinaryOp::And, has_begun, goes_on);
        self.b.select(is_within, placed, base)
    }

    /// What makes up `start..limit` of a dimension. It sees through a concatenation, so that those never nest.
    fn segments(&mut self, value: InstId, dim: usize, start: i64, limit: i64) -> Vec<InstId> {
        let parts =
            if self.b[value].op == (Op::Concatenate { dim }) { self.b[value].operands.clone() } else { vec![value] };
        let (mut segments, mut offset) = (Vec::new(), 0);
        for part in parts {
            let length = self.b.dims(part)[dim];
            let (first, end) = ((start - offset).max(0), (limit - offset).min(length));
            segments.extend((first < end).then(|| self.b.slice_in_dim(part, dim, first, end)));
            offset += length;
        }
        segments
    }

    /// What this device's windows cover of `source`, with `fill` for what lies outside the array. Also gives the window
    /// that takes just its places on that.
    pub fn with_halo(&mut self, source: &Tile, sliding: &Sliding, fill: InstId) -> (Tile, WindowDim) {
        let Sliding { dim, axes, window, places } = *sliding;
        let (step, spacing) = (places * window.stride, window.base_dilation);
        let span = (places - 1) * window.stride + (window.size - 1) * window.window_dilation + 1;
        // The device's first window starts `lead` before an element, if the array is dilated.
        let lead = |position: i64| (window.pad_low - position * step).rem_euclid(spacing);
        let first = |position: i64| (position * step - window.pad_low + lead(position)) / spacing;
        let is_in_step = step % spacing == 0;
        let mut dims = self.b.dims(source.id);
        dims[dim] = ((span - if is_in_step { lead(0) } else { 0 } + spacing - 1) / spacing).max(1);
        let base = self.b.broadcast(fill, &dims, &[]);
        let (fetched, dilated) = (self.fetch(base, source, dim, axes, first), (dims[dim] - 1) * spacing + 1);
        if is_in_step {
            let window = WindowDim { pad_low: lead(0), pad_high: span - lead(0) - dilated, ..window };
            return (Tile { id: fetched, ..source.clone() }, window);
        }
        // One window cannot describe holes that lie otherwise on each device, so they are stored.
        let padding = PadDim { low: spacing - 1, high: span - dilated, interior: spacing - 1 };
        let padded = self.b.pad_in_dim(fetched, fill, dim, padding);
        let id = self.part(padded, dim, span, axes, |position| spacing - 1 - lead(position));
        (Tile { id, ..source.clone() }, WindowDim { pad_low: 0, pad_high: 0, base_dilation: 1, ..window })
    }
}

fn in_rounds(pieces: &[Piece], count: usize) -> Vec<Round> {
    let mut rounds: Vec<Round> = Vec::new();
    for &piece in pieces {
        let (source, target) = (piece.source as usize, piece.target as usize);
        let has_room = |round: &Round| round.by_source[source].is_none() && round.by_target[target].is_none();
        let position = rounds.iter().position(has_room).unwrap_or_else(|| {
            rounds.push(Round { by_source: vec![None; count], by_target: vec![None; count] });
            rounds.len() - 1
        });
        (rounds[position].by_source[source], rounds[position].by_target[target]) = (Some(piece), Some(piece));
    }
    rounds
}
