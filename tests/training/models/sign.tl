struct Sign { mean: Tensor, beta: f32 }

impl Sign {
    fn new(weight: Tensor, beta: f32 = 0.9) -> Sign { Sign(weight * 0.0, beta) }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        self.mean = self.mean * self.beta + gradient * (1.0 - self.beta);
        weight - self.mean.tanh() * (lr / step as f32)
    }
}
