use nn::*;

// Llama, Mistral, Qwen2 and Qwen3, with the field names that they have on the Hugging Face Hub.

// Rotary position embedding. `scaling` is Llama 3's: a factor, the low and high frequency factors, and the first context.
struct Rope { width: i64, theta: f32, scaling: Option<(f32, f32, f32, f32)> }

impl Rope {
    fn frequencies(self) -> Tensor<f32, 1> {
        let exponents = Tensor::arange(0, self.width, 2).to_f32() / self.width;
        let plain = 1.0 / Tensor::full_like(exponents, self.theta).pow(exponents);
        if let Some(scaling) = self.scaling {
            let (factor, low, high, context) = scaling;
            let turns = plain * (context / 6.2831853);
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            plain * kept + plain * (1.0 - kept) / factor
        } else {
            plain
        }
    }

    fn at(self, positions: Tensor<i64, [B, T]>) -> Rotation {
        let angles = positions.to_f32().reshape([B, 1, 1, T, 1, 1]) * self.frequencies();
        Rotation(angles.cos(), angles.sin() * [[-1.0], [1.0]])
    }
}

struct Rotation { cos: Tensor, sin: Tensor }

impl Rotation {
    // Turns each element of a head's first half together with its twin in the second.
    fn apply(self, x: Tensor<f32, [B, K, G, T, D]>) -> Tensor<f32, 5> {
        let halves = x.reshape([B, K, G, T, 2, D / 2]);
        (halves * self.cos + halves.flip(4) * self.sin).reshape([B, K, G, T, D])
    }
}

struct Attention {
    q_proj: Linear, k_proj: Linear, v_proj: Linear, o_proj: Linear,
    q_norm: Option<RmsNorm>, k_norm: Option<RmsNorm>,
    kv_heads: i64, head_width: i64, window: i64,
}

impl Attention {
    // As [batch, key heads, heads that share one, positions, width]. Keys and values broadcast over the third axis.
    fn heads(self, x: Tensor<f32, [B, T, D]>, norm: Option<RmsNorm> = None) -> Tensor<f32, 5> {
        let split = x.reshape([B, T, self.kv_heads, D / (self.kv_heads * self.head_width), self.head_width]);
        let normed = if let Some(layer) = norm { layer.forward(split) } else { split };
        normed.permute([0, 2, 3, 1, 4])
    }

    fn forward(
        self, x: Tensor<f32, [B, T, D]>, rotation: Rotation, positions: Option<Tensor>, cache: Option<KvCache>,
    ) -> Tensor<f32, [B, T, D]> {
        let q = rotation.apply(self.heads(self.q_proj.forward(x), self.q_norm));
        let k = rotation.apply(self.heads(self.k_proj.forward(x), self.k_norm)).squeeze(2);
        let v = self.heads(self.v_proj.forward(x)).squeeze(2);
        let (k, v) = if let Some(past) = cache { past.extend(k, v) } else { (k, v) };
        let mut mask: Option<Tensor> = None;
        if let Some(places) = positions {
            let reach = if self.window > 0 { places.minimum(self.window - 1) } else { places };
            mask = Some(within_reach(reach, T).reshape([B, 1, 1, T, T]));
        } else if self.window > 0 {
            mask = Some(within_reach(Tensor::zeros([1, T]).to_i64() + (self.window - 1), k.dim(2)));
        }
        let mixed = q.attention(k.unsqueeze(2), v.unsqueeze(2), true, mask);
        self.o_proj.forward(mixed.permute([0, 3, 1, 2, 4]).flatten(2))
    }
}

struct FeedForward { gate_proj: Linear, up_proj: Linear, down_proj: Linear }

impl FeedForward {
    fn forward(self, x: Tensor) -> Tensor {
        self.down_proj.forward(self.gate_proj.forward(x).silu() * self.up_proj.forward(x))
    }
}

struct Block { input_layernorm: RmsNorm, self_attn: Attention, post_attention_layernorm: RmsNorm, mlp: FeedForward }

impl Block {
    fn forward(self, x: Tensor, rotation: Rotation, positions: Option<Tensor>, cache: Option<KvCache>) -> Tensor {
        let x = x + self.self_attn.forward(self.input_layernorm.forward(x), rotation, positions, cache);
        x + self.mlp.forward(self.post_attention_layernorm.forward(x))
    }
}

struct Decoder { embed_tokens: Embedding, layers: Vec<Block>, norm: RmsNorm }

struct Llama { model: Decoder, lm_head: Linear, rope: Rope, context: i64 }

impl Llama {
    // `windows` gives the sliding window of each layer, or 0 where a layer sees the whole past.
    fn new(
        vocab: i64, context: i64, width: i64, hidden: i64, layers: i64, heads: i64, kv_heads: i64, head_width: i64,
        eps: f32 = 1e-6, tied: bool = false, rope_theta: f32 = 10000.0, rope_scaling: Option<(f32, f32, f32, f32)> = None,
        windows: Option<Vec<i64>> = None,
        qkv_bias: bool = false, output_bias: bool = false, mlp_bias: bool = false, qk_norm: bool = false,
    ) -> Llama {
        let mut blocks: Vec<Block> = Vec::new();
        for layer in 0..layers {
            let attention = Attention {
                q_proj: Linear::new(width, heads * head_width, qkv_bias),
                k_proj: Linear::new(width, kv_heads * head_width, qkv_bias),
                v_proj: Linear::new(width, kv_heads * head_width, qkv_bias),
                o_proj: Linear::new(heads * head_width, width, output_bias),
                q_norm: if qk_norm { Some(RmsNorm::new(head_width, eps)) } else { None },
                k_norm: if qk_norm { Some(RmsNorm::new(head_width, eps)) } else { None },
                kv_heads: kv_heads,
                head_width: head_width,
                window: if let Some(each) = windows { each[layer] } else { 0 },
            };
            let mlp = FeedForward(
                Linear::new(width, hidden, mlp_bias), Linear::new(width, hidden, mlp_bias), Linear::new(hidden, width, mlp_bias),
            );
            blocks.push(Block(RmsNorm::new(width, eps), attention, RmsNorm::new(width, eps), mlp));
        }
        let tokens = Embedding(normal_parameter([vocab, width], 0.02));
        let head = if tied { Linear(tokens.weight, None) } else { Linear::new(width, vocab, false) };
        Llama(Decoder(tokens, blocks, RmsNorm::new(width, eps)), head, Rope(head_width, rope_theta, rope_scaling), context)
    }

    // A row may hold several examples. `positions` then restarts at 0 with each, and none attends to another.
    fn forward(self, ids: Tensor<i64, [B, T]>, positions: Option<Tensor> = None) -> Tensor<f32, [B, T, _]> {
        let rotation = self.rope.at(if let Some(given) = positions { given } else { Tensor::arange(T).unsqueeze(0) });
        let mut h = self.model.embed_tokens.forward(ids);
        for block in self.model.layers {
            h = block.forward(h, rotation, positions, None);
        }
        self.lm_head.forward(self.model.norm.forward(h))
    }

    fn new_cache(self, batch: i64) -> Vec<KvCache> {
        let attention = self.model.layers[0].self_attn;
        let width = attention.kv_heads * attention.head_width;
        self.model.layers.map(|block| KvCache::new(batch, self.context, width, attention.kv_heads))
    }

    // The logits of the token after `ids`, which follow the `start` tokens in the cache.
    fn decode(self, ids: Tensor<i64, [B, T]>, start: i64, cache: Vec<KvCache>) -> Tensor<f32, [B, _]> {
        let rotation = self.rope.at(Tensor::arange(T).unsqueeze(0) + start);
        let mut h = self.model.embed_tokens.forward(ids);
        for layer in 0..cache.len() {
            h = self.model.layers[layer].forward(h, rotation, None, Some(cache[layer].at(start)));
        }
        self.lm_head.forward(self.model.norm.forward(h.select(1, T - 1)))
    }
}
