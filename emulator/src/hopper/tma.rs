//! `cp.async.bulk.tensor`: the tensor memory accelerator copies a box between global and shared memory.

use super::mbarrier;
use super::proxy::View;
use super::swizzle::{CHUNK, Swizzle};
use super::tensor_map::TensorMap;
use crate::block::Block;
use crate::decode::{Address, Decoder};
use crate::float::{Format, Rounding};
use crate::kernel::Flow;
use crate::memory::{SHARED_LIMIT, generic_base};
use crate::races::Agent;
use crate::registers::{Mask, Register, lanes};
use crate::syntax::Operand;
use crate::types::{Space, Type};
use crate::warp::Warp;
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use std::ops::Range;

/// A thread's stores. Each commit ends one time of their agents.
struct Groups {
    /// A wait can be for the reads alone.
    reader: Agent,
    writer: Agent,
    commits: u32,
    /// The time of the last store, and the last time whose reads have been awaited.
    started: u32,
    read: u32,
}

/// By thread.
#[derive(Default)]
pub struct Stores(BTreeMap<usize, Groups>);

impl Stores {
    fn of_lanes(&mut self, first_thread: usize, mask: Mask) -> impl Iterator<Item = &mut Groups> {
        let threads = self.0.range_mut(first_thread..first_thread + Mask::BITS as usize);
        threads.filter(move |(thread, _)| mask & 1 << (*thread - first_thread) != 0).map(|(_, groups)| groups)
    }

    pub fn finish(&self) -> Result<()> {
        let Some((thread, _)) = self.0.iter().find(|(_, groups)| groups.read < groups.started) else { return Ok(()) };
        bail!("the block ends while a TMA store of thread {thread} may still read its shared memory")
    }
}

/// `[map, {x, y, ...}]`
struct Tensor {
    map: Address,
    coordinates: Vec<Register>,
}

impl Tensor {
    fn decode(d: &mut Decoder, rank: usize) -> Result<Self> {
        let Operand::Address(items) = d.operand()? else { bail!("expected a tensor map and coordinates") };
        let [map, Operand::Vector(coordinates)] = &items[..] else { bail!("expected a tensor map and coordinates") };
        ensure!(coordinates.len() == rank, "expected {rank} coordinates");
        let coordinates = coordinates.iter().map(|item| d.read(item, Type::S32)).collect::<Result<_>>()?;
        Ok(Self { map: d.address_of(map, Space::Generic)?, coordinates })
    }
}

/// One thread's copy.
struct Copy {
    map: TensorMap,
    start: Vec<i64>,
    element_bytes: usize,
    swizzle: Swizzle,
    /// The address of the box in shared memory, and its size.
    tile: u64,
    bytes: usize,
}

impl Copy {
    fn new(tensor: &Tensor, tile: Address, warp: &Warp, block: &mut Block, lane: usize) -> Result<Self> {
        let (address, tile) = (tensor.map.get(&warp.registers)[lane], tile.get(&warp.registers)[lane]);
        let is_in = |space| address.wrapping_sub(generic_base(space)) <= u32::MAX.into();
        ensure!(!is_in(Space::Local) && !is_in(Space::Shared), "the tensor map is a copy in local or shared memory");
        ensure!(address.is_multiple_of(TensorMap::ALIGNMENT as u64), "the tensor map is misaligned");
        let mut encoded = [0; TensorMap::BYTES];
        block.memory.read(tensor.map.space, address, &mut encoded, warp.thread(lane), &warp.timeline.accessor())?;
        let map = TensorMap::decode(&encoded)?;
        let start = Vec::from_iter(tensor.coordinates.iter().map(|&it| warp.registers.lane::<i32>(it, lane).into()));
        ensure!(map.dims.len() == start.len(), "the tensor map has rank {}", map.dims.len());

        let (element_bytes, swizzle) = (map.element_bytes()?, map.pattern()?);
        let first: i64 = start[0];
        ensure!(first * element_bytes as i64 % CHUNK as i64 == 0, "the box starts at {first}, amid {CHUNK} bytes");
        let alignment = swizzle.period();
        ensure!(tile.is_multiple_of(alignment as u64), "the tile at {tile:#x} is not aligned to {alignment} bytes");
        ensure!(
            swizzle == Swizzle::None || map.box_dims[0] as usize * element_bytes == swizzle.span(),
            "the emulator does not know the layout of a box that is narrower than its swizzle"
        );
        let bytes = map.box_dims.iter().map(|&size| size as usize).product::<usize>() * element_bytes;
        ensure!(bytes <= SHARED_LIMIT as usize, "the box has {bytes} bytes, which is more than shared memory");
        Ok(Self { map, start, element_bytes, swizzle, tile, bytes })
    }

    /// The parts of the box's rows that lie within the array: their address, and their bytes within the box.
    fn rows(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let TensorMap { address, dims, strides, box_dims, .. } = &self.map;
        let (first, row_bytes) = (self.start[0], box_dims[0] as usize * self.element_bytes);
        let [from, to] =
            [0, dims[0] as i64].map(|edge| (edge - first).clamp(0, box_dims[0].into()) as usize * self.element_bytes);
        (0..self.bytes / row_bytes).filter(move |_| from < to).filter_map(move |row| {
            let (mut address, mut rest) =
                (address.wrapping_add(first.max(0) as u64 * self.element_bytes as u64), row as i64);
            for axis in 1..dims.len() {
                let size = i64::from(box_dims[axis]);
                let index = u64::try_from(self.start[axis] + rest % size).ok().filter(|&index| index < dims[axis])?;
                (address, rest) = (address.wrapping_add(index.wrapping_mul(strides[axis - 1])), rest / size);
            }
            Some((address, row * row_bytes + from..row * row_bytes + to))
        })
    }

    /// Turns the box into its tile, or back.
    fn swizzled(&self, bytes: &[u8]) -> Vec<u8> {
        let chunks = bytes.as_chunks::<CHUNK>().0;
        Vec::from_iter((0..chunks.len()).map(|at| chunks[self.swizzle.apply(at * CHUNK) / CHUNK])).into_flattened()
    }

    fn load(&self, barrier: mbarrier::Operand, warp: &Warp, block: &mut Block, lane: usize) -> Result<()> {
        let (agent, time) = barrier.find(warp, block, lane)?.complete(warp, lane, self.bytes)?;
        let [global, shared] = [Space::Global, Space::Shared].map(|space| View::new(warp, block, space));
        let (thread, mut bytes) = (warp.thread(lane), vec![0; self.bytes]);
        for (address, part) in self.rows() {
            block.memory.read(Space::Global, address, &mut bytes[part], thread, &global.of_thread(agent, time))?;
        }
        if self.map.rounds_to_tf32() {
            for word in bytes.as_chunks_mut().0 {
                let rounded = Format::TF32.encode(f32::from_le_bytes(*word).into(), Rounding::NearestEven);
                *word = ((rounded as u32) << 13).to_le_bytes();
            }
        }
        block.memory.write(Space::Shared, self.tile, &self.swizzled(&bytes), thread, &shared.of_thread(agent, time))
    }

    fn store(&self, warp: &Warp, block: &mut Block, lane: usize) -> Result<()> {
        ensure!(self.start.iter().all(|&first| first >= 0), "a store cannot start at {:?}", self.start);
        ensure!(!self.map.rounds_to_tf32(), "the emulator does not know what a store of TF32 writes");
        let (thread, history) = (warp.thread(lane), &mut block.memory.history);
        let groups = block.hopper.stores.0.entry(thread).or_insert_with(|| {
            let [reader, writer] = [(); 2].map(|()| history.new_async_agent("TMA store"));
            Groups { reader, writer, commits: 0, started: 0, read: 0 }
        });
        groups.started = groups.commits + 1;
        let Groups { reader, writer, started: time, .. } = *groups;
        let [global, shared] = [Space::Global, Space::Shared].map(|space| View::new(warp, block, space));
        let mut tile = vec![0; self.bytes];
        block.memory.read(Space::Shared, self.tile, &mut tile, thread, &shared.of_thread(reader, time))?;
        let (bytes, by) = (self.swizzled(&tile), global.of_thread(writer, time));
        self.rows()
            .try_for_each(|(address, part)| block.memory.write(Space::Global, address, &bytes[part], thread, &by))
    }
}

/// `cp.async.bulk`
pub fn decode(d: &mut Decoder) -> Result<()> {
    match d.require_one_of(&["tensor", "commit_group", "wait_group"])? {
        "tensor" => return start(d),
        "commit_group" => d.emit(|warp, block, mask| {
            block.hopper.stores.of_lanes(warp.thread(0), mask).for_each(|groups| groups.commits += 1);
            Ok(Flow::Next)
        }),
        _ => {
            let (is_for_reads, left) = (d.flag("read"), u32::try_from(d.immediate()?)?);
            d.emit(move |warp, block, mask| {
                for groups in block.hopper.stores.of_lanes(warp.thread(0), mask) {
                    let time = groups.commits.saturating_sub(left);
                    groups.read = groups.read.max(time);
                    warp.timeline.await_own(groups.reader, time);
                    if !is_for_reads {
                        warp.timeline.await_own(groups.writer, time);
                    }
                }
                Ok(Flow::Next)
            });
        }
    }
    Ok(())
}

fn start(d: &mut Decoder) -> Result<()> {
    let rank = d.require_one_of(&["1d", "2d", "3d", "4d", "5d"])?[..1].parse()?;
    d.flag("tile");
    let (tensor, tile, barrier) = match [d.space(), d.space()] {
        [Space::Shared, Space::Global] => {
            d.require("mbarrier::complete_tx::bytes")?;
            let tile = d.address(Space::Shared)?;
            (Tensor::decode(d, rank)?, tile, Some(mbarrier::Operand::decode(d, Space::Shared)?))
        }
        [Space::Global, Space::Shared] => {
            d.require("bulk_group")?;
            (Tensor::decode(d, rank)?, d.address(Space::Shared)?, None)
        }
        _ => bail!("it copies between .global and .shared"),
    };
    d.flag("L2::cache_hint").then(|| d.source(Type::B64)).transpose()?;
    d.use_async_proxy();
    d.emit(move |warp, block, mask| {
        for lane in lanes(mask) {
            let copy = Copy::new(&tensor, tile, warp, block, lane)?;
            match barrier {
                Some(barrier) => copy.load(barrier, warp, block, lane)?,
                None => copy.store(warp, block, lane)?,
            }
        }
        Ok(Flow::Next)
    });
    Ok(())
}
