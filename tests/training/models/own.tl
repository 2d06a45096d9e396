use nn::*;

// Two players with one weight each, so that every phase can be worked out by hand. `a` chases the targets, and `b`
// chases `a`.
struct Chase { a: Tensor<f32, 1>, b: Tensor<f32, 1> }

impl Chase {
    fn new() -> Chase { Chase(Tensor::zeros([1], true), Tensor::ones([1], true)) }

    fn forward(self, x: Tensor) -> Tensor { x * self.a }

    fn first(self, x: Tensor, y: Tensor) -> Tensor { (self.forward(x) + self.b - y).pow(2.0) }

    fn second(self, x: Tensor) -> Tensor { (x * self.b - self.a).pow(2.0) }

    fn noisy(self, x: Tensor) -> Tensor { x * self.b * Tensor::rand_like(x) }

    fn rmse(self, x: Tensor) -> Tensor { x * self.b }

    fn spread(self, x: Tensor) -> Tensor {
        Param::log("spread", x * 7.0);
        x * self.b
    }
}

struct Distilled { teacher: Noisy, student: Linear }

struct Noisy { linear: Linear, dropout: Dropout }

impl Noisy {
    fn forward(self, x: Tensor) -> Tensor { self.dropout.forward(self.linear.forward(x)) }
}

impl Distilled {
    fn new(p: f32 = 0.5) -> Distilled { Distilled(Noisy(Linear::new(4, 3), Dropout::new(p)), Linear::new(4, 3)) }

    fn loss(self, x: Tensor) -> Tensor { (self.student.forward(x) - self.teacher.forward(x)).pow(2.0) }
}

struct Root { w: Tensor<f32, 1> }

impl Root {
    fn forward(self, x: Tensor) -> Tensor {
        (x * self.w).sqrt()
    }
}

// The root of a negative input is NaN, and at 0 its slope is infinite.
struct Fragile { root: Root }

impl Fragile {
    fn new() -> Fragile { Fragile(Root(Tensor::ones([1], true))) }

    fn forward(self, x: Tensor) -> Tensor { self.root.forward(x) + 1.0 }
}

struct Talker { w: Tensor<f32, 1> }

impl Talker {
    fn new() -> Talker { Talker(Tensor::zeros([1], true)) }

    fn forward(self, x: Tensor) -> Tensor {
        if self.w[0] > 0.5 {
            println("w is {} for {} rows", self.w, x.dim(0));
        }
        x * self.w
    }
}

// Finds each row's root by Newton's method, which takes as many iterations as the slowest row needs.
struct Solver { scale: Tensor<f32, 1> }

impl Solver {
    fn new() -> Solver { Solver(Tensor::ones([1], true)) }

    fn forward(self, x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        let square = x * self.scale;
        let (mut root, mut i) = (square + 1.0, 0);
        while i < 40 && (root * root / square - 1.0).abs().max() > 1e-6 {
            root = (root + square / root) / 2.0;
            i += 1;
        }
        root
    }
}

// Its buffer goes from 1 to 0, and then to NaN.
struct Drifter { w: Tensor<f32, 1>, level: Tensor<f32, 1>, floor: Tensor<f32, 1>, reads: bool }

impl Drifter {
    fn new(reads: bool) -> Drifter { Drifter(Tensor::ones([1], true), Tensor::ones([1]), Tensor::zeros([1]), reads) }

    fn forward(self, x: Tensor) -> Tensor {
        let y = if self.reads { x * self.w + self.level } else { x * self.w };
        self.floor = self.floor.minimum((x * 0.0).log().max());  // an infinity on purpose
        self.level = (self.level - 1.0).sqrt();
        y
    }
}
