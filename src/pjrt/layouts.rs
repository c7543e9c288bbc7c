//! Layouts. Every buffer is row-major, with whole bytes for each element.

use super::abi::{BufferType, Header, Lent, Out, Span};
use super::client::Client;
use anyhow::{Result, ensure};
use std::ffi::c_int;

/// `PJRT_Buffer_MemoryLayout`. Its members are those of the tiled kind, which is all that we take.
#[repr(C)]
pub struct MemoryLayout<'a> {
    header: Header,
    tiled_header: Header,
    minor_to_major: Span<'a, i64>,
    tile_sizes: [usize; 2],
    tile_count: usize,
    kind: c_int,
}

const TILED: c_int = 0;

impl MemoryLayout<'_> {
    pub fn minor_to_major(&self, rank: usize) -> Result<Vec<usize>> {
        ensure!(self.kind == TILED && self.tile_count == 0, "the xla_aot plugin takes no layout with tiles or strides");
        let order = Vec::from_iter(self.minor_to_major.get().iter().map(|&dim| dim as usize));
        let is_whole = order.len() == rank && (0..rank).all(|dim| order.contains(&dim));
        ensure!(is_whole, "the layout {order:?} is not for {rank} dimensions");
        Ok(order)
    }

    pub fn check_is_row_major(&self) -> Result<()> {
        let order = self.minor_to_major(self.minor_to_major.get().len())?;
        ensure!(
            order.iter().rev().is_sorted(),
            "the arrays of the xla_aot plugin are row-major, but {order:?} is asked for"
        );
        Ok(())
    }
}

/// `PJRT_Layouts_MemoryLayout`, the handle of the API's extension.
pub struct Layout {
    rank: usize,
}

impl Layout {
    pub fn row_major(dims: &[i64]) -> Box<Self> {
        Box::new(Self { rank: dims.len() })
    }

    /// As in HLO text.
    pub fn serialize(&self) -> Lent {
        let order = Vec::from_iter((0..self.rank).rev().map(|dim| dim.to_string()));
        Lent::of(format!("{{{}}}", order.join(",")).into_bytes())
    }
}

#[repr(C)]
pub struct DefaultLayout<'a> {
    header: Header,
    client: &'a Client,
    ty: BufferType,
    dims: Span<'a, i64>,
    layout: Out<Box<Layout>>,
}

pub fn default_layout(args: &mut DefaultLayout) -> Result<()> {
    args.layout.write(Layout::row_major(args.dims.get()));
    Ok(())
}
