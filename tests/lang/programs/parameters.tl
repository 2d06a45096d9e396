use nn::*;

let w = VarBuilder::get("w", [40, 50]);
let again = (VarBuilder::get("w", 40, 50), varbuilder_get("w", 40, 50));
let a = Param::register([1.0, 2.0].detach(true));
let b = [10.0];
Param::add("b", b);
let is_normal = ((w.mean().abs() < 0.1) & ((w.std() - 1.0).abs() < 0.1), (w - again.0).abs().max(), (w == again.1).min());
(a * a * b).backward();
let gradients = (VarBuilder::grad("param_0"), VarBuilder::grad("b"));
Param::update_all(0.01);
let cleared = a.grad();
println(is_normal); //> (true, 0.0, true)
println("{} {} {} {} {}", gradients, a, b, cleared, Param::step()); //> ([20.0, 40.0], [5.0]) [0.8, 1.6] [9.95] [0.0, 0.0] 1
Param::log("size", a); //> size: 1.2
println(Param::training()); //> true

// The first step of AdamW moves by the rate, after the decay. The gradient is clamped to 5.
let p = [1.0, 1.0].detach(true);
let (m, v) = (Tensor::zeros([2]), Tensor::zeros([2]));
(p * [100.0, -2.0]).backward();
p.adam_step(p.grad(), m, v, 0, 0.25, 0.5, 0.75, 0.0, 0.5);
println("{} {} {} {}", p, m, v, p.grad()); //> [0.625, 1.125] [2.5, -1.0] [6.25, 1.0] [0.0, 0.0]

struct Net { layers: Vec<Linear>, extra: Option<(Tensor, Tensor)> }
fn net(value: f32) -> Net {
    Net([Linear([[value]].detach(true), None)], Some(([value, 1.0], [7])))
}
let (saved, loaded) = (net(3.0), net(0.0));
Param::save(saved, "net.safetensors");
Param::load(loaded, "net.safetensors");
Param::register_modules(loaded);
loaded.layers[0].forward([2.0]).backward();
println("{} {}", loaded.extra, VarBuilder::grad("layers.0.weight")); //> Some(([3.0, 1.0], [7])) [[2.0]]

a.save("one.safetensors");
Param::save([[1, 2]], "two.safetensors");
println("{} {}", Param::load("one.safetensors"), Tensor::load("two.safetensors")); //> [0.8, 1.6] [[1, 2]]

Param::save_all("all.safetensors");
Param::save_all(saved, "both.safetensors");
b.set(0, 0.0);
Param::load_all("all.safetensors");
println(b); //> [9.95]
b.set(0, 0.0);
let other = net(5.0);
Param::load_all(other, "both.safetensors");
println("{} {}", b, other.layers[0].weight); //> [9.95] [[3.0]]
