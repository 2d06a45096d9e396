// Fits y = 2a - 3b + 0.5 by gradient descent, with the update written out.
//
//     tlflow run examples/linear_regression.tl

fn main() {
    let x = Tensor::randn([256, 2]);
    let y = x.matmul([2.0, -3.0]) + 0.5 + Tensor::randn([256]) * 0.01;

    let mut weight = Tensor::zeros([2], true);
    let mut bias = Tensor::zeros([1], true);
    for step in 0..200 {
        let error = x.matmul(weight) + bias - y;
        let loss = (error * error).mean();
        loss.backward();
        weight -= weight.grad() * 0.1;
        bias -= bias.grad() * 0.1;
        Tensor::clear_grads();
        if step % 50 == 0 {
            println("step {}: loss {}", step, loss.item());
        }
    }
    println("weight {}, bias {}", (weight * 100.0).round() / 100.0, (bias * 100.0).round() / 100.0);
}
