use nn::*;

// `depth` hidden layers of one width. Images are flattened.
struct Mlp { hidden: Vec<Linear>, output: Linear, dropout: Dropout }

impl Mlp {
    fn new(inputs: i64, hidden: i64, outputs: i64, depth: i64 = 1, dropout: f32 = 0.0) -> Mlp {
        let mut layers: Vec<Linear> = Vec::new();
        for layer in 0..depth {
            layers.push(Linear::new(if layer == 0 { inputs } else { hidden }, hidden));
        }
        Mlp(layers, Linear::new(if depth == 0 { inputs } else { hidden }, outputs), Dropout::new(dropout))
    }

    fn forward(self, x: Tensor) -> Tensor<f32, 2> {
        let mut h = x.flatten(1);
        for layer in self.hidden {
            h = self.dropout.forward(layer.forward(h).relu());
        }
        self.output.forward(h)
    }
}
