fn halves(x: Tensor<f32, [B, 2 * D]>) -> (Tensor<f32, [B, D]>, i64) { (x.narrow(1, 0, D), B) }
fn rows(n: i64, x: Tensor<f32, [n, _]>) -> i64 { n }
fn any_rank(a: Tensor, b: Tensor<f32, 0>, c: GradTensor<f32, 1>) -> i64 { a.ndim() + b.ndim() + c.ndim() }

struct Layer { width: i64, weight: Tensor<f32, [width, width]> }
impl Layer {
    fn apply(self, x: Tensor<f32, [B, width]>) -> Tensor<f32, [B, width]> { x.matmul(self.weight) }
}

let x = Tensor::ones([3, 4]);
let (half, batch) = halves(x);
println("{} {} {} {}", half.shape(), batch, rows(3, x), any_rank(x, x, [1.0])); //> [3, 2] 3 3 5
let y: Tensor<f32, [R, C]> = Layer(4, Tensor::eye(4)).apply(x);
println("{} {}", R, C); //> 3 4

let promoted: Tensor<f64, 1> = [1, 2];
println(promoted); //> [1.0, 2.0]
let loose: Tensor<f32, 1> = x;
//! warning: 
//! `loose` must have rank 1, but has shape [3, 4]
println(loose.ndim()); //> 2
