// A weight of each 16-bit type, and each gives one output.
struct Halves { brain: Tensor<bf16, 1>, half: Tensor<f16, 1> }

impl Halves {
    fn new() -> Halves { Halves((Tensor::ones([1]) as bf16).detach(true), (Tensor::ones([1]) as f16).detach(true)) }

    fn forward(self, x: Tensor) -> Tensor { x * Tensor::cat([self.brain as f32, self.half as f32], 0) }
}
