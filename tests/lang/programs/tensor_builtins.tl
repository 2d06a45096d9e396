// Each builtin is called once, through the evaluator. Their numbers are tested at depth beside the operations.
fn near(x: Tensor) -> Tensor { (x * 1000.0).round() / 1000.0 + 0.0 }

let v = [-1.0, 0.25];
let m = [[1.0, 2.0], [3.0, 4.0]];
let created = (Tensor::zeros([1]), Tensor::ones([1, 1], true), Tensor::full([2], 7), Tensor::eye(2), Tensor::arange(3), Tensor::arange(1, 6, 2), Tensor::linspace(0, 1, 3));
let alike = (Tensor::zeros_like(v), Tensor::ones_like([5]), Tensor::full_like(v, 2), Tensor::rand_like(v).shape(), Tensor::randn_like(m).shape());
let is_fresh = (Tensor::rand([9]) != Tensor::rand([9])).min();
let unary = near([v.neg(), v.abs(), v.sign(), v.exp(), v.abs().log(), v.expm1(), v.abs().log1p(), v.abs().sqrt(), v.abs().rsqrt()].select(1, 1));
let curves = near([v.sin(), v.cos(), v.tan(), v.tanh(), v.sigmoid(), v.relu(), v.silu(), v.leaky_relu(0.1), v.elu(1.0), v.gelu(), v.gelu_erf(), v.conj()].select(1, 0));
let binary = [v.pow(2), v.clamp(0, 1), v.scale(2), v.add(1), v.sub(v), v.mul(v), v.div(2), v.maximum(0), v.minimum(0), v.masked_fill(v < 0, 9), Tensor::where_cond(v > 0, v, 5)];
let reduced = (m.sum(), sum(m), m.sumall(), m.mean(0), m.max(1, true), m.min(), m.prod(-1), m.argmax(0), m.argmin(1), near(m.var()), near(m.std(0)), m.cumsum(1));
let soft = (near(m.softmax(1)), near(m.log_softmax(0)));
let shaped = (m.reshape([-1]), m.view([1, 4]), m.transpose(0, 1), m.permute([1, 0]), m.permute(0, 1), v.unsqueeze(0), [[1]].squeeze(0), m.flatten(), [m].flatten(1), v.broadcast_to([1, 2]));
let r = Tensor::arange(6);
let at = -4;
let cut = (r.narrow(0, 1, 2), r.narrow(0, at, 2), r.slice(at, 9), slice(r, 4, 1), m.slice(1, 1, 1), r.slice(0, at, 99, 2), r.slice(0, -5, -1, 3), r.select(0, at), r.slice(at + 20, 1));
let joined = (v.cat(v), m.cat(m, 1), Tensor::stack([v, v], 1), v.pad(1, 0, 9), m.pad(0, 1, 0, dim = 0), r.truncate(0, 2), v.pad_to_match(0, r), r.flip(0));
let picked = (m.tril(0), m.triu(1), m.diagonal(0, 1), v.diag_embed(), m.gather(1, [[1], [0]]), v.scatter_add(0, [1, 1], [1.0, 2.0]));
let image = m.reshape([1, 1, 2, 2]);
let network = (m.matmul(m), [1].embedding(m), near(m.cross_entropy([1, 0])), image.conv2d(image, 0, 1), image.max_pool2d(2, 2), image.avg_pool2d(2, 2));
let normed = (near(m.layer_norm([1.0, 2.0], v, 0.0)), near([3.0, 4.0].rms_norm([1.0, 1.0], 0.0)), m.dropout(0.5, false), m.dropout(1.0, true), near(image.attention(image, image, true)));

println(created); //> ([0.0], [[1.0]], [7.0, 7.0], [[1.0, 0.0], [0.0, 1.0]], [0, 1, 2], [1, 3, 5], [0.0, 0.5, 1.0])
println("{} {}", alike, is_fresh); //> ([0.0, 0.0], [1], [2.0, 2.0], [2], [2, 2]) true
println(unary); //> [-0.25, 0.25, 1.0, 1.284, -1.386, 0.284, 0.223, 0.5, 2.0]
println(curves); //> [-0.841, 0.54, -1.557, -0.762, 0.269, 0.0, -0.269, -0.1, -0.632, -0.159, -0.159, -1.0]
println(binary); //> [[1.0, 0.0625], [0.0, 0.25], [-2.0, 0.5], [0.0, 1.25], [0.0, 0.0], [1.0, 0.0625], [-0.5, 0.125], [0.0, 0.25], [-1.0, 0.0], [9.0, 0.25], [5.0, 0.25]]
println(reduced); //> (10.0, 10.0, 10.0, [2.0, 3.0], [[2.0], [4.0]], 1.0, [2.0, 12.0], [1, 1], [0, 0], 1.667, [1.414, 1.414], [[1.0, 3.0], [3.0, 7.0]])
println(soft); //> ([[0.269, 0.731], [0.269, 0.731]], [[-2.127, -2.127], [-0.127, -0.127]])
println(shaped); //> ([1.0, 2.0, 3.0, 4.0], [[1.0, 2.0, 3.0, 4.0]], [[1.0, 3.0], [2.0, 4.0]], [[1.0, 3.0], [2.0, 4.0]], [[1.0, 3.0], [2.0, 4.0]], [[-1.0, 0.25]], [1], [1.0, 2.0, 3.0, 4.0], [[1.0, 2.0, 3.0, 4.0]], [[-1.0, 0.25]])
println(cut); //> ([1, 2], [2, 3], [2, 3, 4, 5], [4], [[2.0], [4.0]], [2, 4], [1, 4], 2, [])
println(joined); //> ([-1.0, 0.25, -1.0, 0.25], [[1.0, 2.0, 1.0, 2.0], [3.0, 4.0, 3.0, 4.0]], [[-1.0, -1.0], [0.25, 0.25]], [9.0, -1.0, 0.25], [[1.0, 2.0], [3.0, 4.0], [0.0, 0.0]], [0, 1], [-1.0, 0.25, 0.0, 0.0, 0.0, 0.0], [5, 4, 3, 2, 1, 0])
println(picked); //> ([[1.0, 0.0], [3.0, 4.0]], [[0.0, 2.0], [0.0, 0.0]], [1.0, 4.0], [[-1.0, 0.0], [0.0, 0.25]], [[2.0], [3.0]], [-1.0, 3.25])
println(network); //> ([[7.0, 10.0], [15.0, 22.0]], [[3.0, 4.0]], 0.813, [[[[30.0]]]], [[[[4.0]]]], [[[[2.5]]]])
println(normed); //> ([[-2.0, 2.25], [-2.0, 2.25]], [0.849, 1.131], [[1.0, 2.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]], [[[[1.0, 2.0], [3.0, 4.0]]]])
