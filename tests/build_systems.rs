//! examples/embed, built by Make, CMake and Bazel with the rules in rules/.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, lacks};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

/// JAX's results, as main.c prints them.
const PRINTED: &str = "0.201 0.267 0.532\n0.138 0.009 0.852\n";

/// A copy of the example, with a compiler that can be changed and that notes each compilation.
struct Example {
    sandbox: Sandbox,
}

impl Example {
    fn new() -> Self {
        let sandbox = Sandbox::with(&[("compiled", "")]);
        sandbox.copy_from_repository(&["rules", "examples/embed"]);
        fs::create_dir(sandbox.path("bin")).unwrap();
        for file in ["cuda_classify.c", "cuda.h", "check.h"] {
            let source = format!("{}/tests/c/{file}", env!("CARGO_MANIFEST_DIR"));
            fs::copy(source, sandbox.path("examples/embed").join(file)).unwrap();
        }
        sandbox.install_mock_driver();
        let example = Self { sandbox };
        example.install_compiler(1);
        example
    }

    /// As unpacking an archive would, it leaves a date that is before any build.
    fn install_compiler(&self, version: u64) {
        let (path, log) = (self.sandbox.path("bin/xla-aot"), self.sandbox.path("compiled"));
        let note = format!("[ \"$1\" = test ] || echo {version} >>{}", log.display());
        fs::write(&path, format!("#!/bin/sh\n{note}\nexec {BINARY} \"$@\"\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        fs::File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(version)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let path = format!("{}:{}", self.sandbox.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = self.sandbox.command("sh");
        command.args(["-c", line]).current_dir(self.sandbox.path("examples/embed")).env("PATH", path);
        // The rules must not let these through.
        command.env("PJRT_DEVICE", "CUDA").env("XLA_FLAGS", "--xla_no_such_flag");
        command
    }

    #[track_caller]
    fn output(&self, line: &str, status: impl Fn(i32) -> bool) -> String {
        let Outcome { status: actual, stdout, stderr } = Outcome::of(&mut self.command(line));
        assert!(actual.is_some_and(status), "{line}: {actual:?}\n{stdout}{stderr}");
        stdout + &stderr
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.output(line, |status| status == 0)
    }

    /// `gpu` is built of `cuda_classify.c` and the model gpu_mlp, and must print what `cpu` does.
    #[track_caller]
    fn check_cuda(&self, gpu: &str, cpu: &str) {
        let run = self.sandbox.on_mock_driver(&mut self.command(gpu), "build/gpu_mlp.aot");
        assert_eq!(run.outcome.succeeds(), self.run(cpu));
        assert!(run.trace.contains("launch"));
    }

    fn edit(&self, file: &str, from: &str, to: &str) {
        self.sandbox.edit(&format!("examples/embed/{file}"), from, to);
    }

    /// Builds, and gives the number of compilations that it took.
    #[track_caller]
    fn compilations(&self, build: &str) -> usize {
        fs::write(self.sandbox.path("compiled"), "").unwrap();
        self.run(build);
        fs::read_to_string(self.sandbox.path("compiled")).unwrap().lines().count()
    }

    /// `flag` is the edit of the build file that adds one.
    fn check(&self, build: &str, program: &str, test: &str, flag: [&str; 3]) {
        assert_eq!(self.compilations(build), 1);
        assert_eq!(self.run(program), PRINTED);
        self.run(test);
        assert_eq!(self.compilations(build), 0, "nothing changed");
        self.edit("main.c", "two rows", "a batch");
        assert_eq!(self.compilations(build), 0, "only the program changed");

        let [file, from, to] = flag;
        self.edit(file, from, to);
        assert_eq!(self.compilations(build), 1, "the flags changed");
        self.install_compiler(2);
        assert_eq!(self.compilations(build), 1, "the compiler changed");
        // A comment on the archive leaves its arrays as they are.
        self.run(
            r#"python3 -c "import zipfile; z = zipfile.ZipFile('weights.npz', 'a'); z.comment = b'2'; z.close()""#,
        );
        self.sandbox.touch("examples/embed/weights.npz");
        assert_eq!(self.compilations(build), 1, "the weights changed");
        assert_eq!(self.run(program), PRINTED);

        self.edit("mlp.hlo", " tanh(", " sine(");
        assert_eq!(self.compilations(build), 1, "the module changed");
        assert_ne!(self.run(program), PRINTED);
        assert_eq!(self.compilations(build), 0, "nothing changed");
        let report = self.output(test, |status| status != 0);
        let has_line = |sign, text| report.lines().any(|line| line.starts_with(sign) && line.contains(text));
        assert!(has_line('-', " tanh(") && has_line('+', " sine(") && report.contains("elements differ"), "{report}");
    }
}

#[test]
fn make_builds_the_example() {
    let example = Example::new();
    let flag = ["Makefile", "weights.npz", "weights.npz '--emit=obj,static-lib'"];
    example.check("make", "build/classify", "make test", flag);
    example.run("make -q");
    assert_eq!(example.compilations("rm build/mlp.aot/mlp.o && make -j4"), 1);
    example
        .run("cp mlp.hlo b.hlo && make 'mlp_MODULE=mlp.hlo b.hlo' build/mlp.aot/mlp.h && grep mlp_b_run build/*/mlp.h");
    example.run("make mlp_TARGET=cuda mlp_FLAGS= build/mlp.aot/manifest.json && test -f build/mlp.aot/mlp.sm_80.cubin");
    example.run("test ! -f build/mlp.aot/mlp.o");

    let model = "mlp gpu_mlp\ngpu_mlp_MODULE = mlp.hlo\ngpu_mlp_TARGET = cuda\ngpu_mlp_IS_LINKED = yes
gpu_mlp_FLAGS = --bind weights.npz\n";
    example.edit("Makefile", "= mlp\n", &format!("= {model}"));
    let rule = "build/gpu: cuda_classify.c $(gpu_mlp_HEADER) $(gpu_mlp_OBJECT)
\t$(CC) $(XLA_AOT_CPPFLAGS) $< $(gpu_mlp_OBJECT) $(XLA_AOT_LDLIBS) -o $@\n.PHONY:";
    example.edit("Makefile", ".PHONY:", rule);
    assert!(example.run("make build/classify build/gpu").contains("-ldl -lpthread -o build/gpu"));
    example.check_cuda("build/gpu", "build/classify");
    assert_eq!(example.compilations("make build/gpu"), 0);
}

#[test]
fn cmake_builds_the_example() {
    for (generator, tool) in [("Ninja", "ninja"), ("Unix Makefiles", "make")] {
        if lacks(&["cmake", tool]) {
            continue;
        }
        let example = Example::new();
        example.run(&format!("cmake -B build -G '{generator}'"));
        let flag = ["CMakeLists.txt", "weights.npz", "weights.npz FLAGS --matmul-precision highest"];
        example.check("cmake --build build", "build/classify", "ctest --test-dir build --output-on-failure", flag);
        example.edit(
            "CMakeLists.txt",
            "enable_testing",
            "xla_aot_add_artifact(gpu MODULE mlp.hlo b.hlo TARGET cuda)
            xla_aot_add_library(gpu_mlp MODULE mlp.hlo TARGET cuda BIND weights.npz)
            add_executable(gpu_classify cuda_classify.c)
            target_link_libraries(gpu_classify PRIVATE gpu_mlp)
            enable_testing",
        );
        example.run("cp mlp.hlo b.hlo && cmake --build build && test -f build/gpu.aot/gpu.sm_80.cubin");
        example.run("grep '\"name\": \"b\"' build/gpu.aot/manifest.json");
        example.check_cuda("build/gpu_classify", "build/classify");
        // The artifact has files that the rule does not declare.
        assert_eq!(example.compilations("cmake --build build"), 0);
    }
}

#[test]
fn cmake_takes_the_triple_and_the_runner_from_the_toolchain() {
    if lacks(&["cmake", "arm-linux-gnueabihf-gcc", "qemu-arm"]) {
        return;
    }
    let example = Example::new();
    example.run(
        "cmake -B build -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_C_COMPILER=arm-linux-gnueabihf-gcc \
        '-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-arm;-L;/usr/arm-linux-gnueabihf' && cmake --build build",
    );
    assert_eq!(example.run("qemu-arm -L /usr/arm-linux-gnueabihf build/classify"), PRINTED);
    example.run("ctest --test-dir build --output-on-failure");
    example.edit("mlp.hlo", " tanh(", " sine(");
    let report = example.output("ctest --test-dir build --output-on-failure", |status| status != 0);
    assert!(report.contains("--triple=arm-linux-gnueabihf") && report.contains("elements differ"), "{report}");
}

/// Stops the server that the first command starts.
struct BazelServer<'a>(&'a Example);

impl Drop for BazelServer<'_> {
    fn drop(&mut self) {
        self.0.command("bazel shutdown").output().ok();
    }
}

#[test]
fn bazel_builds_the_example() {
    if lacks(&["bazel"]) {
        return;
    }
    let example = Example::new();
    let root = example.sandbox.path("").display().to_string();
    // Nothing may be downloaded: rules_java is Debian's, and rules_cc and the coverage tools are stand-ins.
    let forwards = ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite"]
        .map(|rule| format!("def {rule}(**arguments):\n    native.{rule}(**arguments)\n"));
    example.run("mkdir -p ../../rules_cc/cc ../../coverage");
    let settings = format!(
        "startup --output_user_root={root}bazel --max_idle_secs=120
        build --override_repository=rules_cc={root}rules_cc
        build --override_repository=rules_java=/usr/share/bazel/rules/java
        build --override_repository=remote_coverage_tools={root}coverage --experimental_repository_disable_download
        build --sandbox_writable_path={root}compiled"
    );
    for (file, text) in [
        ("rules_cc/WORKSPACE", ""),
        ("rules_cc/cc/BUILD", ""),
        ("rules_cc/cc/defs.bzl", &forwards.concat()),
        ("coverage/WORKSPACE", ""),
        ("coverage/BUILD", r#"filegroup(name = "coverage_report_generator", visibility = ["//visibility:public"])"#),
        ("examples/embed/.bazelrc", &settings),
    ] {
        fs::write(example.sandbox.path(file), text).unwrap();
    }
    let _server = BazelServer(&example);
    let flag = ["BUILD.bazel", "    module =", "    flags = [\"--matmul-precision=highest\"],\n    module ="];
    let test = "bazel test :golden --test_output=errors";
    example.check("bazel build :classify", "bazel-bin/classify", test, flag);
    assert!(example.run("cat bazel-testlogs/golden/test.xml").contains(r#"<testcase name="fused""#));
    // The model has changed, so JAX's results no longer apply, and blessing must leave them until they are unmarked.
    example.run("cp golden/results.npy jax.npy && ! bazel run :golden -- --bless && cmp golden/results.npy jax.npy");
    example.edit("mlp.test.toml", "reference = true", "");
    example.run(&format!("bazel run :golden -- --bless && grep ' sine(' golden/fused.hlo && {test}"));

    example.edit("BUILD.bazel", "    bind =", "    loader = True,\n    bind =");
    example.edit("main.c", "#include \"mlp.h\"", "#include \"mlp.h\"\n#include \"xla_aot_weights.h\"");
    example.run("bazel build :classify");

    // An action has no environment in which to find libdevice, which a sine needs.
    example.edit("mlp.hlo", " sine(", " negate(");
    let artifact = r#""xla_aot_test", "xla_aot_artifact")
xla_aot_artifact(name = "gpu", modules = ["mlp.hlo", "b.hlo"], target = "cuda", flags = ["--emit=ptx"])
xla_aot_library(name = "gpu_mlp", module = "mlp.hlo", bind = ["weights.npz"], target = "cuda", flags = ["--emit=ptx"])
cc_binary(name = "gpu_classify", srcs = ["cuda_classify.c", "cuda.h", "check.h"], deps = [":gpu_mlp"])"#;
    example.edit("BUILD.bazel", r#""xla_aot_test")"#, artifact);
    example.run("cp mlp.hlo b.hlo && bazel build :gpu && test -f bazel-bin/gpu.aot/gpu.sm_80.ptx");
    example.run("grep '\"name\": \"b\"' bazel-bin/gpu.aot/manifest.json");
    example.run("bazel build :classify :gpu_classify");
    example.check_cuda("bazel-bin/gpu_classify", "bazel-bin/classify");

    let platforms = r#"xla_aot_artifact(name = "shipped", module = "mlp.hlo")
platform(name = "phone", constraint_values = ["@platforms//os:android", "@platforms//cpu:aarch64"])
platform(name = "mac", constraint_values = ["@platforms//os:osx", "@platforms//cpu:x86_64"])
platform(name = "mainframe", constraint_values = ["@platforms//os:linux", "@platforms//cpu:s390x"])
xla_aot_artifact(name = "gpu""#;
    example.edit("BUILD.bazel", r#"xla_aot_artifact(name = "gpu""#, platforms);
    for (platform, triple) in [("phone", "aarch64-unknown-linux-android"), ("mac", "x86_64-apple-darwin")] {
        example
            .run(&format!("bazel build :shipped --platforms=//:{platform} && grep {triple} bazel-bin/shipped.aot/*.h"));
    }
    assert!(
        example.output("bazel build :shipped --platforms=//:mainframe", |status| status != 0).contains("no triple")
    );
}
