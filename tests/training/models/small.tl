use nn::*;

// One weight, so that every step can be worked out by hand.
struct Lin { w: Tensor<f32, 1> }

impl Lin {
    fn new(w: f32 = 0.0) -> Lin { Lin(Tensor::full([1], w).detach(true)) }

    fn forward(self, x: Tensor) -> Tensor { x * self.w }

    fn loss(self, x: Tensor, y: Tensor) -> (Tensor, Tensor) {
        let error = self.forward(x) - y;
        Param::log("weight", self.w.sum());
        (error * error, y > 0.0)
    }
}

// Learns the mean of unlabelled data.
struct Mean { centre: Tensor<f32, 1> }

impl Mean {
    fn new() -> Mean { Mean(Tensor::zeros([1], true)) }

    fn forward(self, x: Tensor) -> Tensor { x - self.centre }

    fn loss(self, x: Tensor) -> Tensor { (self.forward(x) * self.forward(x)).mean() }
}

// Its inputs are its predictions, so that a test decides them.
struct Echo { bias: Tensor<f32, 1> }

impl Echo {
    fn new(width: i64) -> Echo { Echo(Tensor::zeros([width], true)) }

    fn forward(self, x: Tensor) -> Tensor { x + self.bias }
}

struct Block { linear: Linear, norm: BatchNorm1d }

struct Normed { body: Block, head: Linear }

impl Normed {
    fn new(classes: i64 = 3) -> Normed {
        Normed(Block(Linear::new(4, 6), BatchNorm1d::new(6)), Linear::new(6, classes))
    }

    fn forward(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.head.forward(self.body.norm.forward(self.body.linear.forward(x)).relu())
    }
}

struct Tied { tokens: Tensor<f32, 2>, head: Tensor<f32, 2> }

impl Tied {
    fn new() -> Tied {
        let table = Tensor::randn([8, 3], true);
        Tied(table, table)
    }

    fn forward(self, ids: Tensor<i64, 1>) -> Tensor<f32, 2> {
        ids.embedding(self.tokens).matmul(self.head.transpose(0, 1))
    }
}

struct Pair { w: Tensor<f32, 1> }

impl Pair {
    fn new() -> Pair { Pair(Tensor::zeros([1], true)) }

    fn forward(self, slope: Tensor, offset: Tensor) -> Tensor { slope * self.w + offset }
}

// Many weights of one element, which all have the same gradient.
struct Many { weights: Vec<Tensor> }

impl Many {
    fn new(count: i64) -> Many {
        let mut weights: Vec<Tensor> = Vec::new();
        for k in 0..count {
            weights.push(Tensor::ones([1], true));
        }
        Many(weights)
    }

    fn forward(self, x: Tensor) -> Tensor { x * Tensor::cat(self.weights, 0).sum() }
}
