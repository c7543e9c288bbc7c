//! What an artifact takes, gives, needs and does.

use super::Inspection;
use super::memory::label;
use super::table::{Table, amount, bytes};
use crate::array::ArrayShape;
use crate::artifact::{Devices, KernelWork, Signature, TargetManifest};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

const FORMAT_VERSION: u32 = 1;

/// Text lists this many kernels.
const KERNELS_SHOWN: usize = 20;

/// A rough ratio of a processor's arithmetic to its memory's speed, by which to guess the slowest kernels.
const FLOPS_PER_BYTE: u64 = 8;

fn total_flops(kernel: &KernelWork) -> u64 {
    kernel.site.flops.saturating_mul(kernel.runs)
}

fn total_bytes(kernel: &KernelWork) -> u64 {
    kernel.site.bytes.saturating_mul(kernel.runs)
}

fn size(shape: &ArrayShape) -> u64 {
    shape.buffer_size() as u64
}

impl Inspection {
    fn entry(&self) -> &crate::artifact::Entry {
        &self.artifact.manifest.entries[0]
    }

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

    fn sum(&self, figure: fn(&KernelWork) -> u64) -> u64 {
        self.entry().work.iter().map(figure).fold(0, u64::saturating_add)
    }

    /// The kernels' numbers, from the one that probably takes longest in all its runs.
    pub(super) fn kernels_by_cost(&self) -> Vec<usize> {
        let kernels = &self.entry().work;
        let cost = |kernel| total_bytes(kernel).max(total_flops(kernel) / FLOPS_PER_BYTE);
        let mut numbers = Vec::from_iter(0..kernels.len());
        numbers.sort_by_key(|&number| Reverse(cost(&kernels[number])));
        numbers
    }

    /// The headline figures, each with its name.
    pub(super) fn facts(&self) -> Vec<[String; 2]> {
        let manifest = &self.artifact.manifest;
        let Signature { parameters, results } = self.entry().global_signature();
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
            ("Kernels", self.entry().work.len().to_string()),
            ("Kernel runs", self.sum(|kernel| kernel.runs).to_string()),
            ("FLOPs", amount(self.sum(total_flops))),
            ("Bytes moved", bytes(self.sum(total_bytes))),
        ];
        if let Some(devices) = &self.entry().devices {
            facts.insert(1, ("Devices", format!("{}; scratch and kernels are those of each", devices.count())));
        }
        if self.entry().work.iter().any(|kernel| kernel.runs_vary) {
            facts.push(("Runs marked ~", "depend on the data; each such loop or branch counts once".into()));
        }
        facts.into_iter().map(|(name, value)| [name.to_owned(), value]).collect()
    }

    /// For programs. Sizes are in bytes, and a kernel's figures are those of one run.
    pub fn json(&self) -> Value {
        let manifest = &self.artifact.manifest;
        let signature = self.entry().global_signature();
        let with_size = |mut array: Value, shape: &ArrayShape| {
            array["shape"] = shape.to_string().into();
            array["bytes"] = size(shape).into();
            array
        };
        // The manifest leaves out what is not known. Here every kernel has every key.
        let kernels = self.entry().work.iter().map(|kernel| {
            let mut fields = json!(kernel);
            fields["location"] = json!(kernel.site.location);
            fields["stored"] = json!(kernel.stored);
            fields
        });
        let files = self.artifact.files.iter().map(|(name, contents)| (name.clone(), contents.len().into()));
        json!({
            "format_version": FORMAT_VERSION,
            "name": manifest.name,
            "target": self.target(),
            "devices": self.entry().devices.as_ref().map_or(1, Devices::count),
            "parameters": Value::from_iter(signature.parameters.iter().map(|p| with_size(json!(p), &p.shape))),
            "results": Value::from_iter(signature.results.iter().map(|r| with_size(json!(r), &r.shape))),
            "scratch_bytes": manifest.scratch_bytes,
            "scratch_bytes_per_thread": self.scratch_bytes_per_thread(),
            "flops": self.sum(total_flops),
            "bytes": self.sum(total_bytes),
            "kernels": Value::from_iter(kernels),
            "libraries": manifest.libraries,
            "options": manifest.options,
            "files": Value::Object(files.collect()),
        })
    }

    fn write_signature(&self, f: &mut Formatter) -> fmt::Result {
        let signature = self.entry().global_signature();
        let parameters = signature.parameters.iter().enumerate().map(|(number, parameter)| {
            [number.to_string(), parameter.shape.to_string(), bytes(size(&parameter.shape)), parameter.name.clone()]
        });
        write!(f, "\nParameters\n{}", Table::new([">#", "shape", ">size", "name"], parameters))?;
        let results = signature.results.iter().enumerate().map(|(number, result)| {
            let alias = result.alias.map(|alias| format!("parameter {alias}, {}", signature.parameters[alias].name));
            let [name, alias] = [result.name.clone(), alias].map(|cell| cell.unwrap_or("-".into()));
            [number.to_string(), result.shape.to_string(), bytes(size(&result.shape)), name, alias]
        });
        write!(f, "\nResults\n{}", Table::new([">#", "shape", ">size", "name", "may overwrite"], results))
    }

    fn write_kernels(&self, f: &mut Formatter) -> fmt::Result {
        let all = &self.entry().work;
        let shown: Vec<&KernelWork> =
            self.kernels_by_cost().into_iter().take(KERNELS_SHOWN).map(|number| &all[number]).collect();
        let line = |kernel: &KernelWork| kernel.site.location.as_ref().map_or("-".into(), ToString::to_string);
        let rows = shown.iter().map(|kernel| {
            let runs = format!("{}{}", if kernel.runs_vary { "~" } else { "" }, kernel.runs);
            let source = kernel.site.source.clone().unwrap_or("-".into());
            [runs, amount(total_flops(kernel)), bytes(total_bytes(kernel)), label(&kernel.site), line(kernel), source]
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
        writeln!(f, "{}", manifest.name.escape_debug())?;
        self.facts().iter().try_for_each(|[name, value]| writeln!(f, "  {name:13}  {value}"))?;
        self.write_signature(f)?;
        self.write_kernels(f)?;
        let options = manifest.options.iter().map(|(name, value)| [name.clone(), value.clone()]);
        write!(f, "\nOptions, and flags that differ from their defaults\n{}", Table::new(["name", "value"], options))?;
        let files = self.artifact.files.iter().map(|(name, contents)| [name.clone(), bytes(contents.len() as u64)]);
        write!(f, "\nFiles\n{}", Table::new(["name", ">size"], files))
    }
}
