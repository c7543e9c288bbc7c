"""A pytest plugin by which JAX's tests skip the same cases, and use the same tolerances, as on its CPU back end."""


def pytest_configure() -> None:
    import jax
    import jax._src.test_util

    # No environment variable sets this flag.
    jax.config.update("jax_test_dut", "cpu")
