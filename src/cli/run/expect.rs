//! `--expect`: checking the results.

use super::arrays;
use crate::array::{Access, Array, Tolerance};
use crate::artifact::{Input, Signature};
use crate::cli::report::ResultsDiffer;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::ffi::OsString;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checking results")]
pub struct ExpectOptions {
    /// Exit with 1 unless the results are these: a .npz, .npy or .safetensors file, or an HLO literal
    ///
    /// Arrays with a name are compared with the result of that name, and the others with the remaining results in order. Repeat it to give the results one by one. An element passes when |result - expected| <= atol + rtol * |expected|. Integers must be equal.
    #[arg(long, value_name = "ARRAYS")]
    expect: Vec<OsString>,

    /// The relative tolerance
    #[arg(long, default_value = "1e-4", requires = "expect", value_parser = parse_tolerance)]
    rtol: f64,

    /// The absolute tolerance
    #[arg(long, default_value = "1e-5", requires = "expect", value_parser = parse_tolerance)]
    atol: f64,

    /// The absolute tolerance of the result with this name, in place of --atol; it applies to integers too
    #[arg(long, value_name = "RESULT=ATOL", requires = "expect", value_parser = parse_named_tolerance)]
    atol_of: Vec<(String, f64)>,
}

fn parse_named_tolerance(text: &str) -> Result<(String, f64)> {
    let (name, tolerance) = text.rsplit_once('=').context("expected RESULT=ATOL")?;
    Ok((name.to_owned(), parse_tolerance(tolerance)?))
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance.is_finite() && tolerance >= 0.0, "a tolerance is finite and not negative");
    Ok(tolerance)
}

pub struct Expectation {
    expected: Vec<Input>,
    tolerance: Tolerance,
    /// For the results that have their own, by their indices.
    atols: BTreeMap<usize, f64>,
}

impl ExpectOptions {
    pub fn read(&self, signature: &Signature) -> Result<Option<Expectation>> {
        let expected: Vec<Input> =
            self.expect.iter().map(|argument| arrays::read(argument, Access::Read)).collect::<Result<_>>()?;
        if signature.results.iter().all(|result| result.name.is_none())
            && let Some((origin, (key, _))) =
                expected.iter().find_map(|it| Some((&it.origin, it.arrays.named.first()?)))
        {
            bail!(
                "{origin} has the key {key:?}, but the results have no names, so arrays go by their order: arr_0, \
                arr_1, ...; JAX names results in StableHLO, and not in HLO"
            );
        }
        let tolerance = Tolerance { rtol: self.rtol, atol: self.atol };
        let by_key = signature.results_by_key();
        let mut atols = BTreeMap::new();
        for (name, atol) in &self.atol_of {
            let indices = by_key.get(name).with_context(|| format!("--atol-of has {name:?}, which names no result"))?;
            atols.extend(indices.iter().map(|&index| (index, *atol)));
        }
        Ok((!self.expect.is_empty()).then_some(Expectation { expected, tolerance, atols }))
    }
}

impl Expectation {
    pub fn check(&self, signature: &Signature, results: &[Array], may_use_tf32: bool) -> Result<(), ResultsDiffer> {
        let arrays = signature.match_results(&self.expected).map_err(|faults| ResultsDiffer(faults.join("\n  ")))?;
        let (mut report, mut floats_differ) = (String::new(), false);
        for (index, (result, stored)) in results.iter().zip(arrays).enumerate() {
            let shape = result.shape();
            let name = signature.results[index].telling_name().map(|name| format!(" {name:?}")).unwrap_or_default();
            let own = self.atols.get(&index).copied();
            let tolerance = Tolerance { atol: own.unwrap_or(self.tolerance.atol), ..self.tolerance };
            match stored
                .value_of(shape)
                .map(|expected| tolerance.mismatch_allowing(own.unwrap_or(0.0), result, &expected))
            {
                Some(None) => {}
                Some(Some(mismatch)) => {
                    floats_differ |= shape.ty.part().is_float();
                    report += &format!("\n  result {index}{name} ({shape}): {mismatch}");
                    report.extend(own.map(|atol| format!(" (atol {atol:e})")));
                }
                None => report += &format!("\n  result {index}{name} is {shape}, expected {stored}"),
            }
        }
        if report.is_empty() {
            return Ok(());
        }
        if floats_differ && may_use_tf32 {
            report += "\nnote: on CUDA, f32 dots and convolutions round their factors to TF32, which has about three \
                digits; compile with --matmul-precision=highest to keep f32, or loosen --rtol and --atol";
        }
        let Tolerance { rtol, atol } = self.tolerance;
        Err(ResultsDiffer(format!("the results differ (rtol {rtol:e}, atol {atol:e}){report}")))
    }
}
