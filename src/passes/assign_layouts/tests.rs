use super::assign_layouts;
use crate::hlo::{HloStage, Module, Op, verify_stage};
use crate::import::parse_text;
use crate::passes::remove_dead_code;
use crate::passes::tests::{CPU, GPU, module};

fn assigned(mut module: Module) -> Module {
    assign_layouts(&mut module, &CPU);
    remove_dead_code(&mut module);
    verify_stage(&module, HloStage::Core).unwrap_or_else(|faults| panic!("{faults}"));
    module
}

/// The names of the arrays, other than filters, that are transposed so that another dimension comes last.
fn turned(module: &Module) -> Vec<&str> {
    let entry = module.entry();
    let turns = entry.insts.iter().filter(|inst| {
        matches!(&inst.op, Op::Transpose { permutation } if permutation.last() != Some(&(permutation.len() - 1)))
    });
    turns.map(|inst| entry[inst.operands[0]].origin.name.as_str()).filter(|name| !name.starts_with('w')).collect()
}

/// `driver/tests` compares its results with the interpreter's.
#[test]
fn a_chain_is_transposed_only_at_its_ends() {
    let chain = parse_text(include_str!("../../../testdata/hlo/exact/channels_first.hlo")).unwrap();
    assert_eq!(turned(&assigned(chain.clone())), ["x", "cropped"]);
    let mut for_gpu = chain;
    assign_layouts(&mut for_gpu, &GPU);
    remove_dead_code(&mut for_gpu);
    assert_eq!(turned(&for_gpu), ["x", "cropped"]);
}

#[test]
fn a_convolution_alone_keeps_its_layout() {
    let entry = "x = f32[1,16,9,9] parameter(0)  k = f32[16,16,1,1] parameter(1)
        ROOT y = convolution(x, k), window={size=1x1}, dim_labels=bf01_oi01->bf01";
    assert!(turned(&assigned(module("", entry))).is_empty());
}

#[test]
fn a_reshape_that_mixes_channels_with_pixels_ends_the_chain() {
    let entry = "x = f32[1,3,9,9] parameter(0)  w = f32[16,3,1,1] parameter(1)  w2 = f32[16,16,1,1] parameter(2)
        y = convolution(x, w), window={size=1x1}, dim_labels=bf01_oi01->bf01
        z = convolution(y, w2), window={size=1x1}, dim_labels=bf01_oi01->bf01
        ROOT flat = f32[1,1296] reshape(z)";
    assert_eq!(turned(&assigned(module("", entry))), ["z"]);
}
