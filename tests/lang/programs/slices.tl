enum side { left, right }
struct Every { first: i64 }

let x = Tensor::arange(12).reshape([3, 4]);
println(x[:, 1:-1]); //> [[1, 2], [5, 6], [9, 10]]
println("{} {} {}", x[1, :], x[..., -1], x[-1, ...]); //> [4, 5, 6, 7] [3, 7, 11] [8, 9, 10, 11]
println("{} {}", x[::2, ::-3], x[1::-1, 0]); //> [[3, 0], [11, 8]] [4, 0]
println("{} {} {}", x[2:], x[0, 9:], x[0, -9:9:3]); //> [[8, 9, 10, 11]] [] [0, 3]
println(x.slice(1, -1, 0, -2)); //> [[3, 1], [7, 5], [11, 9]]

// Between two names, `::` is a slice's only after a variable.
let (start, step, every) = (1, 2, Every(1));
println("{} {} {}", x[0, start::step], x[0, start::], x[0, every.first::step]); //> [1, 3] [1, 2, 3] [1, 3]
let side = 7;
let mut sides: Vec<side> = [side::left, side::right];
let mut counts: HashMap<side, i64> = HashMap::new();
counts.insert(side::right, side);
println("{} {}", counts[side::right], x[0, Vec::<i64>::new().len()]); //> 7 0

let cut = |t| t[:2, 0];
for i in 0..2 { println(cut(x[i:, i + 1::-1])); }
//> [1, 5]
//> [6, 10]

// A slice is a copy, and assigning to one updates the tensor for every alias.
let mut y = Tensor::zeros([2, 4]);
let (alias, before) = (y, y[:]);
y[:, ::-2] = [1.0, 2.0];
y[0, :1] = 5;
y[1, 1:] += 0.5;
println("{} {}", alias, before.sum()); //> [[5.0, 2.0, 0.0, 1.0], [0.0, 2.5, 0.5, 1.5]] 0.0

let w = [1.0, 2.0, 3.0].detach(true);
let mut z = w * 2.0;
z[:2] = w[::-2] * w[1:];
z.sum().backward();
println(w.grad()); //> [3.0, 3.0, 5.0]
