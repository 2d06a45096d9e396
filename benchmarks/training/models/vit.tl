use nn::*;

struct EncoderLayer {
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    mlp_norm: LayerNorm,
    expand: Linear,
    shrink: Linear,
}

impl EncoderLayer {
    fn new(width: i64, heads: i64) -> EncoderLayer {
        EncoderLayer {
            attention_norm: LayerNorm::new(width),
            attention: MultiheadAttention::new(width, heads),
            mlp_norm: LayerNorm::new(width),
            expand: Linear::new(width, 4 * width),
            shrink: Linear::new(4 * width, width),
        }
    }

    fn forward(self, tokens: Tensor<f32, 3>) -> Tensor<f32, 3> {
        let attended = tokens + self.attention.forward(self.attention_norm.forward(tokens));
        let features = self.expand.forward(self.mlp_norm.forward(attended)).gelu_erf();
        attended + self.shrink.forward(features)
    }
}

// Each patch of an image is a token. The class is read from one more token, which comes first.
struct VisionTransformer {
    class_token: Tensor<f32, 1>,
    positions: Tensor<f32, 2>,
    embedding: Conv2d,
    stack: Vec<EncoderLayer>,
    final_norm: LayerNorm,
    classifier: Linear,
}

impl VisionTransformer {
    fn new(side: i64, patch: i64, width: i64, heads: i64, layers: i64, classes: i64) -> VisionTransformer {
        let mut stack: Vec<EncoderLayer> = Vec::new();
        for layer in 0..layers {
            stack.push(EncoderLayer::new(width, heads));
        }
        VisionTransformer {
            class_token: normal_parameter([width], 0.02),
            positions: normal_parameter([1 + (side / patch).pow(2), width], 0.02),
            embedding: Conv2d::new(3, width, patch, stride = patch),
            stack: stack,
            final_norm: LayerNorm::new(width),
            classifier: Linear::new(width, classes),
        }
    }

    fn forward(self, images: Tensor<f32, [B, 3, _, _]>) -> Tensor<f32, [B, _]> {
        let width = self.class_token.len();
        let patches = self.embedding.forward(images).permute([0, 2, 3, 1]).reshape([B, -1, width]);
        let class_tokens = self.class_token.broadcast_to([B, 1, width]);
        let mut tokens = class_tokens.cat(patches, 1) + self.positions;
        for layer in self.stack {
            tokens = layer.forward(tokens);
        }
        self.classifier.forward(self.final_norm.forward(tokens.select(1, 0)))
    }
}
