// A gradient flows through an element, and through the scalars that are computed from it.
let w = [1.0, 2.0, 3.0].detach(true);
fn show(loss: Tensor) {
    Tensor::clear_grads();
    loss.backward();
    println(w.grad());
}
show(w * w[0]); //> [7.0, 1.0, 1.0]
show([w[0] * w[1], -w[2] / 2, 1.0 - w[2], 7.0 % w[2]]); //> [2.0, 1.0, -3.5]
show([(w[2] + 1.0).sqrt(), w[1].powi(3), w[0].max(0.5), w[0].min(1.0)]); //> [1.5, 12.0, 0.25]
show([(w[1] as f64 * 0.5 + 2.0 * w[0]) as f32, w[2] as i64 as f32, w.sum().item()]); //> [2.0, 0.5, 0.0]

let mut total = 0.0;
for value in w * w { total += value; }
let twice = |value| value + value;
show(Tensor::full([2], twice(total))); //> [8.0, 16.0, 24.0]

let mut written = Tensor::zeros([3]);
for i in 0..3 { written[i] = w[2 - i] * i; }
written[0] = written[1];
written[1] = 5.0;
show(written); //> [2.0, 1.0, 0.0]

let first = w[0];
let largest: f32 = max(v for v in w);
show([i | i <- 0..3 { first * i + largest }]); //> [3.0, 0.0, 3.0]
show(Param::checkpoint(|x: Tensor| x * first * x[1], w * 1.0)); //> [14.0, 8.0, 2.0]

// A gradient penalty: the gradient for x is 2 w x, and its squares have the gradient 8 w x x.
let x = [3.0, 1.0, 0.5].detach(true);
(w * x * x).backward();
let slope = x.grad();
show(slope * slope); //> [72.0, 16.0, 6.0]
show(slope.detach() * w); //> [6.0, 4.0, 3.0]

// Each derivative of the fifth power at 2, with the gradients summed over two calls.
let at = [2.0].detach(true);
let mut y = at.pow(5);
for order in 1..=5 {
    Tensor::clear_grads();
    if order == 1 { (y * 0.5).backward(); (y * 0.5).backward(); } else { y.backward(); }
    y = at.grad();
    print("{} ", y[0]);
}
println("then 0"); //> 80 160 240 240 120 then 0

// A gradient still counts as untracked, so tracking can start at it.
let fresh = (slope * 1.0).enable_grad();
(fresh * fresh).backward();
println(fresh.grad()); //> [12.0, 8.0, 6.0]
