use nn::*;

// Three values for each target, under a loss of its own.
struct Quantiles { layer: Linear, targets: i64 }

impl Quantiles {
    fn new(inputs: i64, targets: i64) -> Quantiles { Quantiles(Linear::new(inputs, 3 * targets), targets) }

    fn forward(self, x: Tensor<f32, [B, _]>) -> Tensor {
        let values = self.layer.forward(x);
        if self.targets == 1 { values } else { values.reshape([B, self.targets, 3]) }
    }

    fn loss(self, x: Tensor, y: Tensor) -> Tensor { (self.layer.forward(x).mean(1) - y.mean(1)).abs() }
}

struct Estimate { spread: Tensor, price: Tensor, weight: Tensor }

struct Heads { layer: Linear }

impl Heads {
    fn new(inputs: i64) -> Heads { Heads(Linear::new(inputs, 4)) }

    fn forward(self, x: Tensor<f32, [B, _]>) -> Estimate {
        let h = self.layer.forward(x);
        Estimate(h.narrow(1, 0, 2), h.narrow(1, 2, 1), h.narrow(1, 3, 1).reshape([B]))
    }

    fn hidden(self, x: Tensor<f32, 2>) -> Tensor { self.layer.forward(x) }

    fn loss(self, x: Tensor, y: Tensor) -> Tensor { (self.hidden(x).narrow(1, 2, 2) - y).abs().sum(1) }
}

struct Pair { layer: Linear }

impl Pair {
    fn new(inputs: i64) -> Pair { Pair(Linear::new(inputs, 2)) }

    fn forward(self, x: Tensor) -> (Tensor, Tensor) { (x.sum(1) > 0.0, self.layer.forward(x)) }

    fn loss(self, x: Tensor, y: Tensor) -> Tensor { self.layer.forward(x).abs().sum(1) }
}

// It has no `forward`, and its noise has the type that scaled images have.
struct Generator { gain: Tensor }

impl Generator {
    fn new() -> Generator { Generator(Tensor::ones([1], true)) }

    fn sample(self, noise: Tensor<f32, 4>) -> Tensor { noise * self.gain }

    fn score(self, x: Tensor<f32, 4>) -> Tensor { self.sample(x).flatten(1).sum(1) }

    fn loss(self, x: Tensor<f32, 4>) -> Tensor { self.score(x) }
}
