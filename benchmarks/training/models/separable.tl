use nn::*;

struct Block { depthwise: Conv2d, pointwise: Conv2d }

impl Block {
    fn new(inputs: i64, outputs: i64) -> Block {
        Block(Conv2d::new(inputs, inputs, 3, padding = 1, groups = inputs), Conv2d::new(inputs, outputs, 1))
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        self.pointwise.forward(self.depthwise.forward(x).relu()).relu()
    }
}

// A small network of depthwise-separable convolutions.
struct Separable { stem: Conv2d, first: Block, second: Block, head: Linear }

impl Separable {
    fn new(classes: i64) -> Separable {
        Separable(Conv2d::new(3, 24, 3, stride = 2, padding = 1), Block::new(24, 40), Block::new(40, 56), Linear::new(56, classes))
    }

    fn forward(self, images: Tensor<f32, 4>) -> Tensor<f32, 2> {
        let h = self.second.forward(self.first.forward(self.stem.forward(images).relu()));
        self.head.forward(h.mean([2, 3]))
    }
}
