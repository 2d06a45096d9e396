use nn::*;

// A matrix-product-state classifier: a linear model on the products of all subsets of the features, whose
// weight tensor is a chain of small cores, one for each feature.
struct Mps { start: Tensor<f32, 1>, cores: Tensor<f32, 4>, classes: Tensor<f32, 2> }

impl Mps {
    fn new(inputs: i64, bond: i64, outputs: i64) -> Mps {
        Mps {
            start: normal_parameter([bond], 1.0),
            cores: normal_parameter([inputs, 2, bond, bond], 0.01),
            classes: fan_in_parameter([bond, outputs], bond),
        }
    }

    fn forward(self, x: Tensor<f32, [B, N]>) -> Tensor<f32, [B, _]> {
        // Each feature is the vector (1, tanh(x)), which stays bounded for an outlier.
        let sites = Tensor::ones([B, N, 1]).cat(x.tanh().unsqueeze(2), 2);
        let mut state = self.start.broadcast_to([B, self.start.dim(0)]);
        for i in 0..N {
            // A core holds its difference from the identity, which keeps a long product near 1.
            state = state + Tensor::einsum("bl,bp,plr->br", state, sites.select(1, i), self.cores.select(0, i));
        }
        state.matmul(self.classes)
    }
}
