use nn::*;

struct Block { attention_norm: LayerNorm, attention: MultiheadAttention, mlp_norm: LayerNorm, expand: Linear, shrink: Linear, dropout: Dropout }

impl Block {
    fn new(width: i64, heads: i64, dropout: f32) -> Block {
        Block {
            attention_norm: LayerNorm::new(width),
            attention: MultiheadAttention::new(width, heads),
            mlp_norm: LayerNorm::new(width),
            expand: Linear::new(width, 4 * width),
            shrink: Linear::new(4 * width, width),
            dropout: Dropout::new(dropout),
        }
    }

    fn forward(self, x: Tensor<f32, [B, T, D]>, cache: Option<KvCache> = None) -> Tensor<f32, [B, T, D]> {
        let mixed = self.attention.forward(self.attention_norm.forward(x), causal = true, cache = cache);
        let x = x + self.dropout.forward(mixed);
        let features = self.expand.forward(self.mlp_norm.forward(x)).gelu();
        x + self.dropout.forward(self.shrink.forward(features))
    }
}

// A decoder-only transformer. With `recompute`, the backward pass computes each block again, to save memory.
struct Gpt { tokens: Embedding, positions: Embedding, blocks: Vec<Block>, norm: LayerNorm, head: Linear, recompute: bool }

impl Gpt {
    fn new(vocab: i64, context: i64, width: i64, heads: i64, layers: i64, dropout: f32 = 0.0, recompute: bool = false) -> Gpt {
        let mut blocks: Vec<Block> = Vec::new();
        for layer in 0..layers {
            blocks.push(Block::new(width, heads, dropout));
        }
        Gpt {
            tokens: Embedding(normal_parameter([vocab, width], 0.1)),
            positions: Embedding(normal_parameter([context, width], 0.1)),
            blocks: blocks,
            norm: LayerNorm::new(width),
            head: Linear::new(width, vocab),
            recompute: recompute,
        }
    }

    fn embed(self, ids: Tensor<i64, [B, T]>, start: i64) -> Tensor<f32, [B, T, _]> {
        self.tokens.forward(ids) + self.positions.weight.narrow(0, start, T)
    }

    fn forward(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        let mut h = self.embed(ids, 0);
        for block in self.blocks {
            h = if self.recompute { Param::checkpoint(block.forward, h) } else { block.forward(h) };
        }
        self.head.forward(self.norm.forward(h))
    }

    fn new_cache(self, batch: i64) -> Vec<KvCache> {
        let table = self.positions.weight;
        let mut cache: Vec<KvCache> = Vec::new();
        for block in self.blocks {
            cache.push(KvCache::new(batch, table.dim(0), table.dim(1), block.attention.heads));
        }
        cache
    }

    // The logits of the token after `ids`, which follow the `start` tokens in the cache.
    fn decode(self, ids: Tensor<i64, [B, T]>, start: i64, cache: Vec<KvCache>) -> Tensor<f32, [B, _]> {
        let mut h = self.embed(ids, start);
        for layer in 0..self.blocks.len() {
            h = self.blocks[layer].forward(h, Some(cache[layer].at(start)));
        }
        self.head.forward(self.norm.forward(h.select(1, T - 1)))
    }
}
