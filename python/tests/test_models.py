"""The models of Flax, Equinox and PyTorch. Expected values are the frameworks' own."""

import equinox as eqx
import jax
import numpy as np
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import xla_aot

X = np.random.default_rng(0).standard_normal((2, 4), np.float32)


def check(model, *args, expected, keys):
    folder = xla_aot.export(model, *args, path="model")
    xla_aot.test(folder)
    assert set(load_file(folder / "weights.safetensors")) == keys
    assert_allclose(xla_aot.compile(folder)(args[-1]), expected, rtol=1e-5, atol=1e-6)


class Net(nnx.Module):
    def __init__(self):
        self.dense, self.norm = nnx.Linear(4, 3, rngs=nnx.Rngs(0)), nnx.BatchNorm(3, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.norm(self.encode(x))

    def encode(self, x):
        return self.dense(x)


def test_flax_nnx():
    net = Net()
    with pytest.raises(ValueError, match="changes its norm.mean when it is called"):
        xla_aot.export(net, X, path="model")
    net.eval()
    keys = {"dense.kernel", "dense.bias", "norm.mean", "norm.var", "norm.scale", "norm.bias"}
    check(net, X, expected=net(X), keys=keys)
    check(net.encode, X, expected=net.encode(X), keys=keys)


def test_a_model_that_is_an_argument_must_return_its_changes_and_keep_its_mode():
    net, expected = Net(), Net()
    with pytest.raises(ValueError, match=r"changes net\.norm\.mean"):
        xla_aot.export(lambda net, x: net(x), net, X, path="model")
    step = xla_aot.compile(xla_aot.export(lambda net, x: (net, net(x)), net, X, path="model"))
    for _ in range(2):
        (net, _), _ = step(net, X), expected(X)
    assert_allclose(net.norm.mean[...], expected.norm.mean[...], rtol=1e-5)
    net.eval()
    with pytest.raises(ValueError, match=r"net\.norm has the static fields"):
        step(net, X)


def test_equinox_keeps_numbers_static():
    dropout = eqx.nn.inference_mode(eqx.nn.Dropout())
    assert_allclose(xla_aot.compile(xla_aot.export(lambda m, x: m(x), dropout, X, path="a"))(dropout, X), X)
    assert_allclose(xla_aot.compile(xla_aot.export(eqx.filter_jit(lambda x, n: x[:n]), X, 1, path="b"))(X), X[:1])


def test_flax_linen():
    dense = linen.Dense(3)
    variables = dense.init(jax.random.key(0), X)
    keys = {"variables['params']['kernel']", "variables['params']['bias']"}
    check(dense, variables, X, expected=dense.apply(variables, X), keys=keys)
    assert xla_aot.load("model")(inputs=X).shape == (2, 3)


def test_equinox_with_tied_weights():
    mlp = eqx.nn.MLP(4, 4, 4, 1, use_bias=False, use_final_bias=False, key=jax.random.key(0))
    mlp = eqx.tree_at(lambda it: it.layers[1].weight, mlp, mlp.layers[0].weight)
    check(mlp, X[0], expected=mlp(X[0]), keys={"layers.0.weight"})
    check(mlp.__call__, X[0], expected=mlp(X[0]), keys={"layers.0.weight"})
