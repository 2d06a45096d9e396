use nn::*;

struct Affine { layer: Linear }

impl Affine {
    fn new(inputs: i64, outputs: i64) -> Affine {
        Affine(Linear::new(inputs, outputs))
    }

    fn forward(self, x: Tensor) -> Tensor<f32, 2> {
        self.layer.forward(x.flatten(1))
    }
}
