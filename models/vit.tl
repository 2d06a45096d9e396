use nn::*;
use bert::{Dense, Projections, activated, new_head};

// The vision transformer with the field names that transformers gives it on the Hugging Face Hub.

struct Patches { projection: Conv2d }

struct Embeddings { cls_token: Tensor<f32, 3>, position_embeddings: Tensor<f32, 3>, patch_embeddings: Patches }

impl Embeddings {
    fn new(size: i64, patch: i64, channels: i64, width: i64) -> Embeddings {
        let positions = normal_parameter([1, (size / patch) * (size / patch) + 1, width], 0.02);
        Embeddings(normal_parameter([1, 1, width], 0.02), positions, Patches(Conv2d::new(channels, width, patch, patch)))
    }

    fn forward(self, images: Tensor<f32, [B, _, _, _]>) -> Tensor<f32, [B, _, _]> {
        let patches = self.patch_embeddings.projection.forward(images).flatten(2).transpose(1, 2);
        self.cls_token.broadcast_to([B, 1, patches.dim(2)]).cat(patches, 1) + self.position_embeddings
    }
}

struct Attention { attention: Projections, output: Dense }

struct Layer { layernorm_before: LayerNorm, attention: Attention, layernorm_after: LayerNorm, intermediate: Dense, output: Dense }

impl Layer {
    fn new(width: i64, hidden: i64, qkv_bias: bool, eps: f32) -> Layer {
        let projection = || Linear::new(width, width, qkv_bias);
        Layer {
            layernorm_before: LayerNorm::new(width, eps),
            attention: Attention(Projections(projection(), projection(), projection()), Dense(Linear::new(width, width))),
            layernorm_after: LayerNorm::new(width, eps),
            intermediate: Dense(Linear::new(width, hidden)),
            output: Dense(Linear::new(hidden, width)),
        }
    }

    fn forward(self, x: Tensor<f32, [B, T, D]>, heads: i64, activation: String, dropout: Dropout) -> Tensor<f32, [B, T, D]> {
        let normed = self.layernorm_before.forward(x);
        let project = |layer: Linear| split_heads(layer.forward(normed), heads);
        let own = self.attention.attention;
        let mixed = join_heads(project(own.query).attention(project(own.key), project(own.value)));
        let x = x + dropout.forward(self.attention.output.dense.forward(mixed));
        let inner = activated(self.intermediate.dense.forward(self.layernorm_after.forward(x)), activation);
        x + dropout.forward(self.output.dense.forward(inner))
    }
}

struct Layers { layer: Vec<Layer> }

struct Encoder { embeddings: Embeddings, encoder: Layers, layernorm: LayerNorm }

// With no `outputs` there is no head, and `forward` is `embed`.
struct Vit { vit: Encoder, classifier: Option<Linear>, heads: i64, activation: String, dropout: Dropout }

impl Vit {
    fn new(
        size: i64, patch: i64, width: i64, heads: i64, layers: i64, hidden: i64, outputs: i64 = 0, channels: i64 = 3,
        qkv_bias: bool = true, activation: String = "gelu", eps: f32 = 1e-12, dropout: f32 = 0.0,
    ) -> Vit {
        let mut stack: Vec<Layer> = Vec::new();
        for layer in 0..layers {
            stack.push(Layer::new(width, hidden, qkv_bias, eps));
        }
        let encoder = Encoder(Embeddings::new(size, patch, channels, width), Layers(stack), LayerNorm::new(width, eps));
        Vit(encoder, if outputs > 0 { Some(new_head(width, outputs)) } else { None }, heads, activation, Dropout(dropout))
    }

    // The class token's last state.
    fn embed(self, images: Tensor<f32, [B, _, _, _]>) -> Tensor<f32, [B, _]> {
        let mut h = self.dropout.forward(self.vit.embeddings.forward(images));
        for layer in self.vit.encoder.layer {
            h = layer.forward(h, self.heads, self.activation, self.dropout);
        }
        self.vit.layernorm.forward(h.select(1, 0))
    }

    fn forward(self, images: Tensor<f32, [B, _, _, _]>) -> Tensor<f32, [B, _]> {
        if let Some(classifier) = self.classifier { classifier.forward(self.embed(images)) } else { self.embed(images) }
    }
}
