"""JAX on the plugin. A platform is chosen once in a process, so each test is a program of its own."""

import subprocess
import textwrap
from pathlib import Path

import jax
import pytest

from xla_aot import _installation, _plugin

PRELUDE = """
import jax, jax.numpy as jnp, numpy as np, pytest
from jax.sharding import NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
"""


@pytest.fixture
def on_plugin(python):
    return lambda program, **more: python(PRELUDE + textwrap.dedent(program), JAX_PLATFORMS="xla_aot", **more)


def test_it_is_used_only_when_asked_for(python):
    program = """
        import jax
        print(jax.numpy.ones(2).device.platform, "libxla_aot" in open("/proc/self/maps").read())"""
    assert python(program) == "cpu False\n"
    assert python(program, JAX_PLATFORMS="xla_aot") == "xla_aot True\n"
    assert python(program, JAX_PLATFORMS="cpu,xla_aot") == "cpu True\n"
    program = "import jax, sys; jax.devices(); print(*sorted(name for name in sys.modules if 'xla_aot' in name))"
    assert python(program) == "xla_aot xla_aot._plugin\n"


def test_other_releases_of_jax_get_a_clear_message(python):
    _plugin.check_jax_version((0, 12, 3))
    for version in [(0, 11, 9), (0, 12, 0), (0, 13, 0)]:
        with pytest.raises(RuntimeError, match=r"supports JAX 0\.12\.1 and later 0\.12 releases"):
            _plugin.check_jax_version(version)
    program = """
        import jax
        jax.__version_info__ = (1, 2, 3)
        try:
            print(jax.devices()[0].platform)
        except RuntimeError as error:
            print(error)"""
    assert "but JAX is 1.2.3; run pip install" in python(program, JAX_PLATFORMS="xla_aot")
    assert python(program) == "cpu\n"


def test_arrays_keep_their_values_and_are_donated(on_plugin):
    on_plugin("""
        host = np.arange(6000, dtype=np.float32).reshape(3, 40, 50)
        for view in (host, host.T, host[::-1, :, ::3], np.broadcast_to(host[0, 0], (2, 50)), host[:0]):
            assert_array_equal(jnp.asarray(view) + 0, view)
        for dtype in (jnp.int4, jnp.uint2, jnp.float8_e4m3fn, jnp.bfloat16, jnp.complex64, bool):
            assert_array_equal(jnp.asarray(np.array([1, 0, 1], dtype)).astype(dtype)[::-1][1:], np.array([0, 1], dtype))
        step = jax.jit(lambda x: x + 1, donate_argnums=0)
        x = jnp.asarray(host) * 1
        address = x.unsafe_buffer_pointer()
        y = step(x)
        assert x.is_deleted() and y.unsafe_buffer_pointer() == address
        # NumPy's views, and DLPack's, outlive a donation unchanged.
        views = np.asarray(y), np.from_dlpack(y)
        assert_array_equal([step(y) - 1, *views], [host + 1] * 3)
    """)


def test_linear_algebra_gives_numpys_results(on_plugin):
    on_plugin("""
        a = np.random.default_rng(0).standard_normal((5, 5), np.float32)
        assert_allclose(jnp.linalg.svd(a)[1], np.linalg.svd(a)[1], rtol=1e-4)
        assert_allclose(jnp.linalg.solve(a, a[0]), np.linalg.solve(a, a[0]), rtol=1e-3)
        assert_allclose(np.sort(abs(jnp.linalg.eigvals(a))), np.sort(abs(np.linalg.eigvals(a))), rtol=1e-4)
        from jax.experimental import sparse
        thin = np.where(a > 0.5, a, 0)
        for other in (a, a[0]):
            assert_allclose(sparse.BCSR.fromdense(thin, nse=20) @ other, thin @ other, atol=1e-5)
        # This one finds its vectors by perturbed solves.
        values, vectors = jax.scipy.linalg.eigh_tridiagonal(a[0], a[1, 1:], key=jax.random.key(0))
        band = np.diag(a[0]) + np.diag(a[1, 1:], 1) + np.diag(a[1, 1:], -1)
        assert_allclose(band @ vectors, vectors * values, atol=1e-4)
    """)


def test_callbacks_run_in_order_and_their_exceptions_come_back(on_plugin):
    printed = on_plugin("""
        @jax.jit
        def f(x):
            jax.lax.fori_loop(0, 2, lambda i, _: jax.debug.print("step {}", i, ordered=True), None)
            return jax.pure_callback(lambda x: np.asarray(jnp.sqrt(x)), x, x)

        assert_array_equal(f(jnp.float32([4, 9])), [2, 3])
        # These have one module, and so one compiled program.
        for factor in (2, 3):
            assert jax.jit(lambda x: jax.pure_callback(lambda x: x * factor, x, x))(jnp.float32(1)) == factor
        with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
            jax.jit(lambda x: jax.pure_callback(lambda x: 1 // 0, x, x))(jnp.ones(2))
    """)
    assert printed == "step 0\nstep 1\n"


def test_a_typed_ffi_handler_is_called(on_plugin):
    source = Path(__file__).parents[2] / "tests/ffi/handlers.cc"
    flags = ["-std=c++17", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", "handlers.so"], check=True)
    on_plugin("""
        import ctypes
        norm = lambda x, target: jax.ffi.ffi_call(target, x)(x, eps=np.float32(0))
        for platform in ("cpu", "xla_aot"):
            with pytest.raises(jax.errors.JaxRuntimeError, match=f"No FFI handler registered for my {platform}"):
                norm(jnp.ones(2), f"my {platform}")
            handler = jax.ffi.pycapsule(ctypes.CDLL("./handlers.so").RmsNorm)
            jax.ffi.register_ffi_target(f"my {platform}", handler, platform=platform)
            assert_array_equal(norm(jnp.float32([3, -3]), f"my {platform}"), [1, -1])
        with pytest.raises(jax.errors.JaxRuntimeError, match="x must have a dimension"):
            norm(jnp.float32(1), "my cpu")
    """)


def test_several_devices(on_plugin):
    program = """
        from jax.experimental import io_callback
        mesh, host = jax.make_mesh((4,), ("i",)), np.arange(16.0).reshape(8, 2)
        x = jax.device_put(host, NamedSharding(mesh, P("i")))
        sharded = lambda f, out: jax.jit(jax.shard_map(f, mesh=mesh, in_specs=P("i"), out_specs=out))
        assert_array_equal(sharded(lambda x: jax.lax.psum(x, "i"), P())(x), host.reshape(4, 2, 2).sum(0))
        assert sharded(lambda x: x[:0], P("i"))(x).shape == (0, 2)
        seen = []
        sharded(lambda x: io_callback(lambda x: seen.append(float(x[0, 0])), None, x, ordered=True), None)(x)
        assert sorted(seen) == [0, 4, 8, 12]
        doubled = jax.jit(lambda x: x * 2)(x)
        assert_array_equal([shard.data for shard in doubled.addressable_shards], (host * 2).reshape(4, 2, 2))
        assert (jax.device_put(1.0, jax.devices()[3]) + 1).device.id == 3
    """
    on_plugin(program, JAX_NUM_CPU_DEVICES="4")


def test_a_serialised_executable_runs_in_another_process(on_plugin):
    imports = "import pickle; from jax.experimental.serialize_executable import serialize, deserialize_and_load\n"
    on_plugin(imports + "pickle.dump(serialize(jax.jit(jnp.cumsum).lower(jnp.ones(3)).compile()), open('f', 'wb'))")
    program = imports + "print(deserialize_and_load(*pickle.load(open('f', 'rb')))(jnp.float32([1, 2, 3])))"
    assert on_plugin(program) == "[1. 3. 6.]\n"


def test_compilations_are_kept_in_memory_and_on_disk(on_plugin, tmp_path):
    # This stands for the compiler, and counts its runs.
    Path("compiler").write_text(f'#!/bin/sh\necho >>"{tmp_path}/runs"\nexec "{_installation.command()}" "$@"\n')
    Path("compiler").chmod(0o755)
    program = """
        from xla_aot import _installation
        _installation.command = lambda: "./compiler"
        for _ in range(3):
            assert float(jax.jit(lambda x: x * 3)(np.float32(2))) == 6
        print(len(open("runs").read()))"""
    assert on_plugin(program, JAX_ENABLE_COMPILATION_CACHE="false") == "1\n" and not Path("cache").exists()
    assert [on_plugin(program) for _ in range(2)] == ["2\n"] * 2
    (bundle,) = Path("cache/xla-aot/jax").iterdir()
    assert bundle.stat().st_mode & 0o077 == 0
    bundle.write_bytes(bundle.read_bytes()[:-1] + b"?")
    assert on_plugin(program) == "3\n"
    assert on_plugin(program, XLA_FLAGS="--xla_allow_excess_precision=true") == "4\n"
    assert on_plugin(program, JAX_COMPILATION_CACHE_DIR="mine") == "5\n" and list(Path("mine/xla-aot").iterdir())


def test_no_failure_ends_python(on_plugin):
    Path("crashing").write_text("#!/bin/sh\nkill -SEGV $$\n")
    Path("crashing").chmod(0o755)
    on_plugin("""
        with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
            jax.jit(lambda x: jnp.broadcast_to(x, (2**25, 2**25)))(1.0)
        with pytest.raises(jax.errors.JaxRuntimeError, match="f6E2M3FN"):
            jax.jit(lambda x: x.astype(jnp.float6_e2m3fn))(1.0)
        with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_flag"):
            jax.jit(jnp.negative, compiler_options={"no_such_flag": True})(1.0)
        assert jax.jit(jnp.negative, compiler_options={"xla_dump_max_hlo_modules": 2})(1.0) == -1
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        assert jnp.add(1, 2) == 3
    """)
    on_plugin("""
        from xla_aot import _installation
        _installation.command = lambda: "./crashing"
        with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL.*SIGSEGV"):
            jnp.add(1, 2)
    """)


def test_a_sharded_program_runs_on_all_its_devices(on_plugin):
    program = """
        from jax.experimental import io_callback
        from jax.sharding import AxisType
        host_x, host_w = np.arange(48.0, dtype="f").reshape(8, 6), np.arange(24.0, dtype="f").reshape(6, 4)
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2, 2), ("i", "j"), (kind, kind))
            x = jax.device_put(host_x, NamedSharding(mesh, P("i")))
            w = jax.device_put(host_w, NamedSharding(mesh, P(None, "j")))
            y = jax.jit(lambda x, w: x @ w)(x, w)
            assert y.sharding.is_equivalent_to(NamedSharding(mesh, P("i", "j")), 2)
            assert_array_equal(y, host_x @ host_w)
            assert float(y.sum()) == (host_x @ host_w).sum()
            stepped = jax.jit(lambda w, x: w - x.sum(0)[:, None], donate_argnums=0)(w, x)
            assert w.is_deleted() and stepped.addressable_shards[0].data.shape == (6, 2)
            assert_array_equal(stepped, host_w - host_x.sum(0)[:, None])
        seen = []
        rows = jax.make_mesh((4,), ("i",), (AxisType.Auto,))
        x = jax.device_put(host_x, NamedSharding(rows, P("i")))
        jax.jit(lambda x: (io_callback(lambda x: seen.append(np.array(x)), None, 2 * x), x))(x)
        assert_array_equal(seen, [2 * host_x])
        uneven = jax.jit(lambda x: jax.lax.with_sharding_constraint(x[:7], NamedSharding(rows, P("i"))))(x)
        assert_array_equal(uneven, host_x[:7])
    """
    on_plugin(program, JAX_NUM_CPU_DEVICES="4")
