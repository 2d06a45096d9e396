use nn::*;

// A convolution, a batch norm and a ReLU.
struct ConvUnit { conv: Conv2d, norm: BatchNorm2d }

impl ConvUnit {
    fn new(inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, groups: i64 = 1) -> ConvUnit {
        let conv = Conv2d::new(inputs, outputs, kernel, stride, kernel / 2, groups = groups, bias = false);
        ConvUnit(conv, BatchNorm2d::new(outputs))
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        self.norm.forward(self.conv.forward(x)).relu()
    }
}
