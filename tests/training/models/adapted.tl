use nn::*;

// Its weight is [inputs, outputs], and the product is not the last thing that it does.
struct Dense { weight: Tensor<f32, 2> }

impl Dense {
    fn forward(self, x: Tensor) -> Tensor { x.matmul(self.weight).tanh() }
}

struct Net { first: Linear, second: Dense, head: Linear }

impl Net {
    fn new() -> Net {
        Net(Linear::new(4, 6), Dense(normal_parameter([6, 6], 0.5)), Linear::new(6, 3))
    }

    // It reads one weight outside its layer, too.
    fn forward(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        self.head.forward(self.second.forward(self.first.forward(x) + self.first.weight.sum(1)))
    }
}
