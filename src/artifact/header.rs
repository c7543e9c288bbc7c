//! `NAME.h`: the C interface of an object.

mod callbacks;
mod cuda;
mod shards;
mod sizes;

use super::arguments::ArgumentTable;
use super::{CUDA_OBJECT_LIBRARIES, CpuManifest, CudaManifest, Entry, Parameter, Signature, Space, Triple};
use crate::array::ArrayShape;
use std::collections::{HashMap, HashSet};
use std::fmt;

/// `XLA_AOT_SCRATCH_ALIGNMENT`
pub const SCRATCH_ALIGNMENT: u64 = 64;

/// The name of the C function that gives the length of a model's scratch.
pub fn scratch_symbol(name: &str) -> String {
    format!("{name}_scratch_bytes")
}

pub struct Header<'a> {
    /// A C identifier.
    pub name: &'a str,
    pub entries: &'a [Entry],
    /// Without what each of a CPU's threads needs.
    pub scratch_bytes: u64,
    pub target: HeaderTarget<'a>,
}

#[derive(Clone, Copy)]
pub enum HeaderTarget<'a> {
    Cpu(&'a CpuManifest, Triple),
    Cuda { cuda: &'a CudaManifest, triple: &'a str },
}

/// The declarations of one entry.
struct Section<'a> {
    /// The prefix of its names.
    name: &'a str,
    signature: &'a Signature,
    entry: &'a Entry,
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

impl Section<'_> {
    fn array(&self, f: &mut fmt::Formatter, array: Space, shape: &ArrayShape) -> fmt::Result {
        let prefix = format!("#define {}", self.macro_of(array));
        writeln!(f, "{prefix}_TYPE \"{}\"", shape.ty)?;
        writeln!(f, "{prefix}_RANK {}", shape.rank())?;
        if let Some(sizes) = self.symbolic_sizes(array) {
            return self.symbolic_array(f, array, shape, sizes);
        }
        if shape.rank() > 0 {
            writeln!(f, "{prefix}_DIMS {{{}}}", shape.dims.iter().map(i64::to_string).collect::<Vec<_>>().join(", "))?;
        }
        writeln!(f, "{prefix}_ELEMENTS {}", shape.element_count())?;
        writeln!(f, "{prefix}_BYTES {}", shape.buffer_size())
    }

    /// How the names of an array's macros start.
    fn macro_of(&self, array: Space) -> String {
        match array {
            Space::Parameter(index) => format!("{}_ARG{index}", self.name),
            Space::Result(index) => format!("{}_RESULT{index}", self.name),
            Space::Constants | Space::Scratch => unreachable!("{array:?} is no array of a signature"),
        }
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

    /// The macros that find an array by its label.
    fn by_label(&self, f: &mut fmt::Formatter, array: Space, index: usize, label: &str) -> fmt::Result {
        // Results' labels are kept apart from arguments'.
        let prefix =
            format!("#define {}_{}", self.name, if matches!(array, Space::Result(_)) { "RESULT_" } else { "" });
        writeln!(f, "{prefix}INDEX_OF_{label} {index}")?;
        let dims = self.signature.shape_of(array).filter(|shape| shape.rank() > 0).map(|_| "DIMS");
        let bounds = self.symbolic_sizes(array).into_iter().flat_map(|_| ["MAX_ELEMENTS", "MAX_BYTES"]);
        for fact in dims.into_iter().chain(["ELEMENTS", "BYTES"]).chain(bounds) {
            writeln!(f, "{prefix}{fact}_OF_{label} {}_{fact}", self.macro_of(array))?;
        }
        Ok(())
    }

    fn function(&self, f: &mut fmt::Formatter, model: &str) -> fmt::Result {
        let sizes = self.entry.ranges.as_ref().map(|_| format!("const {}_sizes *sizes,\n    ", self.name));
        let rest = "const void *const *args, void *const *results, void *scratch, const xla_aot_options *options";
        if let Some(shards) = &self.entry.bound_shards {
            return self.function_with_shards(f, shards, &self.entry.symbol(model), rest);
        }
        writeln!(f, "int {}_run({}{rest});", self.name, sizes.unwrap_or_default())
    }

    fn arrays(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, signature, .. } = self;
        if self.entry.device_count() > 1 {
            writeln!(
                f,
                "/* Each device makes a call with its own arrays; manifest.json says how they make up the whole. */"
            )?;
        }
        writeln!(f, "#define {name}_DEVICE_COUNT {}", self.entry.device_count())?;
        writeln!(f, "#define {name}_ARG_COUNT {}", signature.parameters.len())?;
        writeln!(f, "#define {name}_RESULT_COUNT {}", signature.results.len())?;
        let labels = self.labels();
        for (index, (Parameter { name: full_name, shape }, label)) in
            signature.parameters.iter().zip(&labels).enumerate()
        {
            let array = Space::Parameter(index);
            writeln!(f, "\n/* args[{index}]: {} {} */", self.shape(array, shape), comment(full_name))?;
            self.array(f, array, shape)?;
            self.by_label(f, array, index, label)?;
        }
        let mut taken = HashSet::new();
        for (index, result) in signature.results.iter().enumerate() {
            let full_name = result.name.as_ref().map(|name| format!(" {}", comment(name))).unwrap_or_default();
            let array = Space::Result(index);
            writeln!(f, "\n/* results[{index}]: {}{full_name} */", self.shape(array, &result.shape))?;
            self.array(f, array, &result.shape)?;
            if let Some(short_name) = result.short_name() {
                // Keys in other scripts must not all come out alike, and be told apart only by position.
                let spell = |c: char| if c.is_ascii() { c.into() } else { c.escape_unicode().to_string() };
                let label =
                    distinct_label(&String::from_iter(short_name.chars().map(spell)), "result", index, &mut taken);
                self.by_label(f, array, index, &label)?;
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
        let Self { name, entries, scratch_bytes, target } = self;
        let prefixes = Vec::from_iter(entries.iter().map(|entry| entry.prefix(name)));
        let sections = Vec::from_iter(prefixes.iter().zip(*entries).map(|(name, entry)| Section {
            name,
            signature: &entry.signature,
            entry,
        }));
        let (triple, processor, custom_calls, libraries, call) = match *target {
            HeaderTarget::Cpu(cpu, triple) => {
                (triple.name, comment(&cpu.cpu), &cpu.custom_calls[..], triple.libraries(), "")
            }
            HeaderTarget::Cuda { cuda, triple } => {
                (triple, cuda::processor(cuda), &[][..], CUDA_OBJECT_LIBRARIES, cuda::CALL)
            }
        };
        writeln!(f, "/* The model {name}, compiled by xla-aot for {} ({processor}).", comment(triple))?;
        for symbol in custom_calls {
            writeln!(f, "   The program must define the custom call {}.", comment(symbol))?;
        }
        write!(
            f,
            r#"   Link with {name}.o{libraries}. */

{common}
#ifndef XLA_AOT_MODEL_{name}
#define XLA_AOT_MODEL_{name}

"#,
            libraries = String::from_iter(libraries.iter().map(|library| format!(" -l{library}"))),
            common = include_str!("common.h"),
        )?;
        sizes::introduction(f, entries)?;
        sections.iter().try_for_each(|section| section.sizes(f))?;
        f.write_str("#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n")?;
        if let HeaderTarget::Cuda { .. } = target {
            cuda::functions(f, name)?;
        }
        write!(
            f,
            r#"/* The length of the scratch that a call with these options needs. options may be NULL. */
size_t {scratch_symbol}(const xla_aot_options *options);

/* {runs}, and returns XLA_AOT_OK or an error code. options may be NULL.

   args and results point to row-major arrays, as listed below, each aligned for its element type. Types below 8 bits
   take a byte an element. An array with a dynamic dimension (<=N) is padded to its bounds, and followed by the size of
   each dimension as int32_t. A result overlaps no other array, unless it is said below that it may.

   scratch is aligned to XLA_AOT_SCRATCH_ALIGNMENT, and its contents matter neither before a call nor after.
   Calls with separate scratch and results may run at the same time.{call} */
"#,
            scratch_symbol = scratch_symbol(name),
            runs = if entries.len() > 1 { "Each runs one entry of the model" } else { "Runs the model" },
        )?;
        sections.iter().try_for_each(|section| section.function(f, name))?;
        f.write_str("\n#ifdef __cplusplus\n}\n#endif\n\n")?;
        match target {
            HeaderTarget::Cpu(cpu, _) => writeln!(
                f,
                "/* The length of the scratch when options->threads is set to this number, as a constant expression. */
#define {name}_SCRATCH_BYTES_FOR(threads) ((size_t){scratch_bytes} + (size_t)(threads) * {})",
                cpu.scratch_bytes_per_thread,
            )?,
            HeaderTarget::Cuda { .. } => writeln!(
                f,
                "/* The length of the scratch, as a constant expression. */
#define {name}_SCRATCH_BYTES ((size_t){scratch_bytes})"
            )?,
        }
        let mut routines = 0..0;
        for section in &sections {
            writeln!(f)?;
            if entries.len() > 1 {
                writeln!(f, "/* ---- The arrays of {}_run ---- */", section.name)?;
            }
            routines = routines.end..routines.end + section.entry.routine_count();
            if let HeaderTarget::Cuda { cuda, .. } = target {
                section.capture(f, cuda, routines.clone())?;
            }
            section.arrays(f)?;
            ArgumentTable { prefix: section.name, entry: section.entry }.fmt(f)?;
            section.callbacks(f)?;
        }
        writeln!(f, "\n#endif /* XLA_AOT_MODEL_{name} */")
    }
}
