//! `NAME.h`: the C interface of a CPU object.

use super::arguments::ArgumentTable;
use super::{CpuManifest, Parameter, Signature};
use crate::array::ArrayShape;
use std::collections::{HashMap, HashSet};
use std::fmt;

/// `XLA_AOT_SCRATCH_ALIGNMENT`
pub const SCRATCH_ALIGNMENT: u64 = 64;

/// The names of a model's C functions.
pub struct EntryPoints {
    pub run: String,
    pub scratch_bytes: String,
}

impl EntryPoints {
    pub fn of(name: &str) -> Self {
        Self { run: format!("{name}_run"), scratch_bytes: format!("{name}_scratch_bytes") }
    }
}

pub struct Header<'a> {
    /// A C identifier.
    pub name: &'a str,
    pub signature: &'a Signature,
    pub arena_bytes: u64,
    pub devices: usize,
    pub cpu: &'a CpuManifest,
}

/// Text that can neither end a comment nor start one, and holds no trigraph or line splice.
fn comment(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || " _-+.,:;=<>()[]{}'\"/$#@".contains(c);
    text.chars().map(|c| if is_safe(c) { c } else { '_' }).collect()
}

/// The letters and digits of `text`, with single underscores between their runs: C++ reserves double ones.
fn identifier(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// An identifier for `name`, or else `fallback`, with `index` appended if it is taken.
fn distinct_label(name: &str, fallback: &str, index: usize, taken: &mut HashSet<String>) -> String {
    let mut label = Some(identifier(name)).filter(|label| !label.is_empty()).unwrap_or(fallback.into());
    while !taken.insert(label.clone()) {
        label = format!("{label}_{index}");
    }
    label
}

impl Header<'_> {
    fn array(&self, f: &mut fmt::Formatter, kind: &str, index: usize, shape: &ArrayShape) -> fmt::Result {
        let prefix = format!("#define {}_{kind}{index}", self.name);
        writeln!(f, "{prefix}_TYPE \"{}\"", shape.ty)?;
        writeln!(f, "{prefix}_RANK {}", shape.rank())?;
        if shape.rank() > 0 {
            writeln!(f, "{prefix}_DIMS {{{}}}", shape.dims.iter().map(i64::to_string).collect::<Vec<_>>().join(", "))?;
        }
        writeln!(f, "{prefix}_ELEMENTS {}", shape.element_count())?;
        writeln!(f, "{prefix}_BYTES {}", shape.buffer_size())
    }

    /// A distinct identifier for each parameter. XLA's numbering changes with each export, so it is left out if it can be.
    fn labels(&self) -> Vec<String> {
        let parameters = &self.signature.parameters;
        let mut uses: HashMap<&str, usize> = HashMap::new();
        parameters.iter().for_each(|parameter| *uses.entry(parameter.unnumbered_name()).or_default() += 1);
        let mut taken = HashSet::new();
        let label = |(index, parameter): (usize, &Parameter)| {
            let name = Some(parameter.unnumbered_name()).filter(|name| uses[name] == 1).unwrap_or(&parameter.name);
            distinct_label(name, "arg", index, &mut taken)
        };
        parameters.iter().enumerate().map(label).collect()
    }

    /// The macros that find an array of this `kind` by its label. `prefix` keeps results' labels apart from arguments'.
    fn by_label(
        &self,
        f: &mut fmt::Formatter,
        (kind, prefix): (&str, &str),
        index: usize,
        label: &str,
        shape: &ArrayShape,
    ) -> fmt::Result {
        let name = self.name;
        writeln!(f, "#define {name}_{prefix}INDEX_OF_{label} {index}")?;
        for fact in ["DIMS", "ELEMENTS", "BYTES"].into_iter().filter(|&fact| fact != "DIMS" || shape.rank() > 0) {
            writeln!(f, "#define {name}_{prefix}{fact}_OF_{label} {name}_{kind}{index}_{fact}")?;
        }
        Ok(())
    }

    fn arrays(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, signature, .. } = self;
        if self.devices > 1 {
            writeln!(
                f,
                "/* Each device makes a call with its own arrays; manifest.json says how they make up the whole. */"
            )?;
        }
        writeln!(f, "#define {name}_DEVICE_COUNT {}", self.devices)?;
        writeln!(f, "#define {name}_ARG_COUNT {}", signature.parameters.len())?;
        writeln!(f, "#define {name}_RESULT_COUNT {}", signature.results.len())?;
        let labels = self.labels();
        for (index, (Parameter { name: full_name, shape }, label)) in
            signature.parameters.iter().zip(&labels).enumerate()
        {
            writeln!(f, "\n/* args[{index}]: {shape} {} */", comment(full_name))?;
            self.array(f, "ARG", index, shape)?;
            self.by_label(f, ("ARG", ""), index, label, shape)?;
        }
        let mut taken = HashSet::new();
        for (index, result) in signature.results.iter().enumerate() {
            let full_name = result.name.as_ref().map(|name| format!(" {}", comment(name))).unwrap_or_default();
            writeln!(f, "\n/* results[{index}]: {}{full_name} */", result.shape)?;
            self.array(f, "RESULT", index, &result.shape)?;
            if let Some(short_name) = result.short_name() {
                let label = distinct_label(&short_name, "result", index, &mut taken);
                self.by_label(f, ("RESULT", "RESULT_"), index, &label, &result.shape)?;
            }
            if let Some(parameter) = result.alias {
                writeln!(f, "/* Pass args[{parameter}] as this result to have it updated in place. */")?;
                writeln!(f, "#define {name}_RESULT{index}_ALIAS {parameter}")?;
                writeln!(f, "#define {name}_RESULT_OF_{} {index}", labels[parameter])?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, arena_bytes, cpu, .. } = self;
        let EntryPoints { run, scratch_bytes } = EntryPoints::of(name);
        writeln!(f, "/* The model {name}, compiled by xla-aot for {} ({}).", comment(&cpu.triple), comment(&cpu.cpu))?;
        for symbol in &cpu.custom_calls {
            writeln!(f, "   The program must define the custom call {}.", comment(symbol))?;
        }
        write!(
            f,
            r#"   Link with {name}.o -lm -lpthread. */

{common}
#ifndef XLA_AOT_MODEL_{name}
#define XLA_AOT_MODEL_{name}

#ifdef __cplusplus
extern "C" {{
#endif

/* The length of the scratch that a call with these options needs. options may be NULL. */
size_t {scratch_bytes}(const xla_aot_options *options);

/* Runs the model, and returns XLA_AOT_OK or an error code. options may be NULL.

   args and results point to row-major arrays, as listed below, each aligned for its element type. Types below 8 bits
   take a byte an element. An array with a dynamic dimension (<=N) is padded to its bounds, and followed by the size of
   each dimension as int32_t. A result overlaps no other array, unless it is said below that it may.

   scratch is aligned to XLA_AOT_SCRATCH_ALIGNMENT, and its contents matter neither before a call nor after.
   Calls with separate scratch and results may run at the same time. */
int {run}(const void *const *args, void *const *results, void *scratch, const xla_aot_options *options);

#ifdef __cplusplus
}}
#endif

/* The length of the scratch when options->threads is set to this number, as a constant expression. */
#define {name}_SCRATCH_BYTES_FOR(threads) ((size_t){arena_bytes} + (size_t)(threads) * {workspace_bytes})

"#,
            common = include_str!("common.h"),
            workspace_bytes = cpu.scratch_bytes_per_thread,
        )?;
        self.arrays(f)?;
        ArgumentTable { prefix: name, signature: self.signature }.fmt(f)?;
        writeln!(f, "\n#endif /* XLA_AOT_MODEL_{name} */")
    }
}
