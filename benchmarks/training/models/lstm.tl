use nn::*;

// Predicts each next word from a stack of LSTMs.
struct LstmLanguageModel { embedding: Embedding, stack: Vec<Lstm>, decoder: Linear }

impl LstmLanguageModel {
    fn new(vocab: i64, width: i64, layers: i64) -> LstmLanguageModel {
        let mut stack: Vec<Lstm> = Vec::new();
        for layer in 0..layers {
            stack.push(Lstm::new(width, width));
        }
        LstmLanguageModel { embedding: Embedding::new(vocab, width), stack: stack, decoder: Linear::new(width, vocab) }
    }

    fn forward(self, words: Tensor<i64, [B, T]>) -> Tensor<f32, [B, T, _]> {
        let mut states = self.embedding.forward(words);
        for lstm in self.stack {
            states = lstm.forward(states);
        }
        self.decoder.forward(states)
    }
}
