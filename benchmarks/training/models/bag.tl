use nn::*;

// Classifies a set of ids by the average of their vectors. A step uses very few of the table's rows.
struct BagOfIds { vectors: Embedding, classifier: Linear }

impl BagOfIds {
    fn new(vocab: i64, width: i64, classes: i64) -> BagOfIds {
        BagOfIds { vectors: Embedding::new(vocab, width), classifier: Linear::new(width, classes) }
    }

    fn forward(self, ids: Tensor<i64, [B, _]>) -> Tensor<f32, [B, _]> {
        let average = self.vectors.forward(ids).mean(1);
        self.classifier.forward(average)
    }
}
