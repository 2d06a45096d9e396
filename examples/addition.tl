// A small transformer learns to add two numbers of two digits. Each step of AdamW accumulates two batches.
//
//     tlflow run examples/addition.tl [-- STEPS]

use nn::*;

let width = 48;
let batch = 32;
let accumulated = 2;

// A row is the digits of a, of b and of their sum. Each number has its lowest digit first, as carries go that way.
fn problems(count: i64) -> Tensor<i64, [count, 7]> {
    let a = (Tensor::rand([count, 1]) * 100.0) as i64;
    let b = (Tensor::rand([count, 1]) * 100.0) as i64;
    Tensor::cat([a / [1, 10], b / [1, 10], (a + b) / [1, 10, 100]], 1) % 10
}

struct Block { norm1: LayerNorm, attention: MultiheadAttention, norm2: LayerNorm, up: Linear, down: Linear }

impl Block {
    fn new() -> Block {
        Block(
            LayerNorm::new(width), MultiheadAttention::new(width, 4),
            LayerNorm::new(width), Linear::new(width, 4 * width), Linear::new(4 * width, width),
        )
    }

    fn forward(self, x: Tensor<f32, [B, T, D]>) -> Tensor<f32, [B, T, D]> {
        let x = x + self.attention.forward(self.norm1.forward(x), causal = true);
        x + self.down.forward(self.up.forward(self.norm2.forward(x)).gelu())
    }

    fn parameters(self) -> Vec<Tensor> {
        let mut all: Vec<Tensor> = [self.norm1.weight, self.norm2.weight, self.attention.in_proj_weight];
        for layer in [self.attention.out_proj, self.up, self.down] {
            all.push(layer.weight);
            all.push(layer.bias.unwrap());
        }
        all
    }
}

struct Adder { digits: Embedding, places: Tensor<f32, 2>, block: Block, head: Linear }

impl Adder {
    fn new() -> Adder {
        Adder(Embedding::new(10, width), Tensor::randn([6, width], true), Block::new(), Linear::new(width, 10, false))
    }

    // The logits of the sum's three digits, each from the digits before it.
    fn forward(self, rows: Tensor<i64, [B, 7]>) -> Tensor<f32, [B, 3, 10]> {
        let h = self.block.forward(self.digits.forward(rows.narrow(1, 0, 6)) + self.places);
        self.head.forward(h.narrow(1, 3, 3))
    }

    fn parameters(self) -> Vec<Tensor> {
        let mut all: Vec<Tensor> = [self.digits.weight, self.places, self.head.weight];
        all.extend(self.block.parameters());
        all
    }
}

fn main() {
    let steps = if args_count() > 0 { args_get(0).to_i64() } else { 2000 };
    let model = Adder::new();
    let state = model.parameters().map(|p: Tensor| (p, Tensor::zeros_like(p), Tensor::zeros_like(p)));

    for step in 0..steps {
        for part in 0..accumulated {
            let rows = problems(batch);
            (model.forward(rows).cross_entropy(rows.narrow(1, 4, 3)) / accumulated).backward();
        }
        let rate = 0.005 * (1.0 - step as f32 / steps as f32);
        for (p, m, v) in state {
            p.adam_step(p.grad(), m, v, step, rate, 0.9, 0.98, 1e-8, 0.01);
        }
        Tensor::clear_grads();
    }

    // A sum counts only if all three digits are right, so each was predicted from the model's own earlier ones.
    let rows = problems(1000);
    let is_right = (model.forward(rows).argmax(2) == rows.narrow(1, 4, 3)).to_i64().sum(1) == 3;
    println("{} of 1000 sums are right", is_right.to_i64().sum().item_i64());
}
