"""Whole training steps as graphs, for the tests of structure."""

from tlflow import graph as g
from tlflow.ops import activations, attention, convolution, losses, normalization, products


class Network:
    def __init__(self):
        self.weights = []

    def weight(self, *shape):
        self.weights.append(g.input(f"w{len(self.weights)}", shape))
        return self.weights[-1]

    def linear(self, x, outputs):
        return products.linear(x, self.weight(outputs, x.shape[-1])) + self.weight(outputs)

    def norm(self, x):
        return normalization.layer_norm(x, self.weight(x.shape[-1]), self.weight(x.shape[-1]))

    def mlp(self, batch, widths):
        x = g.input("x", [batch, widths[0]])
        for width in widths[1:]:
            x = activations.relu(self.linear(x, width))
        return self.linear(x, 10)

    def cnn(self, batch, side=28, channels=(32, 64)):
        x = g.input("x", [batch, 1, side, side])
        for count in channels:
            x = convolution.convolve(x, self.weight(count, x.shape[1], 3, 3), 1) + self.weight(count, 1, 1)
            x = convolution.max_pool(activations.relu(x), 2, 2)
        return self.linear(activations.relu(self.linear(g.reshape(x, [batch, -1]), 128)), 10)

    def transformer(self, batch, layers, length=64, width=128):
        x = g.take(self.weight(65, width), g.input("x", [batch, length], g.DType.i64)) + self.weight(length, width)
        for _ in range(layers):
            mixed = g.reshape(self.linear(self.norm(x), 3 * width), [batch, length, 12, -1])
            q, k, v = (g.transpose(g.narrow(mixed, 2, 4 * part, 4), [0, 2, 1, 3]) for part in range(3))
            x = x + self.linear(
                g.reshape(g.transpose(attention.attention(q, k, v, True), [0, 2, 1, 3]), x.shape), width
            )
            x = x + self.linear(activations.gelu_erf(self.linear(self.norm(x), 4 * width)), width)
        return self.linear(self.norm(x), 65)


def training_step(kind, *arguments):
    """Cross-entropy, and an update that divides, as Adam's does."""
    network = Network()
    with g.staging() as stage:
        logits = getattr(network, kind)(*arguments)
        loss = losses.cross_entropy(logits, g.input("y", logits.shape[:-1], g.DType.i64)).mean
        updates = {}
        for weight, grad in zip(network.weights, g.gradients([loss], [g.constant(1.0)], network.weights)):
            name = weight.op.name
            updates[f"v{name}"] = square = g.absolute(g.input(f"v{name}", weight.shape)) + grad * grad
            updates[name] = weight - grad / (g.sqrt(square) + 1)
    return g.Function({"loss": loss}, updates, stage.checks, stage.requirements)


REFERENCE_STEPS = {
    "tiny": ("mlp", 32, [64, 128]),
    "mlp": ("mlp", 128, [784, 256]),
    "wide": ("mlp", 256, [1024, 2048, 2048]),
    "cnn": ("cnn", 64),
    "gpt": ("transformer", 12, 4),
}
