use nn::*;
use units::*;

// The first MobileNet: thirteen pairs of a depthwise and a pointwise convolution, in five stages.
struct MobileNet { units: Vec<ConvUnit>, classifier: Linear }

impl MobileNet {
    fn new(classes: i64) -> MobileNet {
        let mut units: Vec<ConvUnit> = Vec::new();
        let mut channels = 32;
        units.push(ConvUnit::new(3, channels, 3, stride = 2));
        let pairs_in_stages: Vec<i64> = [1, 2, 2, 6, 2];
        for stage in 0..pairs_in_stages.len() {
            let outputs = 64 * 2.pow(stage);
            for pair in 0..pairs_in_stages[stage] {
                let stride = if stage > 0 && pair == 0 { 2 } else { 1 };
                units.push(ConvUnit::new(channels, channels, 3, stride, groups = channels));
                units.push(ConvUnit::new(channels, outputs, 1));
                channels = outputs;
            }
        }
        MobileNet(units, Linear::new(channels, classes))
    }

    fn forward(self, images: Tensor<f32, [B, 3, _, _]>) -> Tensor<f32, [B, _]> {
        let mut features: Tensor<f32, 4> = images;
        for unit in self.units {
            features = unit.forward(features);
        }
        self.classifier.forward(features.mean([2, 3]))
    }
}
