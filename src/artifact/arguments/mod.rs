//! The header's table of arguments, and the loader that fills them from a `.safetensors` file.

use super::{Entry, is_symbolic};
use std::fmt;

/// The name of the loader's file in an artifact.
pub const LOADER_FILE: &str = "xla_aot_weights.h";

/// The loader's text, the same for every model.
pub const LOADER: &str = concat!(include_str!("argument.h"), "\n", include_str!("loader.h"));

/// A string literal of C. No text can end it, or form a trigraph.
pub fn string_literal(text: &str) -> String {
    let is_plain = |byte: u8| (byte.is_ascii_graphic() || byte == b' ') && !b"\"\\?".contains(&byte);
    let spell = |byte: u8| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:03o}") };
    format!("\"{}\"", text.bytes().map(spell).collect::<String>())
}

/// `PREFIX_arguments()`. It is an inline function, so a program that does not call it gets no warning and no data.
pub struct ArgumentTable<'a> {
    pub prefix: &'a str,
    pub entry: &'a Entry,
}

impl fmt::Display for ArgumentTable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { prefix, entry: Entry { signature, ranges, .. } } = self;
        let mut keys = vec![Vec::new(); signature.parameters.len()];
        for (key, indices) in signature.parameters_by_key() {
            indices.iter().for_each(|&index| keys[index].push(string_literal(&key)));
        }
        writeln!(f, "\n{}", include_str!("argument.h"))?;
        writeln!(
            f,
            "/* A row for each of args, and then one whose name is null. See `xla-aot compile --emit=loader`. */"
        )?;
        writeln!(f, "static inline const xla_aot_argument *{prefix}_arguments(void) {{")?;
        // C has no empty arrays, and C++ no compound literals, so the lists lie end to end and a spare element follows.
        writeln!(f, "  static const char *const keys[] = {{")?;
        for own in &keys {
            writeln!(f, "    {}NULL,", own.iter().flat_map(|key| [key, ", "]).collect::<String>())?;
        }
        let dims = signature.parameters.iter().flat_map(|parameter| &parameter.shape.dims);
        writeln!(f, "    NULL}};\n  static const int64_t dims[] = {{")?;
        for line in Vec::from_iter(dims.map(i64::to_string)).chunks(16) {
            writeln!(f, "    {},", line.join(", "))?;
        }
        writeln!(f, "    0}};\n  static const xla_aot_argument table[] = {{")?;
        let (mut keys_at, mut dims_at) = (0, 0);
        for (index, (parameter, own)) in signature.parameters.iter().zip(&keys).enumerate() {
            let (name, shape) = (string_literal(&parameter.name), &parameter.shape);
            let (ty, rank, bytes) = (shape.ty, shape.rank(), shape.buffer_size());
            let has_ranges = ranges.as_ref().is_some_and(|ranges| is_symbolic(&ranges.parameters[index]));
            let is_dynamic = u8::from(has_ranges || !shape.dynamic_dims.is_empty());
            let alignment = ty.part().bytes();
            writeln!(
                f,
                "    {{{name}, keys + {keys_at}, \"{ty}\", {rank}, dims + {dims_at}, {is_dynamic}, {bytes}, {alignment}}},"
            )?;
            (keys_at, dims_at) = (keys_at + own.len() + 1, dims_at + rank);
        }
        writeln!(f, "    {{NULL, keys + {keys_at}, NULL, 0, dims + {dims_at}, 0, 0, 0}}}};\n  return table;\n}}")
    }
}
