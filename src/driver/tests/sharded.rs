//! Random modules with random shardings must give what they give on one device.
//!
//! `scripts/fuzz sharded` makes long runs of this.

use super::differential::{check, compare_on, in_emulator, on_cpu};
use super::generator::random_case;
use super::shrink::{Case, shrink};
use super::{in_repository, read_module, seeds};
use crate::array::ArrayShape;
use crate::artifact::Tiling;
use crate::hlo::sharding::SHARDY_ATTRIBUTE;
use crate::hlo::{self, GspmdSharding, Module, Op, Precision};
use crate::options::Flags;
use fastrand::Rng;
use std::sync::Arc;

/// Each is a mesh's axes. The meshes of one module have equally many devices, but need not suit each other.
const MESHES: [&[&[i64]]; 6] =
    [&[&[2]], &[&[3]], &[&[2, 2], &[4]], &[&[2, 2]], &[&[2, 3], &[3, 2], &[6]], &[&[2, 2, 2], &[2, 4], &[4, 2]]];

/// For each dimension, some of the mesh's axes.
fn random_axes(array: &ArrayShape, mesh: &[i64], rng: &mut Rng) -> Vec<Vec<usize>> {
    let (mut dims, mut axes) = (vec![Vec::new(); array.rank()], Vec::from_iter(0..mesh.len()));
    rng.shuffle(&mut axes);
    for axis in axes {
        // Mostly a long dimension, so that there is something to divide.
        let [first, second] = [(); 2].map(|()| rng.usize(..array.rank()));
        if rng.u8(..5) > 0 {
            dims[if array.dims[first] > 3 { first } else { second }].push(axis);
        }
    }
    dims
}

fn in_shardy_form(mesh: usize, dims: &[Vec<usize>], rng: &mut Rng) -> String {
    let dim = |axes: &Vec<usize>| {
        let names = axes.iter().map(|axis| format!("\"a{axis}\"")).chain((rng.u8(..4) == 0).then(|| "?".into()));
        format!("{{{}}}", Vec::from_iter(names).join(", "))
    };
    format!("#sdy.sharding<@m{mesh}, [{}]>", Vec::from_iter(dims.iter().map(dim)).join(", "))
}

fn in_gspmd_form(mesh: &[i64], dims: &[Vec<usize>], rng: &mut Rng) -> GspmdSharding {
    let cutting = dims.concat();
    let order = cutting.iter().copied().chain((0..mesh.len()).filter(|axis| !cutting.contains(axis)));
    let mut holders = hlo::groups::iota_devices(mesh, &Vec::from_iter(order.map(|axis| axis as i64))).unwrap();
    if rng.u8(..8) == 0 {
        rng.shuffle(&mut holders);
    }
    let tiles = dims.iter().map(|axes| axes.iter().map(|&axis| mesh[axis]).product()).collect();
    (&Tiling::new(tiles, holders.into_iter().map(|device| device as usize).collect())).into()
}

fn annotate(module: &mut Module, rng: &mut Rng) {
    let (meshes, is_shardy, odds) = (rng.choice(MESHES).unwrap(), rng.bool(), rng.choice([2, 4, 12]).unwrap());
    if is_shardy {
        let axes = |mesh: &[i64]| Vec::from_iter(mesh.iter().enumerate().map(|(at, size)| format!("\"a{at}\"={size}")));
        let named =
            meshes.iter().enumerate().map(|(at, mesh)| format!("m{at} = #sdy.mesh<[{}]>", axes(mesh).join(", ")));
        module.frontend_attributes.insert("xla.sdy.meshes".into(), format!("{{{}}}", Vec::from_iter(named).join(", ")));
    }
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        // Otherwise the parts of a sum of narrow floats are rounded.
        match &mut inst.op {
            _ if inst.shape.as_array().is_none_or(|array| array.ty.accumulator() == array.ty) => {}
            Op::Dot(spec) => spec.precision = Precision::Highest,
            Op::Convolution(spec) => spec.precision = Precision::Highest,
            _ => {}
        }
        let is_chosen = if matches!(inst.op, Op::Parameter(_)) { rng.u8(..6) > 0 } else { rng.u8(..odds) == 0 };
        let Some(array) = inst.shape.as_array().filter(|array| is_chosen && array.rank() > 0) else { continue };
        let mesh = if rng.u8(..4) == 0 { rng.usize(..meshes.len()) } else { 0 };
        let (dims, origin) = (random_axes(array, meshes[mesh], rng), Arc::make_mut(&mut inst.origin));
        match is_shardy {
            true => drop(origin.frontend_attributes.insert(SHARDY_ATTRIBUTE.into(), in_shardy_form(mesh, &dims, rng))),
            false => origin.sharding = Some(in_gspmd_form(meshes[mesh], &dims, rng)),
        }
    }
}

#[test]
fn random_shardings_leave_the_results_alone() {
    let (mut failed, mut partitioned, mut count) = (Vec::new(), 0, 0);
    for seed in seeds(0..60) {
        println!("seed {seed}");
        let (mut case, mut rng) = (random_case(seed), Rng::with_seed(!seed));
        // The interpreter runs such a module whole.
        let expected = case.results();
        annotate(&mut case.module, &mut rng);
        (count, partitioned) = (count + 1, partitioned + usize::from(hlo::Grid::of(&case.module).unwrap().is_global));
        let mut back_end = if rng.u8(..8) == 0 { in_emulator() } else { on_cpu("native") };
        back_end.2.truncate(1);
        if check(&case.module, &case.arguments, &expected, &back_end).is_err() {
            let fault = |case: &Case| check(&case.module, &case.arguments, &case.results(), &back_end).err();
            let small = shrink(case, |case| fault(case).is_some());
            small.save(&in_repository("target/fuzz"), &format!("sharded{seed}"));
            println!(
                "seed {seed} fails: {:#?}; target/fuzz/sharded{seed}.hlo shows it",
                fault(&small).map(|it| format!("{it:#}"))
            );
            failed.push(seed);
        }
    }
    println!("{partitioned} of {count} modules ran on several devices");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    assert!(count < 20 || partitioned * 4 > count * 3, "too few modules were partitioned");
}

#[test]
fn operations_that_the_generator_lacks_take_any_sharding() {
    let whole = read_module(&in_repository("testdata/hlo/shardable.hlo"));
    for seed in seeds(0..12) {
        let mut module = whole.clone();
        annotate(&mut module, &mut Rng::with_seed(seed));
        assert!(hlo::Grid::of(&module).unwrap().is_automatic);
        compare_on(vec![on_cpu("native")], &module, &Flags::default())
            .unwrap_or_else(|it| panic!("seed {seed}: {it:#}"));
    }
}

/// The sum is just above a tie, which rounding to f16 first makes an exact one.
#[test]
fn a_divided_dot_of_8_bit_floats_rounds_as_a_whole_one() {
    let text = "HloModule m
        ENTRY main {
          terms = f8e5m2[3] constant({1, 0.125, 0.00006103515625})
          zero = f8e5m2[] constant(0)
          padded = f8e5m2[4000] pad(terms, zero), padding=0_1_1998, sharding={devices=[2]<=[2]}
          ones = f8e5m2[4000] broadcast(f8e5m2[] constant(1)), dimensions={}
          ROOT sum = f8e5m2[] dot(padded, ones), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        }";
    compare_on(vec![on_cpu("native")], &crate::import::parse_text(text).unwrap(), &Flags::default()).unwrap();
}
