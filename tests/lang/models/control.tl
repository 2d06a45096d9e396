// Each `check_` function is staged with N symbolic, and compared with itself under `tlflow run`.

fn check_branch_on_data(x: Tensor<f32, [N]>) -> Tensor {
    let mut y = x * 1.0;
    let mut scale = 1;
    if x.min() > 0.0 && N > 0 { y = x.sqrt(); scale = 3; } else if x[0] < 0.0 { y *= x; }
    y * scale
}

fn check_early_return(x: Tensor<f32, [N]>) -> Tensor {
    if x.sum() < 0.0 { return -x; }
    if N > 3 { return x.flip(0) * x; }
    x.exp()
}

fn check_branch_on_sizes(x: Tensor<f32, [N]>) -> Tensor {
    let mut taken = 1;
    let head = if N >= 3 { taken = N / 2; x.narrow(0, 1, 2) * x.narrow(0, 0, 2) } else { x };
    head * taken
}

fn check_recurrence(x: Tensor<f32, [N]>) -> Tensor {
    let mut states: Vec<Tensor> = [Tensor::zeros([2])];
    let (mut before, mut h) = (Tensor::ones([2]), Tensor::ones([2]));
    for t in 0..N {
        let next = (h * x.select(0, t) + before * [0.5, -0.25] + t).tanh();
        before = h;
        h = next;
        states.push(h);
    }
    Tensor::stack(states) * states.len() + states[N]
}

struct Tally { total: Tensor, steps: i64, factor: f32 }

fn check_loop_with_fields_and_branches(x: Tensor<f32, [N]>) -> Tensor {
    let mut tally = Tally(Tensor::zeros([1]), 0, 2.0);
    for t in 1..N {
        let value = x.narrow(0, t, 1);
        if value > 0.0 { tally.total += value * value * tally.factor; tally.steps += 1; }
        if t == 2 { tally.total = tally.total * value; }
    }
    tally.total + tally.steps
}

fn check_nested_loops(x: Tensor<f32, [N]>) -> Tensor {
    let mut total = Tensor::zeros([1]);
    for i in 0..N {
        for j in 0..N { total = total * 0.5 + x.narrow(0, i, 1) * x.narrow(0, j, 1); }
    }
    total
}

fn check_element_writes(x: Tensor<f32, [N]>) -> Tensor {
    let mut y = x * x;
    y[N - 1] = 7.0;
    let mut count = 0;
    for value in x { count += (value > 0.0) as i64; }
    y[count / 2] = -1.0;
    y
}

fn check_guarded_comprehension(x: Tensor<f32, [N]>) -> Tensor {
    [i | i <- 0..N, j <- 0..N, i > 0 && x[j] > 0.0 { x[i - 1] * x[j].ln() + if j < i { x[j] } else { 1.0 } }]
}

fn check_aggregates(x: Tensor<f32, [N]>) -> Tensor {
    sum(v.sqrt() for v in x where v > 0.0) + avg(v * v for v in x) + max(v for v in x) * count(v for v in x where v < 0.3)
}

fn cubed(x: Tensor) -> Tensor { (x * x).tanh() * x }

fn check_checkpoint(x: Tensor<f32, [N]>) -> Tensor {
    Param::checkpoint(cubed, Param::checkpoint(cubed, x) + x) * ((2 - N) / 3 + (2 - N) % 3 + N.min(2))
}

fn check_many_branches_on_sizes(x: Tensor<f32, [N]>) -> Tensor {
    if N > 20 { x } else if N > 12 { -x } else if N > 8 { x + 1.0 } else if N > 5 {
        if x[0] > 0.0 { x.sin() } else { x }
    } else if N == 3 { x.narrow(0, 2, 1) * 2.0 } else { x.cat(x) }
}


fn check_updates_reach_what_a_long_loop_has_pushed(x: Tensor<f32, [N]>) -> Tensor {
    let (mut level, mut rows) = (x * 1.0, Vec<Tensor>::new());
    for i in 0..20 { rows.push(level); level *= 0.9; }
    Tensor::stack(rows, 0)
}

fn check_a_long_loop_updates_an_alias_in_its_first_turn(x: Tensor<f32, [N]>) -> Tensor {
    let first = x * 1.0;
    let mut y = first;
    for i in 0..20 { y += 1.0; y = y.sin(); }
    first * y
}

fn check_updates_after_branches_and_loops(x: Tensor<f32, [N]>) -> Tensor {
    let mut y = x * 1.0;
    if x[0] > 0.0 { y = y * x; }
    y += 1.0;
    for i in 0..N { y *= 0.5; y = y.tanh(); }
    y *= x;
    y
}

fn check_grad_to_the_third_order(x: Tensor) -> Tensor {
    let slope = grad(x.sin() * x, x);
    grad(slope * slope, x) + slope
}

fn check_grad_through_a_long_loop(x: Tensor) -> Tensor {
    let mut y = x;
    for i in 0..40 {
        y = y + 0.02 * (y * x).cos();
    }
    grad(y, x)
}

struct Pair { first: Tensor, rest: Vec<Tensor> }

fn check_grad_for_a_struct_follows_every_path(x: Tensor) -> Tensor {
    let (square, copy) = (x * x, x.clone());
    let mut rest: Vec<Tensor> = Vec::new();
    rest.extend([square, copy]);
    let found = grad(square.tanh() * copy + x, Pair(x, rest));
    found.first + 2.0 * found.rest[0] + 3.0 * found.rest[1]
}

fn check_grad_inside_a_long_loop(x: Tensor) -> Tensor {
    let mut y = x * 0.5;
    for i in 0..18 {
        y = y - 0.1 * grad((y - x).pow(2.0) + y.sin(), y);
    }
    y
}

fn check_grad_that_follows_earlier_iterations(x: Tensor) -> Tensor {
    let mut y = x * 0.5;
    for i in 0..17 {
        y = y.tanh() * x;
        if i == 16 {
            y = grad(y, x);
        }
    }
    y
}

fn check_a_counted_while_on_data(x: Tensor) -> Tensor {
    let target = x * x + 1.0;
    let mut root = target;
    let mut i = 0;
    while i < 30 && (root * root - target).abs().max().item() > 0.01 {
        root = 0.5 * (root + target / root);
        i += 1;
    }
    root * i
}

fn check_a_while_that_meets_its_bound(x: Tensor) -> Tensor {
    let mut y = x;
    let mut i = 1;
    while (y.abs().sum() < 1000.0) && 3 >= i {
        i = i + 1;
        y = y * 1.5;
    }
    y
}

fn check_a_while_that_counts_down(x: Tensor) -> Tensor {
    let (mut y, mut left) = (x, 3);
    while y.abs().sum() < 1000.0 && left >= 1 {
        y = y * 1.5;
        left -= 1;
    }
    y
}

fn check_a_while_up_to_a_size(x: Tensor) -> Tensor {
    let (mut y, mut i) = (x, 0);
    while i < x.dim(-1) && y.abs().sum() < 20.0 {
        y = y * 1.5;
        i += 1;
    }
    y
}

fn check_a_while_without_a_bound(x: Tensor) -> Tensor {
    let mut y = x.detach().abs() + 0.1;
    let mut doublings = 0;
    while y.sum().item() < 100.0 {
        y = y * 2.0;
        if doublings == 2 {
            doublings += 10;
        }
        doublings += 1;
    }
    x * y + doublings
}
