"""Seeded random functions over odd shapes, with state, views, contractions and loops."""

import random

from tlflow import graph as g

B = g.variable("B", 1, 40)


class Maker:
    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.inputs = random.Random(seed), dtype, []

    def size(self):
        return self.rng.choice([1, 2, 3, 4, 6, 7, 12, 16, 17, 33])

    def fresh(self, shape):
        self.inputs.append(g.input(f"x{len(self.inputs)}", shape, self.dtype))
        return self.inputs[-1]

    def like(self, x, pool):
        same = [y for y in pool if y.shape == x.shape]
        if same and self.rng.random() < 0.7:
            return self.rng.choice(same)
        return self.fresh([size if self.rng.random() < 0.6 else 1 for size in x.shape])

    def step(self, x, pool, depth=0):
        rng = self.rng
        axis = rng.randrange(x.rank)
        size, is_small = x.shape[axis], g.bounds(x.count)[1] < 20000
        is_fixed = isinstance(size, int)
        match rng.randrange(15):
            case 0 | 1:
                return rng.choice([g.add, g.subtract, g.multiply])(x, self.like(x, pool))
            case 2:
                return x - g.reduce(g.SUM, g.sin(x), [axis], keep=True) * 0.1
            case 3:
                return g.transpose(x, rng.sample(range(x.rank), x.rank))
            case 4 if x.rank > 1:
                return g.reshape(x, [*x.shape[: max(axis, 1) - 1], -1, *x.shape[max(axis, 1) + 1 :]])
            case 5 if is_fixed and size % 2 == 0 and x.rank < 4:
                return g.reshape(x, [*x.shape[:axis], *rng.sample([2, size // 2], 2), *x.shape[axis + 1 :]])
            case 6 if is_fixed:
                return g.slice_axis(
                    g.flip(x, axis) if rng.random() < 0.3 else x, axis, rng.randrange(size), size, rng.choice([1, 2])
                )
            case 7 if is_small:
                return g.pad(x, axis, rng.randrange(3), rng.randrange(3), rng.choice([0, 1.5]))
            case 8 if is_small:
                return g.concat([x, g.tanh(x)], axis)
            case 9 | 10 if is_fixed and size < 200:
                letters = "abcdef"[: x.rank]
                right = "".join(rng.sample([letters[axis], "z"], 2))
                out = "".join(rng.sample(letters.replace(letters[axis], "z"), x.rank))
                weights = self.fresh([size if letter != "z" else self.size() for letter in right])
                return g.tanh(g.contract(f"{letters},{right}->{out}", x, weights) * 0.3)
            case 11 if is_fixed and size > 2:
                return g.reduce(g.LOG_SUM_EXP, g.windows(x, axis, rng.choice([2, 3]), rng.choice([1, 2])), [-1])
            case 12 if is_fixed:
                index = g.literal([rng.randrange(size) for _ in range(3)])
                taken = g.take(x, index, axis)
                return taken if rng.random() < 0.5 else g.scatter(x, index, g.cos(taken), axis)
            case 13 if depth < 1:
                other = self.like(x, pool)
                return g.loop(2, [x], lambda t, c: [g.sin(c[0] * other) + g.size_value(t) * x])[0]
            case 14 if x.rank > 1:
                return g.reduce(g.SUM, g.tanh(x), [axis])
        return rng.choice([g.tanh, g.sin, g.negate])(x)


def random_function(seed, dtype=g.DType.f64, steps=9):
    """Outputs, and a step of gradient descent on every input."""
    maker = Maker(seed, dtype)
    with g.staging() as stage:
        pool = [maker.fresh([B, *(maker.size() for _ in range(maker.rng.randrange(1, 3)))])]
        for _ in range(steps):
            pool.append(maker.step(maker.rng.choice(pool[-2:]), pool))
        loss = g.reduce(g.SUM, g.sin(pool[-1])) + g.reduce(g.SUM, g.cos(pool[-3]))
        grads = g.gradients([loss], [g.constant(1.0)], maker.inputs)
        updates = {x.op.name: x - 0.1 * grad for x, grad in zip(maker.inputs, grads) if grad is not None}
        return g.Function({"last": pool[-1], "any": maker.rng.choice(pool)}, updates, stage.checks, stage.requirements)
