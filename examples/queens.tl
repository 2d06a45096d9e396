// Places N queens by gradient descent. Each row holds a probability for each column, and the loss is the expected
// number of queens that attack each other.
//
//     tlflow run examples/queens.tl [-- N]

fn attacks(p: Tensor<f32, [N, N]>) -> Tensor {
    let columns = [c | c <- 0..N, r <- 0..N, s <- 0..N, r < s { p[r, c] * p[s, c] }];
    let diagonals = [r | r <- 0..N, c <- 0..N, s <- 0..N, d <- 0..N, r < s, (c - d).abs() == s - r { p[r, c] * p[s, d] }];
    columns.sum() + diagonals.sum()
}

// Descends from a random start, and puts each row's queen on its likeliest column.
fn attempt(n: i64) -> Tensor<f32, [n, n]> {
    let mut logits = Tensor::randn([n, n], true);
    for step in 0..300 {
        attacks(logits.softmax(1)).backward();
        logits -= logits.grad() * 3.0;
        Tensor::clear_grads();
    }
    let chosen = logits.argmax(1);
    [r, c | r <- 0..n, c <- 0..n, chosen[r] == c { 1.0 }]
}

fn main() {
    let n = if args_count() > 0 { args_get(0).to_i64() } else { 8 };
    for tries in 1..=200 {
        let board = attempt(n);
        if attacks(board).item() == 0.0 {
            for r in 0..n {
                for c in 0..n {
                    print(if board[r, c] == 1.0 { "Q" } else { "." });
                }
                println();
            }
            println("solved at attempt {}", tries);
            return;
        }
    }
    panic("found no way to place {} queens", n);
}
