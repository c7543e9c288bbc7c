use super::*;
use crate::array::{Abbreviated, ArrayShape, ElementType, Scalar, random_array};
use ::safetensors::tensor::TensorView;
use ::safetensors::{Dtype, serialize};
use std::fs;
use std::io::Cursor;
use std::path::PathBuf;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/arrays").join(name)
}

fn cube() -> Array {
    Array::from_values(ArrayShape::new(ElementType::F32, [2, 3, 4]), (0..24).map(Scalar::Int))
}

fn show(stored: &StoredArray, ty: ElementType, dims: &[i64]) -> Option<String> {
    stored.value_of(&ArrayShape::new(ty, dims)).map(|array| Abbreviated(&array).to_string())
}

#[test]
fn order_and_endianness_do_not_change_the_values() {
    for name in ["cube.npy", "cube_fortran.npy", "cube_big_endian.npy"] {
        assert_eq!(read_arrays(&fixture(name)).unwrap().positional, [cube().into()], "{name}");
    }
    let complex = read_arrays(&fixture("complex_big_endian.npy")).unwrap();
    assert_eq!(show(&complex.positional[0], ElementType::C64, &[1]).unwrap(), "c64[1] {(1, 2)}");
}

#[test]
fn a_mapped_file_has_the_same_arrays() {
    for name in ["cube.npy", "cube_fortran.npy", "cube_big_endian.npy", "mixed.npz"] {
        assert_eq!(open_arrays(&fixture(name), Access::Map).unwrap().positional, [cube().into()], "{name}");
    }
    for name in ["complex_big_endian.npy", "e5m2.npz", "twelve.npz", "mixed.npz"] {
        assert_eq!(open_arrays(&fixture(name), Access::Map).unwrap(), read_arrays(&fixture(name)).unwrap(), "{name}");
    }
}

fn mapped(array: Array) -> StoredArray {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("array.npz");
    write_arrays(&path, &[array]).unwrap();
    open_arrays(&path, Access::Map).unwrap().positional.remove(0)
}

#[test]
fn only_the_part_of_a_mapped_array_that_is_needed_is_converted() {
    let matrix = |ty| Array::from_values(ArrayShape::new(ty, [3, 2]), (0..6).map(Scalar::Int));
    let narrow = mapped(matrix(ElementType::Bf16)).argument_for(matrix(ElementType::F32).shape()).unwrap();
    let widen_a_row = |row: &Array| {
        assert_eq!(row.element_count(), 2);
        row.widened()
    };
    assert_eq!(Abbreviated(&narrow.converted(ElementType::F32, widen_a_row).row(2)).to_string(), "f32[2] {4, 5}");
    assert_eq!(narrow.converted(ElementType::F32, Array::widened), matrix(ElementType::F32));

    let shape = ArrayShape::new(ElementType::Pred, [2, 2]);
    let mask = mapped(Array::from_bytes(shape.clone(), vec![1, 0, 0xfe, 0])).value_of(&shape).unwrap();
    assert_eq!(mask.row(1).bytes(), [1, 0]);
    assert_eq!(mask.bytes(), [1, 0, 1, 0]);
}

#[test]
fn pages_that_were_released_can_be_read_again() {
    const ROW: usize = 9_000_001;
    let bytes = Vec::from_iter((0..2 * ROW).map(|at| (at % 251) as u8));
    let shape = ArrayShape::new(ElementType::U8, [2, ROW as i64]);
    let array = mapped(Array::from_bytes(shape.clone(), bytes.clone())).value_of(&shape).unwrap();
    assert!(array.row(1).bytes() == &bytes[ROW..] && array.bytes() == bytes);
}

#[test]
fn positions_are_ordered_as_numbers() {
    let expected: Vec<StoredArray> = (0..12).map(|n| Array::scalar(ElementType::S32, Scalar::Int(n)).into()).collect();
    assert_eq!(read_arrays(&fixture("twelve.npz")).unwrap().positional, expected);
}

#[test]
fn raw_bits_serve_only_for_types_that_numpy_lacks() {
    let set = read_arrays(&fixture("mixed.npz")).unwrap();
    assert_eq!(set.positional, [cube().into()]);
    let (key, weights) = &set.named[0];
    assert_eq!((key.as_str(), weights.to_string().as_str()), ("weights", "V2[2]"));
    assert_eq!(show(weights, ElementType::Bf16, &[2]).unwrap(), "bf16[2] {1, -2}");
    for ty in [ElementType::F16, ElementType::U16, ElementType::F8E5M2] {
        assert_eq!(show(weights, ty, &[2]), None);
    }
}

#[test]
fn spare_bits_are_cleared() {
    let bytes = |ty| Array::from_bytes(ArrayShape::new(ty, [2]), vec![0xfe, 0]);
    let value = |stored: StoredArray, ty| stored.value_of(&ArrayShape::new(ty, [2])).unwrap().bytes().to_vec();
    assert_eq!(value(StoredArray::Raw(bytes(ElementType::U8)), ElementType::S4), [0x0e, 0]);
    assert_eq!(value(bytes(ElementType::Pred).into(), ElementType::Pred), [1, 0]);
}

#[test]
fn unusable_files_are_refused_with_the_reason() {
    for (name, reason) in [("strings.npy", "its dtype is '<U1'"), ("gap.npz", "it has arr_2 but no arr_1")] {
        let error = format!("{:#}", read_arrays(&fixture(name)).unwrap_err());
        assert!(error.contains(name) && error.contains(reason), "{error}");
    }
}

#[test]
fn every_truncation_is_called_damage() {
    let (npy, npz) = (fs::read(fixture("cube.npy")).unwrap(), fs::read(fixture("mixed.npz")).unwrap());
    let errors = ((0..npy.len()).map(|length| npy::read(&npy[..length]).unwrap_err()))
        .chain((0..npz.len()).map(|length| npz::read(Cursor::new(&npz[..length])).unwrap_err()))
        .chain((0..npy.len()).map(|length| npy::view(&Bytes::Owned(npy[..length].into())).unwrap_err()))
        .chain((0..npz.len()).map(|length| npz::view(&Bytes::Owned(npz[..length].into())).unwrap_err()));
    for error in errors {
        assert!(format!("{error:#}").contains("damaged"), "{error:#}");
    }
}

#[test]
fn a_flipped_bit_in_an_archive_never_changes_an_array() {
    let clean = fs::read(fixture("mixed.npz")).unwrap();
    for position in 0..clean.len() {
        let mut bytes = clean.clone();
        bytes[position] ^= 4;
        if let Ok(set) = npz::read(Cursor::new(bytes)) {
            assert!(set.positional.iter().all(|array| *array == cube().into()), "byte {position}");
        }
    }
}

#[test]
fn every_type_survives_a_round_trip_with_the_same_bytes() {
    let mut rng = fastrand::Rng::with_seed(0);
    let arrays: Vec<Array> = (ElementType::ALL.iter())
        .flat_map(|&ty| [vec![], vec![3], vec![2, 0], vec![2, 3]].map(|dims| ArrayShape::new(ty, dims)))
        .map(|shape| random_array(&shape, &mut rng))
        .collect();
    let dir = tempfile::tempdir().unwrap();
    let [first, second] = ["first.npz", "second.npz"].map(|name| dir.path().join(name));
    write_arrays(&first, &arrays).unwrap();
    let stored = read_arrays(&first).unwrap().positional;
    let read: Vec<Array> =
        stored.iter().zip(&arrays).map(|(stored, array)| stored.value_of(array.shape()).unwrap()).collect();
    assert_eq!(read, arrays);
    write_arrays(&second, &read).unwrap();
    assert_eq!(fs::read(first).unwrap(), fs::read(second).unwrap());
}

#[test]
fn safetensors_are_read_by_name() {
    let tensors = [
        ("w", TensorView::new(Dtype::BF16, vec![1, 2], &[0x80, 0x3f, 0x00, 0xc0]).unwrap()),
        ("packed", TensorView::new(Dtype::F4, vec![2], &[0x72]).unwrap()),
    ];
    let bytes = serialize(tensors, None).unwrap();
    let set = safetensors::view(&Bytes::Owned(bytes.clone())).unwrap();
    assert_eq!((set.named[0].0.as_str(), set.named[1].0.as_str()), ("packed", "w"));
    assert_eq!(show(&set.named[0].1, ElementType::F4E2M1Fn, &[2]).unwrap(), "f4e2m1fn[2] {1, 6}");
    assert_eq!(show(&set.named[1].1, ElementType::Bf16, &[1, 2]).unwrap(), "bf16[1,2] {{1, -2}}");
    assert!(
        safetensors::view(&Bytes::Owned(bytes[..bytes.len() - 1].into())).unwrap_err().to_string().contains("damaged")
    );
}

#[test]
fn float8_e5m2_is_read_as_numpy_saves_it() {
    let stored = &read_arrays(&fixture("e5m2.npz")).unwrap().positional[0];
    assert_eq!(show(stored, ElementType::F8E5M2, &[4]).unwrap(), "f8e5m2[4] {1, -2, 0.5, 1.5}");
    assert_eq!(show(stored, ElementType::F8E4M3Fn, &[4]), None);
}
