let n = 2;
let ids = [1, n * 2];
let mut t = [[1, 2.5], [n + 1, 4]];
println("{} {} {}", ids, t, [true, n > 2]); //> [1, 4] [[1.0, 2.5], [3.0, 4.0]] [true, false]
println("{} {} {}", t[0, 1], t.get(1, 0), ids[1] / 3); //> 2.5 3 1
println("{} {} {} {} {}", t.len(), len(ids), t.dim(-1), t.ndim(), t.shape()); //> 2 2 2 2 [2, 2]

// A tensor is a handle.
let alias = t;
let (copy, detached) = (t.clone(), t.detach());
t[0, 0] = 9;
t.set(0, 1, 8.0);
t[1, 1] += 1.0;
println("{} {} {}", alias, copy, detached[0, 0]); //> [[9.0, 8.0], [3.0, 5.0]] [[1.0, 2.5], [3.0, 4.0]] 1
let pending = t * 1.0;
t[0, 0] = 1.0;
t += 1.0; t -= [1.0, 2.0]; t *= 4; t /= 2.0;
t.add_assign(copy); t.sub_assign(copy); t.mul_assign(3.0); t.div_assign(n);
t %= 10.0;
t = t + 100.0;

let column = [[10], [20]];
let results = (column + ids, ids * 0.5, -ids, ids / 3, ids % 3, column > [5, 15], !(ids == 1), (ids > 0) & (ids < 2));
let casts = (copy as i64, ids.to_f32(), copy.to_i64().contiguous(), ids as f64 / 3, (copy as bf16) * 1.001, ids as u8 * 100);
let more = (ids as i32, ids as bool, copy as f16, ids as c32, Tensor::complex(ids as f64, 1).conj());
let stacked = [ids, ids * 2];
let floats_as_ids = [1.0, 0.0].embedding(copy).reshape([4.0]);
let scalar = ids.sum();
println("{} {} {}", alias, t[0, 0], pending[0, 0]); //> [[3.0, 1.0], [9.0, 2.0]] 103 9
println(results); //> ([[11, 14], [21, 24]], [0.5, 2.0], [-1, -4], [0, 1], [1, 1], [[true, false], [true, true]], [false, true], [true, false])
println(casts); //> ([[1, 2], [3, 4]], [1.0, 4.0], [[1, 2], [3, 4]], [0.3333333333333333, 1.3333333333333333], [[1.0, 2.5], [3.0, 4.0]], [100, 144])
println(more); //> ([1, 4], [true, true], [[1.0, 2.5], [3.0, 4.0]], [1.0+0.0i, 4.0+0.0i], [1.0-1.0i, 4.0-1.0i])
println("{} {}", stacked, floats_as_ids); //> [[1, 4], [2, 8]] [3.0, 4.0, 1.0, 2.5]
println("{} {} {}", scalar, scalar.item(), scalar.item_i64() / 2); //> 5 5 2
if scalar > 4 { ids.print(); } //> [1, 4]
println(Tensor::arange(2000).reshape([2, 1000])); //> [[0, 1, 2, ..., 997, 998, 999], [1000, 1001, 1002, ..., 1997, 1998, 1999]]

let bytes: Vec<u8> = [9, 0, 128, 255, 7];
let numbers: Vec<f32> = [1.0, 2.0, 3.0, 4.0];
println(Tensor::from_vec_u8_offset(bytes, [1, 3], 1)); //> [[0.0, 128.0, 255.0]]
println(Tensor::from_vec([1.0, 2], [2, 1])); //> [[1.0], [2.0]]
println(Tensor::from_vec(numbers, [2, -1])); //> [[1.0, 2.0], [3.0, 4.0]]

Param::set_device(Device::Auto);
Param::set_device(Device::Cpu);
println(ids.to("cpu").to_device("auto").cpu()); //> [1, 4]
