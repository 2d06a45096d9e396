use nn::*;

// Any order.
let x = [1.0, 2.0].detach(true);
let mut y = x.pow(7.0);
for _ in 0..7 {
    y = grad(y, x);
}
println(y); //> [5040.0, 5040.0]

// It adds to no leaf, and gives zeros where nothing depends.
let other = [5.0].detach(true);
println(grad(x * x, (x, other))); //> ([2.0, 4.0], [0.0])
(grad(x * x * x, x) * other).sum().backward();
println("{} {}", x.grad(), other.grad()); //> [30.0, 60.0] [15.0]

// Through a loop that is longer than any history of plain values.
let mut total = x * 0.0;
for _ in 0..30000 {
    total = total + x;
}
println(grad(total, x)); //> [30000.0, 30000.0]

// An inner step of MAML: the gradient of a struct is a struct.
struct Line { slope: Tensor, offset: Tensor, name: String }
fn error(line: Line) -> Tensor { (line.slope * 2.0 + line.offset - 1.0).pow(2.0) }
let line = Line([1.0].detach(true), [0.0].detach(true), "first");
let inner = grad(error(line), line);
let adapted = Line(line.slope - inner.slope * 0.25, line.offset - inner.offset * 0.25, inner.name);
println("{} {}", adapted.name, grad(error(adapted), line).slope); //> first [9.0]
