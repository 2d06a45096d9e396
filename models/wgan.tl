use mlp::Mlp;

// A Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017), for values from 0 to 1. Train it in two phases.
struct Wgan { generator: Mlp, critic: Mlp, latent: i64, penalty: f32 }

impl Wgan {
    fn new(inputs: i64, hidden: i64, latent: i64, penalty: f32 = 10.0) -> Wgan {
        Wgan(Mlp::new(latent, hidden, inputs, depth = 2), Mlp::new(inputs, hidden, 1, depth = 2), latent, penalty)
    }

    // One flattened image for each row of standard normal noise.
    fn sample(self, noise: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.generator.forward(noise).sigmoid()
    }

    // The critic tells the two apart, with a slope that is held near 1 at some share of the way between them.
    fn judged(self, real: Tensor<f32, 2>, fake: Tensor<f32, 2>, share: Tensor<f32, 2>) -> Tensor<f32, 1> {
        let distance = (self.critic.forward(real) - self.critic.forward(fake)).squeeze(1);
        let between = real + (fake - real) * share;
        let excess = grad(self.critic.forward(between), between).norm(2.0, 1) - 1.0;
        Param::log("distance", distance.mean());
        excess * excess * self.penalty - distance
    }

    fn critic_loss(self, x: Tensor) -> Tensor<f32, 1> {
        let fake = self.sample(Tensor::randn([x.dim(0), self.latent]));
        self.judged(x.flatten(1), fake, Tensor::rand([x.dim(0), 1]))
    }

    fn generator_loss(self, x: Tensor) -> Tensor<f32, 2> {
        -self.critic.forward(self.sample(Tensor::randn([x.dim(0), self.latent])))
    }
}
