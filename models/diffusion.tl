use nn::*;

// The shares of signal and of noise at a time from 0 to 1, on the cosine schedule.
fn shares(time: Tensor) -> (Tensor, Tensor) {
    let angle = time * 1.5707964;
    (angle.cos(), angle.sin())
}

struct Block { norm: LayerNorm, up: Linear, time: Linear, down: Linear }

impl Block {
    fn new(width: i64) -> Block {
        Block(LayerNorm::new(width), Linear::new(width, 2 * width), Linear::new(16, 2 * width), Linear::new(2 * width, width))
    }

    fn forward(self, h: Tensor<f32, 2>, waves: Tensor<f32, 2>) -> Tensor<f32, 2> {
        h + self.down.forward((self.up.forward(self.norm.forward(h)) + self.time.forward(waves)).silu())
    }
}

// A denoising diffusion model for values from 0 to 1. It predicts the clean image, from -1 to 1.
struct Diffusion { input: Linear, blocks: Vec<Block>, output: Linear }

impl Diffusion {
    fn new(inputs: i64, hidden: i64, depth: i64) -> Diffusion {
        let mut blocks: Vec<Block> = Vec::new();
        for _ in 0..depth {
            blocks.push(Block::new(hidden));
        }
        Diffusion(Linear::new(inputs, hidden), blocks, Linear::new(hidden, inputs))
    }

    fn denoised(self, noisy: Tensor<f32, [B, _]>, time: Tensor<f32, [B, 1]>) -> Tensor<f32, 2> {
        let waves = (time * [k | k <- 0..16 { 3.1415927 * k }]).cos();
        let mut h = self.input.forward(noisy);
        for block in self.blocks {
            h = block.forward(h, waves);
        }
        self.output.forward(h)
    }

    fn loss(self, x: Tensor) -> Tensor<f32, 2> {
        let clean = x.flatten(1) * 2.0 - 1.0;
        let (noise, time) = (Tensor::randn_like(clean), Tensor::rand([x.dim(0), 1]));
        let (signal, spread) = shares(time);
        let error = self.denoised(clean * signal + noise * spread, time) - clean;
        error * error
    }

    // One flattened image for each row of standard normal noise, by DDIM (Song et al., 2021).
    fn sample(self, noise: Tensor<f32, 2>, steps: i64 = 50) -> Tensor<f32, 2> {
        let mut x = noise;
        for done in 0..steps {
            let time = Tensor::ones([x.dim(0), 1]) - done as f32 / steps as f32;
            let ((signal, spread), (next_signal, next_spread)) = (shares(time), shares(time - 1.0 / steps as f32));
            let clean = self.denoised(x, time).clamp(-1.0, 1.0);
            x = clean * next_signal + (x - clean * signal) / spread * next_spread;
        }
        (x + 1.0) / 2.0
    }
}
