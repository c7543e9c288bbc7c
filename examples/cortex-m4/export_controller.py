"""Trains a controller that holds a pendulum upright, and writes it with JAX's results. Run it in this folder."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

Weights = dict[str, jax.Array]
# As in main.c.
STEP_SECONDS, GRAVITY, MOST_TORQUE = 0.02, 9.8, 12.0


def controller(weights: Weights, state: jax.Array) -> jax.Array:
    """The torque, for the angle from upright and its rate."""
    hidden = jnp.tanh(state @ weights["w1"] + weights["b1"])
    hidden = jax.nn.relu(hidden @ weights["w2"] + weights["b2"])
    return MOST_TORQUE * jnp.tanh(hidden @ weights["w3"] + weights["b3"])


def cost(weights: Weights, starts: jax.Array) -> jax.Array:
    def step(states: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        angle, rate = states.T
        rate += STEP_SECONDS * (GRAVITY * jnp.sin(angle) + controller(weights, states)[:, 0])
        angle += STEP_SECONDS * rate
        return jnp.stack([angle, rate], 1), jnp.mean(angle**2 + 0.01 * rate**2)

    return jax.lax.scan(step, starts, length=100)[1].mean()


def main() -> None:
    rng = np.random.default_rng(0)
    weights: Weights = {}
    for layer, (inputs, outputs) in enumerate([(2, 64), (64, 64), (64, 1)], 1):
        weights[f"w{layer}"] = jnp.asarray(rng.normal(0, inputs**-0.5, (inputs, outputs)), jnp.float32)
        weights[f"b{layer}"] = jnp.zeros(outputs)
    gradient = jax.jit(jax.grad(cost))
    for trip in range(600):
        starts = jnp.asarray(rng.uniform(-1, 1, (64, 2)), jnp.float32)
        size = 0.005 * (1 - trip / 600)
        weights = {name: weights[name] - size * jnp.sign(it) for name, it in gradient(weights, starts).items()}

    state, model = np.array([0.05, -0.2], np.float32), jax.jit(controller)
    # The parameters' names are wanted, but not the paths of this machine's files.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    Path("controller.hlo").write_text(model.lower(weights, state).as_text("hlo", debug_info=True))
    np.savez("weights.npz", allow_pickle=False, **weights)
    np.save("state.npy", state)
    np.save("golden/torque.npy", model(weights, state))


if __name__ == "__main__":
    main()
