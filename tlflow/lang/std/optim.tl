// Optimisers, with PyTorch's formulas and defaults. One is built for each weight, and its tensors are its state.
// `update` gives the new weight; `step` counts from 1. Settings are f64, so that a decay near 1 keeps its digits.

fn blend(old: Tensor, new: Tensor, decay: f64) -> Tensor {
    old + (new - old) * (1.0 - decay)
}

// 1 - decay^step, without the cancellation that f32 would suffer in the first steps.
fn bias_correction(decay: f64, step: i64) -> f32 {
    -(((decay - 1.0) as f32).ln_1p() * step as f32).exp_m1()
}

// A running sum of gradients, which decays.
struct Momentum { velocity: Tensor, decay: f64 }

impl Momentum {
    fn of(weight: Tensor, decay: Option<f64>) -> Option<Momentum> {
        decay.map(|decay| Momentum(Tensor::zeros_like(weight), decay))
    }

    // Nesterov's form looks one step ahead.
    fn direction(self, gradient: Tensor, nesterov: bool = false) -> Tensor {
        self.velocity = self.velocity * self.decay + gradient;
        if nesterov { gradient + self.velocity * self.decay } else { self.velocity }
    }
}

struct Sgd { momentum: Option<Momentum>, nesterov: bool, weight_decay: f64 }

impl Sgd {
    fn new(weight: Tensor, momentum: Option<f64> = None, nesterov: bool = false, weight_decay: f64 = 0.0) -> Sgd {
        Sgd(Momentum::of(weight, momentum), nesterov, weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let gradient = gradient + weight * self.weight_decay;
        let direction = if let Some(momentum) = self.momentum { momentum.direction(gradient, self.nesterov) } else { gradient };
        weight - direction * lr
    }
}

// With `sparse`, `eps` is added to the root of the uncorrected second moment, as in PyTorch's SparseAdam.
struct Moments { first_moment: Tensor, second_moment: Tensor, betas: (f64, f64), eps: f64, sparse: bool }

impl Moments {
    fn new(weight: Tensor, betas: (f64, f64), eps: f64, sparse: bool) -> Moments {
        Moments(Tensor::zeros_like(weight), Tensor::zeros_like(weight), betas, eps, sparse)
    }

    // The bias corrections are moved into the scalars, which saves a division for each element.
    fn change(self, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let (beta1, beta2) = self.betas;
        self.first_moment = blend(self.first_moment, gradient, beta1);
        self.second_moment = blend(self.second_moment, gradient * gradient, beta2);
        let correction = bias_correction(beta2, step).sqrt();
        let eps = if self.sparse { self.eps as f32 } else { self.eps as f32 * correction };
        self.first_moment / (self.second_moment.sqrt() + eps) * (lr * correction / bias_correction(beta1, step))
    }
}

struct Adam { moments: Moments, weight_decay: f64 }

impl Adam {
    fn new(
        weight: Tensor, betas: (f64, f64) = (0.9, 0.999), eps: f64 = 1e-8, weight_decay: f64 = 0.0, sparse: bool = false,
    ) -> Adam {
        Adam(Moments::new(weight, betas, eps, sparse), weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        weight - self.moments.change(gradient + weight * self.weight_decay, lr, step)
    }
}

// Decay that is decoupled from the gradient.
fn decayed(weight: Tensor, lr: f32, weight_decay: f64) -> Tensor {
    weight * (1.0 - lr as f64 * weight_decay)
}

struct AdamW { moments: Moments, weight_decay: f64 }

impl AdamW {
    fn new(
        weight: Tensor, betas: (f64, f64) = (0.9, 0.999), eps: f64 = 1e-8, weight_decay: f64 = 0.01, sparse: bool = false,
    ) -> AdamW {
        AdamW(Moments::new(weight, betas, eps, sparse), weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        decayed(weight, lr, self.weight_decay) - self.moments.change(gradient, lr, step)
    }
}

// Chen et al., 2023: every element moves by the rate, in the direction of its momentum.
struct Lion { mean: Tensor, betas: (f64, f64), weight_decay: f64 }

impl Lion {
    fn new(weight: Tensor, betas: (f64, f64) = (0.9, 0.99), weight_decay: f64 = 0.0) -> Lion {
        Lion(Tensor::zeros_like(weight), betas, weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let direction = blend(self.mean, gradient, self.betas.0).sign();
        self.mean = blend(self.mean, gradient, self.betas.1);
        decayed(weight, lr, self.weight_decay) - direction * lr
    }
}

// The matrix with all its singular values brought near 1, by a quintic Newton-Schulz iteration.
fn orthogonalized(matrix: Tensor, steps: i64, eps: f64) -> Tensor {
    if matrix.dim(0) > matrix.dim(1) {
        return orthogonalized(matrix.transpose(), steps, eps).transpose();
    }
    let mut x = matrix / (matrix * matrix).sum().sqrt().maximum(eps);
    for _ in 0..steps {
        let gram = x.matmul(x.transpose());
        x = x * 3.4445 + (gram * -4.7750 + gram.matmul(gram) * 2.0315).matmul(x);
    }
    x
}

// Jordan et al., 2024: a matrix moves along its orthogonalised momentum. A filter counts as a matrix with one row for
// each output. Vectors have no such direction, and take AdamW's.
struct Muon {
    mean: Option<Tensor>, moments: Option<Moments>,
    momentum: f64, nesterov: bool, ns_steps: i64, eps: f64, weight_decay: f64, match_adamw: bool,
}

impl Muon {
    fn new(
        weight: Tensor, momentum: f64 = 0.95, nesterov: bool = true, ns_steps: i64 = 5, eps: f64 = 1e-7,
        weight_decay: f64 = 0.1, match_adamw: bool = false,
    ) -> Muon {
        let is_matrix = weight.ndim() > 1;
        let mean = if is_matrix { Some(Tensor::zeros_like(weight)) } else { None };
        let moments = if is_matrix { None } else { Some(Moments::new(weight, (0.9, 0.999), 1e-8, false)) };
        Muon(mean, moments, momentum, nesterov, ns_steps, eps, weight_decay, match_adamw)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let weight = decayed(weight, lr, self.weight_decay);
        if let Some(moments) = self.moments {
            return weight - moments.change(gradient, lr, step);
        }
        let mean = blend(self.mean.unwrap(), gradient, self.momentum);
        self.mean = Some(mean);
        let matrix = (if self.nesterov { blend(mean, gradient, self.momentum) } else { mean }).flatten(1);
        let (rows, columns) = (matrix.dim(0) as f32, matrix.dim(1) as f32);
        let scale = if self.match_adamw { 0.2 * rows.max(columns).sqrt() } else { (rows / columns).max(1.0).sqrt() };
        weight - orthogonalized(matrix, self.ns_steps, self.eps).reshape(weight.shape()) * (lr * scale)
    }
}

// With `centered`, it divides by the gradient's deviation, and not by its root mean square.
struct RmsProp {
    mean_square: Tensor, mean: Option<Tensor>, momentum: Option<Momentum>, alpha: f64, eps: f64, weight_decay: f64,
}

impl RmsProp {
    fn new(
        weight: Tensor, alpha: f64 = 0.99, eps: f64 = 1e-8, momentum: Option<f64> = None, centered: bool = false,
        weight_decay: f64 = 0.0,
    ) -> RmsProp {
        let mean = if centered { Some(Tensor::zeros_like(weight)) } else { None };
        RmsProp(Tensor::zeros_like(weight), mean, Momentum::of(weight, momentum), alpha, eps, weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let gradient = gradient + weight * self.weight_decay;
        self.mean_square = blend(self.mean_square, gradient * gradient, self.alpha);
        self.mean = self.mean.map(|mean| blend(mean, gradient, self.alpha));
        let square = if let Some(mean) = self.mean { self.mean_square - mean * mean } else { self.mean_square };
        let scaled = gradient / (square.sqrt() + self.eps);
        weight - (if let Some(momentum) = self.momentum { momentum.direction(scaled) } else { scaled }) * lr
    }
}

struct Adagrad { sum: Tensor, lr_decay: f64, eps: f64, weight_decay: f64 }

impl Adagrad {
    fn new(
        weight: Tensor, lr_decay: f64 = 0.0, initial_accumulator_value: f64 = 0.0, eps: f64 = 1e-10, weight_decay: f64 = 0.0,
    ) -> Adagrad {
        Adagrad(Tensor::full_like(weight, initial_accumulator_value), lr_decay, eps, weight_decay)
    }

    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        let gradient = gradient + weight * self.weight_decay;
        self.sum = self.sum + gradient * gradient;
        weight - gradient / (self.sum.sqrt() + self.eps) * (lr as f64 / (1.0 + (step - 1) as f64 * self.lr_decay))
    }
}
