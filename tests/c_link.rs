//! Compiled models in C and C++ programs, linked by the system's linker. The programs in `c/` check the numbers.
#![cfg(feature = "compiler")]

mod common;

use common::platform::Platform;
use common::{Outcome, Sandbox, lacks, testdata};
use std::fs;

const AXPY: &str = "HloModule axpy, input_output_alias={ {}: (1, {}, may-alias) }
ENTRY main {
  x = f32[200003] parameter(0)
  y = f32[200003] parameter(1)
  two = f32[] constant(2)
  twos = f32[200003] broadcast(two), dimensions={}
  doubled = f32[200003] multiply(x, twos)
  ROOT sum = f32[200003] add(doubled, y)
}";

const GRAM: &str = "HloModule gram
ENTRY main {
  a = f32[70,301] parameter(0)
  ROOT product = f32[70,70] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}";

const FEED: &str = "HloModule feed
ENTRY main {
  x = s32[1,3] parameter(0)
  start = token[] after-all()
  fed = (s32[1,3], token[]) infeed(start)
  data = s32[1,3] get-tuple-element(fed), index=0
  after = token[] get-tuple-element(fed), index=1
  sum = s32[1,3] add(x, data)
  ROOT sent = token[] outfeed(sum, after), outfeed_shape=s32[1,3]
}";

const NOISE: &str = "HloModule noise
ENTRY main {
  low = f32[] constant(0)
  high = f32[] constant(1)
  ROOT drawn = f32[] rng(low, high), distribution=rng_uniform
}";

const CUSTOM: &str = r#"HloModule custom
ENTRY main {
  a = s32[2] parameter(0)
  b = s32[2] parameter(1)
  pair = (s32[2], s32[2]) custom-call(a, b), custom_call_target="butterfly"
  quotient = s32[2] custom-call(pair), custom_call_target="divide", api_version=API_VERSION_STATUS_RETURNING
  ROOT sum = s32[2] custom-call(quotient), custom_call_target="add_letters", backend_config="AB",
    api_version=API_VERSION_STATUS_RETURNING_UNIFIED
}"#;

const ODD: &str = r#"HloModule odd
ENTRY main {
  a = f64[2] parameter(0), metadata={op_name="p['w']"}
  b = f64[2] parameter(1), metadata={op_name="p.w"}
  c = f64[2] parameter(2), metadata={op_name="*/ /* ??/\n#error é \\"}
  difference = f64[2] subtract(a, b)
  ROOT sum = f64[2] add(difference, c)
}"#;

const WARNINGS: [&str; 6] = ["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings"];

fn source(name: &str) -> String {
    format!("{}/tests/c/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A folder with `NAME/NAME.o` and `NAME/NAME.h` for each model.
struct Project {
    sandbox: Sandbox,
    names: Vec<&'static str>,
}

impl Project {
    fn new(models: &[(&'static str, &str)], options: &[&str]) -> Self {
        let sandbox = Sandbox::with(&[]);
        for (name, text) in models {
            let file = format!("{name}.hlo");
            fs::write(sandbox.path(&file), text).unwrap();
            let outcome = sandbox.xla_aot(&[&["compile", &file, "-o", name], options].concat());
            if text.contains("custom-call") {
                outcome.fails(0, "note: these custom calls are undefined symbols");
            } else {
                outcome.succeeds();
            }
        }
        Self { sandbox, names: models.iter().map(|model| model.0).collect() }
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        Outcome::of(self.sandbox.command(program).args(arguments)).succeeds()
    }

    /// Builds `./program` from every model and `arguments`.
    fn link(&self, compiler: &str, arguments: &[&str]) {
        let mut command = self.sandbox.command(compiler);
        command.args(WARNINGS).args(arguments).args(["-o", "program"]);
        for name in &self.names {
            command.args([format!("-I{name}"), format!("{name}/{name}.o")]);
        }
        Outcome::of(command.args(["-lm", "-lpthread"])).succeeds();
    }

    fn passes(&self, compiler: &str, arguments: &[&str]) {
        self.link(compiler, arguments);
        assert_eq!(self.run("./program", &[]), "passed\n");
    }
}

#[test]
fn two_models_run_in_a_c_program() {
    Project::new(&[("axpy", AXPY), ("gram", GRAM)], &[]).passes("cc", &["-std=c99", &source("calls.c")]);
}

#[test]
fn short_steps_run_on_one_thread_while_that_is_quicker() {
    Project::new(&[], &[]).passes("cc", &["-std=c11", &source("pace.c")]);
}

#[test]
fn the_default_threads_keep_within_a_cpu_quota() {
    let project = Project::new(&[("axpy", AXPY)], &[]);
    project.link("cc", &[&source("quota.c"), "-Wl,--wrap=syscall,--wrap=sched_getaffinity"]);
    let threads = |cgroups: &str, files: &[(&str, &str)]| -> usize {
        let root = project.sandbox.path("root");
        let files = files.iter().map(|(name, text)| (root.join("sys/fs/cgroup").join(name), *text));
        for (path, text) in files.chain([(root.join("proc/self/cgroup"), cgroups)]) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let printed = project.run("./program", &[]);
        fs::remove_dir_all(root).unwrap();
        printed.trim().parse().unwrap()
    };
    for (limit, expected) in [("max 100000", 64), ("450000 100000", 4), ("5000 100000", 1), ("9000000 1000", 64)] {
        assert_eq!(threads("0::/\n", &[("cpu.max", &format!("{limit}\n"))]), expected, "{limit}");
    }
    let nested = [("pod/cpu.max", "300000 50000\n"), ("pod/a:b/cpu.max", "max 100000\n"), ("cpu.max", "8 1\n")];
    assert_eq!(threads("0::/pod/a:b\n", &nested), 6);
    assert_eq!(threads("0::/other\n", &nested), 8);

    let list = "5:cpuset:/set\n4:cpuacct,cpu:/docker/job\n1:name=systemd:/set\n0::/\n";
    let v1 = |folder: &str, quota| {
        let [quota_file, period_file] = ["quota", "period"].map(|name| format!("cpu/{folder}cpu.cfs_{name}_us"));
        threads(list, &[(&quota_file, quota), (&period_file, "100000\n")])
    };
    assert_eq!([v1("docker/job/", "300000\n"), v1("", "200000\n"), v1("", "-1\n"), v1("set/", "1\n")], [3, 2, 64, 64]);

    let long = format!("0::/{}\n", "deep/".repeat(2000));
    for (cgroups, limit) in [("", "1 1"), ("0:", "1 1"), ("0::/", ""), ("0::/", "5"), ("0::/", "5 0"), (&long, "max")] {
        assert_eq!(threads(cgroups, &[("cpu.max", limit)]), 64, "{cgroups:?} and {limit:?}");
    }
}

#[test]
fn aarch64_objects_run_in_an_emulator() {
    if lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        return;
    }
    let run = |models: &[_], sources: &[&str]| {
        let project = Project::new(models, &["--triple=aarch64-linux-gnu", "--cpu=neoverse-n1"]);
        project.link("aarch64-linux-gnu-gcc", &[&["-static"], sources].concat());
        assert_eq!(project.run("qemu-aarch64", &["./program", "--no-fork"]), "passed\n");
    };
    run(&[("axpy", AXPY), ("gram", GRAM)], &[&source("calls.c")]);
    run(&[("feed", FEED), ("noise", NOISE)], &[&source("hooks.c")]);
    run(&[("custom", CUSTOM)], &[&source("custom_calls.c"), &source("custom_functions.c")]);
}

#[test]
fn each_platforms_own_tools_link_programs_that_pass_in_its_emulator() {
    for platform in Platform::all() {
        let run = |models: &[_], sources: &[&str]| {
            let Project { sandbox, names } = Project::new(models, &["--triple", &platform.triple]);
            let objects = names.iter().flat_map(|name| [format!("-I{name}"), format!("{name}/{name}.o")]);
            let inputs = Vec::from_iter(sources.iter().map(|name| source(name)).chain(objects));
            assert_eq!(platform.link_and_run(&sandbox, &inputs, "--no-fork"), "passed\n", "{}", platform.triple);
        };
        run(&[("feed", FEED), ("noise", NOISE)], &["hooks.c"]);
        run(&[("custom", CUSTOM)], &["custom_calls.c", "custom_functions.c"]);
        if platform.has_threads() {
            run(&[("axpy", AXPY), ("gram", GRAM)], &["workers.c"]);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_object_runs_only_on_a_cpu_that_has_its_instructions() {
    if lacks(&["qemu-x86_64"]) {
        return;
    }
    for (cpu, verdict) in
        [("x86-64-v2", "passed\n"), ("x86-64-v3", "unsuitable CPU\n"), ("x86-64-v4", "unsuitable CPU\n")]
    {
        let project = Project::new(&[("axpy", AXPY), ("gram", GRAM)], &["--cpu", cpu]);
        project.link("cc", &[&source("calls.c")]);
        assert_eq!(project.run("qemu-x86_64", &["-cpu", "Nehalem", "./program", "--no-fork"]), verdict, "{cpu}");
    }
}

#[test]
fn a_header_is_cxx_whatever_the_parameters_are_called() {
    Project::new(&[("odd", ODD)], &[]).passes("c++", &["-std=c++11", &source("names.cc")]);
}

#[test]
fn a_library_can_be_unloaded_while_workers_wait() {
    let project = Project::new(&[("axpy", AXPY)], &[]);
    for library in ["first.so", "second.so"] {
        project.run("cc", &["-shared", "-Wl,-z,defs,-z,text", "axpy/axpy.o", "-lm", "-lpthread", "-o", library]);
    }
    project.run("cc", &["-Iaxpy", &source("unload.c"), "-ldl", "-o", "program"]);
    assert_eq!(project.run("./program", &[]), "passed\n");
}

#[test]
fn hooks_reach_the_host() {
    Project::new(&[("feed", FEED), ("noise", NOISE)], &[]).passes("cc", &["-std=c99", &source("hooks.c")]);
}

#[test]
fn custom_calls_link_to_the_programs_functions() {
    let project = Project::new(&[("custom", CUSTOM)], &[]);
    project.passes("cc", &["-std=c99", &source("custom_calls.c"), &source("custom_functions.c")]);
}

#[test]
fn run_finds_custom_calls_in_the_named_libraries_alone() {
    let abort = r#"HloModule abort
        ENTRY main { ROOT call = s32[] custom-call(), custom_call_target="abort" }"#;
    let project = Project::new(&[("custom", CUSTOM), ("abort", abort)], &[]);
    project
        .run("cc", &["-shared", "-fPIC", &source("custom_functions.c"), "-Wl,--no-as-needed", "-lc", "-o", "user.so"]);
    let run = |arguments: &[&str]| project.sandbox.xla_aot(&[&["run"], arguments].concat());
    let (library, a, b) = ("--custom-call-library=user.so", "--input=s32[2] {3, 5}", "--input=s32[2] {1, 4}");
    assert_eq!(run(&["custom", library, a, b]).succeeds(), "s32[2] {67, 75}\n");
    run(&["custom", library, a, a]).fails(2, "the custom call divide failed: division by zero\n");
    run(&["custom", a, b]).fails(2, "--custom-call-library");
    run(&["abort", library]).fails(2, "the custom call abort is not defined");
    let libc = project.run("cc", &["-print-file-name=libc.so.6"]);
    run(&["abort", "--custom-call-library", libc.trim()]).fails(2, "it is the C library");
}

#[test]
fn one_core_compiles_to_the_same_bytes_as_all() {
    let sandbox = Sandbox::with(&[]);
    let module = testdata("hlo/encoder.hlo");
    sandbox.xla_aot(&["compile", &module, "-o", "all"]).succeeds();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = allowed.trim().split([',', '-']).next().unwrap();
    let arguments = ["-c", core, env!("CARGO_BIN_EXE_xla-aot"), "compile", &module, "-o", "one"];
    Outcome::of(sandbox.command("taskset").args(arguments)).succeeds();
    for file in ["encoder.o", "encoder.h", "manifest.json"] {
        let [all, one] = ["all", "one"].map(|folder| fs::read(sandbox.path(folder).join(file)).unwrap());
        assert!(all == one, "{file} differs");
    }
}

#[test]
fn a_real_model_needs_only_libc_and_libm_on_every_processor() {
    let project = Project { sandbox: Sandbox::with(&[]), names: Vec::new() };
    let cpus: &[&str] = if cfg!(target_arch = "x86_64") { &["x86-64", "sandybridge", "znver4"] } else { &["generic"] };
    for cpu in cpus {
        project.sandbox.xla_aot(&["compile", &testdata("hlo/encoder.hlo"), "-o", cpu, "--cpu", cpu]).succeeds();
        let object = format!("{cpu}/encoder.o");
        project.run("cc", &["-shared", "-nostdlib", "-Wl,-z,defs,-z,text", &object, "-lm", "-lpthread", "-lc"]);
    }
}
