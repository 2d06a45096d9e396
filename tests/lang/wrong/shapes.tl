//== matmul, with where each side came from
//$ check FILE
fn f(x: Tensor<f32, [B, 8]>) -> Tensor {
    let w = Tensor::zeros([4, 2]);
    x.relu().matmul(w)
    //^ cannot multiply [B, 8] by [4, 2]
    //^ Tensor<f32, [4, 2]> comes from wrong.tl:3:13
}
//== sizes that differ by one
//$ check FILE
fn f(a: Tensor<f32, [N]>) -> Tensor { a + a.narrow(0, 1, N - 1) }
//^ the shapes [N] and [N - 1] do not broadcast
//== reshape
//$ check FILE
fn f(x: Tensor<f32, [B, 6]>) -> Tensor { x.reshape([B, 4]) }
//^ cannot reshape [B, 6]
//== concatenation
//$ check FILE
fn f(a: Tensor<f32, [N, 3]>, b: Tensor<f32, [M, 4]>) -> Tensor { a.cat(b, 0) }
//^ cannot join [N, 3] and [M, 4] along axis 0
//== result
//$ check FILE
fn f(x: Tensor<f32, [B, D]>) -> Tensor<f32, [B, D]> { x.cat(x, 1) }
//^ the result must have shape [B, D], but has [B, 2 * D]
//== rank is an error outside run
//$ check FILE
fn f(x: Tensor<f32, 2>) -> Tensor<f32, 2> { x.sum(0) }
//^ the result must have rank 2
//== argument, at the caller's line
//$ check FILE
fn square(m: Tensor<f32, [N, N]>) { }
fn f(x: Tensor<f32, [B]>) { square(x.unsqueeze(1) * x.cat(x)); }
//^ `m` must have shape [B, B], but has [B, 2 * B]
//== let
//$ check FILE
fn f(x: Tensor<f32, [B, 3]>) { let y: Tensor<f32, [3, 4]> = x.transpose(0, 1).matmul(x); }
//^ `y` must have shape [3, 4], but has [3, 3]
//== axis
//$ check FILE
fn f(x: Tensor<f32, 2>) -> Tensor { x.softmax(2) }
//^ there is no axis 2 in a tensor of rank 2
//== narrow
//$ check FILE
fn f(x: Tensor<f32, [N]>) -> Tensor { x.narrow(0, 1, N) }
//^ N elements from 1 do not fit axis 0 of [N]
//== a learnt equality is used later
//$ check FILE
fn f(a: Tensor<f32, [N]>, b: Tensor<f32, [M]>) -> Tensor {
    let c = a + b;
    c.pad(0, 1) + b
    //^ do not broadcast
}
//== what both branches learn is kept
//$ check FILE
fn f(a: Tensor<f32, [N]>, k: i64) -> Tensor {
    let b = if k > 3 { a + Tensor::ones([5]) } else { a * Tensor::ones([5]) };
    a + Tensor::ones([6])
    //^ do not broadcast
}
//== a branch knows its condition
//$ check FILE
fn f(a: Tensor<f32, [N]>) -> Tensor {
    if N < 4 { a.narrow(0, 0, 4) } else { a }
    //^ 4 elements from 0 do not fit
}
//== either value of a flag
//$ check FILE
fn f(a: Tensor<f32, [3]>, flag: bool) -> Tensor {
    if flag { a } else { a.reshape([2, 2]) }
    //^ cannot reshape [3]
}
//== branches on data need one shape
//$ check FILE
fn f(a: Tensor<f32, [4]>) -> Tensor {
    if a.sum() > 0.0 { a } else { a.narrow(0, 0, 2) }
    //^ must have shape [4], but has [2]
}
//== a loop keeps its shapes
//$ check FILE
fn f(a: Tensor<f32, [N]>) {
    let mut b = a;
    for i in 0..N { b = b.cat(a); }
    //^ in every iteration of a loop
}
//== layers that do not fit, through new
//$ check FILE
use nn::*;
struct Net { first: Linear, rest: Vec<Linear> }
impl Net {
    fn new(hidden: i64, depth: i64) -> Net {
        let mut rest: Vec<Linear> = Vec::new();
        for i in 0..depth { rest.push(Linear::new(hidden + 1, hidden)); }
        Net(Linear::new(4, hidden), rest)
    }
    fn forward(self, x: Tensor<f32, 2>) -> Tensor { self.rest[0].forward(self.first.forward(x)) }
    //^ the layer takes hidden + 1 inputs, but gets hidden
}
//== convolution
//$ check FILE
fn f(x: Tensor<f32, [B, 3, 8, 8]>) -> Tensor { x.conv2d(Tensor::zeros([4, 2, 3, 3]), 0, 1) }
//^ channels
//== index equation
//$ check FILE
fn f(a: Tensor<f32, [N, 3]>, b: Tensor<f32, [4, M]>) { let c[i, k] = a[i, j] * b[j, k]; }
//^ the index `j` runs over both 3 and 4 elements
//== the top level and several functions at once
//$ check FILE
let t = [1, 2] + [1, 2, 3];
//^ do not broadcast
fn f(x: Tensor<f32, [2]>) -> f32 { x[2] }
//^ the index 2 is outside axis 0 of [2]
