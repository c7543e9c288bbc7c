//! The front end's names for a module's results.

use super::Module;

/// HLO has no place for the names, so this frontend attribute of the module holds them as a JSON list. It is named as
/// the attribute that JAX writes in StableHLO, and follows the module through `opt` into text or a proto.
const ATTRIBUTE: &str = "jax.result_info";

/// The frontend attribute that gives these names to the result's arrays, if there is any name.
pub fn result_names_attribute(names: &[Option<String>]) -> Option<(String, String)> {
    names.iter().any(Option::is_some).then(|| (ATTRIBUTE.into(), serde_json::json!(names).to_string()))
}

impl Module {
    /// For each array of the result, depth first. A list of another length is about other results, and is ignored.
    pub fn result_names(&self) -> Vec<Option<String>> {
        let count = self.entry().result_shape().arrays().len();
        let listed = self.frontend_attributes.get(ATTRIBUTE).and_then(|text| serde_json::from_str::<Vec<_>>(text).ok());
        listed.filter(|names| names.len() == count).unwrap_or_else(|| vec![None; count])
    }
}
