//! `model-table.h`: what main.c knows of a model.

use crate::array::{ArrayShape, numpy_dtype};
use crate::artifact::{Signature, string_literal};
use anyhow::{Result, ensure};

/// As in runner.h.
const MAX_RANK: usize = 64;

/// The initialiser of a `struct port`.
fn port(name: &str, shape: &ArrayShape) -> Result<String> {
    let (rank, bits, bytes) = (shape.rank(), shape.ty.bits(), shape.buffer_size());
    ensure!(rank <= MAX_RANK, "--emit=exe cannot keep {shape} in a .npy, which has at most {MAX_RANK} dimensions");
    let name = string_literal(name);
    let bounds: String = shape.dims.iter().map(|size| format!("{size}, ")).collect();
    let dynamic: String = (0..rank).map(|axis| if shape.dynamic_dims.contains(&axis) { '1' } else { '0' }).collect();
    let dtype = numpy_dtype(shape.ty);
    Ok(format!(
        r#"  {{{name}, "{shape}", "{dtype}", {bits}, {rank}, (const int64_t[]){{{bounds}0}}, "{dynamic}", {bytes}}},"#
    ) + "\n")
}

pub fn source(name: &str, signature: &Signature) -> Result<String> {
    let parameters = signature.parameters.iter().map(|it| port(&it.name, &it.shape));
    let parameters: String = parameters.collect::<Result<_>>()?;
    let results = signature.results.iter().map(|it| port(it.telling_name().unwrap_or_default(), &it.shape));
    let results: String = results.collect::<Result<_>>()?;
    let key = |(key, indices): (String, Vec<usize>)| {
        format!("  {{{}, {}, {}}},\n", string_literal(&key), indices[0], indices.len())
    };
    let keys: String = signature.parameters_by_key().into_iter().map(key).collect();
    // C has no empty arrays, so each has a spare element.
    Ok(format!(
        "#include \"model-header.h\"\n#define MODEL(x) {name}_##x\n\
        static const struct port parameters[] = {{\n{parameters}  {{0}}}};\n\
        static const struct key keys[] = {{\n{keys}  {{0}}}};\n\
        static const struct port results[] = {{\n{results}  {{0}}}};\n"
    ))
}
