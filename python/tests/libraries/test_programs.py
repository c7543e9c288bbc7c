"""Large programs from other libraries. The last downloads its model."""

from pathlib import Path

import diffrax
import jax
import mujoco
import numpy as np
from mujoco import mjx
from numpy.testing import assert_allclose
from transformers import AutoModel, AutoTokenizer

import xla_aot


def test_a_step_of_mjxs_humanoid():
    humanoid = mujoco.MjModel.from_xml_path(str(Path(mjx.__file__).parent / "test_data/humanoid/humanoid.xml"))
    model, data = mjx.put_model(humanoid), mjx.make_data(humanoid)
    xla_aot.test(xla_aot.export(mjx.step, model, data, weights=0, path="humanoid"))
    step, expected = xla_aot.compile("humanoid"), data
    for _ in range(5):
        data, expected = step(data), jax.jit(mjx.step)(model, expected)
    assert_allclose(data.qpos, expected.qpos, atol=1e-5)


def test_a_diffrax_solve_for_any_batch():
    def solve(y0):
        term, steps = diffrax.ODETerm(lambda t, y, args: -y), diffrax.PIDController(1e-6, 1e-6)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, y0, stepsize_controller=steps)

    xla_aot.test(xla_aot.export(jax.vmap(solve), np.ones((2, 3)), shapes="b, 3", dims={"b": (1, 8)}, path="decay"))
    y0 = np.arange(15.0).reshape(5, 3)
    assert_allclose(xla_aot.compile("decay")(y0).ys[:, -1], y0 / np.e, rtol=1e-4)


def test_a_hugging_face_encoder_for_any_batch_and_length():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(["A sentence.", "A longer one, too."], padding=True, return_tensors="pt")
    xla_aot.test(xla_aot.export(model, kwargs=tokens, shapes="b, n", dims={"b": (1, 16), "n": (1, 512)}, path="minilm"))
    tokens = tokenizer(["One.", "Two words.", "And three of them. " * 20], padding=True, return_tensors="pt")
    result = xla_aot.compile("minilm")(**tokens)
    assert_allclose(result.last_hidden_state, model(**tokens).last_hidden_state.detach(), rtol=1e-4, atol=1e-4)
