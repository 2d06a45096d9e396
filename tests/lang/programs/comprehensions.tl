let a = [[1.0, 2.0], [3.0, 4.0]];
let v = [3.0, -1.0, 4.0];
let n = 2;

let grid = [i, j | i <- 0..n, j <- 1..4 { i * 10 + j }];
let summed = [i, j | i <- 0..n, j <- 0..2, k <- 0..3, i != j { k + i }];
let guarded = [i | i <- 0..3, i > 0 { v[i] - v[i - 1] }];
let implied = [j, i | { a[i, j] * n }];
let (indices, pairs) = ([i | i <- 2..5], [i, j | i <- 0..2, j <- 5..7]);
let product[i, k] = a[i, j] * a[j, k];
let trace = [z | z <- 0..1, i <- 0..2 { a[i, i] }];
let aggregates = (sum(x * x for x in v where x > 0.0), avg(x for x in v), max(-x for x in v), min(x for x in v where x > 0.0), count(x for x in v where x < 3.5));

fn relu(x: f32) -> f32 { if x > 0.0 { x } else { 0.0 } }
let weights: Vec<f32> = [0.5, 2.0, 1.0];
let called = [i | i <- 0..3 { relu(v[i]) * weights[i] + (i as f32).powi(2) }];
let nested = [i | i <- 0..2 { sum(a[i, k] for k in 0..n where k <= i) }];
let empty = [i | i <- 0..0 { 1.0 }];

println(grid); //> [[1.0, 2.0, 3.0], [11.0, 12.0, 13.0]]
println(summed); //> [[0.0, 3.0], [6.0, 0.0]]
println(guarded); //> [0.0, -4.0, 5.0]
println(implied); //> [[2.0, 6.0], [4.0, 8.0]]
println("{} {}", indices, pairs); //> [2.0, 3.0, 4.0] [[[0.0, 5.0], [0.0, 6.0]], [[1.0, 5.0], [1.0, 6.0]]]
println("{} {}", product, trace); //> [[7.0, 10.0], [15.0, 22.0]] [5.0]
println(aggregates); //> (25.0, 2.0, 1.0, 3.0, 2.0)
println("{} {} {}", called, nested, empty); //> [1.5, 1.0, 8.0] [1.0, 7.0] []

// Gradients flow through all three forms, and not at all where the condition is false.
let w = [4.0, -1.0, 0.0].detach(true);
let m = a.detach(true);
[i | i <- 0..3, w[i] > 0.0 { w[i].sqrt() }].backward();
sum(x * x for x in w where x < 0.0).backward();
let square[i, k] = m[i, j] * m[j, k];
square.backward();
println("{} {}", w.grad(), m.grad()); //> [0.25, -2.0, 0.0] [[7.0, 11.0], [9.0, 13.0]]

// A body that cannot be compiled runs for one element at a time.
fn digits(number: i64) -> i64 {
    let mut count = 1;
    while number >= 10 { number /= 10; count += 1; }
    count
}
let shift = |x: i64| x + n;
println([i, j | i <- 0..2, j <- 0..2, k <- 0..2, i + j > 0 { digits(10.pow(i + j)) + shift(k) }]); //> [[0.0, 9.0], [9.0, 11.0]]
println(sum(x.to_string().len() for x in v where x < 4.0)); //> 3.0

// An aggregate is a number where an `f32` is expected.
fn largest_of(t: Tensor) -> f32 { max(x for x in t) }
let mut running_total: f32 = sum(x * x for x in [1.0, 2.0]);
running_total += count(x for x in [1, -2, 3] where x > 0);
println("{} {}", running_total, largest_of([1.5, -2.0])); //> 7 1.5

let ragged: Vec<Vec<i64>> = [[1, 2], [3]];
println([i | i <- 0..2 { ragged[i][0] + ragged[i].len() }]); //> [3.0, 4.0]
