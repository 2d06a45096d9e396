// SGD on a 784-256-10 network at batch 64. Prints the seconds of one step. With the argument `read`, each step
// also reads its loss.
let reads_loss = args_count() > 0;
let x = Tensor::randn([6400, 784]);
let y = (Tensor::rand([6400]) * 10.0) as i64;
let w1 = Param::register((Tensor::randn([784, 256]) * 0.03).detach(true));
let b1 = Param::register(Tensor::zeros([256], true));
let w2 = Param::register((Tensor::randn([256, 10]) * 0.06).detach(true));
let b2 = Param::register(Tensor::zeros([10], true));

let mut total = 0.0;
let mut seconds = 0.0;
for steps in [20, 500] {
    let started = System::time();
    for step in 0..steps {
        let start = step % 100 * 64;
        let logits = (x.slice(start, 64).matmul(w1) + b1).relu().matmul(w2) + b2;
        let loss = logits.cross_entropy(y.slice(start, 64));
        loss.backward();
        Param::update_all(0.1 / (1.0 + 0.001 * step as f32));
        if reads_loss {
            total += loss.item();
        }
    }
    seconds = (System::time() - started) / steps as f32;
}
println(seconds);
