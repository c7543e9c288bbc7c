//! What an artifact takes, gives, needs and does.

use super::Inspection;
use super::devices;
use super::footprint::Footprint;
use super::memory::label;
use super::table::{Table, amount, bytes};
use crate::array::ArrayShape;
use crate::artifact::{
    CudaBuild, Dimension, Entry, KernelWork, Signature, Space, TargetManifest, is_symbolic, symbolic_shape,
};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

const FORMAT_VERSION: u32 = 1;

/// Text lists this many kernels.
const KERNELS_SHOWN: usize = 20;

/// A rough ratio of a processor's arithmetic to its memory's speed, by which to guess the slowest kernels.
const FLOPS_PER_BYTE: u64 = 8;

fn size(shape: &ArrayShape) -> u64 {
    shape.buffer_size() as u64
}

fn sum(entry: &Entry, figure: fn(&KernelWork) -> u64) -> u64 {
    entry.work.iter().map(figure).fold(0, u64::saturating_add)
}

/// The kernels' numbers, from the one that probably takes longest in all its runs.
pub(super) fn kernels_by_cost(entry: &Entry) -> Vec<usize> {
    let cost = |kernel: &KernelWork| kernel.total_bytes().max(kernel.total_flops() / FLOPS_PER_BYTE);
    let mut numbers = Vec::from_iter(0..entry.work.len());
    numbers.sort_by_key(|&number| Reverse(cost(&entry.work[number])));
    numbers
}

/// The shape of one of the entry's arrays, in terms of its dimensions if it has ranges.
fn shape_text(entry: &Entry, array: Space, shape: &ArrayShape) -> String {
    let sizes = entry.ranges.as_ref().map(|ranges| ranges.sizes_of(array)).filter(|sizes| is_symbolic(sizes));
    sizes.map_or_else(|| shape.to_string(), |sizes| symbolic_shape(shape.ty, sizes))
}

fn listed(dimensions: &[Dimension]) -> String {
    Vec::from_iter(dimensions.iter().map(|dimension| dimension.to_string().escape_debug().to_string())).join(", ")
}

impl Inspection {
    fn target(&self) -> &'static str {
        match self.artifact.manifest.target {
            TargetManifest::Cpu(_) => "cpu",
            TargetManifest::Cuda(_) => "cuda",
        }
    }

    fn scratch_bytes_per_thread(&self) -> u64 {
        match &self.artifact.manifest.target {
            TargetManifest::Cpu(cpu) => cpu.scratch_bytes_per_thread,
            TargetManifest::Cuda(_) => 0,
        }
    }

    /// The headline figures, each with its name.
    pub(super) fn facts(&self, entry: &Entry) -> Vec<[String; 2]> {
        let manifest = &self.artifact.manifest;
        let Signature { parameters, results } = entry.global_signature();
        let sized = |count: usize, sizes: u64| format!("{count} ({})", bytes(sizes));
        let mut scratch = bytes(manifest.scratch_bytes);
        if let per_thread @ 1.. = self.scratch_bytes_per_thread() {
            scratch += &format!(", and {} a thread", bytes(per_thread));
        }
        let mut facts = vec![
            ("Target", self.target().to_owned()),
            (
                "Parameters",
                sized(parameters.len(), parameters.iter().map(|p| size(&p.shape)).fold(0, u64::saturating_add)),
            ),
            (
                "Results",
                sized(results.len(), results.iter().map(|result| size(&result.shape)).fold(0, u64::saturating_add)),
            ),
            ("Scratch", scratch),
            ("Kernels", entry.work.len().to_string()),
            ("Kernel runs", sum(entry, |kernel| kernel.runs).to_string()),
            ("FLOPs", amount(sum(entry, KernelWork::total_flops))),
            ("Bytes moved", bytes(sum(entry, KernelWork::total_bytes))),
        ];
        if let TargetManifest::Cuda(cuda) = &manifest.target
            && cuda.builds.len() > 1
        {
            let name =
                |build: &CudaBuild| Vec::from_iter(build.architectures.iter().map(ToString::to_string)).join(",");
            let names = Vec::from_iter(cuda.builds.iter().map(name));
            facts.insert(1, ("Builds", format!("{}; kernels are those for {}", names.join(" and "), names[0])));
        }
        if let Some(Footprint { flash_bytes, ram_bytes }) = Footprint::of(&self.artifact) {
            facts.push(("Flash", format!("{}, for the code and the constants", bytes(flash_bytes))));
            facts.push(("RAM", format!("{} with the scratch, but for the arrays and the stack", bytes(ram_bytes))));
        }
        if let Some(devices) = &entry.devices {
            facts.insert(1, ("Devices", format!("{}; scratch and kernels are those of each", devices.count())));
            facts.extend(devices::facts(entry, manifest.scratch_bytes));
        }
        if let (Some(ranges), [largest, ..]) = (&entry.ranges, &entry.variants[..]) {
            facts.insert(1, ("Dimensions", listed(&ranges.dimensions) + "; arrays are counted at their greatest"));
            let variants = format!("{}; kernels are those for {}", entry.variants.len(), listed(&largest.dimensions));
            facts.insert(2, ("Variants", variants));
        }
        if entry.work.iter().any(|kernel| kernel.runs_vary) {
            facts.push(("Runs marked ~", "depend on the data; each such loop or branch counts once".into()));
        }
        facts.into_iter().map(|(name, value)| [name.to_owned(), value]).collect()
    }

    /// For programs. Sizes are in bytes, and a kernel's figures are those of one run.
    /// The fields of an only entry lie among the artifact's own.
    pub fn json(&self) -> Value {
        let manifest = &self.artifact.manifest;
        let files = self.artifact.files.iter().map(|(name, contents)| (name.clone(), contents.len().into()));
        let mut fields = match self.entries() {
            [entry] => Self::entry_json(entry),
            entries => json!({"entries": Value::from_iter(entries.iter().map(Self::entry_json))}),
        };
        let shared = [
            ("format_version", json!(FORMAT_VERSION)),
            ("name", json!(manifest.name)),
            ("target", json!(self.target())),
            ("devices", json!(manifest.device_count().unwrap_or(1))),
            ("scratch_bytes", json!(manifest.scratch_bytes)),
            ("scratch_bytes_per_thread", json!(self.scratch_bytes_per_thread())),
            ("libraries", json!(manifest.libraries)),
            ("options", json!(manifest.options)),
            ("files", Value::Object(files.collect())),
        ];
        shared.into_iter().for_each(|(key, value)| fields[key] = value);
        if let Some(Footprint { flash_bytes, ram_bytes }) = Footprint::of(&self.artifact) {
            (fields["flash_bytes"], fields["ram_bytes"]) = (flash_bytes.into(), ram_bytes.into());
        }
        fields
    }

    fn entry_json(entry: &Entry) -> Value {
        let signature = entry.global_signature();
        let described = |mut fields: Value, array: Space, shape: &ArrayShape| {
            fields["shape"] = shape_text(entry, array, shape).into();
            fields["bytes"] = size(shape).into();
            devices::describe_array(entry, array, &mut fields);
            fields
        };
        let parameters = signature.parameters.iter().enumerate();
        let parameters = parameters.map(|(at, it)| described(json!(it), Space::Parameter(at), &it.shape));
        let results = signature.results.iter().enumerate();
        let results = results.map(|(at, it)| described(json!(it), Space::Result(at), &it.shape));
        // The manifest leaves out what is not known. Here every kernel has every key.
        let kernels = entry.work.iter().map(|kernel| {
            let mut fields = json!(kernel);
            fields["location"] = json!(kernel.site.location);
            fields["stored"] = json!(kernel.stored);
            fields
        });
        let mut fields = json!({
            "parameters": Value::from_iter(parameters),
            "results": Value::from_iter(results),
            "flops": sum(entry, KernelWork::total_flops),
            "bytes": sum(entry, KernelWork::total_bytes),
            "kernels": Value::from_iter(kernels),
        });
        devices::describe_entry(entry, &mut fields);
        if let Some(name) = &entry.name {
            fields["entry"] = json!(name);
        }
        if let Some(ranges) = &entry.ranges {
            fields["dimensions"] = json!(ranges.dimensions);
            fields["constraints"] = json!(ranges.constraints);
            fields["variants"] = entry.variants.iter().map(|variant| json!(variant.dimensions)).collect();
        }
        fields
    }

    fn write_signature(entry: &Entry, f: &mut Formatter) -> fmt::Result {
        let signature = entry.global_signature();
        let parameters = signature.parameters.iter().enumerate().map(|(number, parameter)| {
            [
                number.to_string(),
                shape_text(entry, Space::Parameter(number), &parameter.shape),
                bytes(size(&parameter.shape)),
                parameter.name.clone(),
            ]
        });
        write!(f, "\nParameters\n{}", Table::new([">#", "shape", ">size", "name"], parameters))?;
        let results = signature.results.iter().enumerate().map(|(number, result)| {
            let alias = result.alias.map(|alias| format!("parameter {alias}, {}", signature.parameters[alias].name));
            let [name, alias] = [result.name.clone(), alias].map(|cell| cell.unwrap_or("-".into()));
            [
                number.to_string(),
                shape_text(entry, Space::Result(number), &result.shape),
                bytes(size(&result.shape)),
                name,
                alias,
            ]
        });
        write!(f, "\nResults\n{}", Table::new([">#", "shape", ">size", "name", "may overwrite"], results))
    }

    fn write_kernels(entry: &Entry, f: &mut Formatter) -> fmt::Result {
        let all = &entry.work;
        let shown: Vec<&KernelWork> =
            kernels_by_cost(entry).into_iter().take(KERNELS_SHOWN).map(|number| &all[number]).collect();
        let line = |kernel: &KernelWork| kernel.site.location.as_ref().map_or("-".into(), ToString::to_string);
        let rows = shown.iter().map(|kernel| {
            let runs = format!("{}{}", if kernel.runs_vary { "~" } else { "" }, kernel.runs);
            let source = kernel.site.source.clone().unwrap_or("-".into());
            [runs, amount(kernel.total_flops()), bytes(kernel.total_bytes()), label(&kernel.site), line(kernel), source]
        });
        let table = Table::new([">runs", ">FLOPs", ">bytes", "instruction", "line", "source"], rows);
        write!(f, "\nKernels, with the work of all their runs\n{table}")?;
        if let rest @ 1.. = all.len() - shown.len() {
            writeln!(f, "  and {rest} with less work, which --json and --html list")?;
        }

        let arrays = shown.iter().flat_map(|kernel| kernel.stored.iter().map(move |array| (kernel, array)));
        let mut rows = arrays
            .map(|(kernel, array)| [label(&kernel.site), line(kernel), array.shape.clone(), array.reasons.join("; ")])
            .peekable();
        if rows.peek().is_some() {
            let table = Table::new(["instruction", "line", "array", "stored because"], rows);
            write!(f, "\nArrays that these kernels store\n{table}")?;
        }
        Ok(())
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let manifest = &self.artifact.manifest;
        for (position, entry) in self.entries().iter().enumerate() {
            let heading = entry.name.as_ref().map(|name| format!(", entry {}", name.escape_debug()));
            let gap = if position > 0 { "\n" } else { "" };
            writeln!(f, "{gap}{}{}", manifest.name.escape_debug(), heading.unwrap_or_default())?;
            self.facts(entry).iter().try_for_each(|[name, value]| writeln!(f, "  {name:13}  {value}"))?;
            Self::write_signature(entry, f)?;
            devices::write_tables(entry, f)?;
            Self::write_kernels(entry, f)?;
        }
        let options = manifest.options.iter().map(|(name, value)| [name.clone(), value.clone()]);
        write!(f, "\nOptions, and flags that differ from their defaults\n{}", Table::new(["name", "value"], options))?;
        let files = self.artifact.files.iter().map(|(name, contents)| [name.clone(), bytes(contents.len() as u64)]);
        write!(f, "\nFiles\n{}", Table::new(["name", ">size"], files))
    }
}
