use nn::*;

// Has a buffer, a random draw and a layer to freeze.
struct Normed { first: Linear, norm: BatchNorm1d, dropout: Dropout, last: Linear }

impl Normed {
    fn new(inputs: i64, outputs: i64) -> Normed {
        Normed(Linear::new(inputs, 16), BatchNorm1d::new(16), Dropout::new(0.25), Linear::new(16, outputs))
    }

    fn forward(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.last.forward(self.dropout.forward(self.norm.forward(self.first.forward(x)).relu()))
    }
}

struct AutoEncoder { encoder: Linear, decoder: Linear }

impl AutoEncoder {
    fn new(inputs: i64) -> AutoEncoder {
        AutoEncoder(Linear::new(inputs, 2), Linear::new(2, inputs))
    }

    fn encode(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.encoder.forward(x)
    }

    fn decode(self, code: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.decoder.forward(code)
    }

    fn both(self, x: Tensor<f32, 2>) -> (Tensor, Tensor) {
        (self.encode(x), self.encode(x).argmax(1))
    }

    fn forward(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.decode(self.encode(x))
    }

    fn loss(self, x: Tensor<f32, 2>) -> Tensor<f32, 1> {
        let error = self.forward(x) - x;
        (error * error).sum(1)
    }

    fn pairs(self, values: Tensor<f64, [B, N]>) -> Tensor {
        assert(N % 2 == 0, "pairs need an even count");
        values.reshape([B, N / 2, 2]).sum(2)
    }

    fn wrapped(self, values: Tensor<f64, [B, N]>) -> Tensor {
        (values % 3.0) + ((values as f32) % 7.0)
    }

    fn scaled(self, x: Tensor<f32, 2>, by: f32) -> Tensor<f32, 2> {
        x * by
    }

    fn width(self, x: Tensor<f32, 2>) -> i64 {
        2
    }

    fn checked(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        assert(x.max().item() < 50.0, "100%s too \"large\" %n");
        x
    }
}

// Two inputs, whose names mean something to a C compiler.
struct Pair { table: Embedding, layer: Linear }

impl Pair {
    fn new() -> Pair {
        Pair(Embedding::new(5, 3), Linear::new(2, 3))
    }

    fn forward(self, int: Tensor<i64, 1>, errno: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.table.forward(int) + self.layer.forward(errno)
    }
}

// Weights that keep their form: one is also a table, and one is in 16 bits.
struct Tied { table: Embedding, half: Tensor }

impl Tied {
    fn new() -> Tied {
        Tied(Embedding::new(64, 4), (Tensor::randn([4, 4]) as bf16).detach(true))
    }

    fn forward(self, ids: Tensor<i64, 1>) -> Tensor {
        self.table.forward(ids).linear(self.half).linear(self.table.weight)
    }
}
