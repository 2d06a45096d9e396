use nn::*;

// GPT-2 with the field names that it has on the Hugging Face Hub.

// A linear layer that stores its weight as [inputs, outputs], as GPT-2's files do.
struct Projection { weight: Tensor<f32, 2>, bias: Tensor<f32, 1>, lora: Option<Lora> }

impl Projection {
    fn new(inputs: i64, outputs: i64, lora_rank: i64 = 0) -> Projection {
        let lora = if lora_rank > 0 { Some(Lora::new(inputs, outputs, lora_rank)) } else { None };
        Projection(normal_parameter([inputs, outputs], 0.02), Tensor::zeros([outputs], true), lora)
    }

    fn forward(self, x: Tensor) -> Tensor {
        let y = x.matmul(self.weight) + self.bias;
        if let Some(lora) = self.lora { y + lora.forward(x) } else { y }
    }
}

struct Attention { c_attn: Projection, c_proj: Projection, heads: i64 }

struct FeedForward { c_fc: Projection, c_proj: Projection }

struct Block { ln_1: LayerNorm, attn: Attention, ln_2: LayerNorm, mlp: FeedForward }

impl Block {
    fn new(width: i64, heads: i64, lora_rank: i64) -> Block {
        Block {
            ln_1: LayerNorm::new(width),
            attn: Attention(Projection::new(width, 3 * width, lora_rank), Projection::new(width, width), heads),
            ln_2: LayerNorm::new(width),
            mlp: FeedForward(Projection::new(width, 4 * width), Projection::new(4 * width, width)),
        }
    }

    fn forward(
        self, x: Tensor<f32, [B, T, D]>, cache: Option<KvCache> = None, mask: Option<Tensor> = None,
    ) -> Tensor<f32, [B, T, D]> {
        let qkv = self.attn.c_attn.forward(self.ln_1.forward(x));
        let x = x + self.attn.c_proj.forward(self_attention(qkv, self.attn.heads, true, cache, mask));
        x + self.mlp.c_proj.forward(self.mlp.c_fc.forward(self.ln_2.forward(x)).gelu())
    }
}

// The whole model, for files whose keys have no prefix. The head is the token table.
// A `lora_rank` above 0 adds a correction to each `c_attn`, in fields that match `*.lora.*`.
struct Transformer { wte: Embedding, wpe: Embedding, h: Vec<Block>, ln_f: LayerNorm }

impl Transformer {
    fn new(vocab: i64, context: i64, width: i64, heads: i64, layers: i64, lora_rank: i64 = 0) -> Transformer {
        let mut blocks: Vec<Block> = Vec::new();
        for layer in 0..layers {
            blocks.push(Block::new(width, heads, lora_rank));
        }
        let tokens = Embedding(normal_parameter([vocab, width], 0.02));
        let positions = Embedding(normal_parameter([context, width], 0.02));
        Transformer(tokens, positions, blocks, LayerNorm::new(width))
    }

    fn embed(self, ids: Tensor<i64, [B, T]>, start: i64) -> Tensor<f32, [B, T, _]> {
        self.wte.forward(ids) + self.wpe.weight.narrow(0, start, T)
    }

    fn logits(self, h: Tensor) -> Tensor {
        self.ln_f.forward(h).linear(self.wte.weight)
    }

    // A row may hold several examples. `positions` then restarts at 0 with each, and none attends to another.
    fn forward(self, ids: Tensor<i64, [B, T]>, positions: Option<Tensor> = None) -> Tensor<f32, [B, T, _]> {
        let mut h = if let Some(given) = positions { self.wte.forward(ids) + self.wpe.forward(given) } else { self.embed(ids, 0) };
        let mask = if let Some(given) = positions { Some(within_reach(given, T).unsqueeze(1)) } else { None };
        for block in self.h {
            h = block.forward(h, None, mask);
        }
        self.logits(h)
    }

    fn new_cache(self, batch: i64) -> Vec<KvCache> {
        let table = self.wpe.weight;
        let mut cache: Vec<KvCache> = Vec::new();
        for block in self.h {
            cache.push(KvCache::new(batch, table.dim(0), table.dim(1), block.attn.heads));
        }
        cache
    }

    // The logits of the token after `ids`, which follow the `start` tokens in the cache.
    fn decode(self, ids: Tensor<i64, [B, T]>, start: i64, cache: Vec<KvCache>) -> Tensor<f32, [B, _]> {
        let mut h = self.embed(ids, start);
        for layer in 0..cache.len() {
            h = self.h[layer].forward(h, Some(cache[layer].at(start)));
        }
        self.logits(h.select(1, T - 1))
    }
}

// The same, for files whose keys start with `transformer.`.
struct Gpt2 { transformer: Transformer }

impl Gpt2 {
    fn new(vocab: i64, context: i64, width: i64, heads: i64, layers: i64, lora_rank: i64 = 0) -> Gpt2 {
        Gpt2(Transformer::new(vocab, context, width, heads, layers, lora_rank))
    }

    fn forward(self, ids: Tensor<i64, [B, T]>, positions: Option<Tensor> = None) -> Tensor<f32, [B, T, _]> {
        self.transformer.forward(ids, positions)
    }

    fn new_cache(self, batch: i64) -> Vec<KvCache> {
        self.transformer.new_cache(batch)
    }

    fn decode(self, ids: Tensor<i64, [B, T]>, start: i64, cache: Vec<KvCache>) -> Tensor<f32, [B, _]> {
        self.transformer.decode(ids, start, cache)
    }
}
