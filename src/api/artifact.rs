//! Compiled models.

use super::{Error, Result, Shape};
use crate::artifact;
use std::fmt;
use std::path::Path;

/// A compiled model, as `xla-aot compile` writes it to a folder.
///
/// Its parameters and results are flat lists of arrays: tuples are flattened depth first, and tokens are skipped.
/// For several devices they are the arrays of a whole run.
#[derive(Clone)]
pub struct Artifact(pub(super) artifact::Artifact);

impl Artifact {
    /// Reads a folder, and checks each file against the manifest.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        artifact::Artifact::read(folder.as_ref()).map(Self).map_err(Error::of)
    }

    /// Writes a folder, as `xla-aot compile` does.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.0.write(folder.as_ref()).map_err(Error::of)
    }

    /// The stem of its files.
    pub fn name(&self) -> &str {
        &self.0.manifest.name
    }

    /// The name and shape of each parameter.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        let parameters = self.0.manifest.entries[0].global_signature().parameters.into_iter();
        parameters.map(|parameter| (parameter.name, Shape::of(&parameter.shape))).collect()
    }

    /// The shape of each result, and the parameter that it may overwrite.
    pub fn results(&self) -> Vec<(Shape, Option<usize>)> {
        self.0.manifest.entries[0]
            .global_signature()
            .results
            .iter()
            .map(|result| (Shape::of(&result.shape), result.alias))
            .collect()
    }

    /// The front end's name for each result, such as JAX's `result['loss']`, where the module has one.
    pub fn result_names(&self) -> Vec<Option<String>> {
        self.0.manifest.entries[0].global_signature().results.into_iter().map(|result| result.name).collect()
    }
}

impl fmt::Debug for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Artifact").field("name", &self.name()).finish_non_exhaustive()
    }
}
