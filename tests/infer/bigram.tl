use nn::*;

// Has no `decode`, so generation runs `forward` on the whole window.
struct Bigram { table: Embedding }

impl Bigram {
    fn new(vocab: i64) -> Bigram {
        Bigram(Embedding::new(vocab, vocab))
    }

    fn forward(self, ids: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        self.table.forward(ids)
    }
}
