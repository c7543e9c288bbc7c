//! Constant weights of few bits, with a scale for each group: their products, and the space that they take.

use super::differential::{BASELINE, check, in_emulator, on_cpu, processors};
use super::generator::whole_numbers;
use crate::array::ElementType::{self, *};
use crate::array::{Array, ArrayShape, Scalar};
use crate::driver::program;
use crate::driver::stage::machine;
use crate::hlo::{Module, Op};
use crate::import::parse_text;
use crate::interpreter;
use crate::runtime::HostIo;
use fastrand::Rng;

/// Parameters after the first `open` become constants. Floats are small powers of two, so that no sum rounds.
fn with_constants(entry: &str, open: usize) -> Module {
    let (mut module, mut rng) = (parse_text(&format!("ENTRY main {{ {entry} }}")).unwrap(), Rng::with_seed(2));
    let entry = module.entry;
    for id in module[entry].parameters.split_off(open) {
        let shape: ArrayShape = module[entry].array(id).clone();
        let value = |_| match shape.ty.is_float() {
            true => Scalar::Float([0.5, 1.0, 2.0, 4.0, -0.5, -1.0, -2.0][rng.usize(..7)]),
            false => Scalar::Int(rng.i128(shape.ty.integer_range().0..=shape.ty.integer_range().1)),
        };
        let array = Array::from_values(shape.clone(), (0..shape.element_count()).map(value));
        module[entry].insts[id.index()].op = Op::Constant(array);
    }
    module
}

/// Checks each back end's results, and that it stores no more than `most_bytes` of constants.
fn check_all(module: &Module, most_bytes: usize) {
    let mut rng = Rng::with_seed(4);
    let arguments = Vec::from_iter(module.entry().parameter_shapes().map(|it| whole_numbers(it.array(), &mut rng)));
    let expected = interpreter::run(module, &arguments, &mut HostIo::default()).unwrap();
    let widths = processors().into_iter().filter(|name| [BASELINE, "x86-64-v3"].contains(name));
    for back_end in widths.chain(["native"]).map(on_cpu).chain([in_emulator()]) {
        check(module, &arguments, &expected, &back_end).unwrap();
        let planned = program(vec![module.clone()], machine(&back_end.1).unwrap(), &back_end.1, None, &|_| {}).unwrap();
        assert!(planned.constants.len() <= most_bytes, "{}: {} bytes", back_end.0, planned.constants.len());
    }
}

/// 192 columns, each with three groups of 32.
fn scaled(ty: ElementType, rows: i64) -> Module {
    let entry = format!(
        "x = f32[{rows},96] parameter(0)  w = {ty}[192,3,32] parameter(1)  s = f16[192,3] parameter(2)
        wide = f32[192,3,32] convert(w)  scale = f32[192,3] convert(s)
        scales = f32[192,3,32] broadcast(scale), dimensions={{0,1}}  groups = multiply(wide, scales)
        matrix = f32[192,96] reshape(groups)
        ROOT y = dot(x, matrix), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
    );
    with_constants(&entry, 1)
}

#[test]
fn weights_take_their_own_bits_whether_one_row_reads_them_or_many() {
    let packed = [(S4, 1), (S4, 5), (S4, 15), (S4, 27), (U4, 2), (S2, 1), (F4E2M1Fn, 1), (F4E2M1Fn, 18)];
    for (ty, rows) in packed.into_iter().chain([(S8, 1), (S8, 27), (F8E4M3Fn, 1), (F8E5M2, 3)]) {
        // Small scales may be widened when compiling.
        check_all(&scaled(ty, rows), 192 * 96 * ty.bits() as usize / 8 + 192 * 3 * 4 + 128);
    }
}

#[test]
fn a_depth_need_not_fill_its_last_word_and_columns_their_last_panel() {
    for rows in [2, 30] {
        let entry = format!(
            "x = f32[{rows},531] parameter(0)  w = s4[531,125] parameter(1)  wide = f32[531,125] convert(w)
            ROOT y = dot(x, wide), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        );
        check_all(&with_constants(&entry, 1), 536 * 144 / 2 + 64);
    }
}

#[test]
fn zero_points_and_a_tied_embedding_share_the_packed_form() {
    let entry = "x = f32[1,128] parameter(0)  tokens = s32[3,1] parameter(1)
        w = u4[4,32,384] parameter(2)  z = u4[4,384] parameter(3)  s = f16[4,384] parameter(4)
        wide = f32[4,32,384] convert(w)  zero = f32[4,384] convert(z)  scale = f32[4,384] convert(s)
        zeros = f32[4,32,384] broadcast(zero), dimensions={0,2}  scales = f32[4,32,384] broadcast(scale), dimensions={0,2}
        centred = subtract(wide, zeros)  groups = multiply(centred, scales)  matrix = f32[128,384] reshape(groups)
        y = dot(x, matrix), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        rows = u4[3,4,32] gather(w, tokens), offset_dims={1,2}, collapsed_slice_dims={2}, start_index_map={2},
            index_vector_dim=1, slice_sizes={4,32,1}
        embedded = f32[3,4,32] convert(rows)
        ROOT both = tuple(y, embedded)";
    check_all(&with_constants(entry, 2), 128 * 384 / 2 + 8 * 384 / 2 + 4 * 384 * 2 + 192);
}

#[test]
fn a_step_through_bytes_is_not_folded() {
    let entry = "x = f32[2,128] parameter(0)  w = u4[128,128] parameter(1)  bytes = s8[128,128] convert(w)
        eight = s8[] constant(8)  eights = s8[128,128] broadcast(eight), dimensions={}  centred = subtract(bytes, eights)
        wide = f32[128,128] convert(centred)  ROOT y = dot(x, wide), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    check_all(&with_constants(entry, 1), 128 * 144 / 2 + 64);
}

#[test]
fn a_table_that_no_dot_reads_is_packed_too() {
    let entry = "x = f32[41,51] parameter(0)  w = s4[41,51] parameter(1)  wide = f32[41,51] convert(w)
        ROOT y = multiply(x, wide)";
    check_all(&with_constants(entry, 1), 41 * 51 / 2 + 64);
}

#[test]
fn every_value_of_a_narrow_float_is_decoded() {
    for ty in [F4E2M1Fn, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz] {
        // Each column repeats one value, so a NaN spoils no other's result.
        let mut weights = Array::zeroed(ArrayShape::new(ty, [64, 256]));
        (0..64 * 256).for_each(|position| weights.set_bits(position, position as u128 % (1 << ty.bits())));
        let entry = format!(
            "x = f32[2,64] parameter(0)  w = {ty}[64,256] parameter(1)  wide = f32[64,256] convert(w)
            ROOT y = dot(x, wide), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        );
        let mut module = with_constants(&entry, 1);
        let entry = module.entry;
        let constant = module[entry].insts.iter_mut().find(|inst| matches!(inst.op, Op::Constant(_))).unwrap();
        constant.op = Op::Constant(weights);
        // Panels may pad the columns.
        check_all(&module, 64 * 288 * ty.bits() as usize / 8);
    }
}
