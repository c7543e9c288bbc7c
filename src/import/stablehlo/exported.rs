//! Reads the FlatBuffer that `jax.export.Exported.serialize` writes. Its schema is JAX's `serialization.fbs`.

use super::texts::Texts;
use crate::import::raw::DEPTH_LIMIT;
use flatbuffers::{Follow, ForwardsUOffset, InvalidFlatbuffer, Table, Vector, Verifiable, Verifier, VerifierOptions};

/// The latest version of the conventions by which the module is called.
const LATEST_CONVENTION: u16 = 10;

/// A field's name, and its position among those of its table.
type Field = (&'static str, u16);

const IN_TREE: Field = ("in_tree", 2);
const IN_AVALS: Field = ("in_avals", 3);
const OUT_TREE: Field = ("out_tree", 4);
const PLATFORMS: Field = ("platforms", 9);
const MODULE: Field = ("mlir_module_serialized", 13);
const CONVENTION: Field = ("calling_convention_version", 14);
const KEPT: Field = ("module_kept_var_idx", 15);
const UNIQUE_AVALS: Field = ("unique_avals", 19);
const IN_AVAL_POSITIONS: Field = ("in_avals_idxs", 22);

// Of an abstract value.
const SHAPE: Field = ("shape", 1);
const DTYPE: Field = ("dtype", 2);

// Of a node of a pytree.
const KIND: Field = ("kind", 0);
const CHILDREN: Field = ("children", 1);
const KEYS: Field = ("children_names", 2);
const CUSTOM_NAME: Field = ("custom_name", 3);
const CUSTOM_DATA: Field = ("custom_auxdata", 4);

/// MLIR's type for each of JAX's, by its code. `float0` is stored as booleans, and a random key as several words.
#[rustfmt::skip]
const ELEMENT_TYPES: [&str; 30] = [
    "i1", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "f32", "f64", "complex<f32>", "complex<f64>",
    "bf16", "i4", "ui4", "f8E4M3B11FNUZ", "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ", "i1", "f8E4M3", "f8E3M4",
    "f8E8M0FNU", "f4E2M1FN", "2xui32", "4xui32", "4xui32",
];

pub struct Exported<'t> {
    /// In bytecode.
    pub module: &'t [u8],
    pub platforms: Vec<&'t str>,
    /// The arrays that the exported function takes.
    pub arguments: Vec<ExportedArgument<'t>>,
    /// Such as `result[0]['loss']`.
    pub result_names: Vec<&'t str>,
}

pub struct ExportedArgument<'t> {
    /// The Python argument that holds the array, by its keyword or as in `arg0`. The file has no better name.
    pub root: &'t str,
    /// The way from there to the array, such as `['w']`.
    pub path: &'t str,
    /// The array's type if JAX has dropped it from the module, which does not use it.
    pub dropped: Option<&'t str>,
}

/// The format has no identifier, but begins with the offset of a table that lies near the start. A proto cannot begin
/// so, since 0 is not a tag; and text in UTF-32 has no table there.
pub fn is_exported(bytes: &[u8]) -> bool {
    let &[root @ 4..=u8::MAX, 0, 0, 0, ..] = bytes else { return false };
    let layout = bytes.get(root.into()..).and_then(<[u8]>::first_chunk).map(|&offset| i32::from_le_bytes(offset));
    root.is_multiple_of(4) && layout.is_none_or(|back| back <= root.into())
}

/// A table whose fields are yet to be verified.
struct AnyTable;

impl Verifiable for AnyTable {
    fn run_verifier(verifier: &mut Verifier, position: usize) -> Result<(), InvalidFlatbuffer> {
        verifier.visit_table(position)?.finish();
        Ok(())
    }
}

impl<'t> Follow<'t> for AnyTable {
    type Inner = Table<'t>;

    unsafe fn follow(bytes: &'t [u8], position: usize) -> Table<'t> {
        // SAFETY: the caller promises that there is a table at this position.
        unsafe { Table::new(bytes, position) }
    }
}

type List<'t, T> = ForwardsUOffset<Vector<'t, T>>;
type Child = ForwardsUOffset<AnyTable>;
type Text<'t> = ForwardsUOffset<&'t str>;

/// Verifies each field as it is read. The verifier also counts the bytes, which ends a file that repeats its tables.
struct Reader<'o, 't> {
    verifier: Verifier<'o, 't>,
    texts: &'t Texts,
}

fn damaged(why: impl ToString) -> String {
    format!("it is damaged: {}", why.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn read<'t>(bytes: &'t [u8], texts: &'t Texts) -> Result<Exported<'t>, String> {
    let root = flatbuffers::root::<AnyTable>(bytes).map_err(damaged)?;
    // Tables share their layouts, whose bytes count each time.
    let max_apparent_size = (1 << 24) + 64 * bytes.len();
    let options = VerifierOptions { max_apparent_size, max_tables: usize::MAX, ..VerifierOptions::default() };
    let mut reader = Reader { verifier: Verifier::new(&options, bytes), texts };

    let module = reader.required::<List<u8>>(root, MODULE)?.bytes();
    if let Some(version) = reader.field::<u16>(root, CONVENTION)?.filter(|&version| version > LATEST_CONVENTION) {
        return Err(format!(
            "its calling convention has version {version}, and only those up to {LATEST_CONVENTION} are known"
        ));
    }
    let (platforms, mut result_names) = (reader.list::<Text>(root, PLATFORMS)?, Vec::new());
    let results = reader.required::<Child>(root, OUT_TREE)?;
    reader.leaves(results, "result", 0, &mut result_names)?;
    Ok(Exported { module, platforms, arguments: reader.arguments(root)?, result_names })
}

impl<'t> Reader<'_, 't> {
    fn field<T>(&mut self, table: Table<'t>, (name, position): Field) -> Result<Option<T::Inner>, String>
    where
        T: Follow<'t> + Verifiable + 't,
    {
        let slot = flatbuffers::field_index_to_field_offset(position);
        let fields = self.verifier.visit_table(table.loc());
        fields.and_then(|fields| fields.visit_field::<T>(name, slot, false)).map_err(damaged)?.finish();
        // SAFETY: the table lies in the verifier's buffer, and the field has just been verified as a `T`.
        Ok(unsafe { table.get::<T>(slot, None) })
    }

    fn required<T: Follow<'t> + Verifiable + 't>(
        &mut self,
        table: Table<'t>,
        field: Field,
    ) -> Result<T::Inner, String> {
        self.field::<T>(table, field)?.ok_or_else(|| damaged(format!("`{}` is missing", field.0)))
    }

    /// An absent list is empty.
    fn list<T: Follow<'t> + 't>(&mut self, table: Table<'t>, field: Field) -> Result<Vec<T::Inner>, String>
    where
        Vector<'t, T>: Verifiable,
    {
        Ok(self.field::<List<T>>(table, field)?.into_iter().flatten().collect())
    }

    fn arguments(&mut self, root: Table<'t>) -> Result<Vec<ExportedArgument<'t>>, String> {
        let (tree, mut arguments) = (self.required::<Child>(root, IN_TREE)?, Vec::new());
        for (group, stem) in self.list::<Child>(tree, CHILDREN)?.into_iter().zip(["arg", ""]) {
            for (step, argument) in self.children(group)? {
                let name = format!("{stem}{}", step.trim_matches(['[', '\'', ']']));
                let (root, mut paths) = (self.texts.keep(name)?, Vec::new());
                self.leaves(argument, "", 0, &mut paths)?;
                arguments.extend(paths.into_iter().map(|path| ExportedArgument { root, path, dropped: None }));
            }
        }

        // Since version 10, equal values are stored once.
        let values = match self.list::<u32>(root, IN_AVAL_POSITIONS)? {
            positions if positions.is_empty() => self.list::<Child>(root, IN_AVALS)?,
            positions => {
                let unique = self.list::<Child>(root, UNIQUE_AVALS)?;
                positions.into_iter().filter_map(|position| unique.get(position as usize).copied()).collect()
            }
        };
        if values.len() != arguments.len() {
            return Err(damaged(format!("it has {} arguments, but {} types", arguments.len(), values.len())));
        }
        let mut kept = self.list::<u16>(root, KEPT)?.into_iter().peekable();
        for (position, (argument, value)) in arguments.iter_mut().zip(values).enumerate() {
            if kept.next_if(|&next| usize::from(next) == position).is_none() {
                argument.dropped = Some(self.tensor_type(value)?);
            }
        }
        kept.next().map_or(Ok(arguments), |position| Err(damaged(format!("it cannot keep argument {position}"))))
    }

    fn tensor_type(&mut self, value: Table<'t>) -> Result<&'t str, String> {
        let code = self.field::<u8>(value, DTYPE)?.unwrap_or(0);
        let element = ELEMENT_TYPES.get(usize::from(code));
        let element = element.ok_or_else(|| format!("an argument has an unknown element type, with code {code}"))?;
        let sizes = self.list::<Text>(value, SHAPE)?.into_iter();
        let sizes = sizes.map(|size| size.parse::<u64>().map_or("?x".into(), |size| format!("{size}x")));
        self.texts.keep(format!("tensor<{}{element}>", sizes.collect::<String>()))
    }

    /// Each child of a node, with the step to it as `jax.tree_util.keystr` writes it.
    fn children(&mut self, node: Table<'t>) -> Result<Vec<(String, Table<'t>)>, String> {
        const DICTIONARY: u8 = 4;
        const CUSTOM: u8 = 5;
        let children = self.list::<Child>(node, CHILDREN)?;
        let steps: Vec<String> = match self.field::<u8>(node, KIND)? {
            Some(DICTIONARY) => self.list::<Text>(node, KEYS)?.into_iter().map(key_step).collect(),
            // A named tuple and an `OrderedDict` keep their keys as JSON. Other classes keep what they like.
            Some(CUSTOM) => {
                let is_dictionary = self.field::<Text>(node, CUSTOM_NAME)? == Some("collections.OrderedDict");
                let keys = serde_json::from_slice::<Vec<String>>(&self.list::<u8>(node, CUSTOM_DATA)?);
                match keys.ok().filter(|keys| keys.len() == children.len()) {
                    Some(keys) if is_dictionary => keys.iter().map(|key| key_step(key)).collect(),
                    Some(keys) => keys.iter().map(|key| format!(".{key}")).collect(),
                    None => (0..children.len()).map(|position| format!("[<flat index {position}>]")).collect(),
                }
            }
            _ => (0..children.len()).map(|position| format!("[{position}]")).collect(),
        };
        if steps.len() != children.len() {
            return Err(damaged("a dictionary must have a key for each value"));
        }
        Ok(steps.into_iter().zip(children).collect())
    }

    /// Adds the path of each array under `node`, whose own is `path`.
    fn leaves(&mut self, node: Table<'t>, path: &str, depth: usize, paths: &mut Vec<&'t str>) -> Result<(), String> {
        const LEAF: u8 = 0;
        if depth >= DEPTH_LIMIT {
            return Err(format!("its arguments or results are nested more than {DEPTH_LIMIT} deep"));
        }
        if self.field::<u8>(node, KIND)?.unwrap_or(LEAF) == LEAF {
            paths.push(self.texts.keep(path)?);
            return Ok(());
        }
        self.children(node)?.into_iter().try_for_each(|(step, child)| {
            self.texts.charge(path.len() + step.len())?;
            self.leaves(child, &format!("{path}{step}"), depth + 1, paths)
        })
    }
}

/// The key as Python's `repr` writes it, in brackets.
fn key_step(key: &str) -> String {
    let escaped = key.replace('\\', "\\\\").replace('\n', "\\n").replace('\t', "\\t").replace('\r', "\\r");
    match key.contains('\'') && !key.contains('"') {
        true => format!("[\"{escaped}\"]"),
        false => format!("['{}']", escaped.replace('\'', "\\'")),
    }
}
