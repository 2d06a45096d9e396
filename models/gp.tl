// Gaussian-process regression with a length scale for each feature, trained by marginal likelihood.
// Train it on all rows as one batch: it predicts from the last batch that it saw, of at most `capacity` rows.
struct GaussianProcess {
    log_lengths: Tensor<f32, 1>,
    log_signal: Tensor<f32, 1>,
    log_noise: Tensor<f32, 1>,
    points: Tensor<f32, 2>,
    weights: Tensor<f32, 1>,
}

impl GaussianProcess {
    fn new(inputs: i64, capacity: i64) -> GaussianProcess {
        GaussianProcess {
            log_lengths: Tensor::zeros([inputs], true),
            log_signal: Tensor::zeros([1], true),
            log_noise: Tensor::full([1], -1.0, true),
            points: Tensor::zeros([capacity, inputs]),
            weights: Tensor::zeros([capacity]),
        }
    }

    // In f64, since a covariance matrix with little noise is badly conditioned.
    fn covariance(self, a: Tensor<f32, [N, D]>, b: Tensor<f32, [M, D]>) -> Tensor<f64, [N, M]> {
        let gaps = ((a.unsqueeze(1) - b) as f64) / self.log_lengths.exp();
        (2.0 * self.log_signal - 0.5 * (gaps * gaps).sum(2)).exp()
    }

    // The posterior mean.
    fn forward(self, x: Tensor<f32, [B, _]>) -> Tensor<f32, [B]> {
        self.covariance(x, self.points).matmul(self.weights) as f32
    }

    // The negative log marginal likelihood, as one term for each row.
    fn loss(self, x: Tensor<f32, [B, _]>, y: Tensor) -> Tensor<f32, [B]> {
        let factor = (self.covariance(x, x) + (2.0 * self.log_noise).exp() * Tensor::eye(B)).cholesky();
        let whitened = factor.triangular_solve(y.reshape([B]), lower = true);
        if Param::training() {
            let spare = self.weights.dim(0) - B;
            assert(spare >= 0, "the batch has more rows than `capacity`");
            self.points = x.pad(0, spare, dim = 0);
            self.weights = (factor.triangular_solve(whitened, lower = true, transpose = true) as f32).pad(0, spare).detach();
        }
        let half_log_two_pi = 0.9189385;
        (0.5 * whitened * whitened + factor.diagonal().log() + half_log_two_pi) as f32
    }
}
