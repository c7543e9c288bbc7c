//! The reference semantics of HLO: plain, unoptimised, and independent of the lowering that it checks.
//!
//! Where HLO leaves a result open, this does what XLA:CPU does. A dynamic array is held at its actual size,
//! so operations take their sizes from their operands.

mod batch_norm;
mod callee;
mod collective;
mod complex;
mod convert;
mod convolution;
mod custom_call;
mod devices;
mod dispatch;
mod dot;
mod dynamic;
mod element;
mod elementwise;
mod fft;
mod indexing;
mod linalg;
mod liveness;
mod machine;
mod movement;
mod reduce;
mod rng;
mod sort;
#[cfg(test)]
mod tests;
mod value;
mod walk;
mod window;

use crate::array::{Array, ArrayShape, Shape};
use crate::hlo::{Grid, Module, Op};
use crate::runtime::HostIo;
use anyhow::{Result, ensure};
pub use fft::{root_of_unity, roots_of_unity, transform as fourier_transform};
use machine::Machine;
use value::RuntimeValue;

/// Runs a verified module. Arguments and results are flat: tuples depth first, tokens skipped.
/// With several devices, they are those of all together.
pub fn run(module: &Module, arguments: &[Array], host: &mut HostIo) -> Result<Vec<Array>> {
    let grid = Grid::of(module)?;
    let expected: Vec<&ArrayShape> = module.entry().parameter_shapes().flat_map(Shape::arrays).collect();
    ensure!(arguments.len() == expected.len(), "the module takes {} arrays, not {}", expected.len(), arguments.len());
    for (position, (&shape, argument)) in expected.iter().zip(arguments).enumerate() {
        let shape = if grid.count() == 1 || grid.is_global { shape.clone() } else { shape.stacked(grid.count()) };
        ensure!(shape.admits(argument.shape()), "argument {position} should be {shape}, not {}", argument.shape());
    }
    if grid.count() == 1 || grid.is_automatic {
        return run_on(module, None, arguments, host);
    }
    devices::run_all(grid, arguments, host, |device, arguments, host| run_on(module, Some(device), arguments, host))
}

fn run_on(
    module: &Module,
    device: Option<devices::Device>,
    arguments: &[Array],
    host: &mut HostIo,
) -> Result<Vec<Array>> {
    let entry = module.entry();
    let mut arrays = arguments.iter().map(|array| movement::reshape(array, &array.shape().dims));
    let arguments =
        entry.parameter_shapes().map(|shape| RuntimeValue::assemble(shape, &mut arrays)).collect::<Result<_>>()?;
    let result = Machine::new(module, Some(host)).on(device).call(module.entry, arguments)?;
    Ok(dynamic::as_declared(result, entry.result_shape()))
}

/// Evaluates one instruction on arrays, and gives the arrays of its result.
/// Anything that depends on the host, such as `rng`, is an error.
pub fn evaluate(module: &Module, op: &Op, operands: &[Array], shape: &Shape) -> Result<Vec<Array>> {
    let declared: Vec<Shape> = operands.iter().map(|array| array.shape().clone().into()).collect();
    let values = operands.iter().cloned().map(RuntimeValue::Array).collect();
    let result = Machine::new(module, None).execute(op, values, &declared.iter().collect::<Vec<_>>(), shape)?;
    Ok(dynamic::as_declared(result, shape))
}
