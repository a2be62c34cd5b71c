"""JAX as a contender, channels-last and under jit: see protocol.R.

The steps are unrolled, because inside jax.lax.scan XLA's convolutions on a CPU train many times more slowly.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from protocol import Request, serve

Layers = list[tuple[Array, Array]]  # a weight and a bias for each
State = tuple[Layers, Layers, Layers, int]  # with Adam's two moments, and the step's number
RATE, FIRST_DECAY, SECOND_DECAY, EPSILON = 1e-3, 0.9, 0.999, 1e-8
# A longer step would take minutes to compile whole, so only its cells are.
MOST_CELLS_IN_ONE = 50


@partial(jax.jit, static_argnums=0)
def cell(request: Request, weight: Array, bias: Array, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    axes = "DHW"[-len(request.grid) :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    strides, dilations = (1,) * len(axes), (request.dilation,) * len(axes)
    z = jax.lax.conv_general_dilated(jnp.concatenate([x, h], -1), weight, strides, "SAME", None, dilations, layout)
    i, f, o, g = jnp.split(z + bias, 4, -1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def make_step(request: Request) -> Callable[[], object]:
    random = np.random.default_rng(1)

    def uniform(bound: float, *sizes: int) -> Array:
        return jnp.asarray(random.uniform(-bound, bound, sizes), jnp.float32)

    layers: Layers = []
    for inputs, hidden in request.layers():
        bound = ((inputs + hidden) * np.prod(request.kernel)) ** -0.5
        layers.append((uniform(bound, *request.kernel, inputs + hidden, 4 * hidden), uniform(bound, 4 * hidden)))
    x = [uniform(1, request.batch, *request.grid, request.channels) for _ in range(request.steps)]
    target = uniform(1, request.batch, *request.grid, request.hidden[-1])
    whole = jax.jit if request.steps * len(layers) <= MOST_CELLS_IN_ONE else lambda function: function

    @whole
    def loss(layers: Layers, sequence: list[Array], target: Array) -> Array:
        for weight, bias in layers:
            h = c = jnp.zeros((request.batch, *request.grid, bias.size // 4))
            outputs = []
            for frame in sequence:
                h, c = cell(request, weight, bias, frame, h, c)
                outputs.append(h)
            sequence = outputs
        return jnp.mean((sequence[-1] - target) ** 2)

    if request.mode == "infer":
        return lambda: loss(layers, x, target).block_until_ready()

    @whole
    def adam(state: State, x: list[Array], target: Array) -> State:
        layers, mean, variance, count = state
        gradient = jax.grad(loss)(layers, x, target)
        mean = jax.tree.map(lambda old, new: FIRST_DECAY * old + (1 - FIRST_DECAY) * new, mean, gradient)
        variance = jax.tree.map(lambda old, new: SECOND_DECAY * old + (1 - SECOND_DECAY) * new**2, variance, gradient)
        rate = RATE * jnp.sqrt(1 - SECOND_DECAY**count) / (1 - FIRST_DECAY**count)
        layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), layers, mean, variance)
        return layers, mean, variance, count + 1

    state = (layers, jax.tree.map(jnp.zeros_like, layers), jax.tree.map(jnp.zeros_like, layers), 1)

    def train() -> None:
        nonlocal state
        state = jax.block_until_ready(adam(state, x, target))

    return train


if __name__ == "__main__":
    jnp.zeros(1).block_until_ready()  # starts its runtime
    serve(make_step)
