use nn::*;

// A linear model of everything that a table can give.
struct Everything { features: Linear, ids: Tensor<f32, 2>, words: Tensor<f32, 2>, idf: Tensor<f32, 1>, pixels: Linear }

impl Everything {
    fn new(features: i64, ids: i64, idf: Tensor<f32, 1>, outputs: i64) -> Everything {
        let (ids, words) = (normal_parameter([ids, outputs], 0.1), normal_parameter([idf.dim(0), outputs], 0.1));
        Everything(Linear::new(features, outputs), ids, words, idf, Linear::new(48, outputs))
    }

    fn forward(self, x: Tensor, ids: Tensor, words: Tensor, image: Tensor) -> Tensor {
        let text = (words.embedding(self.words) * words.embedding(self.idf.unsqueeze(1))).mean(1);
        self.features.forward(x) + ids.embedding(self.ids).sum(1) + text + self.pixels.forward(image.flatten(1))
    }
}

struct Bag { vectors: Tensor<f32, 2> }

impl Bag {
    fn new(words: i64, outputs: i64) -> Bag { Bag(Tensor::zeros([words, outputs], true)) }

    fn forward(self, words: Tensor<i64, 2>) -> Tensor {
        (words.embedding(self.vectors) * (words > 0).unsqueeze(2)).sum(1)
    }
}

struct Pixels { layer: Linear }

impl Pixels {
    fn new(outputs: i64) -> Pixels { Pixels(Linear::new(48, outputs)) }

    fn forward(self, photos: Tensor<f32, 4>) -> Tensor { self.layer.forward(photos.flatten(1)) }
}

// Its one argument takes the features, whatever it is called.
struct Plain { layer: Linear }

impl Plain {
    fn new(features: i64, outputs: i64) -> Plain { Plain(Linear::new(features, outputs)) }

    fn forward(self, words: Tensor) -> Tensor { self.layer.forward(words) }

    fn by_rows(self, x: Tensor, y: Tensor) -> Tensor { (self.forward(x) - y).pow(2.0) }

    fn whole(self, x: Tensor, y: Tensor) -> Tensor { self.by_rows(x, y).mean() }

    fn by_itself(self, x: Tensor, y: Tensor, weight: Option<Tensor> = None) -> Tensor {
        (self.by_rows(x, y) * weight.unwrap().unsqueeze(1)).mean()
    }
}
