use nn::*;

// Judges each pixel by its own colour.
struct Pixelwise { layer: Linear }

impl Pixelwise {
    fn new(channels: i64, outputs: i64) -> Pixelwise {
        Pixelwise(Linear::new(channels, outputs))
    }

    fn forward(self, images: Tensor<f32, 4>) -> Tensor<f32, 4> {
        self.layer.forward(images.permute([0, 2, 3, 1]))
    }
}
