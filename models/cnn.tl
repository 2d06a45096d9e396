use nn::*;

// Convolves, then halves the height and the width.
struct Stage { conv: Conv2d }

impl Stage {
    fn new(inputs: i64, outputs: i64) -> Stage {
        Stage(Conv2d::new(inputs, outputs, 3, padding = 1))
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        self.conv.forward(x).relu().max_pool2d(2, 2)
    }
}

// A classifier for square images of `size` pixels a side.
struct Cnn { stages: Vec<Stage>, hidden: Linear, dropout: Dropout, output: Linear }

impl Cnn {
    fn new(classes: i64, channels: i64 = 1, size: i64 = 28, width: i64 = 32, hidden: i64 = 128, dropout: f32 = 0.0) -> Cnn {
        let mut stages: Vec<Stage> = Vec::new();
        stages.push(Stage::new(channels, width));
        stages.push(Stage::new(width, 2 * width));
        let features = 2 * width * (size / 4) * (size / 4);
        Cnn(stages, Linear::new(features, hidden), Dropout::new(dropout), Linear::new(hidden, classes))
    }

    fn forward(self, images: Tensor<f32, [B, _, S, S]>) -> Tensor<f32, [B, _]> {
        let mut h = images;
        for stage in self.stages {
            h = stage.forward(h);
        }
        let features = self.hidden.forward(h.flatten(1)).relu();
        self.output.forward(self.dropout.forward(features))
    }
}
