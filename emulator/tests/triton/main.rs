//! Calibrates the emulator against Triton, whose code is proven on GPUs: its kernels must give NumPy's results, and
//! raise no alarm. `make_cases.py` remakes the cases.

mod case;
mod faults;
mod variants;

use case::Case;

fn check_all(prefix: &str) {
    let names = Vec::from_iter(case::names().into_iter().filter(|name| name.starts_with(prefix)));
    assert!(!names.is_empty());
    let failures = names.iter().filter_map(|name| Some(format!("{name}: {:#}\n", Case::named(name).check().err()?)));
    let failures = String::from_iter(failures);
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn products_with_mma_sync() {
    check_all("gemm_sm80");
}

#[test]
fn products_with_wgmma_of_tiles_that_threads_copy() {
    check_all("gemm_sm90");
}

#[test]
fn products_with_wgmma_and_a_ring_of_tma_stages() {
    check_all("tma_gemm");
}

#[test]
fn warp_specialized_products_with_each_swizzle_and_transposition() {
    check_all("specialized_gemm");
}

#[test]
fn products_with_wgmma_of_tiles_with_no_swizzle() {
    check_all("unswizzled");
}

#[test]
fn tma_loads_of_each_rank_fill_with_zeros() {
    check_all("tma_window");
}

#[test]
fn tma_stores_of_each_rank_stop_at_the_edges() {
    check_all("tma_paste");
}

#[test]
fn attention_with_weights_in_registers() {
    check_all("attention");
}
