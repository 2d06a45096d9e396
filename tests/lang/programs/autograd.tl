let mut x = Tensor::full([2], 3.0, true);
let y = [1.0, 2.0];
y.enable_grad();
let z = enable_grad([5.0, 5.0]);

let product = x * x * y + z.detach() + z.detach(false);
product.backward();
let first = (x.grad(), y.grad(), z.grad());
product.backward();
println("{} {}", first, x.grad()); //> ([6.0, 12.0], [9.0, 9.0], [0.0, 0.0]) [12.0, 24.0]

// A leaf stays one through an update, and a history keeps the values that it used.
Tensor::clear_grads();
let before = x * x;
x -= [1.0, 0.0];
x[1] = 10.0;
println(before); //> [9.0, 9.0]
(before + x * 100.0).backward();
println("{} {}", x.grad(), y.grad()); //> [106.0, 106.0] [0.0, 0.0]

// A fresh leaf starts a history of its own, and a gradient has none.
Tensor::clear_grads();
let fresh = (x * 2.0).detach(true);
let mut total = Tensor::zeros([2]);
total += fresh * fresh;
total[0] = 0.0;
(total + fresh.grad()).backward();
println("{} {}", fresh.grad(), x.grad()); //> [0.0, 40.0] [0.0, 0.0]

struct Twice { w: Tensor }
impl Twice {
    fn forward(self, x: Tensor, scale: f32 = 1.0) -> Tensor { (x * self.w).relu() * self.w * scale }
}
let layer = Twice([2.0, -1.0].detach(true));
let out = Param::checkpoint(layer.forward, x);
out.backward();
println("{} {} {}", out + 1.0, layer.w.grad(), x.grad().abs()); //> [9.0, 1.0] [8.0, 0.0] [4.0, 0.0]

[1.0].backward();
//! `backward` does nothing
let computed = (x * 2.0).grad();
//! only leaves keep gradients
