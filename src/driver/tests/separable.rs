//! A depthwise convolution in the packing of the pointwise one after it.

use super::differential::{BASELINE, compare, on_cpu};
use crate::driver::compile;
use crate::import::parse_text;

#[test]
fn a_large_depthwise_result_is_never_stored() {
    let module = parse_text(
        "ENTRY main {
            x = f32[1,61,112,40] parameter(0)  depthwise = f32[1,3,1,40] parameter(1)  pointwise = f32[1,1,40,4] parameter(2)
            spread = convolution(x, depthwise), window={size=1x3 stride=1x2 pad=0_0x1_1}, dim_labels=b01f_01io->b01f,
                feature_group_count=40
            zero = f32[] constant(0)  six = f32[] constant(6)  active = clamp(zero, spread, six)
            ROOT y = convolution(active, pointwise), window={size=1x1}, dim_labels=b01f_01io->b01f
        }",
    )
    .unwrap();
    let artifact = compile(module.clone(), &on_cpu(BASELINE).1, "model", &|_| {}).unwrap();
    assert_eq!(artifact.manifest.entries[0].work.len(), 1);
    compare(&module, &Default::default()).unwrap();
}
