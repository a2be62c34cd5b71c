"""JAX as a contender, channels-last, with the whole step under jit: see protocol.R."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from protocol import Request, serve

Layers = list[tuple[Array, Array]]  # a weight and a bias for each
RATE, FIRST_DECAY, SECOND_DECAY, EPSILON = 1e-3, 0.9, 0.999, 1e-8


def run_layer(request: Request, weight: Array, bias: Array, sequence: Array) -> Array:
    axes = "DHW"[-len(request.grid) :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    strides, dilations = (1,) * len(axes), (request.dilation,) * len(axes)

    def cell(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        h, c = state
        z = jax.lax.conv_general_dilated(jnp.concatenate([x, h], -1), weight, strides, "SAME", None, dilations, layout)
        i, f, o, g = jnp.split(z + bias, 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((*sequence.shape[1:-1], bias.size // 4))
    return jax.lax.scan(cell, (zeros, zeros), sequence)[1]


def make_step(request: Request) -> Callable[[], object]:
    random = np.random.default_rng(1)

    def uniform(bound: float, *sizes: int) -> Array:
        return jnp.asarray(random.uniform(-bound, bound, sizes), jnp.float32)

    layers: Layers = []
    for inputs, hidden in request.layers():
        bound = ((inputs + hidden) * np.prod(request.kernel)) ** -0.5
        layers.append((uniform(bound, *request.kernel, inputs + hidden, 4 * hidden), uniform(bound, 4 * hidden)))
    x = uniform(1, request.steps, request.batch, *request.grid, request.channels)
    target = uniform(1, request.batch, *request.grid, request.hidden[-1])

    @jax.jit
    def loss(layers: Layers, sequence: Array, target: Array) -> Array:
        for weight, bias in layers:
            sequence = run_layer(request, weight, bias, sequence)
        return jnp.mean((sequence[-1] - target) ** 2)

    if request.mode == "infer":
        return lambda: loss(layers, x, target).block_until_ready()

    @jax.jit
    def adam(state: tuple[Layers, Layers, Layers, int], x: Array, target: Array) -> tuple[Layers, Layers, Layers, int]:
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
