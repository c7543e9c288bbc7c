use super::value::Pipelining;
use super::*;
use std::path::PathBuf;

fn flags(variable: &str) -> Result<Flags> {
    let mut flags = Flags::default();
    FlagSettings::from_variable(variable)?.apply(&mut flags)?;
    Ok(flags)
}

fn fault(variable: &str) -> String {
    format!("{:#}", flags(variable).unwrap_err())
}

#[test]
fn every_flag_reads_what_it_prints() {
    for flag in FLAGS {
        let mut flags = Flags::default();
        flags.set(flag.name, Some(&flag.value(&Flags::default()))).unwrap();
        // Giving the level at all asks for timing.
        flags.xla_gpu_autotune_level.is_given = false;
        assert_eq!(flags, Flags::default(), "{}", flag.name);
    }
}

#[test]
fn quotes_count_only_after_the_equals_sign() {
    let path = |value: &str| flags(&format!("--xla_ptxas_path={value}")).unwrap().xla_ptxas_path;
    for (given, meant) in [
        (r"'a b\c'", r"a b\c"),
        (r#""a \"b\" \\c""#, r#"a "b" \c"#),
        (r#"a"b'"#, r#"a"b'"#),
        ("'open to the end", "open to the end"),
        ("a=b\r\n", "a=b"),
    ] {
        assert_eq!(path(given), Some(PathBuf::from(meant)), "{given}");
    }
    assert_eq!(path(""), None);
}

#[test]
fn the_last_setting_wins_and_a_stray_word_ends_the_flags() {
    let level = |variable| flags(variable).unwrap().xla_gpu_autotune_level.level;
    assert_eq!(level(" --xla_gpu_autotune_level=1\t--xla_gpu_autotune_level=-2\n"), -2);
    assert_eq!(level("--xla_gpu_autotune_level=1 # --xla_gpu_autotune_level=2"), 1);
    assert_eq!(level(" "), 4);
}

#[test]
fn booleans_are_bare_or_words_or_digits() {
    for (suffix, meant) in [("", true), ("=TRUE", true), ("=1", true), ("=False", false), ("=0", false)] {
        let flags = flags(&format!("--xla_gpu_exhaustive_tiling_search{suffix}")).unwrap();
        assert_eq!(flags.xla_gpu_exhaustive_tiling_search, meant, "{suffix}");
    }
}

#[test]
fn a_switch_set_false_means_default_and_not_off() {
    let flags = flags("--xla_gpu_enable_pipelined_reduce_scatter=false --xla_gpu_enable_pipelined_all_gather").unwrap();
    assert_eq!(flags.xla_gpu_pipeline_reduce_scatter, Pipelining::Default);
    assert_eq!(flags.xla_gpu_pipeline_all_gather, Pipelining::On);
}

#[test]
fn a_value_that_is_not_flags_names_a_file_of_them() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}--xla_gpu_autotune_level=2\r\n--xla_cuda_data_dir=/cuda").unwrap();
    let flags = flags(file.path().to_str().unwrap()).unwrap();
    assert_eq!((flags.xla_gpu_autotune_level.level, flags.xla_gpu_cuda_data_dir), (2, Some("/cuda".into())));
    assert!(fault("xla_gpu_autotune_level=2").contains("names a file, which cannot be read"));
}

#[test]
fn faults_say_what_is_expected() {
    for (variable, message) in [
        ("--xla_gpu_autotune_level 2", "needs a value"),
        ("--xla_gpu_autotune_level=4294967296", "integer of 32 bits"),
        ("--xla_gpu_all_reduce_combine_threshold_bytes=1M", "without a suffix"),
        ("--xla_gpu_cublas_fallback=yes", "true or false"),
        ("--xla_gpu_pipeline_all_reduce=true", "default, off, on or explicit"),
        ("-xla_gpu_cublas_fallback", "write --name"),
        ("--", "write --name"),
    ] {
        assert!(fault(variable).contains(message), "{variable}: {}", fault(variable));
    }
}

#[test]
fn the_manifest_gets_changed_flags_but_no_paths() {
    let flags = flags("--xla_ptxas_path=/p --xla_gpu_autotune_level=4 --xla_gpu_enable_pipelined_all_reduce").unwrap();
    assert_eq!(flags.recorded(), BTreeMap::from([("xla_gpu_pipeline_all_reduce".into(), "on".into())]));
}

/// A name leaves this list only on the date that its notice gave.
#[test]
fn the_stable_flags_are_still_there() {
    let promised = FLAGS.iter().filter(|flag| flag.status != Status::Experimental);
    let mut promised: Vec<&str> = promised.map(|flag| flag.name.trim_start_matches("xla_gpu_")).collect();
    promised.sort();
    let pinned = [
        "all_reduce_combine_threshold_bytes",
        "autotune_level",
        "collective_permute_decomposer_threshold",
        "cublas_fallback",
        "dot_merger_threshold_mb",
        "enable_dynamic_slice_fusion",
        "enable_latency_hiding_scheduler",
        "enable_pipelined_all_gather",
        "enable_pipelined_all_reduce",
        "enable_pipelined_reduce_scatter",
        "enable_triton_gemm",
        "enable_while_loop_double_buffering",
        "exhaustive_tiling_search",
        "pipeline_all_gather",
        "pipeline_all_reduce",
        "pipeline_reduce_scatter",
        "reduce_scatter_combine_threshold_bytes",
    ];
    assert_eq!(promised, pinned);
}

#[test]
fn a_deprecated_flag_gets_at_least_six_months() {
    for (since, end) in [((2027, 1, 31), "2027-08-01"), ((2027, 6, 1), "2028-01-01"), ((2027, 12, 9), "2028-07-01")] {
        assert!(Status::Deprecated(since).notice().unwrap().ends_with(end), "{since:?}");
    }
    assert_eq!(Status::Stable.notice(), None);
}

#[test]
fn xlas_other_flags_change_nothing_and_unknown_ones_get_a_hint() {
    assert_eq!(flags("--xla_force_host_platform_device_count=8 --xla_cpu_ftz").unwrap(), Flags::default());
    assert!(fault("--xla_gpu_autotune_levle=1").ends_with("did you mean xla_gpu_autotune_level?"));
    assert!(fault("--xla_cpu_enable_fastmath").ends_with("did you mean xla_cpu_enable_fast_math?"));
    assert!(fault("--noxla_gpu_cublas_fallback").ends_with("write --xla_gpu_cublas_fallback=false"));
    assert!(fault("--wibble").ends_with("lists them"));
}

#[test]
fn a_file_of_flags_in_another_encoding_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, "--xla_dump_to=café").unwrap();
    flags(path).unwrap();
    std::fs::write(path, b"--xla_dump_to=caf\xe9").unwrap();
    assert!(fault(path).contains("is not UTF-8"));
}
