"""The entry point through which JAX finds the plugin. JAX imports it in every process, so it loads nothing heavy."""

from typing import Any

PLATFORM = "xla_aot"

#: The package relies on private parts of JAX, so it takes only this release and its later patches.
LEAST_JAX = "0.12.1"


def initialize() -> None:
    """Registers the platform. JAX tries every platform that is registered, unless `jax_platforms` names some."""
    from jax._src import xla_bridge

    xla_bridge.register_backend_factory(PLATFORM, _open_if_asked, priority=-1, fail_quietly=True)


def _open_if_asked() -> Any:
    import jax

    if PLATFORM not in (jax.config.jax_platforms or "").split(","):
        raise RuntimeError(f"it is used only when asked for, as with JAX_PLATFORMS={PLATFORM}")
    check_jax_version(jax.__version_info__)
    from . import _plugin_client

    return _plugin_client.open_client()


def check_jax_version(version: tuple[int, ...]) -> None:
    least = tuple(map(int, LEAST_JAX.split(".")))
    if version[:2] != least[:2] or version < least:
        raise RuntimeError(
            f"this release of xla-aot supports JAX {LEAST_JAX} and later {least[0]}.{least[1]} releases, but JAX is "
            f"{'.'.join(map(str, version))}; run pip install 'jax~={LEAST_JAX}'"
        )
