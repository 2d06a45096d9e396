use nn::*;

// The default model for a table: several MLPs that train as one, after TabM (Gorishniy et al., 2025) and RealMLP
// (Holzmüller et al., 2024). Member k never learns from the rows of fold k, so it can judge them honestly, and new rows
// get the mean of all members. Activations are [members, rows, width].

// A linear layer for each member.
struct Linears { weight: Tensor<f32, 3>, bias: Tensor<f32, 3> }

impl Linears {
    fn new(members: i64, inputs: i64, outputs: i64, fan_in: i64) -> Linears {
        Linears(fan_in_parameter([members, inputs, outputs], fan_in), Tensor::zeros([members, 1, outputs], true))
    }

    fn forward(self, h: Tensor) -> Tensor<f32, 3> {
        h.matmul(self.weight) + self.bias
    }
}

// A few learned functions of each number, which are straight between its quantiles. They can turn as sharply as a tree.
struct Splines { starts: Tensor<f32, 2>, slopes: Tensor<f32, 2>, rises: Tensor<f32, 4> }

impl Splines {
    fn new(members: i64, quantiles: Tensor<f32, 2>, count: i64) -> Splines {
        let widths = quantiles[:, 1:] - quantiles[:, :-1];
        let rises = normal_parameter([widths.dim(0), widths.dim(1), members, count], 0.5);
        Splines(quantiles[:, :-1], (widths > 0.0) / widths.maximum(1e-6), rises)
    }

    fn forward(self, numbers: Tensor<f32, [B, N]>) -> Tensor<f32, [_, B, N, _]> {
        let passed = ((numbers.unsqueeze(2) - self.starts) * self.slopes).clamp(0.0, 1.0);
        Tensor::einsum("bnq,nqmc->mbnc", passed - (self.slopes > 0.0) * 0.5, self.rises)
    }
}

// The first layer. Each feature passes a gate, which a penalty closes unless the feature earns its place.
struct Gated { gates: Tensor<f32, 3>, plain: Linears, numbers: Tensor<i64, 1>, splines: Splines, shaped: Tensor<f32, 4> }

impl Gated {
    fn new(members: i64, features: i64, numbers: Tensor<i64, 1>, quantiles: Tensor<f32, 2>, width: i64) -> Gated {
        let count = (256 / numbers.dim(0).max(1)).clamp(2, 8);
        let fan_in = (features + count * numbers.dim(0)).max(1);
        Gated {
            gates: Tensor::ones([members, features, 1], true),
            plain: Linears::new(members, features, width, fan_in),
            numbers,
            splines: Splines::new(members, quantiles, count),
            shaped: fan_in_parameter([members, numbers.dim(0), count, width], fan_in),
        }
    }

    fn forward(self, x: Tensor<f32, [B, _]>) -> Tensor<f32, 3> {
        let clipped = x / (1.0 + x * x / 9.0).sqrt();
        let shaped = self.shaped * self.gates.index_select(1, self.numbers).unsqueeze(3);
        let curves = Tensor::einsum("mbnc,mncw->mbw", self.splines.forward(x.index_select(1, self.numbers)), shaped);
        clipped.matmul(self.plain.weight * self.gates) + self.plain.bias + curves
    }
}

// What a row's ids and words add to each member's answer. They are too many for the MLPs, which would learn them by heart.
struct Effects { of_ids: Tensor<f32, 2>, of_words: Tensor<f32, 2>, idf: Tensor<f32, 1>, members: i64 }

impl Effects {
    fn new(members: i64, ids: i64, idf: Tensor<f32, 1>, outputs: i64) -> Effects {
        let width = members * outputs;
        Effects(Tensor::zeros([ids, width], true), Tensor::zeros([idf.dim(0), width], true), idf, members)
    }

    // Words are weighed as in TF-IDF. Each then counts for little, so their sum has a gain.
    fn forward(self, rows: i64, ids: Option<Tensor>, words: Option<Tensor>) -> Tensor<f32, 3> {
        let mut sum = Tensor::zeros([rows, self.of_ids.dim(1)]);
        if let Some(ids) = ids {
            sum = sum + ids.embedding(self.of_ids).sum(1);
        }
        if let Some(words) = words {
            let rarity = words.embedding(self.idf.unsqueeze(1));
            let length = (rarity * rarity + 1e-6).sum(1).sqrt();
            sum = sum + (words.embedding(self.of_words) * rarity).sum(1) * 3.0 / length;
        }
        sum.reshape([rows, self.members, -1]).permute([1, 0, 2])
    }

    fn squares(self) -> Tensor {
        (self.of_ids.pow(2.0).sum() + self.of_words.pow(2.0).sum()) / self.members as f32
    }
}

// `prior` is the targets' running mean, and `unexplained` the share of their uncertainty that is left out of fold.
// Dropout and the gates' penalty follow that share, so a noisy table is regularised hard, and a clean one hardly at all.
struct Tabular {
    first: Gated, hidden: Vec<Linears>, head: Linears, effects: Effects, linear: Linears,
    trust: Tensor<f32, 1>, prior: Tensor<f32, 1>, unexplained: Tensor<f32, 1>,
    classifies: bool, dropout: f32, penalty: f32, ridge: f32,
}

impl Tabular {
    fn new(
        features: i64, numbers: Tensor<i64, 1>, quantiles: Tensor<f32>, ids: i64, idf: Tensor<f32, 1>,
        outputs: i64, classifies: bool, members: i64,
        width: i64 = 64, depth: i64 = 3, dropout: f32 = 0.2, penalty: f32 = 0.001, ridge: f32 = 0.001,
    ) -> Tabular {
        let mut hidden: Vec<Linears> = Vec::new();
        for _ in 1..depth {
            hidden.push(Linears::new(members, width, width, width));
        }
        Tabular {
            first: Gated::new(members, features, numbers, quantiles.reshape([numbers.dim(0), 33]), width),
            hidden,
            head: Linears::new(members, width, outputs, width),
            effects: Effects::new(members, ids, idf, outputs),
            linear: Linears(Tensor::zeros([members, features, outputs], true), Tensor::zeros([members, 1, outputs], true)),
            trust: Tensor::zeros([1], true),
            prior: Tensor::full([outputs], if classifies { 1.0 / outputs as f32 } else { 0.0 }),
            unexplained: Tensor::ones([1]),
            classifies,
            dropout,
            penalty,
            ridge,
        }
    }

    // The best answer that looks at no feature. Starting from it spares a rare class many steps.
    fn constant(self) -> Tensor<f32, 1> {
        if self.classifies { self.prior.log() } else { self.prior }
    }

    // The members share one mask, which costs fewer random numbers.
    fn dropped(self, h: Tensor<f32, 3>) -> Tensor<f32, 3> {
        let share = self.unexplained.minimum(1.0) * self.dropout;
        if Param::training() { h * ((Tensor::rand([h.dim(1), h.dim(2)]) >= share) / (1.0 - share)) } else { h }
    }

    fn answers(self, x: Tensor<f32, [B, _]>, effects: Tensor<f32, 3>) -> Tensor<f32, [_, B, _]> {
        let mut h = self.first.forward(x).silu();
        for layer in self.hidden {
            h = layer.forward(self.dropped(h)).silu();
        }
        self.head.forward(self.dropped(h)) + effects + self.constant()
    }

    fn forward(
        self, x: Tensor<f32, [B, _]>, ids: Option<Tensor> = None, words: Option<Tensor> = None,
        fold: Option<Tensor> = None,
    ) -> Tensor<f32, [B, _]> {
        let answers = self.answers(x, self.effects.forward(B, ids, words));
        if let Some(fold) = fold {
            return (self.calibrated(answers, 1.0) * self.held_out(fold).unsqueeze(2)).sum(0);
        }
        let answers = self.calibrated(answers, 0.7);
        if self.classifies { answers.log_softmax().logsumexp(0) } else { answers.mean(0) }
    }

    // Members grow too sure of themselves, so `trust` is fitted on their held-out rows to draw them toward the constant.
    // Their mean is less sure than each, and needs only a part of that.
    fn calibrated(self, answers: Tensor<f32, 3>, part: f32) -> Tensor<f32, 3> {
        self.constant() + (answers - self.constant()) * (self.trust * part).exp()
    }

    // 1 where a member leaves a row out.
    fn held_out(self, fold: Tensor) -> Tensor<f32, 2> {
        fold.one_hot(self.head.bias.dim(0)).transpose().to_f32()
    }

    // The log loss or the squared error of each member on each row.
    fn errors(self, answers: Tensor<f32, 3>, wanted: Tensor<f32, 2>) -> Tensor<f32, 2> {
        if self.classifies { -(answers.log_softmax() * wanted).sum(2) } else { (answers - wanted).pow(2.0).mean(2) }
    }

    // A linear model learns beside the members, on the same folds, only to be compared with them.
    fn loss(
        self, x: Tensor<f32, [B, _]>, y: Tensor, ids: Option<Tensor> = None, words: Option<Tensor> = None,
        fold: Option<Tensor> = None, weight: Option<Tensor> = None,
    ) -> Tensor<f32, [B]> {
        let wanted = if self.classifies { y.one_hot(self.prior.dim(0)).to_f32() } else { y };
        let weight = weight.unwrap_or(Tensor::ones([x.dim(0)]));
        let effects = self.effects.forward(B, ids, words);
        let answers = self.answers(x, effects);
        let errors = self.errors(answers, wanted) * weight;
        let linear = self.errors(self.linear.forward(x) + effects.detach() + self.constant(), wanted) * weight;
        let constant = self.errors(self.constant().expand([1, x.dim(0), -1]), wanted) * weight;
        Param::log("constant_loss", constant);
        if !Param::training() {
            let judges = fold.map(|fold| self.held_out(fold));
            let linear = if let Some(held) = judges { (linear * held).sum(0) } else { linear.mean(0) };
            Param::log("linear_loss", linear);
            return self.errors(self.forward(x, ids, words, fold).unsqueeze(0), wanted).squeeze(0) * weight;
        }
        let held = self.held_out(fold.unwrap());
        self.observe(wanted * weight.unsqueeze(1), (errors.detach() * held).sum(0));
        let learns = (1.0 - held) / (held.dim(0) - 1) as f32;
        let calibrating = self.errors(self.calibrated(answers.detach(), 1.0), wanted) * weight * held;
        (errors * learns).sum(0) + unreported((linear * learns + calibrating).sum(0) + self.penalties())
    }

    fn penalties(self) -> Tensor {
        let closing = self.first.gates.abs().mean(0).sum() * self.penalty * self.unexplained.sqrt();
        let shrinking = self.effects.squares() * self.ridge * self.unexplained;
        let slopes = self.linear.weight;
        closing + shrinking + slopes.pow(2.0).mean(0).sum() * self.ridge * slopes.dim(1) as f32 / 16.0
    }

    fn observe(self, wanted: Tensor<f32, 2>, held_out_errors: Tensor<f32, 1>) {
        let uncertainty = if self.classifies { -(self.prior * self.prior.log()).sum() } else { Tensor::ones([1]) };
        self.unexplained += (held_out_errors.mean() / uncertainty - self.unexplained) * 0.02;
        self.prior += (wanted.mean(0) - self.prior) / (Param::step() + 2) as f32;
    }
}

// Zero, with the gradient of a loss: it trains, and stays out of the log.
fn unreported(loss: Tensor) -> Tensor {
    loss - loss.detach()
}
