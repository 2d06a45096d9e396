// Each member learns the mean of the targets outside its own fold.
struct Members { means: Tensor<f32, 1> }

impl Members {
    fn new(folds: i64) -> Members { Members(Tensor::zeros([folds], true)) }

    fn is_own(self, fold: Tensor) -> Tensor {
        (fold.unsqueeze(1) == Tensor::arange(self.means.dim(0))).to_f32()
    }

    fn forward(self, x: Tensor<f32, [B, _]>, fold: Option<Tensor> = None) -> Tensor {
        let all = Tensor::zeros([B, 1]) + self.means;
        if let Some(own) = fold { (all * self.is_own(own)).sum(1, true) } else { all.mean(1, true) }
    }

    fn loss(self, x: Tensor, y: Tensor, fold: Option<Tensor> = None) -> Tensor {
        let mut errors = (self.forward(x, fold) - y).pow(2.0);
        if let Some(own) = fold {
            if Param::training() { errors = (self.means - y).pow(2.0) * (1.0 - self.is_own(own)); }
        }
        errors.sum(1)
    }
}
