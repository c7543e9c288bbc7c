"""Opens the plugin, and teaches JAX what it assumes only of the platforms that it knows by name."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import array, compiler, config, distributed, source_info_util, traceback_util, xla_bridge
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lib import xla_client

from . import _installation, _plugin_hooks
from ._plugin import PLATFORM

_DEFAULT_CACHE_BYTES = 1 << 30


def open_client() -> Any:
    if distributed.global_state.client is not None:
        raise RuntimeError("it runs in one process, so it cannot follow jax.distributed.initialize")
    _load_plugin()
    # JAX runs callbacks on its own CPU back end, and libraries keep arrays there. It also reads the number of devices.
    if "cpu" not in xla_bridge._backends:
        xla_bridge._backends["cpu"] = xla_bridge._init_backend("cpu")
    options = {
        "command": os.fspath(_installation.command()),
        "devices": xla_bridge._backends["cpu"].device_count(),
        **_plugin_hooks.addresses(),
    }
    return xla_client.make_c_api_client(PLATFORM, options)


@functools.cache
def _load_plugin() -> None:
    xla_client.load_pjrt_plugin_dynamically(PLATFORM, os.fspath(_installation.library()))
    xla_client.initialize_pjrt_plugin(PLATFORM)
    xla_client.register_custom_call_handler(PLATFORM, _plugin_hooks.register_target)
    # Operations are located, and errors shown, at the user's line and not at our wrappers'.
    source_info_util.register_exclusion(__file__)
    traceback_util.register_exclusion(__file__)
    _wrap(mlir, "lower_jaxpr_to_module", _lower_as_for_cpu)
    for module in (_export, jax.export):
        _wrap(module, "default_export_platform", lambda default: _as_cpu(default()))
    _wrap(compiler, "backend_compile_and_load", _compile)
    _wrap(array.ArrayImpl, "__dlpack__", _through_numpy)
    _wrap(array.ArrayImpl, "__dlpack_device__", _through_numpy)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function with one that gives `wrapper` the original, and then its own arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _as_cpu(platform: str) -> str:
    return "cpu" if platform == PLATFORM else platform


def _lower_as_for_cpu(
    lower: Callable[..., Any], *args: Any, platforms: Sequence[str], backend: Any, **rest: Any
) -> Any:
    """So the compiler gets what JAX exports for a CPU: with donation, callbacks and calls of LAPACK."""
    if backend is not None and backend.platform == PLATFORM:
        backend = None
    return lower(*args, platforms=tuple(map(_as_cpu, platforms)), backend=backend, **rest)


def _compile(
    compile_and_load: Callable[..., Any],
    backend: Any,
    module: Any,
    devices: Any,
    options: Any,
    callbacks: Sequence[Any],
) -> Any:
    """Adds the options that src/pjrt/executable.rs reads."""
    if backend.platform != PLATFORM:
        return compile_and_load(backend, module, devices, options, callbacks)
    given = options.env_option_overrides
    keys = " ".join(str(_plugin_hooks.key_of(callback)) for callback in callbacks)
    options.env_option_overrides = [*given, ("xla_aot_callbacks", keys), *_cache_options()]
    try:
        return compile_and_load(backend, module, devices, options, callbacks)
    finally:
        options.env_option_overrides = given


def _cache_options() -> list[tuple[str, str]]:
    """JAX's persistent cache refuses a platform that it does not know, so ours follows its settings."""
    if not config.enable_compilation_cache.value:
        return []
    if config.compilation_cache_dir.value:
        folder = Path(config.compilation_cache_dir.value, "xla-aot")
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xla-aot", "jax")
    folder = Path(os.path.expanduser(folder))
    # The first is a bucket's address, and the second is left if the user has no home.
    if "://" in (config.compilation_cache_dir.value or "") or folder.parts[0] == "~":
        return []
    most_bytes = config.compilation_cache_max_size.value
    return [
        ("xla_aot_cache_folder", os.fspath(folder.absolute())),
        ("xla_aot_cache_bytes", str(_DEFAULT_CACHE_BYTES if most_bytes < 0 else most_bytes)),
    ]


def _through_numpy(method: Callable[..., Any], self: jax.Array, **options: Any) -> Any:
    """jaxlib exports DLPack only from its own platforms. NumPy views our buffers in place, and JAX's CPU views that."""
    devices = self.sharding.device_set
    if len(devices) == 1 and next(iter(devices)).platform == PLATFORM:
        self = jax.device_put(np.asarray(self), jax.devices("cpu")[0])
    return method(self, **options)
