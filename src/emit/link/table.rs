//! `model-table.h`: what main.c knows of a model.

use crate::array::numpy_dtype;
use crate::artifact::{Entry, Ranges, Size, Space, is_symbolic, string_literal, symbolic_shape};
use anyhow::{Context, Result, ensure};

/// As in runner.h.
const MAX_RANK: usize = 64;

/// The initialiser of a `struct port`.
fn port(entry: &Entry, array: Space, name: &str) -> Result<String> {
    let shape = entry.signature.shape_of(array).expect("one of its arrays");
    let (rank, bits, bytes) = (shape.rank(), shape.ty.bits(), shape.buffer_size());
    ensure!(rank <= MAX_RANK, "--emit=exe cannot keep {shape} in a .npy, which has at most {MAX_RANK} dimensions");
    let sizes = entry.ranges.as_ref().map(|ranges| ranges.sizes_of(array)).filter(|sizes| is_symbolic(sizes));
    let text = sizes.map_or_else(|| shape.to_string(), |sizes| symbolic_shape(shape.ty, sizes));
    let [name, text] = [name, &text].map(string_literal);
    let bounds: String = shape.dims.iter().map(|size| format!("{size}, ")).collect();
    let dynamic: String = (0..rank).map(|axis| if shape.dynamic_dims.contains(&axis) { '1' } else { '0' }).collect();
    let dtype = numpy_dtype(shape.ty);
    Ok(format!(r#"  {{{name}, {text}, "{dtype}", {bits}, {rank}, (int64_t[]){{{bounds}0}}, "{dynamic}", {bytes}}},"#)
        + "\n")
}

/// The statements of an entry's `measure`, which find its sizes as `solve_sizes` does.
fn measure(entry: &Entry, ranges: &Ranges) -> Result<String> {
    let in_c = |size: &Size| size.to_c(&|name| format!("sizes[{}]", ranges.position(name).expect("a dimension")));
    let (mut code, mut open) = (String::new(), Vec::from_iter(ranges.dimensions.iter().enumerate()));
    let axes = ranges.parameters.iter().enumerate();
    let axes =
        Vec::from_iter(axes.flat_map(|(index, sizes)| (0..).zip(sizes).map(move |(axis, size)| (index, axis, size))));
    while let Some((_, first)) = open.first() {
        let is_known = |size: &Size| open.iter().all(|(_, it)| !size.dimensions().contains(it.name.as_str()));
        let solvable = (0..open.len()).find_map(|at| {
            axes.iter().find_map(|&(index, axis, size)| {
                let [slope, offset] = size.linear_in(&open[at].1.name).filter(|parts| parts.iter().all(is_known))?;
                (slope != Size::from(0)).then(|| (at, format!("{index}, {axis}, {}, {}", in_c(&slope), in_c(&offset))))
            })
        });
        let unsolvable = || format!("--emit=exe cannot tell the size of {} from the arguments' shapes", first.name);
        let (at, equation) = solvable.with_context(unsolvable)?;
        let (position, dimension) = open.remove(at);
        let (name, least, most) = (string_literal(&dimension.name), dimension.least, dimension.most);
        code += &format!("  sizes[{position}] = solve(given, {equation}, {name}, {least}, {most});\n");
    }
    for constraint in &ranges.constraints {
        let (holds, message) = (in_c(&constraint.holds), string_literal(&constraint.message));
        code +=
            &format!("  if (!({holds})) fail(BAD_INPUT, \"the model does not take these sizes: %s\", {message});\n");
    }
    for array in entry.signature.spaces().filter(|&array| is_symbolic(ranges.sizes_of(array))) {
        let port = match array {
            Space::Parameter(index) => format!("parameters[{index}]"),
            Space::Result(index) => format!("results[{index}]"),
            Space::Constants | Space::Scratch => unreachable!("{array:?} is no array of a signature"),
        };
        let dims = Vec::from_iter(ranges.sizes_of(array).iter().map(in_c)).join(", ");
        code += &format!("  resize(&entry->{port}, (const int64_t[]){{{dims}}});\n");
    }
    Ok(code)
}

/// The tables and the function of an entry, and the initialiser of its `struct entry`.
fn entry_source(model: &str, number: usize, entry: &Entry) -> Result<(String, String)> {
    let (signature, symbol) = (&entry.signature, entry.symbol(model));
    let parameters = signature.parameters.iter().enumerate();
    let parameters: String =
        parameters.map(|(at, it)| port(entry, Space::Parameter(at), &it.name)).collect::<Result<_>>()?;
    let results = signature.results.iter().enumerate();
    let results = results.map(|(at, it)| port(entry, Space::Result(at), it.telling_name().unwrap_or_default()));
    let results: String = results.collect::<Result<_>>()?;
    let key = |(key, indices): (String, Vec<usize>)| {
        format!("  {{{}, {}, {}}},\n", string_literal(&key), indices[0], indices.len())
    };
    let keys: String = signature.parameters_by_key().into_iter().map(key).collect();
    let (measure, sizes) = match &entry.ranges {
        // The struct of sizes is only an `int64_t` for each dimension.
        Some(ranges) => (measure(entry, ranges)?, "(const void *)sizes, "),
        None => (String::new(), ""),
    };
    // C has no empty arrays, so each has a spare element.
    let definitions = format!(
        "static struct port parameters{number}[] = {{\n{parameters}  {{0}}}};\n\
        static struct port results{number}[] = {{\n{results}  {{0}}}};\n\
        static const struct key keys{number}[] = {{\n{keys}  {{0}}}};\n\
        static void measure{number}(const struct stored *const *given, int64_t *sizes) {{\n{measure}}}\n\
        static int run{number}(const int64_t *sizes, const void *const *args, void *const *results, void *scratch,\n  \
          const xla_aot_options *options) {{ return {symbol}({sizes}args, results, scratch, options); }}\n"
    );
    let (name, dimensions) =
        (entry.name.as_deref().unwrap_or(model), entry.ranges.as_ref().map(|it| it.dimensions.len()));
    let counts = format!("{}, {}, {}", signature.parameters.len(), signature.results.len(), dimensions.unwrap_or(0));
    let members =
        ["parameters", "results", "keys", "measure", "run"].map(|member| format!("{member}{number}")).join(", ");
    Ok((definitions, format!("  {{\"{name}\", {counts}, {members}}},\n")))
}

pub fn source(name: &str, entries: &[Entry]) -> Result<String> {
    let parts = entries.iter().enumerate().map(|(number, entry)| entry_source(name, number, entry));
    let (definitions, rows): (String, String) = parts.collect::<Result<_>>()?;
    Ok(format!(
        "#define MODEL(x) {name}_##x\n{definitions}static const struct entry entries[] = {{\n{rows}  {{0}}}};\n"
    ))
}
