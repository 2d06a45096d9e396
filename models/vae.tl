use nn::*;

// A variational autoencoder for values from 0 to 1, such as pixels. Train it with `loss: model`.
struct Vae { encoder: Linear, mean: Linear, log_variance: Linear, decoder: Linear, pixels: Linear }

impl Vae {
    fn new(inputs: i64, hidden: i64, latent: i64) -> Vae {
        Vae {
            encoder: Linear::new(inputs, hidden),
            mean: Linear::new(hidden, latent),
            log_variance: Linear::new(hidden, latent),
            decoder: Linear::new(latent, hidden),
            pixels: Linear::new(hidden, inputs),
        }
    }

    fn features(self, x: Tensor) -> Tensor<f32, 2> {
        self.encoder.forward(x.flatten(1)).relu()
    }

    fn logits(self, code: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.pixels.forward(self.decoder.forward(code).relu())
    }

    fn encode(self, x: Tensor) -> Tensor<f32, 2> {
        self.mean.forward(self.features(x))
    }

    // The reconstruction, flattened.
    fn forward(self, x: Tensor) -> Tensor<f32, 2> {
        self.logits(self.encode(x)).sigmoid()
    }

    // Each row's negative evidence lower bound, in nats.
    fn loss(self, x: Tensor) -> Tensor<f32, 1> {
        let features = self.features(x);
        let mean = self.mean.forward(features);
        let log_variance = self.log_variance.forward(features);
        let logits = self.logits(mean + Tensor::randn_like(mean) * (0.5 * log_variance).exp());
        let reconstruction = (logits.softplus() - logits * x.flatten(1)).sum(1);
        let divergence = 0.5 * (mean * mean + log_variance.expm1() - log_variance).sum(1);
        Param::log("divergence", divergence.mean());
        reconstruction + divergence
    }
}
