use nn::*;

// For each position and tag, the semiring's sum over all ways to get there, before that position's own score.
fn arrivals(semiring: Semiring, scores: Tensor<f32, [B, T, K]>, transitions: Tensor<f32, [K, K]>) -> Tensor<f32, [B, T, K]> {
    let mut found: Vec<Tensor> = Vec::new();
    let mut arriving = Tensor::zeros([B, K]);
    for t in 0..T {
        found.push(arriving);
        arriving = Tensor::einsum_in(semiring, "bi,ij->bj", arriving + scores.select(1, t), transitions);
    }
    Tensor::stack(found, 1)
}

// A linear-chain conditional random field that tags each symbol of a sequence.
struct Crf { emissions: Embedding, transitions: Tensor<f32, 2> }

impl Crf {
    fn new(symbols: i64, tags: i64) -> Crf {
        Crf(Embedding(Tensor::zeros([symbols, tags], true)), Tensor::zeros([tags, tags], true))
    }

    // The score of the best path through each tag. The largest at each position make up the Viterbi path.
    fn forward(self, x: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        let scores = self.emissions.forward(x);
        let before = arrivals(Semiring::MaxPlus, scores, self.transitions);
        let after = arrivals(Semiring::MaxPlus, scores.flip(1), self.transitions.transpose(0, 1)).flip(1);
        before + scores + after
    }

    // Each sequence's negative log-likelihood, for one position.
    fn loss(self, x: Tensor<i64, [B, T]>, y: Tensor<i64, [B, T]>) -> Tensor<f32, [B]> {
        let scores = self.emissions.forward(x);
        let all_paths = (arrivals(Semiring::LogSumExp, scores, self.transitions) + scores).select(1, T - 1).logsumexp(1);
        let moves = y.narrow(1, 0, T - 1) * self.transitions.dim(0) + y.narrow(1, 1, T - 1);
        let own_path = scores.gather(2, y.unsqueeze(2)).sum([1, 2]) + moves.embedding(self.transitions.flatten()).sum(1);
        (all_paths - own_path) / T
    }
}
