use crate::hlo::{Diagnostics, Origin, print};
use crate::import::stablehlo::texts::Texts;
use crate::import::stablehlo::tree::{self, File, Operation};
use crate::import::stablehlo::{self, Form, functions, platforms, syntax};
use crate::import::{ImportOptions, Source, parse, resolve};
use regex_lite::{Captures, Regex};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/exported").join(name)
}

#[derive(Debug)]
struct Translation {
    printed: String,
    /// The source line of each instruction.
    lines: String,
}

/// The module whose entry is the function at `entry`, without the names that text gives to values.
fn translation<'t>(file: &File<'t>, top: &[Operation<'t>], entry: usize) -> Result<Translation, Diagnostics> {
    let mut top = top.to_vec();
    let members = tree::members(&mut top);
    for (position, member) in members.iter_mut().enumerate() {
        member.attributes.insert(0, ("sym_visibility", if position == entry { "public" } else { "private" }));
    }
    platforms::drop_uncalled(file, members, entry);
    let mut module =
        resolve::resolve(&mut functions::read_module(file, &top, Default::default())?, Default::default())?;
    let mut lines = String::new();
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        inst.origin = Arc::new(Origin { name: "v".into(), ..Origin::clone(&inst.origin) });
        lines += &format!("{:?}\n", inst.origin.source_line);
    }
    // MLIR may print more digits than a float needs.
    let float = Regex::new(r"([0-9]\.[0-9e+-]+) : f32").unwrap();
    let shortest = |found: &Captures| found[1].parse::<f32>().unwrap().to_string();
    Ok(Translation { printed: float.replace_all(&print(&module), shortest).into(), lines })
}

/// The cause of the first fault, without its place.
fn cause(faults: &Diagnostics) -> &str {
    faults.0[0].message.rsplit(": ").next().unwrap()
}

/// The translation of `main`, or else of each function, by its name.
fn translations(form: Form, size: usize) -> BTreeMap<String, Result<Translation, Diagnostics>> {
    let texts = Texts::for_file(size);
    let (file, mut top) = match stablehlo::parse(form, &ImportOptions::default(), &texts) {
        Ok(parsed) => parsed,
        Err(fault) => return [("the file".into(), Err(fault.into()))].into(),
    };
    let members = tree::members(&mut top).iter().enumerate();
    let functions = members.filter(|(_, member)| member.is("func") && !member.regions.is_empty());
    let mut names: Vec<_> = functions.map(|(at, it)| (at, syntax::symbol(it.attribute("sym_name").unwrap()))).collect();
    if names.iter().any(|(_, name)| name == "main") {
        names.retain(|(_, name)| name == "main");
    }
    names.into_iter().map(|(at, name)| (name, translation(&file, &top, at))).collect()
}

/// Compares each NAME.VERSION.mlirbc with NAME.mlir. scripts/upstream-exports sets BYTECODE_PAIRS to a larger folder.
#[test]
fn bytecode_reads_as_its_text_does() {
    let folder = std::env::var_os("BYTECODE_PAIRS").map(PathBuf::from);
    let (mut equal, mut refused, mut different) = (0, BTreeMap::<String, usize>::new(), Vec::new());
    let pattern = folder.clone().unwrap_or(testdata("pairs")).join("*.mlirbc");
    for path in glob::glob(pattern.to_str().unwrap()).unwrap().map(Result::unwrap) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let text =
            fs::read_to_string(path.with_file_name(format!("{}.mlir", name.split('.').next().unwrap()))).unwrap();
        let (bytes, has_locations) = (fs::read(&path).unwrap(), text.contains(" loc("));
        let (got, expected) =
            (translations(Form::Bytecode(&bytes), bytes.len()), translations(Form::Text(&text), text.len()));
        if !got.keys().eq(expected.keys()) {
            different.push(format!("{name}: {:?}, but in text {:?}", got.get("the file"), expected.get("the file")));
            continue;
        }
        for ((function, got), expected) in got.into_iter().zip(expected.into_values()) {
            // A text may leave out the locations that its bytecode has.
            let shown = |it: Translation| if has_locations { it.printed + &it.lines } else { it.printed };
            match (got.map(shown), expected.map(shown)) {
                (Ok(got), Ok(expected)) if got == expected => equal += 1,
                (Err(got), Err(expected)) if folder.is_some() && cause(&got) == cause(&expected) => {
                    *refused.entry(cause(&got).into()).or_default() += 1;
                }
                (Ok(got), Ok(expected)) => {
                    let lines = got.lines().zip(expected.lines()).find(|(got, expected)| got != expected);
                    different.push(format!("{name}, {function}: {lines:?}"));
                }
                (got, expected) => {
                    different.push(format!("{name}, {function}: {:?}, but in text {:?}", got.err(), expected.err()));
                }
            }
        }
    }
    refused.iter().for_each(|(why, count)| println!("refused {count} times: {why}"));
    println!("{equal} functions are the same, and {} are refused in both forms", refused.values().sum::<usize>());
    assert!(equal > 0 && different.is_empty(), "{}", different.join("\n"));
}

#[track_caller]
fn refusal(bytes: Vec<u8>) -> String {
    let source = Source::new("file", bytes);
    source.render(&parse(&source, &ImportOptions::default()).map(drop).unwrap_err(), false)
}

/// The file with some of its bytes replaced.
fn edited(name: &str, edits: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut bytes = fs::read(testdata(name)).unwrap();
    for (from, to) in edits {
        let start = bytes.windows(from.len()).position(|window| window == *from).unwrap();
        bytes[start..start + to.len()].copy_from_slice(to);
    }
    bytes
}

#[test]
fn what_is_newer_is_named() {
    let message = refusal(edited("layer.jaxexp", &[(b"tanh_v2", b"tanh_v9"), (b"StableHLO_v1", b"StableHLO_v2")]));
    assert!(message.contains("unknown operation `vhlo.tanh_v9` at export.py:"), "{message}");
    assert!(message.contains("the file is of StableHLO 2."), "{message}");
    let message = refusal(edited("marked.mlirbc", &[(b"ML\xefR", b"ML\xefR\x0f")]));
    assert!(message.contains("its format has version 7"), "{message}");
    let message = refusal(edited("not_portable.mlirbc", &[]));
    assert!(message.contains("`func.func`, so it is not a portable artifact"), "{message}");
}

#[test]
fn results_without_names_get_those_of_the_export() {
    let printed = |edits: &[(&[u8], &[u8])]| {
        print(&parse(&Source::new("file", edited("layer.jaxexp", edits)), &ImportOptions::default()).unwrap())
    };
    assert!(printed(&[]).contains("result['totals'][1]"));
    assert_eq!(printed(&[(b"jax.result_info", b"jax.result_none")]), printed(&[]));
}

#[test]
fn a_fault_names_its_operation_and_line() {
    // The first is found by the verifier, and the second while translating.
    let message = refusal(edited("pairs/classic.0.9.0.mlirbc", &[(b"\0add_v1", b"\0abs_v1")]));
    assert!(message.contains("stablehlo.abs") && message.contains(" at export.py:"), "{message}");
    let message = refusal(edited("pairs/classic.0.9.0.mlirbc", &[(b"base_dilations", b"base_dilutions")]));
    assert!(message.contains("in stablehlo.reduce_window at export.py:"), "{message}");
    assert!(message.contains("unsupported attribute `base_dilutions`"), "{message}");
}

#[test]
fn a_file_that_is_cut_short_is_refused_as_what_it_is() {
    for (name, kind) in [("marked.mlirbc", "MLIR bytecode"), ("marked.jaxexp", "jax.export")] {
        let bytes = fs::read(testdata(name)).unwrap();
        // The end of an export holds only the function's name.
        for length in 8..bytes.len() * 9 / 10 {
            let message = refusal(bytes[..length].to_vec());
            assert!(message.contains(kind) && message.contains("damaged"), "{length}: {message}");
        }
    }
}

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for name in ["layer.jaxexp", "solve.mlirbc", "pairs/classic.0.9.0.mlirbc", "pairs/recent.1.25.3.mlirbc"] {
        let sound = fs::read(testdata(name)).unwrap();
        assert!(crate::fuzzing::module(&sound), "{name}");
        let is_refused = |_: &u32| {
            let mut damaged = sound.clone();
            let at = random.usize(..sound.len());
            damaged[at] = if random.bool() { random.u8(..) } else { damaged[at].wrapping_add(2) };
            !crate::fuzzing::module(&damaged)
        };
        assert!((0..150).filter(is_refused).count() > 0);
    }
}

/// Writes numbers below 2^28 as bytecode does.
fn numbers(numbers: &[usize]) -> Vec<u8> {
    numbers.iter().flat_map(|&number| ((number as u32) << 4 | 8).to_le_bytes()).collect()
}

/// An empty module of version 0 with the attribute `a`. The attributes are `builtin`'s, each a code and its numbers.
/// Those given are numbered from 3, and `a` and the module's location are two of them.
fn module_with(given: &[Vec<usize>], value: usize, location: usize) -> Vec<u8> {
    let (name, dictionary, unknown_location) = (vec![2, 2], vec![1, 1, 0, value], vec![15]);
    let attributes = [&[name, dictionary, unknown_location], given].concat();
    let sizes: Vec<usize> = attributes.iter().map(|attribute| (4 * attribute.len()) << 1 | 1).collect();
    let sections = [
        [&numbers(&[3, 2, 7, 8])[..], b"builtin\0module\0a\0"].concat(),
        numbers(&[1, 0, 0, 1, 1]),
        numbers(&attributes.concat()),
        [numbers(&[attributes.len(), 0, 0, attributes.len()]), numbers(&sizes)].concat(),
        [numbers(&[2, 0]), vec![1], numbers(&[location, 1])].concat(),
    ];
    let sections = (0..).zip(sections).flat_map(|(id, bytes)| [vec![id], numbers(&[bytes.len()]), bytes].concat());
    b"ML\xefR\x01\0".iter().copied().chain(sections).collect()
}

#[test]
fn a_small_file_cannot_take_much_stack_or_memory() {
    let refuses = |bytes, expected: &str| {
        let message = refusal(bytes);
        assert!(message.contains(expected), "{message}");
    };
    // Each attribute holds the next one twice, and the last is `unit`.
    let chain = |code: &[usize], length: usize| {
        let links = (0..length).map(|link| [code, &[link + 4, link + 4]].concat());
        links.chain([vec![7]]).collect::<Vec<_>>()
    };
    let (array, call) = ([0, 2], [10]);
    refuses(module_with(&chain(&array, 3), 3, 2), "expected a function");
    refuses(module_with(&chain(&array, 50), 3, 2), "more than 256 times its size");
    refuses(module_with(&chain(&array, 50_000), 3, 2), "nested more than 64 deep");
    refuses(module_with(&[vec![0, 1, 3]], 3, 2), "nested more than 64 deep");
    refuses(module_with(&chain(&call, 50_000), 0, 3), "expected a function");
    refuses(module_with(&[vec![10, 3, 2]], 0, 3), "a location contains itself");
    refuses(module_with(&[vec![0, 1 << 27]], 3, 2), "damaged near byte");
    refuses(module_with(&[vec![99]], 3, 2), "in `a`: the dialect `builtin` has an unknown attribute, with code 99");
}
