use nn::*;
use bert::{Encoder, Pooling, new_head};

// RoBERTa and XLM-RoBERTa with the field names that they have on the Hugging Face Hub. The layers are BERT's.
// Rows of ids are padded at their ends with the id `pad`, and positions are numbered from `pad + 1`.

struct Head { dense: Linear, out_proj: Linear }

// With no `outputs` there is no head, and `forward` is `embed`.
struct Roberta { roberta: Encoder, classifier: Option<Head>, dropout: Dropout, pooling: Pooling, pad: i64 }

impl Roberta {
    fn new(
        vocab: i64, positions: i64, width: i64, heads: i64, layers: i64, hidden: i64, outputs: i64 = 0,
        types: i64 = 1, pad: i64 = 1, activation: String = "gelu", eps: f32 = 1e-5,
        dropout: f32 = 0.1, head_dropout: f32 = 0.1, pooling: String = "mean", normalize: bool = false,
    ) -> Roberta {
        let encoder = Encoder::new(vocab, positions, types, width, heads, layers, hidden, activation, eps, dropout, false);
        let classifier = if outputs > 0 { Some(Head(new_head(width, width), new_head(width, outputs))) } else { None };
        Roberta(encoder, classifier, Dropout(head_dropout), Pooling(pooling, normalize), pad)
    }

    fn states(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        self.roberta.forward(ids, ids != self.pad, self.pad + 1)
    }

    fn embed(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        self.pooling.forward(self.states(ids), ids != self.pad)
    }

    fn forward(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        if let Some(head) = self.classifier {
            let first = self.dropout.forward(self.states(ids).select(1, 0));
            head.out_proj.forward(self.dropout.forward(head.dense.forward(first).tanh()))
        } else {
            self.embed(ids)
        }
    }
}
