use nn::*;
use units::*;

// Repeats each pixel twice along both axes.
fn upsample(x: Tensor<f32, [B, C, H, W]>) -> Tensor<f32, 4> {
    x.reshape([B, C, H, 1, W, 1]).broadcast_to([B, C, H, 2, W, 2]).reshape([B, C, 2 * H, 2 * W])
}

struct Level { first: ConvUnit, second: ConvUnit }

impl Level {
    fn new(inputs: i64, outputs: i64) -> Level {
        Level(ConvUnit::new(inputs, outputs, 3), ConvUnit::new(outputs, outputs, 3))
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        self.second.forward(self.first.forward(x))
    }
}

// Gives a class to each pixel. On the way down, the side is halved `depth` times and the width is doubled.
struct UNet { top: Level, down: Vec<Level>, up: Vec<Level>, classifier: Conv2d }

impl UNet {
    fn new(width: i64, depth: i64, classes: i64) -> UNet {
        let mut down: Vec<Level> = Vec::new();
        let mut up: Vec<Level> = Vec::new();
        for level in 0..depth {
            let channels = width * 2.pow(level);
            down.push(Level::new(channels, 2 * channels));
            up.insert(0, Level::new(3 * channels, channels));
        }
        UNet(Level::new(3, width), down, up, Conv2d::new(width, classes, 1))
    }

    fn forward(self, images: Tensor<f32, [B, 3, H, W]>) -> Tensor<f32, [B, H, W, _]> {
        let mut skipped: Vec<Tensor> = Vec::new();
        let mut features = self.top.forward(images);
        for level in self.down {
            skipped.push(features);
            features = level.forward(features.max_pool2d(2));
        }
        for level in self.up {
            features = level.forward(upsample(features).cat(skipped.pop().unwrap(), 1));
        }
        self.classifier.forward(features).permute([0, 2, 3, 1])
    }
}
