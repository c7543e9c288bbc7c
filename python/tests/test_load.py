"""Calls of artifacts that were compiled from HLO, with no framework."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xla_aot


def compiled(body, name="m", **options):
    Path(f"{name}.hlo").write_text(f"HloModule {name}\nENTRY e {{\n{body}\n}}")
    return xla_aot.compile(f"{name}.hlo", **options)


@pytest.fixture
def add():
    return compiled("x = s32[2,2] parameter(0)\n y = s32[2,2] parameter(1)\n ROOT r = s32[2,2] add(x, y)")


def test_arrays_of_any_layout_and_of_a_type_that_fits_are_taken(add):
    x = np.arange(8, dtype=np.int32).reshape(2, 4)
    unaligned = np.frombuffer(b"\0" + x[:, :2].tobytes(), np.int32, offset=1).reshape(2, 2)
    for given in (
        x[:, ::2],
        x[:, :2].T,
        x[::-1, :2],
        unaligned,
        x[:, :2].astype(">i4"),
        np.int8([[1, 2], [3, 4]]),
        [[1, 2], [3, 4]],
    ):
        assert_array_equal(add(given, y=np.ones((2, 2), np.int64)), np.add(given, 1))


def test_a_wrong_call_is_named(add):
    x = np.ones((2, 2), np.int32)
    for args, kwargs, error, message in [
        ([x], {}, TypeError, "is not given y"),
        ([x, x, x], {}, TypeError, "is given 3 by position"),
        ([x, x], {"x": x}, TypeError, r"and \['x'\] by name"),
        ([x], {"z": x}, TypeError, r"takes the arguments \['x', 'y'\]"),
        ([x, x[0]], {}, ValueError, r"y has the shape \(2,\)"),
        ([x, x[:1]], {}, ValueError, r"but the model takes \(2, 2\)"),
        ([x, x * 0.5], {}, TypeError, "y is float64, but the model takes int32"),
        ([x, np.full((2, 2), 2**31)], {}, OverflowError, "does not fit in int32"),
    ]:
        with pytest.raises(error, match=message):
            add(*args, **kwargs)


def test_a_call_copies_no_argument():
    model = compiled("x = f32[1000000] parameter(0)\n ROOT r = f32[1] slice(x), slice={[7:8]}")
    x = np.arange(1_000_000, dtype=np.float32)
    x.flags.writeable = False
    model(x)
    tracemalloc.start()
    assert model(x) == 7
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_a_call_releases_the_gil(python):
    """Otherwise the main thread would never run again, as the call does not end."""
    Path("m.hlo").write_text("""HloModule m
        always { ROOT t = pred[] compare(f32[] parameter(0), f32[] constant(2)), direction=LT }
        body { ROOT s = f32[] cosine(f32[] parameter(0)) }
        ENTRY e { ROOT w = f32[] while(f32[] parameter(0)), condition=always, body=body }""")
    program = """
        import faulthandler, os, sys, threading, time, numpy as np, xla_aot
        faulthandler.dump_traceback_later(120, exit=True)
        model = xla_aot.compile("m.hlo")
        assert model(np.float32(3)) == 3
        thread = threading.Thread(target=model, args=[np.float32(0)], daemon=True)
        thread.start()
        while sys._current_frames()[thread.ident].f_code.co_name != "_launch_at":
            time.sleep(0.01)
        time.sleep(0.1)
        print(thread.is_alive())"""
    assert python(program) == "True\n"


def test_threads_share_a_model():
    model = compiled("""x = f32[128,128] parameter(0)
        y = f32[128,128] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT z = f32[128,128] dot(y, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    start = threading.Barrier(4)

    def work(value):
        start.wait()
        return {float(it) for _ in range(100) for it in np.unique(model(np.full((128, 128), value, np.float32)))}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{128**2 * value**3} for value in range(4)]


def test_a_model_may_be_unloaded_while_others_use_the_threads_that_it_started():
    model = compiled("""x = f32[256,256] parameter(0)
        ROOT y = f32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    x = np.ones((256, 256), np.float32)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: (xla_aot.load(model, threads=4)(x) == 256).all(), range(300)))


def test_entries_are_chosen_by_name():
    Path("pair.hlo").write_text("HloModule m\nENTRY e { x = f32[] parameter(0)\n ROOT r = (f32[], f32[]) tuple(x, x) }")
    model = compiled("ROOT r = f32[] negate(f32[] parameter(0))", name="negate", flags=["pair.hlo", "--name=both"])
    assert (model(2.0), model.entry("pair")(2.0), xla_aot.load(model, entry="pair")(3.0)) == (-2, (2, 2), (3, 3))
    with pytest.raises(xla_aot.Error, match="pair"):
        model.entry("absent")


def test_failures_are_errors_with_the_commands_message_and_status(add):
    with pytest.raises(xla_aot.Error, match="frobnicate") as failure:
        compiled("ROOT r = f32[] frobnicate()", name="wrong")
    assert failure.value.status == 2
    with pytest.raises(xla_aot.Error, match="is not an artifact"):
        xla_aot.load(".")
    with pytest.raises(xla_aot.Error, match="is not a folder that export wrote"):
        xla_aot.compile(".")
    Path(add, "m.o").write_bytes(b"damaged")
    with pytest.raises(xla_aot.Error, match=r"m\.o"):
        xla_aot.load(add)
