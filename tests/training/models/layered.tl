use nn::*;

// Its gradients fill several of the buckets in which ranks exchange them.
struct Layered { first: Linear, second: Linear, third: Linear, last: Linear }

impl Layered {
    fn new() -> Layered {
        Layered(Linear::new(512, 520), Linear::new(520, 512), Linear::new(512, 520), Linear::new(520, 3))
    }

    fn forward(self, x: Tensor) -> Tensor {
        let hidden = self.second.forward(self.first.forward(x).tanh()).tanh();
        self.last.forward(self.third.forward(hidden).tanh())
    }
}
