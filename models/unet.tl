use nn::*;

// Two convolutions. Group norm suits the small batches that images with masks come in.
struct Block { first: Conv2d, first_norm: GroupNorm, second: Conv2d, second_norm: GroupNorm }

impl Block {
    fn new(inputs: i64, outputs: i64) -> Block {
        Block {
            first: Conv2d::new(inputs, outputs, 3, padding = 1, bias = false),
            first_norm: GroupNorm::new(4, outputs),
            second: Conv2d::new(outputs, outputs, 3, padding = 1, bias = false),
            second_norm: GroupNorm::new(4, outputs),
        }
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        let h = self.first_norm.forward(self.first.forward(x)).relu();
        self.second_norm.forward(self.second.forward(h)).relu()
    }
}

// A U-Net (Ronneberger et al., 2015) for images of any size. It halves them `depth` times, and on the way back up each
// level joins in what it saw on the way down. `width` is a multiple of 4.
struct UNet { down: Vec<Block>, bottom: Block, up: Vec<Block>, head: Conv2d }

impl UNet {
    fn new(channels: i64, outputs: i64, width: i64 = 16, depth: i64 = 3) -> UNet {
        let mut down: Vec<Block> = Vec::new();
        let mut up: Vec<Block> = Vec::new();
        let mut inputs = channels;
        for level in 0..depth {
            let own = width << level;
            down.push(Block::new(inputs, own));
            up.push(Block::new(3 * own, own));
            inputs = own;
        }
        UNet(down, Block::new(inputs, width << depth), up, Conv2d::new(width, outputs, 1))
    }

    // The logits of each pixel are on the last axis, where the losses look for them.
    fn forward(self, images: Tensor<f32, [B, _, H, W]>) -> Tensor<f32, [B, H, W, _]> {
        let mut skips: Vec<Tensor> = Vec::new();
        let mut h = images - 0.5;
        for block in self.down {
            h = block.forward(h);
            skips.push(h);
            h = h.max_pool2d(2);
        }
        h = self.bottom.forward(h);
        for step in 1..=skips.len() {
            let level = skips.len() - step;
            let skip = skips[level];
            h = self.up[level].forward(skip.cat(h.interpolate([skip.dim(2), skip.dim(3)]), 1));
        }
        self.head.forward(h).permute([0, 2, 3, 1])
    }
}
