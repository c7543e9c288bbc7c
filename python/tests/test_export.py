"""From a JAX function to a callable. Expected values are NumPy's or JAX's."""

import dataclasses
import functools
import json
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import xla_aot


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def built(function, *args, **options):
    """The callable, once the export's golden suite has passed."""
    folder = xla_aot.export(function, *args, path="model", **options)
    xla_aot.test(folder)
    return xla_aot.compile(folder)


def names(model, kind):
    return [array["name"] for array in json.loads(Path(model, "manifest.json").read_text())[kind]]


def test_arguments_and_results_keep_their_structure_and_names():
    def f(batch, unused, *rest, scale):
        return {"b": [batch["x"] * scale, None], "a": (rest[0] + batch["y"][0], "label")}

    model = built(f, {"y": [normal(2)], "x": normal(3)}, normal(1), normal(2), kwargs={"scale": 2.0})
    assert names(model, "parameters") == ["batch['x']", "batch['y'][0]", "unused", "rest0", "scale"]
    assert names(model, "results") == ["result['a'][0]", "result['b'][0]"]
    x, y = np.float32([1, 2, 3]), np.float32([4, 5])
    for loaded in (model, xla_aot.load(model), xla_aot.load("model/model.aot")):
        result = loaded({"x": x, "y": [y]}, np.zeros(1), y, scale=3)
        assert jax.tree.map(lambda it: np.asarray(it).tolist(), result) == {
            "a": ([8, 10], "label"),
            "b": [[3, 6, 9], None],
        }


def test_weights_and_hoisted_constants_are_saved_by_name_and_built_in():
    table, nested = {"rows": normal(40, 30)}, jnp.asarray(normal(30, 20))
    project = jax.jit(lambda x: x @ nested)

    def f(params, ids):
        return project(jnp.take(table["rows"], ids, axis=0)) @ params["w"].T

    params = {"w": normal(20, 3).T}
    model = built(f, params, np.int32([1, 2]), weights="params")
    saved = load_file("model/weights.safetensors")
    assert_array_equal(saved.pop("params['w']"), params["w"])
    assert_array_equal(saved.pop("table.rows"), table["rows"])
    assert_array_equal(*saved.values(), nested)
    assert Path("model/model.mlirbc").stat().st_size < nested.nbytes + table["rows"].nbytes
    assert_allclose(model([7, 0]), table["rows"][[7, 0]] @ nested @ params["w"].T, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, np.complex64, bool]
)
def test_every_kind_of_type_is_a_weight_an_input_and_a_result(dtype):
    w, x = np.array([1, 0, 3]).astype(dtype), np.array([2, 1, 0]).astype(dtype)
    result = built(lambda w, x: jnp.concatenate([w, x]), w, x, weights=0)(x)
    assert result.dtype == dtype and result.tobytes() == w.tobytes() + x.tobytes()


def test_variable_sizes_are_found_from_the_arguments():
    def f(x, y):
        return jnp.concatenate([x.sum(0), y])

    model = built(f, normal(2, 3), normal(6), shapes={"x": "b, n", "y": "2*n"}, dims={"b": (1, 9), "n": (2, 40)})
    for b, n in [(1, 2), (9, 40), (4, 7)]:
        assert_allclose(model(normal(b, n), normal(2 * n)), f(normal(b, n), normal(2 * n)), rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="the dimension b is 10"):
        model(normal(10, 2), normal(4))
    with pytest.raises(ValueError, match="as n is 2"):
        model(normal(1, 2), normal(5))
    with pytest.raises(ValueError, match=r"x has the shape \(4, 2\), but the model takes \(3, 2\)"):
        xla_aot.compile("model", dims={"b": 3, "n": 2})(normal(4, 2), normal(4))


def test_a_callback_may_have_variable_sizes_and_a_failed_check_names_its_line():
    def f(x):
        jax.debug.print("{}", x, ordered=True)
        return jax.lax.cond(x.min() < 0, lambda: jax.pure_callback(np.abs, x, x), lambda: x + 1)

    model = built(f, np.ones(2, np.float32), shapes="n", dims={"n": (1, 4)})
    assert_array_equal(model(np.float32([1, 2, 3])), [2, 3, 4])
    with pytest.raises(xla_aot.Error, match=r"test_export\.py:\d+"):
        model(np.float32([-1]))


def test_the_static_and_donated_arguments_of_jit_are_kept():
    @functools.partial(jax.jit, static_argnames="times", donate_argnames="state")
    def step(state, times):
        return jnp.tile(state, times)[: len(state)] * times

    state = np.float32([1, 2])
    model = built(step, jnp.asarray(state), 3)
    assert json.loads(Path(model, "manifest.json").read_text())["results"][0]["alias"] == 0
    assert_array_equal([model(state, 3), model(state), state], [[3, 6], [3, 6], [1, 2]])
    with pytest.raises(ValueError, match="times is 4, but the model was exported for 3"):
        model(state, 4)


def test_random_keys_and_weak_types_mean_what_they_do_in_jax():
    def f(key, half, scale):
        return jax.random.bits(key, (3,)), jax.random.split(key)[0], half * scale

    half = np.float16([1, 2])
    bits, key, scaled = built(f, jax.random.key(0), half, 2.0)(jax.random.key(5), half, 3.0)
    expected = f(jax.random.key(5), half, 3.0)
    assert_array_equal(bits, expected[0])
    assert_array_equal(key, jax.random.key_data(expected[1]))
    assert scaled.dtype == np.float16 and scaled.tolist() == [3, 6]


class Pair(NamedTuple):
    low: jax.Array
    high: jax.Array


@functools.partial(jax.tree_util.register_dataclass, data_fields=["position"], meta_fields=["label"])
@dataclasses.dataclass
class State:
    position: jax.Array
    label: str


def test_classes_come_back_as_themselves_and_need_no_framework_to_load(python):
    def f(state):
        return (
            State(state.position + 1, state.label),
            Pair(state.position, -state.position),
            State(state.position, "new"),
        )

    same, pair, other = built(f, State(normal(1), "a"))(State(np.float32([1]), "a"))
    assert (same, pair, other) == (State(2, "a"), Pair(1, -1), {"position": 1})
    assert type(pair) is Pair and other.position == 1
    program = """
        import sys, numpy as np, xla_aot
        state, (low, high), _ = xla_aot.load("model/model.aot")({"position": np.float32([1])})
        print(state.position, high, "jax" in sys.modules)"""
    assert python(program) == "[2.] [-1.] False\n"


class Settings:
    def __init__(self, **values):
        vars(self).update(values)


@pytest.mark.parametrize(
    ("exported", "same", "other"),
    [
        (2, np.int64(2), 3),
        (Settings(k=2), Settings(k=2), Settings(k=5)),
        (np.zeros(2000), np.zeros(2000), np.eye(1, 2000, 1000)[0]),
        (frozenset("abc"), frozenset("cba"), frozenset("ab")),
        (lambda x: x + 1, lambda x: x + 1, lambda x: x - 1),
        (jax.nn.relu, jax.nn.relu, jax.nn.gelu),
    ],
)
def test_a_call_must_have_the_static_values_of_the_export(exported, same, other):
    x = normal(1)
    xla_aot.export(lambda state, fixed: state.position, State(x, "a"), exported, static="fixed", path="model")
    model = xla_aot.compile("model")
    assert model(State(x, "a"), same) == x
    with pytest.raises(ValueError, match="fixed is"):
        model(State(x, "a"), other)
    with pytest.raises(ValueError, match=r"state has the static fields \('b',\)"):
        model(State(x, "b"), same)


def test_dictionaries_keep_their_order():
    def f(weights, parts, ordered):
        return {"z": jnp.concatenate(list(parts.values())) * weights["a", 1], "a": ordered}

    one, two = np.float32([1]), np.float32([2])
    model = built(f, {("a", 1): two}, {"price": one, "age": two}, OrderedDict(b=one, a=two), weights=0)
    result = model({"age": two, "price": one}, OrderedDict(b=one, a=two))
    assert list(result) == ["z", "a"] and result["z"].tolist() == [2, 4] and result["a"] == OrderedDict(b=1, a=2)
    with pytest.raises(ValueError, match="ordered has the static fields"):
        model({"age": two, "price": one}, OrderedDict(a=two, b=one))


def test_random_keys_may_have_a_variable_batch():
    keys = jax.random.split(jax.random.key(0), 4)
    model = built(jax.vmap(jax.random.bits), keys, shapes="b", dims={"b": (1, 8)})
    assert_array_equal(model(keys[1:]), jax.vmap(jax.random.bits)(keys[1:]))


def test_a_model_stays_the_one_that_was_compiled():
    models = [built(lambda x, factor=factor: x * factor, 1.0) for factor in (2, 5)]
    copies = [pickle.loads(pickle.dumps(model)) for model in models]
    assert [models[0](1.0), models[1](1.0), copies[1](1.0), xla_aot.load("model")(1.0)] == [2, 5, 5, 5]
    with pytest.raises(xla_aot.Error, match="has been compiled again"):
        copies[0](1.0)


def test_a_number_that_python_branches_on_is_pointed_out():
    with pytest.raises(TypeError, match=r"\['train'\] are traced as arrays"):
        xla_aot.export(lambda x, train: x if train else -x, normal(2), False, path="model")


def test_the_golden_suite_fails_for_other_weights_and_is_never_blessed():
    xla_aot.export(jnp.dot, normal(3, 3), normal(3), weights=0, path="model")
    xla_aot.export(jnp.dot, normal(3, 3) * 1.001, normal(3), weights=0, path="other")
    Path("other/weights.safetensors").replace("model/weights.safetensors")
    with pytest.raises(xla_aot.Error, match="the results differ") as failure:
        xla_aot.test("model", flags=["--bless"])
    assert failure.value.status == 1


def test_only_a_badly_conditioned_result_gets_a_wider_tolerance():
    def f(x):
        return {"plain": x * 2, "amplified": jnp.sin(x * 300), "stepped": jnp.ceil(x) * 1000}

    xla_aot.export(f, np.float32([1, 2]), path="model")
    lines = dict(line.split(" = ") for line in Path("model/model.test.toml").read_text().splitlines() if " = " in line)
    own = {key.split("'")[1]: float(value) for key, value in lines.items() if key.startswith("atol_of")}
    # A nudge takes the last over its step, which is no reason to accept another step.
    assert own.keys() == {"amplified", "stepped"} and own["amplified"] < 1e-3 and own["stepped"] <= 2


def test_an_export_replaces_its_own_files_and_no_others():
    xla_aot.export(jnp.add, normal(2), normal(2), weights=0, path="model")
    xla_aot.export(jnp.negative, normal(3), path="model")
    assert not Path("model/weights.safetensors").exists()
    for file, why in [("weights.safetensors", "was not written by export"), ("model.test.toml", "has been changed")]:
        Path("model", file).write_text("mine")
        before = {path: path.read_bytes() for path in Path("model").iterdir()}
        with pytest.raises(FileExistsError, match=why):
            xla_aot.export(jnp.add, normal(2), normal(2), weights=0, path="model")
        assert {path: path.read_bytes() for path in Path("model").iterdir()} == before
        Path("model", file).unlink()


@pytest.mark.parametrize("path", ["-3 é'\"/my model.v2", "."])
def test_any_path_will_do(path):
    folder = xla_aot.export(lambda batch: {'"é=\\': batch["\n"] + 1}, {"\n": normal(2)}, path=path)
    xla_aot.test(folder)
    assert xla_aot.compile(folder)({"\n": [1.0, 2.0]})['"é=\\'].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ([normal(2)], {"shapes": "n"}, "n needs its least and greatest size"),
        ([normal(2)], {"dims": {"n": (1, 2)}}, "no shape does"),
        ([normal(5)], {"shapes": "n", "dims": {"n": (1, 4)}}, "n is 5 in the example"),
        ([normal(2, 3)], {"shapes": "n, n", "dims": {"n": (1, 4)}}, r"which is not \(n, n\)"),
        ([normal(2, 3)], {"shapes": "n", "dims": {"n": (1, 4)}}, r"x has the shape \(2, 3\)"),
        ([normal(2)], {"shapes": {"y": "n"}}, "names 'y', but the arrays are"),
        ([normal(2)], {"weights": "w"}, "names 'w', but the arguments are"),
        ([Settings(features={"a": normal(2)})], {}, "holds arrays but is not registered"),
        ([jax.ShapeDtypeStruct((2,), np.float32)], {}, "needs an array with values"),
        ([normal(2)], {"atol": np.inf}, "a tolerance is finite"),
        (["text"], {}, "returns no array"),
        ([normal(2)], {"platforms": "tpu"}, "only cpu and cuda"),
    ],
)
def test_a_wrong_request_is_named_and_writes_nothing(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xla_aot.export(lambda x: x, *args, path="model", **options)
    assert not Path("model").exists()


def test_one_export_serves_the_cpu_and_cuda(monkeypatch, tmp_path):
    # Only the wheel's extra is left to give ptxas and libdevice.
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    x = np.float32([0.5, 2, 3])
    xla_aot.export(lambda x: jnp.tan(x) + 1, x, path="model", platforms=["cpu", "cuda"], shapes="n", dims={"n": (1, 8)})
    artifact = xla_aot.compile("model", target="cuda", output="gpu.aot")
    assert list(Path(artifact).glob("*.cubin"))
    for model in (xla_aot.load(artifact, emulate=True), xla_aot.compile("model")):
        assert_allclose(model(x[:2]), np.tan(x[:2]) + 1, rtol=1e-5)
