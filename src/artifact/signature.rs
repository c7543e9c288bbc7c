//! A model's parameters and results, and matching arrays to them.

use crate::array::{Access, Array, ArraySet, ArrayShape, FileFormat, StoredArray, open_arrays, random_array};
use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

/// A model's arrays, with tuples flattened depth first and tokens skipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub results: Vec<Output>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// The front end's name for it if the module has one, or else the instruction's.
    pub name: String,
    #[serde(flatten)]
    pub shape: ArrayShape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// The front end's name for it, if the module has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub shape: ArrayShape,
    /// The parameter that this result may overwrite.
    pub alias: Option<usize>,
}

/// Arrays offered for a model's parameters.
pub struct Input {
    /// What messages call them: a file's name, for example.
    pub origin: String,
    pub arrays: ArraySet,
    /// Whether some may be for no parameter. A checkpoint holds weights that an export has dropped as unused.
    pub is_checkpoint: bool,
}

/// Which array of the inputs is for which parameter, whatever their shapes.
pub struct Placement<'a> {
    /// For each parameter, its array and that array's origin.
    pub arrays: Vec<Option<(&'a StoredArray, &'a str)>>,
    warnings: Vec<String>,
}

impl Input {
    /// What each of several models takes of these arrays: those without a key, and those with a key that it knows.
    /// A key need only name a parameter of one.
    pub fn share_among(&self, signatures: &[Signature]) -> Result<Vec<Self>> {
        let keys = Vec::from_iter(signatures.iter().map(Signature::parameters_by_key));
        let parameters = Vec::from_iter(signatures.iter().flat_map(|signature| &signature.parameters));
        let spare = self.spare_keys(|key| keys.iter().any(|known| known.contains_key(key)), parameters.into_iter())?;
        spare.iter().for_each(|warning| log::warn!("{warning}"));
        let share = |known: &BTreeMap<String, _>| {
            let mut arrays = self.arrays.clone();
            arrays.named.retain(|(key, _)| known.contains_key(key));
            Self { origin: self.origin.clone(), arrays, is_checkpoint: self.is_checkpoint }
        };
        Ok(keys.iter().map(share).collect())
    }

    /// Refuses keys that are not known, or for a checkpoint gives a warning of them.
    fn spare_keys<'a>(
        &self,
        is_known: impl Fn(&str) -> bool,
        parameters: impl ExactSizeIterator<Item = &'a Parameter>,
    ) -> Result<Option<String>> {
        let Self { origin, arrays, is_checkpoint } = self;
        let unknown = Vec::from_iter(arrays.named.iter().map(|(key, _)| key).filter(|key| !is_known(key)));
        if unknown.is_empty() {
            return Ok(None);
        }
        let keys = list(unknown.iter().map(|key| format!("{key:?}")));
        let problem = format!("{origin} has keys that name no parameter: {keys}");
        let names = list(parameters.map(|parameter| format!("{:?}", parameter.name)));
        ensure!(*is_checkpoint && unknown.len() < arrays.named.len(), "{problem}; the parameters are [{names}]");
        Ok(Some(problem))
    }

    pub fn read(path: &Path, access: Access) -> Result<Self> {
        let is_checkpoint = matches!(FileFormat::of(path), Some(FileFormat::Safetensors | FileFormat::ShardIndex));
        Ok(Self { origin: path.display().to_string(), arrays: open_arrays(path, access)?, is_checkpoint })
    }
}

/// The first few of `items`, for a message.
fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let hidden = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(", ");
    if hidden == 0 { shown } else { format!("{shown} and {hidden} more") }
}

/// For each key, the positions of the arrays that it stands for. Each array lists its keys, the most exact first, and a
/// key stands only for those that list it earliest.
pub(super) fn by_key(arrays: impl Iterator<Item = Vec<String>>) -> BTreeMap<String, Vec<usize>> {
    let mut best: BTreeMap<String, (usize, Vec<usize>)> = BTreeMap::new();
    for (index, keys) in arrays.enumerate() {
        for (rank, key) in keys.into_iter().enumerate() {
            let (least, indices) = best.entry(key).or_insert((rank, Vec::new()));
            match rank.cmp(least) {
                Ordering::Less => (*least, *indices) = (rank, vec![index]),
                Ordering::Equal => indices.push(index),
                Ordering::Greater => {}
            }
        }
    }
    best.into_iter().map(|(key, (_, indices))| (key, indices)).collect()
}

impl Parameter {
    /// XLA numbers instructions to keep them apart, so an argument `x` becomes `x.1`. This is `x`.
    pub fn unnumbered_name(&self) -> &str {
        let numbered = self.name.rsplit_once('.').filter(|(_, number)| number.parse::<u64>().is_ok());
        numbered.map_or(&self.name, |(stem, _)| stem)
    }
}

impl Signature {
    /// What a call's arguments and results take, if every result that may overwrite an argument does.
    pub fn bytes_in_place(&self) -> u64 {
        let results = self.results.iter().filter(|result| result.alias.is_none()).map(|result| &result.shape);
        let shapes = self.parameters.iter().map(|parameter| &parameter.shape).chain(results);
        shapes.map(|shape| shape.buffer_size() as u64).fold(0, u64::saturating_add)
    }

    /// A parameter as messages name it: `parameter 0 (x: f32[2])`.
    pub fn describe(&self, index: usize) -> String {
        let parameter = &self.parameters[index];
        format!("parameter {index} ({}: {})", parameter.name, parameter.shape)
    }

    pub fn check_count(&self, given: usize) -> Result<()> {
        let wanted = self.parameters.len();
        ensure!(wanted == given, "the number of parameters is {wanted}, but the number of arguments is {given}");
        Ok(())
    }

    pub fn check_argument(&self, index: usize, argument: &Array) -> Result<()> {
        let count = self.parameters.len();
        ensure!(index < count, "there is no parameter {index}, as the number of parameters is {count}");
        let shape = argument.shape();
        ensure!(self.parameters[index].shape.admits(shape), "{} cannot take {shape}", self.describe(index));
        Ok(())
    }

    pub fn check_arguments(&self, arguments: &[Array]) -> Result<()> {
        self.check_count(arguments.len())?;
        arguments.iter().enumerate().try_for_each(|(index, argument)| self.check_argument(index, argument))
    }

    /// The array that each parameter is given, if any. One for an f32 parameter may be [narrower](StoredArray::argument_for).
    pub fn assign(&self, inputs: &[Input]) -> Result<Vec<Option<Array>>> {
        let Placement { arrays, warnings } = self.place(inputs)?;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let accept = |index: usize| arrays[index].map(|(array, origin)| self.accept(index, array, origin)).transpose();
        (0..arrays.len()).map(accept).collect()
    }

    /// Named arrays go to the parameters of those names, and the others fill the remaining parameters in order.
    pub fn place<'a>(&self, inputs: &'a [Input]) -> Result<Placement<'a>> {
        let Placement { arrays: mut arguments, warnings } = self.place_by_name(inputs)?;
        let open: Vec<usize> = (0..arguments.len()).filter(|&index| arguments[index].is_none()).collect();
        let positional: Vec<(&str, &StoredArray)> = (inputs.iter())
            .flat_map(|input| input.arrays.positional.iter().map(|array| (input.origin.as_str(), array)))
            .collect();
        if let Some((origin, array)) = positional.get(open.len()) {
            let counts = self.counts(arguments.len() - open.len() + positional.len());
            bail!("too many inputs: {counts}; no parameter is left for {array} from {origin}");
        }
        for (&index, (origin, array)) in open.iter().zip(positional) {
            arguments[index] = Some((array, origin));
        }
        Ok(Placement { arrays: arguments, warnings })
    }

    fn counts(&self, given: usize) -> String {
        format!("the model takes {} and got {given}", self.parameters.len())
    }

    /// An argument for each parameter. With a `random_seed`, those that `inputs` leave open get random values.
    pub fn bind(&self, inputs: &[Input], random_seed: Option<u64>) -> Result<Vec<Array>> {
        let arguments = self.assign(inputs)?;
        let missing: Vec<usize> = (0..arguments.len()).filter(|&index| arguments[index].is_none()).collect();
        ensure!(
            missing.is_empty() || random_seed.is_some(),
            "too few inputs: {}; give {} with --input, or use --random-inputs",
            self.counts(arguments.len() - missing.len()),
            list(missing.iter().map(|&index| self.describe(index)))
        );
        // A stream for each parameter, so that giving one does not change the values of the others.
        let mut streams = Rng::with_seed(random_seed.unwrap_or_default());
        let filled = arguments.into_iter().zip(&self.parameters).map(|(argument, parameter)| {
            let mut stream = streams.fork();
            match argument {
                Some(array) if array.shape().ty != parameter.shape.ty => {
                    array.converted(parameter.shape.ty, Array::widened)
                }
                Some(array) => array,
                None => random_array(&parameter.shape, &mut stream),
            }
        });
        Ok(filled.collect())
    }

    /// Each key that a file may use, with the parameters that it stands for. Our C code gets its keys from this too.
    pub fn parameters_by_key(&self) -> BTreeMap<String, Vec<usize>> {
        by_key(self.parameters.iter().map(Parameter::keys))
    }

    fn place_by_name<'a>(&self, inputs: &'a [Input]) -> Result<Placement<'a>> {
        let by_key = self.parameters_by_key();
        let (mut arguments, mut warnings) = (vec![None; self.parameters.len()], Vec::new());
        for input @ Input { origin, arrays, .. } in inputs {
            for (key, array) in &arrays.named {
                match by_key.get(key).map(Vec::as_slice) {
                    None => {}
                    Some(&[index]) => {
                        let earlier = arguments[index].replace((array, origin.as_str()));
                        ensure!(earlier.is_none(), "{origin} gives {} a second time", self.describe(index));
                    }
                    Some(several) => {
                        bail!(
                            "{origin} has the key {key:?}, but parameters {several:?} share that name; give them in order"
                        )
                    }
                }
            }
            warnings.extend(input.spare_keys(|key| by_key.contains_key(key), self.parameters.iter())?);
        }
        Ok(Placement { arrays: arguments, warnings })
    }

    fn accept(&self, index: usize, array: &StoredArray, origin: &str) -> Result<Array> {
        let shape = &self.parameters[index].shape;
        array.argument_for(shape).with_context(|| {
            let advice = array.narrowing_for(shape).map(|line| format!("; convert it before you save it: {line}"));
            format!("{} cannot take {array} from {origin}{}", self.describe(index), advice.unwrap_or_default())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{ArrayShape, ElementType, Scalar};

    fn signature(names: &[&str]) -> Signature {
        let parameter = |name: &&str| Parameter { name: name.to_string(), shape: ArrayShape::scalar(ElementType::F32) };
        Signature { parameters: names.iter().map(parameter).collect(), results: Vec::new() }
    }

    fn number(value: i128) -> Array {
        Array::scalar(ElementType::F32, Scalar::Int(value))
    }

    fn input(positional: &[i128], named: &[(&str, i128)]) -> Input {
        let arrays = ArraySet {
            positional: positional.iter().map(|&value| number(value).into()).collect(),
            named: named.iter().map(|&(key, value)| (key.to_owned(), number(value).into())).collect(),
            ..ArraySet::default()
        };
        Input { origin: "in.npz".into(), arrays, is_checkpoint: false }
    }

    fn refusal(names: &[&str], inputs: &[Input]) -> String {
        signature(names).bind(inputs, None).unwrap_err().to_string()
    }

    #[test]
    fn names_bind_first_and_the_rest_in_order() {
        let inputs = [input(&[1], &[]), input(&[2], &[("a", 3)])];
        assert_eq!(signature(&["a", "b", "c"]).bind(&inputs, None).unwrap(), [3, 1, 2].map(number));
    }

    #[test]
    fn a_key_may_leave_out_xlas_numbering() {
        let inputs = [input(&[1], &[("x", 2), ("y", 3)])];
        assert_eq!(signature(&["y.1", "x.2", "x"]).bind(&inputs, None).unwrap(), [3, 1, 2].map(number));
    }

    #[test]
    fn a_key_may_be_the_dotted_path_within_a_jax_argument() {
        let inputs = [input(&[], &[("h.0.w", 1), ("ln.bias", 2), ("a.scale", 3)])];
        let names = ["p['ln.bias']", "p['a'].scale", "p['h'][0]['w']"];
        assert_eq!(signature(&names).bind(&inputs, None).unwrap(), [2, 3, 1].map(number));
        assert!(refusal(&["p['w']", "q['w']"], &[input(&[], &[("w", 1)])]).contains("share that name"));
    }

    /// The names are those of Flax 0.12, for a state and for a whole model as the argument.
    #[test]
    fn a_key_may_leave_out_the_value_of_an_nnx_variable() {
        let names = ["state['attn']['value']['kernel'].value", "model.layers[0].bias.value", "model.value.value"];
        for [kernel, bias, value] in [
            ["attn.value.kernel", "layers.0.bias", "value"],
            ["attn.value.kernel.value", "layers.0.bias.value", "value.value"],
            ["attn/value/kernel", "layers/0/bias", "value"],
        ] {
            let inputs = [input(&[], &[(value, 3), (bias, 2), (kernel, 1)])];
            assert_eq!(signature(&names).bind(&inputs, None).unwrap(), [1, 2, 3].map(number));
        }
        assert!(refusal(&["p['a']['value']"], &[input(&[], &[("a", 1)])]).contains("name no parameter"));
        assert!(refusal(&["x.1"], &[input(&[], &[("1", 1)])]).contains("name no parameter"));
    }

    #[test]
    fn random_values_depend_on_the_seed_and_not_on_other_inputs() {
        let bind = |inputs: &[Input], seed| signature(&["a", "b"]).bind(inputs, Some(seed)).unwrap();
        assert_eq!(bind(&[input(&[7], &[])], 1), [number(7), bind(&[], 1)[1].clone()]);
        assert_ne!(bind(&[], 1), bind(&[], 2));
        assert_ne!(bind(&[], 1)[0], bind(&[], 1)[1]);
    }

    #[test]
    fn wrong_counts_are_named() {
        assert_eq!(
            refusal(&["a", "b"], &[input(&[1], &[])]),
            "too few inputs: the model takes 2 and got 1; give parameter 1 (b: f32[]) with --input, or use --random-inputs"
        );
        assert_eq!(
            refusal(&["a"], &[input(&[1], &[("a", 2)])]),
            "too many inputs: the model takes 1 and got 2; no parameter is left for f32[] from in.npz"
        );
    }

    #[test]
    fn wrong_keys_are_named() {
        assert!(refusal(&["a"], &[input(&[], &[("a", 1), ("z", 2)])]).contains(r#"name no parameter: "z""#));
        assert!(refusal(&["a"], &[input(&[], &[("a", 1)]), input(&[], &[("a", 1)])]).contains("a second time"));
        assert!(refusal(&["a", "a"], &[input(&[], &[("a", 1)])]).contains("parameters [0, 1] share that name"));
    }

    #[test]
    fn a_checkpoint_may_hold_spare_weights_but_not_only_those() {
        let checkpoint = |named| [Input { is_checkpoint: true, ..input(&[], named) }];
        assert_eq!(signature(&["a"]).bind(&checkpoint(&[("a", 1), ("z", 2)]), None).unwrap(), [number(1)]);
        assert!(signature(&["a"]).bind(&checkpoint(&[("z", 2)]), Some(0)).is_err());
    }
}
