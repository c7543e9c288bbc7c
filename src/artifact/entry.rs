//! The entries of an artifact: the functions that a user calls, one for each module that was compiled.
//!
//! An entry of static shapes runs one *routine*, a host program. An entry with [`Ranges`] has a routine for each
//! [`Variant`]. Routines are numbered through the whole artifact, in the order of entries and variants.

use super::{BoundShard, BoundShards, Devices, Hook, KernelWork, Ranges, Signature, Variant};
use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Letters, digits and underscores. An artifact's only entry has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The arrays of one device. With `ranges`, each has the greatest sizes that it can.
    #[serde(flatten)]
    pub signature: Signature,
    /// Absent if there is only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Devices>,
    /// Absent unless it has bound weights that are tiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound_shards: Option<BoundShards>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    /// The one for the greatest sizes is first. There are none without `ranges`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// The Python callbacks that it can reach. With `ranges`, their arrays are those of the greatest sizes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callbacks: Vec<Hook>,
    /// How the arrays nest in the arguments and results of a Python function. Only the Python package reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structure: Option<String>,
    /// What each distinct kernel of its first routine does, for `inspect`.
    pub work: Vec<KernelWork>,
}

impl From<Signature> for Entry {
    fn from(signature: Signature) -> Self {
        Self {
            name: None,
            signature,
            devices: None,
            bound_shards: None,
            ranges: None,
            variants: Vec::new(),
            callbacks: Vec::new(),
            structure: None,
            work: Vec::new(),
        }
    }
}

impl Entry {
    /// What stands for `text`, such as a file's stem, as an entry's name.
    pub fn name_from(text: &str) -> String {
        text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    }

    /// The prefix of its C names, in the model of that name.
    pub fn prefix(&self, model: &str) -> String {
        self.name.as_ref().map_or_else(|| model.to_owned(), |name| format!("{model}_{name}"))
    }

    /// The name of its function in an object.
    pub fn symbol(&self, model: &str) -> String {
        self.prefix(model) + if self.bound_shards.is_some() { "_run_with_shards" } else { "_run" }
    }

    /// Those that are tiled.
    pub fn bound_weights(&self) -> &[BoundShard] {
        self.bound_shards.as_ref().map_or(&[], |shards| &shards.weights)
    }

    pub fn device_count(&self) -> usize {
        self.devices.as_ref().map_or(1, Devices::count)
    }

    pub fn routine_count(&self) -> usize {
        self.variants.len().max(1)
    }

    /// The arrays that each of its routines sees.
    pub fn routine_signatures(&self) -> Vec<Signature> {
        match &self.ranges {
            None => {
                let mut signature = self.signature.clone();
                signature.parameters.extend(self.bound_weights().iter().map(|weight| weight.parameter.clone()));
                vec![signature]
            }
            Some(ranges) => self.variants.iter().map(|it| it.routine_signature(&self.signature, ranges)).collect(),
        }
    }

    /// The arrays of all devices together, which a run takes and gives.
    pub fn global_signature(&self) -> Signature {
        self.devices.as_ref().map_or_else(|| self.signature.clone(), |devices| devices.global(&self.signature))
    }

    /// The global arrays of a call with a size for each dimension of its ranges, unless it does not take those.
    pub fn signature_at(&self, sizes: &[i64]) -> Result<Signature> {
        let Some(ranges) = &self.ranges else {
            ensure!(sizes.is_empty(), "sizes are given, but the model has no ranges");
            return Ok(self.global_signature());
        };
        ranges.check(&self.signature, sizes).map(|()| ranges.signature_at(&self.signature, sizes))
    }

    /// Refuses what no compiler writes, so that sizes and indices can be relied on.
    pub(super) fn check(&self, scratch_bytes: u64) -> Result<()> {
        let check_arrays = |signature: &Signature| {
            let results = signature.results.iter().map(|result| &result.shape);
            signature.parameters.iter().map(|parameter| &parameter.shape).chain(results).try_for_each(|shape| {
                ensure!(shape.is_sound(), "it has an array with the sizes {:?}", shape.dims);
                Ok(())
            })
        };
        check_arrays(&self.signature)?;
        ensure!(
            self.devices.as_ref().is_none_or(|devices| devices.suits(&self.signature)),
            "its devices do not suit its arrays"
        );
        check_arrays(&self.global_signature())?;
        self.bound_shards.iter().try_for_each(|shards| shards.check(self.devices.as_ref()))?;
        let mut parameters: Vec<_> = self.signature.parameters.iter().map(Some).collect();
        for (result, alias) in self.signature.results.iter().filter_map(|result| Some((&result.shape, result.alias?))) {
            let size = parameters.get_mut(alias).and_then(Option::take).map(|parameter| parameter.shape.buffer_size());
            ensure!(size == Some(result.buffer_size()), "it aliases {result} with parameter {alias}, which it cannot");
        }
        ensure!(self.ranges.is_some() != self.variants.is_empty(), "it has only one of ranges and variants");
        let Some(ranges) = &self.ranges else { return Ok(()) };
        ensure!(self.devices.is_none(), "it has ranges for several devices");
        ranges.check_suits(&self.signature)?;
        self.variants.iter().try_for_each(|variant| variant.check(&self.signature, ranges, scratch_bytes))
    }
}

/// In `manifest.json`, the fields of an only entry lie among the manifest's own.
pub(super) mod flat_if_alone {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Form<E> {
        Several { entries: Vec<E> },
        One(E),
    }

    pub fn serialize<S: Serializer>(entries: &[Entry], serializer: S) -> Result<S::Ok, S::Error> {
        match entries {
            [entry] => Form::One(entry),
            _ => Form::Several { entries: entries.iter().collect() },
        }
        .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
        Ok(match Form::deserialize(deserializer)? {
            Form::Several { entries } => entries,
            Form::One(entry) => vec![entry],
        })
    }
}
