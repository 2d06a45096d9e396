fn near(x: Tensor) -> Tensor { (x * 100.0).round() / 100.0 + 0.0 }

let a = [[4.0, 2.0], [2.0, 5.0]].detach(true);
let b = [8.0, 12.0];
let chain = Tensor::einsum("ij,jk,kl->il", a, a, Tensor::eye(2));
let semirings = [
    Tensor::einsum_in(Semiring::MaxPlus, "ij,j->i", a, b),
    Tensor::einsum_in(Semiring::MinPlus, "ij,j->i", a, b),
    Tensor::einsum_in(Semiring::MaxTimes, "ij,j->i", a, b),
    near(Tensor::einsum_in(Semiring::LogSumExp, "ij,j->i", a, b)),
];
let reachable = Tensor::einsum_in(Semiring::Boolean, "ij,j->i", a > 3, [true, false]);

let (p, l, u) = a.lu();
let (q, r) = a.qr();
let (left, s, vh) = a.svd();
let (values, vectors) = a.eigh();
let rebuilt = near([p.matmul(l).matmul(u), q.matmul(r), (left * s).matmul(vh), (vectors * values).matmul(vectors.transpose())]);
let factor = a.cholesky();
let solved = (near(a.solve(b)), near(factor.triangular_solve(b, lower = true)), near(a.inverse() * 16.0), near(a.det()));
let spectrum = (near(values), near(a.eig().0.real().sum()));
a.det().backward();
let gradient = near(a.grad());

println("{} {} {}", chain, semirings, reachable); //> [[20.0, 18.0], [18.0, 29.0]] [[14.0, 17.0], [12.0, 10.0], [32.0, 60.0], [14.13, 17.0]] [true, false]
println(rebuilt); //> [[[4.0, 2.0], [2.0, 5.0]], [[4.0, 2.0], [2.0, 5.0]], [[4.0, 2.0], [2.0, 5.0]], [[4.0, 2.0], [2.0, 5.0]]]
println("{} {}", factor, solved); //> [[2.0, 0.0], [1.0, 2.0]] ([1.0, 2.0], [4.0, 4.0], [[5.0, -2.0], [-2.0, 4.0]], 16.0)
println("{} {}", spectrum, gradient); //> ([2.44, 6.56], 9.0) [[5.0, -2.0], [-2.0, 4.0]]
