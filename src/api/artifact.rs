//! Compiled models.

use super::{Error, Result, Shape};
use crate::artifact;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

/// A compiled model, as `xla-aot compile` writes it to a folder.
///
/// Its parameters and results are flat lists of arrays: tuples are flattened depth first, and tokens are skipped.
/// For several devices they are the arrays of a whole run.
///
/// Of several entries, it stands for the first, until [`entry`](Self::entry) chooses another.
#[derive(Clone)]
pub struct Artifact {
    pub(super) whole: Arc<artifact::Artifact>,
    pub(super) entry: usize,
}

impl Artifact {
    pub(super) fn of(whole: artifact::Artifact) -> Self {
        Self { whole: Arc::new(whole), entry: 0 }
    }

    fn described(&self) -> &artifact::Entry {
        &self.whole.manifest.entries[self.entry]
    }

    /// Reads a folder, and checks each file against the manifest.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        artifact::Artifact::read(folder.as_ref()).map(Self::of).map_err(Error::of)
    }

    /// Writes a folder, as `xla-aot compile` does.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.whole.write(folder.as_ref()).map_err(Error::of)
    }

    /// The stem of its files.
    pub fn name(&self) -> &str {
        &self.whole.manifest.name
    }

    /// The names of its entries. An only entry has the artifact's.
    pub fn entries(&self) -> Vec<&str> {
        self.whole.manifest.entries.iter().map(|entry| entry.name.as_deref().unwrap_or(self.name())).collect()
    }

    /// The same artifact, standing for the entry of that name. Nothing is copied.
    pub fn entry(&self, name: &str) -> Result<Self> {
        Ok(Self { whole: self.whole.clone(), entry: self.whole.manifest.find_entry(Some(name)).map_err(Error::of)? })
    }

    /// Each symbolic dimension that has a range, with that range. A call takes its sizes from its arguments.
    pub fn dimensions(&self) -> Vec<(String, RangeInclusive<i64>)> {
        let dimensions = self.described().ranges.iter().flat_map(|ranges| &ranges.dimensions);
        dimensions.map(|dimension| (dimension.name.clone(), dimension.least..=dimension.most)).collect()
    }

    /// The shapes of the parameters and of the results, for a size of each of the [`dimensions`](Self::dimensions).
    pub fn shapes_at(&self, sizes: &[i64]) -> Result<(Vec<Shape>, Vec<Shape>)> {
        let signature = self.described().signature_at(sizes).map_err(Error::of)?;
        let parameters = signature.parameters.iter().map(|parameter| Shape::of(&parameter.shape)).collect();
        Ok((parameters, signature.results.iter().map(|result| Shape::of(&result.shape)).collect()))
    }

    /// The name and shape of each parameter. With ranges, shapes here and in the results are the greatest.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        let parameters = self.described().global_signature().parameters.into_iter();
        parameters.map(|parameter| (parameter.name, Shape::of(&parameter.shape))).collect()
    }

    /// The shape of each result, and the parameter that it may overwrite.
    pub fn results(&self) -> Vec<(Shape, Option<usize>)> {
        self.described()
            .global_signature()
            .results
            .iter()
            .map(|result| (Shape::of(&result.shape), result.alias))
            .collect()
    }

    /// The front end's name for each result, such as JAX's `result['loss']`, where the module has one.
    pub fn result_names(&self) -> Vec<Option<String>> {
        self.described().global_signature().results.into_iter().map(|result| result.name).collect()
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Artifact").field("name", &self.name()).finish_non_exhaustive()
    }
}
