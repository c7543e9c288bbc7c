"""Rules that compile models with xla-aot, and test them against golden files.

In WORKSPACE:

    local_repository(name = "xla_aot", path = "PREFIX/share/xla-aot")
    load("@xla_aot//:compiler.bzl", "xla_aot_compiler")
    xla_aot_compiler(name = "xla_aot_compiler")  # xla-aot from PATH, or from --repo_env=XLA_AOT=/absolute/path

To pin a version, make @xla_aot_compiler an http_archive that exports the file xla-aot, or set a rule's `compiler`.

In BUILD:

    load("@xla_aot//:defs.bzl", "xla_aot_artifact", "xla_aot_library", "xla_aot_test")

The triple is that of the target platform, unless the flags name one. For Windows it is MSVC's.
An action has no environment, so for CUDA name the toolkit: flags = ["--xla_cuda_data_dir=/usr/local/cuda"].
xla_aot_test reports each case in test.xml. Before you bless a new golden file, create it empty so that it is in `data`.
"""

load("@rules_cc//cc:defs.bzl", "cc_library")
load(":triple.bzl", "TripleInfo")

def _compiler(configuration):
    return attr.label(
        doc = "The xla-aot to use.",
        default = "@xla_aot_compiler//:xla-aot",
        allow_single_file = True,
        executable = True,
        cfg = configuration,
    )

_COMPILE_ATTRIBUTES = {
    "module": attr.label(doc = "The module to compile.", allow_single_file = True),
    "modules": attr.label_list(doc = "In place of `module`: the entries of one model.", allow_files = True),
    "target": attr.string(doc = "As --target.", default = "cpu", values = ["cpu", "cuda"]),
    "model_name": attr.string(doc = "The prefix of the C symbols. By default, the target's name."),
    "bind": attr.label_list(doc = "Weights to make constants of.", allow_files = True),
    "cpu": attr.string(doc = "As --cpu. Without it, code is for this machine and stays out of shared caches."),
    "flags": attr.string_list(doc = "For `xla-aot compile`. They may name the files of `data` by $(location)."),
    "data": attr.label_list(doc = "Further files that the flags name.", allow_files = True),
    "compiler": _compiler("exec"),
    "_triple": attr.label(default = Label("//:triple")),
}

def _compile(ctx, folder, outputs):
    if bool(ctx.attr.module) == bool(ctx.attr.modules):
        fail("give either `module` or `modules`")
    modules = ctx.files.module + ctx.files.modules
    args = ctx.actions.args()
    args.add_all("compile", modules)
    args.add("--name", ctx.attr.model_name or ctx.label.name)
    args.add("--target", ctx.attr.target)
    args.add("-o", folder)
    has_object = ctx.attr.target == "cpu" or hasattr(ctx.attr, "outs")
    if has_object and not [flag for flag in ctx.attr.flags if flag.split("=")[0] in ["--triple", "--target_triple"]]:
        triple = ctx.attr._triple[TripleInfo].triple
        if not triple:
            fail("xla-aot has no triple for the target platform's system and processor; name one in `flags`")
        args.add("--triple", triple)
    if ctx.attr.cpu:
        args.add("--cpu", ctx.attr.cpu)
    args.add_all(ctx.files.bind, before_each = "--bind")
    args.add_all([ctx.expand_location(flag, ctx.attr.data) for flag in ctx.attr.flags])
    args.use_param_file("@%s")
    is_native = ctx.attr.target == "cpu" and ctx.attr.cpu in ["", "native"]
    ctx.actions.run(
        executable = ctx.executable.compiler,
        arguments = [args],
        inputs = modules + ctx.files.bind + ctx.files.data,
        outputs = outputs,
        execution_requirements = {"no-cache": "", "no-remote": ""} if is_native else {},
        mnemonic = "XlaAotCompile",
        progress_message = "Compiling the model %s" % ctx.label,
    )
    return [DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(outputs))]

def _object(ctx):
    return _compile(ctx, ctx.outputs.outs[0].dirname, ctx.outputs.outs)

_xla_aot_object = rule(implementation = _object, attrs = dict(_COMPILE_ATTRIBUTES, outs = attr.output_list()))

def xla_aot_library(name, module = None, model_name = None, bind = [], cpu = None, flags = [], data = [], compiler = None, loader = False, modules = [], target = "cpu", **kwargs):
    """A cc_library that holds a model. Its header is MODEL_NAME.h.

    Args:
      name: The library's name.
      module: The module to compile.
      model_name: The prefix of the C symbols. By default, `name`.
      bind: Weights to make constants of.
      cpu: As --cpu. Without it, code is for this machine and stays out of shared caches.
      flags: For `xla-aot compile`. They may name the files of `data` by $(location).
      data: Further files that the flags name.
      compiler: The xla-aot to use.
      loader: Whether to add the header xla_aot_weights.h, as --emit=loader does.
      modules: In place of `module`: the entries of one model.
      target: cpu or cuda. A library for CUDA needs no toolkit to link.
      **kwargs: For cc_library, such as `visibility`, or `deps` that define custom calls.
    """
    model_name = model_name or name
    folder = name + ".aot"
    object, header = ["%s/%s.%s" % (folder, model_name, extension) for extension in ["o", "h"]]
    headers = [header] + ([folder + "/xla_aot_weights.h"] if loader else [])
    _xla_aot_object(
        name = name + "_compile",
        module = module,
        modules = modules,
        target = target,
        model_name = model_name,
        bind = bind,
        cpu = cpu,
        flags = flags + ["--emit=obj,loader" if loader else "--emit=obj"],
        data = data,
        compiler = compiler,
        outs = [object, folder + "/manifest.json"] + headers,
        visibility = ["//visibility:private"],
        **{key: kwargs[key] for key in ["tags", "target_compatible_with", "testonly"] if key in kwargs}
    )
    linkopts = kwargs.pop("linkopts", []) + select({
        "@platforms//os:linux": ["-lm" if target == "cpu" else "-ldl", "-lpthread"],
        "@platforms//os:windows": [],
        "//conditions:default": ["-lm"],
    })
    cc_library(name = name, srcs = [object], hdrs = headers, includes = [folder], linkopts = linkopts, **kwargs)

def _artifact(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name + ".aot")
    return _compile(ctx, folder.path, [folder])

xla_aot_artifact = rule(
    doc = "The folder NAME.aot, to load at run time.",
    implementation = _artifact,
    attrs = _COMPILE_ATTRIBUTES,
)

def _quote(word):
    return "'%s'" % word.replace("'", "'\\''")

def _test(ctx):
    compiler = ctx.executable.compiler
    words = ["./" + compiler.short_path, "test"] + [suite.short_path for suite in ctx.files.suites]
    command = " ".join([_quote(word) for word in words])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    text = '#!/bin/sh\nexec %s ${XML_OUTPUT_FILE:+--junit "$XML_OUTPUT_FILE"} "$@"\n' % command
    ctx.actions.write(script, text, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles([compiler] + ctx.files.suites + ctx.files.data))]

xla_aot_test = rule(
    doc = "Runs `xla-aot test`. `bazel run NAME -- --bless` rewrites the golden files.",
    implementation = _test,
    test = True,
    attrs = {
        "suites": attr.label_list(doc = "The *.test.toml files.", mandatory = True, allow_files = [".test.toml"]),
        "data": attr.label_list(doc = "Their modules, arrays and golden files.", allow_files = True),
        "compiler": _compiler("target"),
    },
)
