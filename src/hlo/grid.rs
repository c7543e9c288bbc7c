//! The devices that a module runs on, and which of them each instruction joins.

use super::custom_call::{CustomCallKind, classify};
use super::sharding::{Annotations, ManualEdge};
use super::*;
use crate::array::ArrayShape;
use crate::artifact::MOST_DEVICES;

/// The frontend attribute that holds the sources and targets of a `send` or `recv` between devices.
pub const PAIRS_ATTRIBUTE: &str = "_xla_send_recv_source_target_pairs";

const DECLARE_COUNTS: &str =
    "give the module's replica_count and num_partitions, or --num_replicas and --num_partitions";

const RUN_WHOLE: &str = "to ignore the shardings and run on one device, give --num_partitions=1";

/// Devices are numbered replica by replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub replicas: i64,
    pub partitions: i64,
    /// Whether the entry's arrays are those of all devices together, as in a module with shardings.
    pub is_global: bool,
    /// Whether it has only annotations, and no instruction that tells devices apart. One device then gives its results.
    pub is_automatic: bool,
}

/// What the numbers in a list of groups or pairs stand for.
#[derive(Clone, Copy)]
enum Mode {
    /// Replicas, within each partition.
    Replicas,
    /// Partitions, within each replica.
    Partitions,
    /// Replicas, each with all its partitions.
    WholeReplicas,
    Devices,
}

impl Grid {
    pub const ONE: Self = Self { replicas: 1, partitions: 1, is_global: false, is_automatic: false };

    /// The counts as they stand. Passes keep them true once they have partitioned the module.
    pub fn declared(module: &Module) -> Self {
        Self { replicas: module.replica_count, partitions: module.partition_count, ..Self::ONE }
    }

    /// The grid of a module as it was read, whose every instruction is checked against it.
    /// Partitions count only if an instruction addresses them, or an annotation cuts an array.
    pub fn of(module: &Module) -> Result<Self, Diagnostics> {
        let order = module.post_order();
        let insts = || order.iter().flat_map(|&id| module[id].insts.iter().map(move |inst| (&module[id], inst)));
        let (mut grid, mut is_addressed) = (Self::declared(module), false);
        for (computation, inst) in insts() {
            if let Ok(Some(edge)) = ManualEdge::of(module, computation, inst) {
                grid.partitions = grid.partitions.max(edge.devices as i64);
                is_addressed |= edge.devices > 1;
            }
            is_addressed |= inst.op.addresses_devices();
            grid.is_global |= matches!(&inst.op, Op::CustomCall(spec) if is_about_sharding(spec));
        }
        grid.partitions = if is_addressed { grid.partitions } else { 1 };
        // A module that XLA has partitioned keeps the annotations of its parameters, beside their local shapes.
        if grid.replicas == 1 && module.ranges.is_none() && (grid.is_global || !is_addressed) {
            let given = Some(grid.partitions.max(module.partition_count)).filter(|&count| count > 1);
            if let Some(partitions) = annotated_devices(module, given, insts())? {
                grid = Self { partitions, is_global: true, is_automatic: !is_addressed, ..grid };
            }
        }
        grid.is_global &= grid.replicas == 1 && grid.partitions > 1;
        if grid.count() > MOST_DEVICES {
            let message = format!("the module is for {} devices, but the most is {MOST_DEVICES}", grid.count());
            return Err(Diagnostic::new(None, message).into());
        }
        let faults = insts().filter_map(|(computation, inst)| {
            let fault = grid.check(module, computation, inst).err()?;
            let fault = Diagnostic::about(inst.op.name(), &inst.origin, &computation.name, fault);
            Some(if grid.count() == 1 && inst.op.addresses_devices() { fault.help(DECLARE_COUNTS) } else { fault })
        });
        Diagnostics::check(faults.collect()).map(|()| grid)
    }

    pub fn count(self) -> usize {
        self.replicas.saturating_mul(self.partitions) as usize
    }

    /// The device that makes a call for all of them. That is the one which the call's annotation names, as JAX does
    /// for a callback outside a `shard_map`. A module with no `shard_map` must act as it does on one device.
    pub fn caller(self, inst: &Inst) -> Option<i64> {
        let Op::CustomCall(spec) = &inst.op else { return None };
        let is_static = inst.shape.arrays().iter().all(|array| array.dynamic_dims.is_empty());
        let is_host_call = matches!(classify(spec), Ok(CustomCallKind::PythonCallback | CustomCallKind::User));
        if !self.is_global || !is_host_call || !(spec.has_side_effect || spec.is_callback() && is_static) {
            return None;
        }
        let named = inst.origin.sharding.as_ref().and_then(GspmdSharding::only_device);
        named.filter(|device| (0..self.partitions).contains(device)).or(self.is_automatic.then_some(0))
    }

    fn check(self, module: &Module, computation: &Computation, inst: &Inst) -> Result<(), String> {
        match &inst.op {
            Op::Collective(spec) => {
                let operands: Vec<&ArrayShape> = inst.operands.iter().map(|&id| computation.array(id)).collect();
                self.check_collective(spec, &operands, &inst.shape.arrays())
            }
            Op::Send(channel) | Op::Recv(channel) if !channel.is_host => match self.count() {
                1 => Err("it talks to another device, but the module is for one".into()),
                _ => self.transfer_pairs(*channel, &inst.origin).map(drop),
            },
            Op::Exchange(_) => Err("it comes only from the passes; compile the module as it was before them".into()),
            _ => match ManualEdge::of(module, computation, inst)? {
                Some(edge) if edge.devices > 1 && (self.replicas, self.partitions) != (1, edge.devices as i64) => {
                    Err(format!("its mesh has {} devices, but {}", edge.devices, self.describe()))
                }
                _ => Ok(()),
            },
        }
    }

    fn describe(self) -> String {
        format!("the module has replica_count={} and num_partitions={}", self.replicas, self.partitions)
    }

    fn check_collective(
        self,
        spec: &CollectiveSpec,
        operands: &[&ArrayShape],
        results: &[&ArrayShape],
    ) -> Result<(), String> {
        use CollectiveKind::*;
        let groups = self.groups(spec)?;
        if spec.kind == Reduce && self.count() > 1 {
            return Err("it is not supported on several devices; use an all-reduce".into());
        }
        if !matches!(spec.kind, Permute | Broadcast) && groups.iter().map(Vec::len).sum::<usize>() != self.count() {
            return Err(format!("its groups leave out some devices: {}", self.describe()));
        }
        for size in groups.iter().map(|group| group.len() as i64) {
            let scales = |parts: &[&ArrayShape], wholes: &[&ArrayShape], dim: usize| {
                parts.iter().zip(wholes).all(|(part, whole)| part.dims[dim].checked_mul(size) == Some(whole.dims[dim]))
            };
            let suits = match (spec.kind, spec.dim) {
                (AllGather, Some(dim)) => scales(operands, results, dim),
                (ReduceScatter, Some(dim)) => scales(results, operands, dim),
                (AllToAll, Some(dim)) => operands[0].dims[dim] % size == 0,
                (AllToAll, None) => operands.len() as i64 == size,
                (RaggedAllToAll, _) => operands[2].dims.first().is_some_and(|runs| runs % size == 0),
                _ => true,
            };
            if !suits || (size as usize != groups[0].len() && !matches!(spec.kind, AllReduce | Broadcast)) {
                return Err(format!("its shapes do not suit a group of {size}: {}", self.describe()));
            }
        }
        Ok(())
    }

    /// The groups of a collective, or the pairs of a permute, as numbers of devices.
    pub fn groups(self, spec: &CollectiveSpec) -> Result<Vec<Vec<i64>>, String> {
        use CollectiveKind::{AllGather, AllReduce, Permute, Reduce, ReduceScatter};
        let mode = match (spec.channel, spec.kind) {
            (None, _) => Mode::Replicas,
            _ if spec.global_device_ids => Mode::Devices,
            (_, AllGather | AllReduce | Reduce | ReduceScatter) => Mode::WholeReplicas,
            _ => Mode::Partitions,
        };
        match spec.groups.is_empty() && spec.kind != Permute {
            true => self.number(mode, &[(0..self.ids(mode)).collect()]),
            false => self.number(mode, &spec.groups),
        }
    }

    /// The sources and targets of a `send` or `recv`, as numbers of devices.
    pub fn transfer_pairs(self, channel: Channel, origin: &Origin) -> Result<Vec<Vec<i64>>, String> {
        let text = origin.frontend_attributes.get(PAIRS_ATTRIBUTE);
        let text = text.ok_or_else(|| format!("it needs the frontend attribute {PAIRS_ATTRIBUTE}"))?;
        let pairs: Vec<[i64; 2]> = serde_json::from_str(&text.replace('{', "[").replace('}', "]"))
            .map_err(|_| format!("{PAIRS_ATTRIBUTE} must be pairs such as {{{{0,1}},{{1,2}}}}"))?;
        let pairs: Vec<Vec<i64>> = pairs.into_iter().map(Vec::from).collect();
        infer::check_pairs(&pairs)?;
        // Modules with only replicas or only partitions are lax about the channel.
        let is_across_partitions = self.replicas == 1 || (self.partitions > 1 && channel.id.is_some_and(|id| id > 0));
        self.number(if is_across_partitions { Mode::Partitions } else { Mode::Replicas }, &pairs)
    }

    fn ids(self, mode: Mode) -> i64 {
        match mode {
            Mode::Replicas | Mode::WholeReplicas => self.replicas,
            Mode::Partitions => self.partitions,
            Mode::Devices => self.count() as i64,
        }
    }

    fn number(self, mode: Mode, lists: &[Vec<i64>]) -> Result<Vec<Vec<i64>>, String> {
        if let Some(stranger) = lists.iter().flatten().find(|&&id| id >= self.ids(mode)) {
            let noun = match mode {
                Mode::Replicas | Mode::WholeReplicas => "replica",
                Mode::Partitions => "partition",
                Mode::Devices => "device",
            };
            return Err(format!("it involves {noun} {stranger}, but {}", self.describe()));
        }
        let width = self.partitions;
        let repeat = |times: i64, device: &dyn Fn(i64, i64) -> i64| {
            let list = |(time, list): (i64, &Vec<i64>)| list.iter().map(|&id| device(time, id)).collect();
            (0..times).flat_map(|time| lists.iter().map(move |list| (time, list))).map(list).collect()
        };
        Ok(match mode {
            Mode::Replicas => repeat(width, &|partition, replica| replica * width + partition),
            Mode::Partitions => repeat(self.replicas, &|replica, partition| replica * width + partition),
            Mode::WholeReplicas => {
                let devices = |&replica: &i64| replica * width..(replica + 1) * width;
                lists.iter().map(|list| list.iter().flat_map(devices).collect()).collect()
            }
            Mode::Devices => lists.to_vec(),
        })
    }
}

/// How many devices the annotations cut arrays among, if they cut any. All must agree, with `count` too.
fn annotated_devices<'m>(
    module: &Module,
    mut count: Option<i64>,
    insts: impl Iterator<Item = (&'m Computation, &'m Inst)>,
) -> Result<Option<i64>, Diagnostic> {
    let mut annotations = Annotations::new(module).map_err(|why| Diagnostic::new(None, why).help(RUN_WHOLE))?;
    let mut cuts = false;
    for (computation, inst) in insts {
        let fault = |why| Diagnostic::about(inst.op.name(), &inst.origin, &computation.name, why).help(RUN_WHOLE);
        for declared in annotations.of(inst).map_err(fault)?.iter().flatten().filter(|it| !it.tiling.is_whole()) {
            let (own, others) = (declared.devices as i64, *count.get_or_insert(declared.devices as i64));
            if own != others {
                return Err(fault(format!("its sharding is for {own} devices, but the module is for {others}")));
            }
            cuts = true;
        }
    }
    Ok(count.filter(|_| cuts))
}

fn is_about_sharding(spec: &CustomCallSpec) -> bool {
    spec.target == "Sharding"
        || spec.target.starts_with("xla.sdy.")
        || classify(spec) == Ok(CustomCallKind::ManualSharding)
}

/// The value of [`PAIRS_ATTRIBUTE`].
pub fn spell_pairs(pairs: &[Vec<i64>]) -> String {
    format!("{pairs:?}").replace('[', "{").replace(']', "}").replace(' ', "")
}
