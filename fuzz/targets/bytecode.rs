#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = xla_aot::fuzzing::module(bytes);
});
