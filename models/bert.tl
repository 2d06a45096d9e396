use nn::*;

// BERT with the field names that it has on the Hugging Face Hub. Rows of ids are padded with the id `pad`.

fn activated(x: Tensor, name: String) -> Tensor {
    if name == "relu" { x.relu() } else if name == "gelu" { x.gelu_erf() } else { x.gelu() }
}

fn attend(q: Tensor, k: Tensor, v: Tensor, heads: i64, keep: Tensor<bool, [B, T]>) -> Tensor {
    let mask = keep.reshape([B, 1, 1, T]);
    join_heads(split_heads(q, heads).attention(split_heads(k, heads), split_heads(v, heads), mask = mask))
}

// A classifier's last layer, as transformers starts it.
fn new_head(width: i64, outputs: i64) -> Linear {
    Linear(normal_parameter([outputs, width], 0.02), Some(Tensor::zeros([outputs], true)))
}

// One vector for a text, as sentence-transformers makes it. `mode` is `cls`, `max` or `mean`.
struct Pooling { mode: String, normalize: bool }

impl Pooling {
    fn forward(self, states: Tensor<f32, [B, T, D]>, keep: Tensor<bool, [B, T]>) -> Tensor<f32, [B, D]> {
        let keep = keep.unsqueeze(2);
        let pooled = if self.mode == "cls" {
            states.select(1, 0)
        } else if self.mode == "max" {
            Tensor::where_cond(keep, states, -1e9).max(1)
        } else {
            Tensor::where_cond(keep, states, 0.0).sum(1) / (keep as f32).sum(1).maximum(1.0)
        };
        if self.normalize { pooled / (pooled * pooled).sum(1).sqrt().maximum(1e-12).unsqueeze(1) } else { pooled }
    }
}

struct Embeddings {
    word_embeddings: Embedding, position_embeddings: Embedding, token_type_embeddings: Embedding, LayerNorm: LayerNorm,
}

struct Projections { query: Linear, key: Linear, value: Linear }

struct Dense { dense: Linear }

// Projects a part's result, adds the part's input, and normalises.
struct Output { dense: Linear, LayerNorm: LayerNorm, dropout: Dropout }

impl Output {
    fn new(inputs: i64, width: i64, eps: f32, dropout: f32) -> Output {
        Output(Linear::new(inputs, width), LayerNorm::new(width, eps), Dropout(dropout))
    }

    fn forward(self, x: Tensor, residual: Tensor) -> Tensor {
        self.LayerNorm.forward(self.dropout.forward(self.dense.forward(x)) + residual)
    }
}

struct Attention { self: Projections, output: Output }

struct Layer { attention: Attention, intermediate: Dense, output: Output }

struct Layers { layer: Vec<Layer> }

struct Encoder {
    embeddings: Embeddings, encoder: Layers, pooler: Option<Dense>, heads: i64, activation: String, dropout: Dropout,
}

impl Encoder {
    fn new(
        vocab: i64, positions: i64, types: i64, width: i64, heads: i64, layers: i64, hidden: i64,
        activation: String, eps: f32, dropout: f32, has_pooler: bool,
    ) -> Encoder {
        let table = |rows: i64| Embedding(normal_parameter([rows, width], 0.02));
        let embeddings = Embeddings(table(vocab), table(positions), table(types), LayerNorm::new(width, eps));
        let mut stack: Vec<Layer> = Vec::new();
        for layer in 0..layers {
            let projections = Projections(Linear::new(width, width), Linear::new(width, width), Linear::new(width, width));
            let attention = Attention(projections, Output::new(width, width, eps, dropout));
            stack.push(Layer(attention, Dense(Linear::new(width, hidden)), Output::new(hidden, width, eps, dropout)));
        }
        let pooler = if has_pooler { Some(Dense(new_head(width, width))) } else { None };
        Encoder(embeddings, Layers(stack), pooler, heads, activation, Dropout(dropout))
    }

    // The last layer's state at each position. Every token has the first type.
    fn forward(self, ids: Tensor<i64, [B, T]>, keep: Tensor<bool, [B, T]>, first_position: i64 = 0) -> Tensor<f32, [B, T, _]> {
        let tables = self.embeddings;
        let typed = tables.word_embeddings.forward(ids) + tables.token_type_embeddings.weight.select(0, 0);
        let placed = typed + tables.position_embeddings.weight.narrow(0, first_position, T);
        let mut h = self.dropout.forward(tables.LayerNorm.forward(placed));
        for layer in self.encoder.layer {
            let own = layer.attention.self;
            let mixed = attend(own.query.forward(h), own.key.forward(h), own.value.forward(h), self.heads, keep);
            h = layer.attention.output.forward(mixed, h);
            h = layer.output.forward(activated(layer.intermediate.dense.forward(h), self.activation), h);
        }
        h
    }
}

// With no `outputs` there is no head, and `forward` is `embed`.
struct Bert { bert: Encoder, classifier: Option<Linear>, dropout: Dropout, pooling: Pooling, pad: i64 }

impl Bert {
    fn new(
        vocab: i64, positions: i64, width: i64, heads: i64, layers: i64, hidden: i64, outputs: i64 = 0,
        types: i64 = 2, pad: i64 = 0, activation: String = "gelu", eps: f32 = 1e-12,
        dropout: f32 = 0.1, head_dropout: f32 = 0.1, pooling: String = "mean", normalize: bool = false,
    ) -> Bert {
        let encoder = Encoder::new(vocab, positions, types, width, heads, layers, hidden, activation, eps, dropout, outputs > 0);
        let classifier = if outputs > 0 { Some(new_head(width, outputs)) } else { None };
        Bert(encoder, classifier, Dropout(head_dropout), Pooling(pooling, normalize), pad)
    }

    fn embed(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        self.pooling.forward(self.bert.forward(ids, ids != self.pad), ids != self.pad)
    }

    fn forward(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, _]> {
        if let Some(classifier) = self.classifier {
            let first = self.bert.forward(ids, ids != self.pad).select(1, 0);
            classifier.forward(self.dropout.forward(self.bert.pooler.unwrap().dense.forward(first).tanh()))
        } else {
            self.embed(ids)
        }
    }
}
