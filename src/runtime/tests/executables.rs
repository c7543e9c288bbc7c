//! Executables on devices that exist before them.

use super::{array, host_ranks, shape, upload};
use crate::artifact::Artifact;
use crate::driver::compile;
use crate::import::parse_text;
use crate::options::{CompileOptions, EmitKind, Target};
use crate::runtime::device::DeviceList;
use crate::runtime::sharding::Sharding;
use crate::runtime::{DeviceArray, Executable, HostIo};

const DOUBLE: &str = "ENTRY main { x = u8[3] parameter(0)  ROOT y = add(x, x) }";
const REVERSE: &str = "ENTRY main { x = u8[3] parameter(0)  ROOT y = reverse(x), dimensions={0} }";

fn compiled(text: &str, target: Target) -> Artifact {
    let emit = Vec::from_iter((target == Target::Cuda).then_some(EmitKind::Ptx));
    let options = CompileOptions { target: Some(target), emit, ..Default::default() };
    compile(parse_text(text).unwrap(), &options, "model", &|_| {}).unwrap()
}

/// The executable is dropped before its result is used.
fn apply(artifact: &Artifact, devices: &DeviceList, argument: &DeviceArray) -> DeviceArray {
    let executable = Executable::load_on(artifact, devices.clone(), &Default::default()).unwrap();
    executable.execute(&[argument], &Default::default(), &mut HostIo::default()).unwrap().results.remove(0)
}

#[test]
fn an_array_that_is_made_before_any_model_passes_through_two() {
    let devices = host_ranks(1);
    let x = upload(&array(&[3], &[1, 2, 3]), Sharding::replicated(shape(&[3])), &devices).unwrap();
    let doubled = apply(&compiled(DOUBLE, Target::Cpu), &devices, &x);
    let reversed = apply(&compiled(REVERSE, Target::Cuda), &devices, &doubled);
    assert_eq!(reversed.download().unwrap(), array(&[3], &[6, 4, 2]));
    assert_eq!(x.download().unwrap(), array(&[3], &[1, 2, 3]));
}

#[test]
fn so_does_a_sharded_array() {
    let devices = host_ranks(2);
    let x = upload(&array(&[2, 3], &[1, 2, 3, 4, 5, 6]), Sharding::stacked(shape(&[3]), 2), &devices).unwrap();
    let result = [DOUBLE, REVERSE].into_iter().fold(x, |x, text| {
        apply(&compiled(&format!("HloModule m, replica_count=2\n{text}"), Target::Cpu), &devices, &x)
    });
    assert_eq!(result.download().unwrap(), array(&[2, 3], &[6, 4, 2, 12, 10, 8]));
}

#[test]
fn a_model_is_loaded_onto_as_many_devices_as_it_is_for() {
    let error = Executable::load_on(&compiled(DOUBLE, Target::Cpu), host_ranks(2), &Default::default()).err().unwrap();
    assert_eq!(error.to_string(), "the number of devices is 2, but the model is for 1");
}
