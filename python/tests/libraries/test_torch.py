"""PyTorch's modules. Expected values are PyTorch's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from torch import nn

import xla_aot


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.drop, self.head = nn.Embedding(10, 4), nn.Dropout(), nn.Linear(4, 10, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("positions", torch.arange(16) / 4, persistent=False)
        self.plain = torch.tensor([1.0, 2.0, 3.0, 4.0])

    def forward(self, ids, mask=None, temperature=1.0):
        hidden = (
            self.drop(self.embed(ids)) * self.plain + self.positions[torch.arange(ids.shape[1], dtype=torch.long), None]
        )
        logits = self.head(hidden) * mask[..., None] / temperature
        return {"logits": logits, "best": logits.argmax(-1) + 2**40}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_module_keeps_its_names_types_and_variable_sizes(batch):
    module, ids = Tagger(), torch.randint(10, (batch, 5))
    options = {"kwargs": {"mask": ids > -1, "temperature": 2.0}, "shapes": "b, n", "dims": {"b": (1, 8), "n": (1, 16)}}
    with pytest.raises(ValueError, match="drop is in training mode"):
        xla_aot.export(module, ids, path="model", **options)
    folder = xla_aot.export(module.eval(), ids, path="model", **options)
    xla_aot.test(folder)
    assert set(load_file(folder / "weights.safetensors")) == {"embed.weight", "positions", "plain"}
    ids = torch.randint(10, (8, 16))
    result, expected = xla_aot.compile(folder)(ids, ids.numpy() > -1), module(ids, ids > -1, 2.0)
    assert_allclose(result["logits"], expected["logits"].detach(), rtol=1e-4, atol=1e-4)
    assert (result["logits"].dtype, result["best"].tolist()) == (np.float32, expected["best"].tolist())


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.bfloat16, 2e-2), (torch.float64, 1e-12)])
def test_a_module_keeps_its_precision(dtype, rtol):
    module, x = nn.Linear(4, 3).to(dtype), torch.rand(2, 4, dtype=dtype)
    nn.init.uniform_(module.weight, 1, 2)
    xla_aot.test(xla_aot.export(module, x, path="model"))
    result = xla_aot.compile("model")(x)
    assert f"torch.{result.dtype}" == str(dtype)
    assert_allclose(result.astype(np.float64), module(x).detach().double(), rtol=rtol)


def test_what_would_compile_to_other_results_is_refused():
    with pytest.raises(ValueError, match="changes its (running_mean|num_batches_tracked)"):
        xla_aot.export(nn.BatchNorm1d(3), torch.rand(2, 3), path="model")
    with pytest.raises(NotImplementedError, match="rand"):
        xla_aot.export(lambda x: x + torch.randn(2), torch.rand(2), path="model")
    with pytest.raises(Exception, match="Constraints violated"):
        xla_aot.export(
            lambda x: x * (2 if x.shape[0] > 4 else 3), torch.rand(3), path="model", shapes="n", dims={"n": (1, 8)}
        )
    with pytest.raises(ValueError, match="gives another result than the module"):
        xla_aot.export(
            lambda x: x * 2 if x.shape[0] == 1 else x, torch.ones(3), path="model", shapes="n", dims={"n": (1, 8)}
        )
    with pytest.raises(ValueError, match="changes cache"):
        xla_aot.export(lambda x, cache: cache.add_(x).sum(), torch.rand(2), torch.rand(2), path="model")
    update = xla_aot.export(lambda x, cache: cache.add_(x), torch.rand(2), torch.rand(2), path="model")
    assert xla_aot.compile(update)([1, 2], [3, 4]).tolist() == [4, 6]


def test_an_lstms_final_state_has_its_shape():
    lstm, x = nn.LSTM(3, 4, num_layers=2, batch_first=True), torch.rand(2, 3, 3)
    xla_aot.export(lstm, x, shapes="b, ...", dims={"b": (1, 4)}, path="model")
    for result, expected in zip(xla_aot.compile("model")(x)[1], lstm(x)[1], strict=True):
        assert_allclose(result, expected.detach(), atol=1e-5, strict=True)


def test_attention_may_be_viewed_in_the_order_of_its_tokens():
    def attend(x):
        heads = x.view(*x.shape[:2], 2, 4).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(-1, 8)

    x = torch.rand(2, 3, 8)
    xla_aot.export(attend, x, shapes="b, n, _", dims={"b": (1, 4), "n": (1, 8)}, path="model")
    assert_allclose(xla_aot.compile("model")(x), attend(x), atol=1e-5)
