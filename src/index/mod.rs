//! Index expressions in a normal form, so that equal indices compare equal and division folds away.

mod division;
mod expr;
#[cfg(test)]
mod tests;

pub use expr::{Atom, Expr, Var};

/// The row-major position of `index` in an array of sizes `dims`.
pub fn linearize(index: &[Expr], dims: &[i64]) -> Expr {
    let strides = crate::array::row_major_strides(dims);
    Expr::sum(index.iter().zip(strides).map(|(coordinate, stride)| coordinate * stride))
}

/// The index at a row-major position. The first coordinate is not wrapped, so [`linearize`] undoes this exactly.
pub fn delinearize(position: &Expr, dims: &[i64]) -> Vec<Expr> {
    let strides = crate::array::row_major_strides(dims);
    let leading = dims.iter().position(|&size| size != 1);
    let coordinate = |dim: usize| match dims[dim] {
        1 => Expr::from(0),
        _ if Some(dim) == leading => position.floor_div(strides[dim]),
        size => position.floor_div(strides[dim]).modulo(size),
    };
    (0..dims.len()).map(coordinate).collect()
}

/// The index in an array of sizes `to` with the row-major position that `index` has in one of sizes `from`.
pub fn reshape(index: &[Expr], from: &[i64], to: &[i64]) -> Vec<Expr> {
    // Runs of dimensions with equal products are mapped separately, which keeps their coordinates apart.
    let mut reshaped = Vec::with_capacity(to.len());
    let mut start = 0;
    while reshaped.len() < to.len() {
        let (mut end, mut to_end) = (start, reshaped.len() + 1);
        let (mut have, mut want) = (1, to[reshaped.len()]);
        while have != want {
            if have < want {
                have *= from[end];
                end += 1;
            } else {
                want *= to[to_end];
                to_end += 1;
            }
        }
        let position = linearize(&index[start..end], &from[start..end]);
        reshaped.extend(delinearize(&position, &to[reshaped.len()..to_end]));
        start = end;
    }
    reshaped
}

/// How many lanes an index has: 1 if it is the same in all.
pub fn lanes_of(index: &[Expr]) -> u32 {
    index.iter().map(Expr::lanes).max().unwrap_or(1)
}

/// The positions of the elements of the vector with this index, one in each lane.
pub fn vector_at(index: &Expr, lanes: i64) -> Expr {
    index * lanes + Expr::lane(lanes as u32)
}
