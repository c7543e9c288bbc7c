//! `--expect`: checking the results.

use super::arrays;
use crate::array::{Array, StoredArray, Tolerance};
use crate::cli::report::ResultsDiffer;
use anyhow::{Result, ensure};
use std::ffi::OsString;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checking results")]
pub struct ExpectOptions {
    /// Exit with 1 unless the results are these: a .npz, a .npy or an HLO literal
    ///
    /// Repeat it to give the results one by one. An element passes when |result - expected| <= atol + rtol * |expected|. Integers must be equal.
    #[arg(long, value_name = "ARRAYS")]
    expect: Vec<OsString>,

    /// The relative tolerance
    #[arg(long, default_value = "1e-4", requires = "expect", value_parser = parse_tolerance)]
    rtol: f64,

    /// The absolute tolerance
    #[arg(long, default_value = "1e-5", requires = "expect", value_parser = parse_tolerance)]
    atol: f64,
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance.is_finite() && tolerance >= 0.0, "a tolerance is finite and not negative");
    Ok(tolerance)
}

pub struct Expectation {
    arrays: Vec<StoredArray>,
    tolerance: Tolerance,
}

impl ExpectOptions {
    pub fn read(&self) -> Result<Option<Expectation>> {
        let mut arrays = Vec::new();
        for argument in &self.expect {
            arrays.extend(arrays::read_in_order(argument)?);
        }
        let tolerance = Tolerance { rtol: self.rtol, atol: self.atol };
        Ok((!self.expect.is_empty()).then_some(Expectation { arrays, tolerance }))
    }
}

impl Expectation {
    pub fn check(&self, results: &[Array], may_use_tf32: bool) -> Result<(), ResultsDiffer> {
        let (got, expected) = (results.len(), self.arrays.len());
        if got != expected {
            return Err(ResultsDiffer(format!("the number of results is {got}, expected {expected}")));
        }
        let (mut report, mut floats_differ) = (String::new(), false);
        for (index, (result, stored)) in results.iter().zip(&self.arrays).enumerate() {
            let shape = result.shape();
            match stored.value_of(shape).map(|expected| self.tolerance.mismatch(result, &expected)) {
                Some(None) => {}
                Some(Some(mismatch)) => {
                    floats_differ |= shape.ty.part().is_float();
                    report += &format!("\n  result {index} ({shape}): {mismatch}");
                }
                None => report += &format!("\n  result {index} is {shape}, expected {stored}"),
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
