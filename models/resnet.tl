use nn::*;

// ResNets of any depth, with the field names of timm and torchvision.

fn conv(inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1) -> Conv2d {
    Conv2d::new(inputs, outputs, kernel, stride, kernel / 2, bias = false)
}

// A basic block has two 3x3 convolutions. A bottleneck has one, at a quarter of the width, between two of 1x1.
struct Block {
    conv1: Conv2d, bn1: BatchNorm2d,
    conv2: Conv2d, bn2: BatchNorm2d,
    conv3: Option<Conv2d>, bn3: Option<BatchNorm2d>,
    downsample: Option<(Conv2d, BatchNorm2d)>,
}

impl Block {
    fn new(inputs: i64, outputs: i64, stride: i64, bottleneck: bool) -> Block {
        let inner = if bottleneck { outputs / 4 } else { outputs };
        let keeps_shape = stride == 1 && inputs == outputs;
        Block {
            conv1: if bottleneck { conv(inputs, inner, 1) } else { conv(inputs, inner, 3, stride) },
            bn1: BatchNorm2d::new(inner),
            conv2: conv(inner, inner, 3, if bottleneck { stride } else { 1 }),
            bn2: BatchNorm2d::new(inner),
            conv3: if bottleneck { Some(conv(inner, outputs, 1)) } else { None },
            bn3: if bottleneck { Some(BatchNorm2d::new(outputs)) } else { None },
            downsample: if keeps_shape { None } else { Some((conv(inputs, outputs, 1, stride), BatchNorm2d::new(outputs))) },
        }
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        let mut h = self.bn2.forward(self.conv2.forward(self.bn1.forward(self.conv1.forward(x)).relu()));
        if let Some(conv3) = self.conv3 {
            h = self.bn3.unwrap().forward(conv3.forward(h.relu()));
        }
        let shortcut = if let Some(layers) = self.downsample { layers.1.forward(layers.0.forward(x)) } else { x };
        (h + shortcut).relu()
    }
}

fn stage(inputs: i64, outputs: i64, depth: i64, stride: i64, bottleneck: bool) -> Vec<Block> {
    let mut blocks: Vec<Block> = [Block::new(inputs, outputs, stride, bottleneck)];
    for block in 1..depth {
        blocks.push(Block::new(outputs, outputs, 1, bottleneck));
    }
    blocks
}

fn through(blocks: Vec<Block>, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
    for block in blocks {
        x = block.forward(x);
    }
    x
}

// With no `outputs` there is no head, and `forward` is `embed`.
struct ResNet {
    conv1: Conv2d, bn1: BatchNorm2d,
    layer1: Vec<Block>, layer2: Vec<Block>, layer3: Vec<Block>, layer4: Vec<Block>,
    fc: Option<Linear>,
}

impl ResNet {
    fn new(depths: Vec<i64>, widths: Vec<i64>, bottleneck: bool, outputs: i64 = 0, stem: i64 = 64, channels: i64 = 3) -> ResNet {
        ResNet {
            conv1: conv(channels, stem, 7, 2),
            bn1: BatchNorm2d::new(stem),
            layer1: stage(stem, widths[0], depths[0], 1, bottleneck),
            layer2: stage(widths[0], widths[1], depths[1], 2, bottleneck),
            layer3: stage(widths[1], widths[2], depths[2], 2, bottleneck),
            layer4: stage(widths[2], widths[3], depths[3], 2, bottleneck),
            fc: if outputs > 0 { Some(Linear::new(widths[3], outputs)) } else { None },
        }
    }

    // The mean of each channel of the last stage.
    fn embed(self, images: Tensor<f32, [B, _, _, _]>) -> Tensor<f32, [B, _]> {
        let stem = self.bn1.forward(self.conv1.forward(images)).relu().max_pool2d(3, 2, 1);
        let h = through(self.layer2, through(self.layer1, stem));
        through(self.layer4, through(self.layer3, h)).mean([2, 3])
    }

    fn forward(self, images: Tensor<f32, [B, _, _, _]>) -> Tensor<f32, [B, _]> {
        if let Some(fc) = self.fc { fc.forward(self.embed(images)) } else { self.embed(images) }
    }
}
