"""The workloads in JAX: one jitted step with donated state, on NHWC images.

A network is written once. On its first call `Weights` makes each weight that it asks for, and later hands them out.
"""

from itertools import pairwise

import jax
import numpy as np
import optax
from jax import numpy as jnp
from workloads import SEPARABLE_WIDTHS


class Weights:
    def __init__(self, values=None):
        self.made, self._values = [], None if values is None else iter(values)

    def __call__(self, *shape):
        if self._values is not None:
            return next(self._values)
        spread = np.prod(shape[:-1]) ** -0.5
        self.made.append(np.random.default_rng(len(self.made)).normal(0, spread, shape).astype(np.float32))
        return self.made[-1]

    def linear(self, x, outputs):
        return x @ self(x.shape[-1], outputs) + self(outputs)

    def convolve(self, x, outputs, size, stride=1, groups=1):
        kernel, margins = self(size, size, x.shape[-1] // groups, outputs), [(size // 2, size // 2)] * 2
        layouts = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), margins, None, None, layouts, groups)
        return jax.nn.relu(y + self(outputs))

    def depthwise(self, x):
        """As shifted products, which XLA runs several times faster than a grouped convolution."""
        padded, kernel, side = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), self(3, 3, x.shape[-1]), x.shape[1]
        y = sum(padded[:, u : u + side, v : v + side] * kernel[u, v] for u, v in np.ndindex(3, 3))
        return jax.nn.relu(y + self(x.shape[-1]))

    def norm(self, x):
        return jax.nn.standardize(x) * self(x.shape[-1]) + self(x.shape[-1])


def mlp(w, x, inputs, hidden, depth, outputs):
    for _ in range(depth):
        x = jax.nn.relu(w.linear(x, hidden))
    return w.linear(x, outputs)


def cnn(w, x, classes):
    for channels in (32, 64):
        half = x.shape[1] // 2
        x = w.convolve(x, channels, 3).reshape(-1, half, 2, half, 2, channels).max((2, 4))
    return mlp(w, x.reshape(len(x), -1), None, 128, 1, classes)


def separable(w, x, classes):
    x = w.convolve(x, SEPARABLE_WIDTHS[0], 3, stride=2)
    for _, outputs in pairwise(SEPARABLE_WIDTHS):
        x = jax.nn.relu(w.linear(w.depthwise(x), outputs))
    return w.linear(x.mean((1, 2)), classes)


def gru(w, x, inputs, hidden, outputs):
    driven, recurrent, bias = w.linear(x.swapaxes(0, 1), 3 * hidden), w(hidden, 3 * hidden), w(3 * hidden)

    def turn(h, now):
        (a, b, c), (d, e, f) = jnp.split(now, 3, 1), jnp.split(h @ recurrent + bias, 3, 1)
        candidate = jnp.tanh(c + jax.nn.sigmoid(a + d) * f)
        return candidate + jax.nn.sigmoid(b + e) * (h - candidate), None

    return w.linear(jax.lax.scan(turn, jnp.zeros((len(x), hidden)), driven)[0], outputs)


def gpt(w, ids, vocab, context, width, heads, layers):
    x = (jnp.take(w(vocab, width), ids, 0) + w(context, width)).reshape(-1, width)
    for _ in range(layers):
        parts = jnp.split(w.linear(w.norm(x), 3 * width).reshape(*ids.shape, 3 * heads, -1), 3, 2)
        x += w.linear(jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape), width)
        x += w.linear(jax.nn.gelu(w.linear(w.norm(x), 4 * width)), width)
    return w.linear(w.norm(x), vocab).reshape(*ids.shape, vocab)


def stepper(workload, rate):
    """A function that runs some steps."""
    network = {f.__name__: f for f in (mlp, cnn, separable, gru, gpt)}[workload.model]
    x, y = workload.data(workload.batch)
    x, y = jnp.asarray(np.moveaxis(x, 1, 3) if x.ndim == 4 else x), jnp.asarray(y)
    maker, optimizer = Weights(), optax.adamw(rate, weight_decay=0.01)
    jax.eval_shape(lambda x: network(maker, x, **workload.args), x)

    def loss(weights, x, y):
        logits = network(Weights(weights), x, **workload.args)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def step(weights, moments, x, y):
        changes, moments = optimizer.update(jax.grad(loss)(weights, x, y), moments, weights)
        return optax.apply_updates(weights, changes), moments

    step, weights = jax.jit(step, donate_argnums=(0, 1)), jax.device_put(maker.made)
    state = [weights, optimizer.init(weights)]

    def run(steps):
        for _ in range(steps):
            state[:] = step(*state, x, y)
        jax.block_until_ready(state)

    return run
