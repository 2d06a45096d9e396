use nn::*;

// The rotary position code. Feature i of a head and feature i + size / 2 turn together, as a point in a plane.
struct Rotation { cos: Tensor<f32, 2>, sin: Tensor<f32, 2> }

impl Rotation {
    fn new(length: i64, size: i64) -> Rotation {
        let exponents = Tensor::arange(0, size, 2).to_f32() / (size as f32);
        let frequencies = (exponents * -10000.0.ln()).exp();
        let phases = Tensor::arange(length).to_f32().reshape([length, 1]) * frequencies;
        Rotation(phases.cos(), phases.sin())
    }

    fn apply(self, heads: Tensor<f32, 4>) -> Tensor<f32, 4> {
        let planes = self.cos.dim(1);
        let x = heads.narrow(3, 0, planes);
        let y = heads.narrow(3, planes, planes);
        (x * self.cos - y * self.sin).cat(x * self.sin + y * self.cos, 3)
    }
}

struct RotaryAttention { query: Linear, key: Linear, value: Linear, output: Linear, heads: i64 }

impl RotaryAttention {
    fn new(width: i64, heads: i64) -> RotaryAttention {
        RotaryAttention {
            query: Linear::new(width, width, bias = false),
            key: Linear::new(width, width, bias = false),
            value: Linear::new(width, width, bias = false),
            output: Linear::new(width, width, bias = false),
            heads: heads,
        }
    }

    fn forward(self, x: Tensor<f32, [B, T, D]>) -> Tensor<f32, [B, T, D]> {
        let rotation = Rotation::new(T, D / self.heads);
        let queries = split_heads(self.query.forward(x), self.heads);
        let keys = split_heads(self.key.forward(x), self.heads);
        let values = split_heads(self.value.forward(x), self.heads);
        let mixed = rotation.apply(queries).attention(rotation.apply(keys), values, causal = true);
        self.output.forward(join_heads(mixed))
    }
}

struct SwiGlu { gate: Linear, expand: Linear, shrink: Linear }

impl SwiGlu {
    fn new(width: i64, hidden: i64) -> SwiGlu {
        SwiGlu {
            gate: Linear::new(width, hidden, bias = false),
            expand: Linear::new(width, hidden, bias = false),
            shrink: Linear::new(hidden, width, bias = false),
        }
    }

    fn forward(self, x: Tensor<f32, 3>) -> Tensor<f32, 3> {
        self.shrink.forward(self.gate.forward(x).silu() * self.expand.forward(x))
    }
}

struct DecoderLayer { attention_norm: RmsNorm, attention: RotaryAttention, mlp_norm: RmsNorm, mlp: SwiGlu }

impl DecoderLayer {
    fn new(width: i64, heads: i64, hidden: i64) -> DecoderLayer {
        DecoderLayer {
            attention_norm: RmsNorm::new(width),
            attention: RotaryAttention::new(width, heads),
            mlp_norm: RmsNorm::new(width),
            mlp: SwiGlu::new(width, hidden),
        }
    }

    fn forward(self, x: Tensor<f32, 3>) -> Tensor<f32, 3> {
        let attended = x + self.attention.forward(self.attention_norm.forward(x));
        attended + self.mlp.forward(self.mlp_norm.forward(attended))
    }
}

// A decoder in Llama's style: RMS norms, rotary positions, gated MLPs and no biases.
struct Llama { embedding: Embedding, stack: Vec<DecoderLayer>, final_norm: RmsNorm, decoder: Linear }

impl Llama {
    fn new(vocab: i64, width: i64, heads: i64, hidden: i64, layers: i64) -> Llama {
        let mut stack: Vec<DecoderLayer> = Vec::new();
        for layer in 0..layers {
            stack.push(DecoderLayer::new(width, heads, hidden));
        }
        Llama {
            embedding: Embedding::new(vocab, width),
            stack: stack,
            final_norm: RmsNorm::new(width),
            decoder: Linear::new(width, vocab, bias = false),
        }
    }

    fn forward(self, tokens: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        let mut stream = self.embedding.forward(tokens);
        for layer in self.stack {
            stream = layer.forward(stream);
        }
        self.decoder.forward(self.final_norm.forward(stream))
    }
}
