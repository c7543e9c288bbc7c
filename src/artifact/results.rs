//! The names of a model's results, and matching expected arrays to them.

use super::keys::steps;
use super::signature::by_key;
use super::{Input, Output, Signature};
use crate::array::StoredArray;
use std::collections::BTreeMap;

impl Output {
    /// The dotted path within what the function returns: `aux.0` for JAX's `result['aux'][0]`.
    pub fn short_name(&self) -> Option<String> {
        let name = self.name.as_deref()?;
        let path = name.strip_prefix("result").filter(|path| path.starts_with(['[', '.'])).unwrap_or(name);
        Some(steps(path).join("."))
    }

    /// The name, if it says more than the position does. JAX's `result` and `result[1]` do not.
    pub fn telling_name(&self) -> Option<&str> {
        let has_key = self.short_name()?.contains(|c: char| !c.is_ascii_digit() && c != '.');
        self.name.as_deref().filter(|&name| has_key && name != "result")
    }
}

impl Signature {
    /// A result as messages name it: `result 0 (result['loss']: f32[])`.
    pub fn describe_result(&self, index: usize) -> String {
        let result = &self.results[index];
        let name = result.telling_name().map(|name| format!("{}: ", name.replace(char::is_control, " ")));
        format!("result {index} ({}{})", name.unwrap_or_default(), result.shape)
    }

    /// The array that each result is compared with, or else all that does not match. Named arrays go to the results of
    /// those names, and the others to the remaining results in order.
    pub fn match_results<'a>(&self, expected: &'a [Input]) -> Result<Vec<&'a StoredArray>, Vec<String>> {
        let mut faults = Vec::new();
        let mut arrays = self.match_by_name(expected, &mut faults);
        let mut open = (0..arrays.len()).filter(|&index| arrays[index].is_none()).collect::<Vec<_>>().into_iter();
        let mut count = 0;
        for Input { origin, arrays: given, .. } in expected {
            count += given.named.len() + given.positional.len();
            for (position, array) in given.positional.iter().enumerate() {
                let was = given.result_names.get(&position);
                let Some(index) = open.next() else {
                    faults.extend(was.map(|was| format!("no result is left for {was:?} from {origin}")));
                    continue;
                };
                arrays[index] = Some(array);
                // A module that was exported as HLO has no names to compare.
                if let Some((was, now)) = was.zip(self.results[index].name.as_ref()).filter(|(was, now)| was != now) {
                    faults.push(format!("result {index} is {now:?}, but arr_{position} of {origin} is {was:?}"));
                }
            }
        }
        faults.extend(open.map(|index| format!("nothing is expected of {}", self.describe_result(index))));
        if count != arrays.len() {
            faults.insert(0, format!("the number of results is {}, expected {count}", arrays.len()));
        }
        if faults.is_empty() { Ok(arrays.into_iter().flatten().collect()) } else { Err(faults) }
    }

    /// The indices of the results that each name, whole or short, stands for.
    pub fn results_by_key(&self) -> BTreeMap<String, Vec<usize>> {
        by_key(self.results.iter().map(|it| it.name.clone().into_iter().chain(it.short_name()).collect()))
    }

    fn match_by_name<'a>(&self, expected: &'a [Input], faults: &mut Vec<String>) -> Vec<Option<&'a StoredArray>> {
        let by_key = self.results_by_key();
        let mut arrays = vec![None; self.results.len()];
        for Input { origin, arrays: given, .. } in expected {
            for (key, array) in &given.named {
                match by_key.get(key).map(Vec::as_slice) {
                    None => faults.push(format!("{origin} has the key {key:?}, which names no result")),
                    Some(&[index]) if arrays[index].is_none() => arrays[index] = Some(array),
                    Some(&[index]) => {
                        faults.push(format!("{origin} gives {} a second time", self.describe_result(index)))
                    }
                    Some(several) => {
                        faults.push(format!("{origin} has the key {key:?}, but results {several:?} share that name"))
                    }
                }
            }
        }
        arrays
    }
}
