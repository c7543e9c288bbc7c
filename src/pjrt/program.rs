//! A bundle that is loaded, and a call of it.
//!
//! JAX holds each array as its sharding in the module says, but the artifact may take it cut otherwise: whole, if the
//! module was not partitioned, or as its `shard_map` cuts it. Such an array is dealt out again on its way in or out.

use super::buffer::{Buffer, BufferShape};
use super::client::{HOST, host_devices};
use super::hooks::Hooks;
use crate::artifact::{Boundary, BoundaryValue, Bundle, Entry};
use crate::runtime::device::{DeviceList, Memory};
use crate::runtime::{DeviceArray, Executable, HostIo, LoadOptions, Sharding};
use anyhow::{Context, Result, ensure};
use std::sync::Arc;

pub struct Program {
    pub boundary: Boundary,
    pub parameters: Vec<Port>,
    pub results: Vec<Port>,
    /// The bundle as it was encoded, and the module that it was compiled from.
    pub bundle: Vec<u8>,
    pub module: Vec<u8>,
    executable: Executable,
    /// Those that the artifact runs on.
    devices: DeviceList,
}

/// A parameter or a result.
pub struct Port {
    /// That of each device's buffer.
    pub shape: Arc<BufferShape>,
    /// A token has none.
    array: Option<ArrayPort>,
}

struct ArrayPort {
    /// How JAX holds it.
    declared: Arc<Sharding>,
    compiled: Arc<Sharding>,
    /// Whether it is a parameter that a result may overwrite.
    is_donated: bool,
}

impl Program {
    pub fn load(Bundle { boundary, artifact }: Bundle, bundle: Vec<u8>, module: Vec<u8>, hooks: Hooks) -> Result<Self> {
        let function = |(symbol, target): (&String, &String)| Ok((symbol.clone(), hooks.target(target)?));
        let custom_calls = boundary.targets.iter().map(function).collect::<Result<_>>()?;
        let devices = host_devices(artifact.manifest.device_count().unwrap_or(1));
        let executable =
            Executable::load_on(&artifact, devices.clone(), &LoadOptions { custom_calls, ..Default::default() })?;
        let (entry, shardings) = (&artifact.manifest.entries[0], executable.shardings());
        let is_donated =
            |parameter: usize| entry.signature.results.iter().any(|result| result.alias == Some(parameter));
        let parameters = ports(entry, &boundary.parameters, &shardings.parameters, is_donated);
        let results = ports(entry, &boundary.results, &shardings.results, |_| false);
        Ok(Self { boundary, parameters, results, bundle, module, executable, devices })
    }

    /// About how much memory it takes: the bundle, the loaded copy of its object, and the module.
    pub fn bytes(&self) -> usize {
        2 * self.bundle.len() + self.module.len()
    }

    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Refuses a number of devices that the program's shardings are not for.
    pub fn check_devices(&self, count: usize) -> Result<()> {
        let mut tilings = self.boundary.parameters.iter().chain(&self.boundary.results).map(|value| &value.tiling);
        let suits = [1, count].contains(&self.devices.size()) && tilings.all(|it| it.is_whole() || it.covers(count));
        ensure!(suits, "the module is not for the {count} devices that it is given");
        Ok(())
    }

    /// `arguments` has each device's buffers. This gives, for each result, each device's bytes.
    ///
    /// A donated buffer is deleted unless its position `is_kept`, or the arguments are refused.
    pub fn call(
        &self,
        arguments: &[&[&Buffer]],
        is_kept: impl Fn(usize) -> bool,
        host: &mut HostIo,
    ) -> Result<Vec<Vec<Memory>>> {
        let (count, given) = (self.parameters.len(), arguments[0].len());
        ensure!(given == count, "Execution supplied {given} buffers but compiled program expected {count} buffers");
        let arrays =
            || self.parameters.iter().enumerate().filter_map(|(at, port)| Some((at, port, port.array.as_ref()?)));
        let take = |(at, port, array): (usize, &Port, &ArrayPort)| {
            let shards = arguments.iter().map(|buffers| shard(buffers[at], port));
            let shards = shards.collect::<Result<_>>().with_context(|| format!("argument {at}"))?;
            let shards = deal(shards, &array.declared, &array.compiled, self.devices.size())?;
            Ok(DeviceArray::from_shards(array.compiled.clone(), self.devices.clone(), shards))
        };
        let taken: Vec<DeviceArray> = arrays().map(take).collect::<Result<_>>()?;
        // The runtime overwrites a buffer only if it then has the one handle on it.
        for (at, ..) in arrays().filter(|&(at, _, array)| array.is_donated && !is_kept(at)) {
            arguments.iter().for_each(|buffers| buffers[at].delete());
        }
        let mut computed = self.executable.execute_with_own_scratch(&Vec::from_iter(&taken), host)?.into_iter();
        let give = |port: &Port| match &port.array {
            Some(array) => {
                let shards = computed.next().expect("an array for each such result").shards()?;
                deal(shards, &array.compiled, &array.declared, arguments.len())
            }
            None => Ok(vec![HOST.allocate(0)?; arguments.len()]),
        };
        self.results.iter().map(give).collect()
    }
}

/// `compiled` has a sharding for each of the values that is an array, and `is_donated` takes a position among those.
fn ports(
    entry: &Entry,
    values: &[BoundaryValue],
    compiled: &[Arc<Sharding>],
    is_donated: impl Fn(usize) -> bool,
) -> Vec<Port> {
    // The arrays of such a module are each device's own.
    let is_local = entry.devices.as_ref().is_some_and(|devices| devices.tilings.is_none());
    let mut compiled = compiled.iter().enumerate();
    let port = |BoundaryValue { shape, tiling, .. }: &BoundaryValue| {
        let array = shape.as_ref().map(|whole| {
            let (position, compiled) = compiled.next().expect("a sharding for each array");
            let declared = Sharding::tiled(tiling.tile_shape(whole), tiling.clone());
            let declared = if is_local || declared == **compiled { compiled.clone() } else { Arc::new(declared) };
            ArrayPort { declared, compiled: compiled.clone(), is_donated: is_donated(position) }
        });
        Port { shape: BufferShape::of(array.as_ref().map(|array| array.declared.shard.clone())), array }
    };
    values.iter().map(port).collect()
}

fn shard(buffer: &Buffer, port: &Port) -> Result<Memory> {
    let describe = |shape: &BufferShape| shape.array.as_ref().map_or("a token".into(), ToString::to_string);
    let (given, wanted) = (&buffer.shape, &port.shape);
    ensure!(given.array == wanted.array, "the program takes {}, but is given {}", describe(wanted), describe(given));
    buffer.bytes()
}

/// The shards on that many devices of an array that is to be cut as `to` says.
fn deal(mut shards: Vec<Memory>, from: &Arc<Sharding>, to: &Arc<Sharding>, devices: usize) -> Result<Vec<Memory>> {
    if !Arc::ptr_eq(from, to) && to.global.element_count() > 0 {
        let whole = DeviceArray::from_shards(from.clone(), host_devices(shards.len()), shards).download()?;
        let holders = host_devices(if to.shard == to.global { 1 } else { devices });
        shards = DeviceArray::upload([(&whole, to)], &holders)?.remove(0).shards()?;
    }
    // The counts differ only if each shard is the whole array or is empty, and then the devices can share one.
    if shards.len() != devices {
        shards = vec![shards.swap_remove(0); devices];
    }
    Ok(shards)
}
