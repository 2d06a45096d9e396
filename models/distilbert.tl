use nn::*;
use bert::{Pooling, activated, attend, new_head};

// DistilBERT with the field names that it has on the Hugging Face Hub. Rows of ids are padded with the id `pad`.

struct Embeddings { word_embeddings: Embedding, position_embeddings: Embedding, LayerNorm: LayerNorm }

struct Attention { q_lin: Linear, k_lin: Linear, v_lin: Linear, out_lin: Linear }

struct FeedForward { lin1: Linear, lin2: Linear }

struct Layer { attention: Attention, sa_layer_norm: LayerNorm, ffn: FeedForward, output_layer_norm: LayerNorm }

struct Layers { layer: Vec<Layer> }

struct Encoder { embeddings: Embeddings, transformer: Layers, heads: i64, activation: String, dropout: Dropout }

impl Encoder {
    fn new(vocab: i64, positions: i64, width: i64, heads: i64, layers: i64, hidden: i64, activation: String, dropout: f32) -> Encoder {
        let table = |rows: i64| Embedding(normal_parameter([rows, width], 0.02));
        let square = || Linear::new(width, width);
        let norm = || LayerNorm::new(width, 1e-12);
        let mut stack: Vec<Layer> = Vec::new();
        for layer in 0..layers {
            let ffn = FeedForward(Linear::new(width, hidden), Linear::new(hidden, width));
            stack.push(Layer(Attention(square(), square(), square(), square()), norm(), ffn, norm()));
        }
        Encoder(Embeddings(table(vocab), table(positions), norm()), Layers(stack), heads, activation, Dropout(dropout))
    }

    // The last layer's state at each position.
    fn forward(self, ids: Tensor<i64, [B, T]>, keep: Tensor<bool, [B, T]>) -> Tensor<f32, [B, T, _]> {
        let tables = self.embeddings;
        let placed = tables.word_embeddings.forward(ids) + tables.position_embeddings.weight.narrow(0, 0, T);
        let mut h = self.dropout.forward(tables.LayerNorm.forward(placed));
        for layer in self.transformer.layer {
            let own = layer.attention;
            let mixed = attend(own.q_lin.forward(h), own.k_lin.forward(h), own.v_lin.forward(h), self.heads, keep);
            h = layer.sa_layer_norm.forward(own.out_lin.forward(mixed) + h);
            let change = layer.ffn.lin2.forward(activated(layer.ffn.lin1.forward(h), self.activation));
            h = layer.output_layer_norm.forward(self.dropout.forward(change) + h);
        }
        h
    }
}

// With no `outputs` there is no head, and `forward` is `embed`.
struct DistilBert {
    distilbert: Encoder, pre_classifier: Option<Linear>, classifier: Option<Linear>, dropout: Dropout, pooling: Pooling, pad: i64,
}

impl DistilBert {
    fn new(
        vocab: i64, positions: i64, width: i64, heads: i64, layers: i64, hidden: i64, outputs: i64 = 0,
        pad: i64 = 0, activation: String = "gelu", dropout: f32 = 0.1, head_dropout: f32 = 0.2,
        pooling: String = "mean", normalize: bool = false,
    ) -> DistilBert {
        let encoder = Encoder::new(vocab, positions, width, heads, layers, hidden, activation, dropout);
        let head = |size: i64| if outputs > 0 { Some(new_head(width, size)) } else { None };
        DistilBert(encoder, head(width), head(outputs), Dropout(head_dropout), Pooling(pooling, normalize), pad)
    }

    fn embed(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        self.pooling.forward(self.distilbert.forward(ids, ids != self.pad), ids != self.pad)
    }

    fn forward(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        if let Some(classifier) = self.classifier {
            let first = self.distilbert.forward(ids, ids != self.pad).select(1, 0);
            classifier.forward(self.dropout.forward(self.pre_classifier.unwrap().forward(first).relu()))
        } else {
            self.embed(ids)
        }
    }
}
