//== division by zero, with the calls that led there
fn ratio(a: i64, b: i64) -> i64 { a / b }
//^ division by zero
//^ called from wrong.tl:5:24 in share
//^ called from wrong.tl:7:21 in main
fn share(n: i64) { 1 + ratio(n, n - 2); }
println("before"); //> before
fn main() { println(share(2)); }
//== remainder by zero
let zero = 0;
println(1 % zero);
//^ division by zero
//== vec past the end
let v: Vec<i64> = [1, 2];
println(v[2]);
//^ the index 2 is outside 0..2
//== vec before the start
let mut v: Vec<i64> = [1, 2];
v[-1] = 0;
//^ the index -1 is outside 0..2
//== tensor element
let t = [[1.0, 2.0]];
println(t[0, 2]);
//^ the index 2 is outside axis 1 of [1, 2]
//== tensor subscripts
println([[1.0, 2.0]][0]);
//^ takes 2 subscripts, not 1
//== missing key
let m = HashMap<String, i64>::new();
println(m["k"]);
//^ this HashMap has no key "k"
//== unwrap
println(Vec<i64>::new().pop().unwrap());
//^ `unwrap` was called on None
//== assert
assert(1 > 2, "one is small");
//^ one is small
//== panic
panic("stopped at {}", 3);
//^ stopped at 3
//== main fails
fn main() -> Result<(), String> { File::read_binary("absent")?; Ok(()) }
//^ `main` failed: cannot read absent
//== text that is no number
println("1,5".to_f32());
//^ "1,5" is not a number
//== missing argument
println(args_get(0));
//^ the index 0 is outside 0..0
//== top-level variable that is read too early
fn show() { println(late); }
//^ `late` has no value yet
show();
let late = 1;
//== endless recursion
fn down(n: i64) -> i64 { 1 + down(n + 1) }
//^ calls are nested more than 10,000 deep
down(0);
//== endless recursion through a trait
trait Deep { fn down(self) -> i64 { self.down() } }
//^ calls are nested more than 10,000 deep
struct A;
impl Deep for A { }
A.down();
//== endless recursion through a builtin
fn down(v: Vec<i64>) -> i64 { v.map(|n| down(v))[0] }
//^ calls are nested more than 10,000 deep
down([1]);
//== shapes that do not broadcast
let sum = Tensor::zeros([2, 3]) + Tensor::zeros([4]);
//^ the shapes [2, 3] and [4] do not broadcast
//== a mistake inside the standard library is shown at the user's line
use nn::*;
Linear::new(4, 2).forward(Tensor::zeros([1, 5]));
//^ the layer takes 4 inputs, but gets 5
//== ragged rows
let t = [[1, 2], [3]];
//^ the rows of a tensor must have one length, not 1 and 2
//== item of many
[1.0, 2.0].item();
//^ expected a tensor of one element, found [2]
//== update that would change the shape
let mut t = Tensor::zeros([2]);
t += Tensor::zeros([3, 2]);
//^ must have shape [2], but has [3, 2]
//== update that would change the type
let mut t = [1, 2];
t *= 0.5;
//^ cannot turn a tensor of i64 into one of f32
//== narrow at a variable start
let start = 3;
[1, 2, 3, 4].narrow(0, start, 2);
//^ 2 elements from 3 do not fit axis 0 of [4]
//== an id is checked before anything later shows
let rows = [0, 8].embedding(Tensor::zeros([8, 2]));
//^ id 8 in row 1 is outside 0..8
println("too late");
//== an unused result is checked too
[1, 2] / [1, 0];
//^ integer division by zero
//== a subscript in a comprehension
let v = [1.0, 2.0];
let shifted = [i | i <- 0..2 { v[i + 1] }];
//^ the indices 1..3 reach outside axis 0 of [2]
//== a subscript from data
let (v, at) = ([1.0, 2.0], [0, 5]);
println([i | { v[at[i]] }]);
//^ the index 5 is outside axis 0 of [2]
//== lengths of an index that disagree
let (a, b) = ([1.0, 2.0], [1.0, 2.0, 3.0]);
let c[i] = a[i] * b[i];
//^ the index `i` runs over both 2 and 3 elements
//== no gradient is lost in silence
let (w, twice) = ([1.0].detach(true), |x: f32| 2.0 * x);
let y = [i | { twice(w[i]) }];
//^ gradients cannot flow through a comprehension that cannot be compiled
//== singular matrix
println([[1.0, 1.0], [1.0, 1.0]].inverse());
//^ singular
//== sizes are strict
fn f(x: Tensor<f32, [N, N]>) { }
f(Tensor::zeros([2, 3]));
//^ `x` must have shape [2, 2], but has [2, 3]
//== sizes of fields
struct Data { x: Tensor<f32, [N, _]>, y: Tensor<f32, [N]> }
let data = Data(Tensor::zeros([3, 2]), Tensor::zeros([4]));
//^ the field `y` must have shape [3], but has [4]
//== integers are not tracked
[1, 2].enable_grad();
//^ a tensor of i64 has no gradient
//== a missing key in a file
struct A { weight: Tensor }
struct B { weights: Tensor }
Param::save(A([1.0]), "a.safetensors");
Param::load(B([1.0]), "a.safetensors");
//^ a.safetensors has no tensor `weights`; did you mean `weight`?
//== a wrong shape in a file
[1.0].save("a.safetensors");
Param::load([1.0, 2.0], "a.safetensors");
//^ has the shape [1], but the program's has [2]
//== a file of another kind
File::write("a.safetensors", "weights");
Tensor::load("a.safetensors");
//^ a.safetensors: not a whole safetensors file
//== a folder that is not there
[1.0].save("absent/a.safetensors");
//^ cannot write absent/a.safetensors
//== a parameter with two shapes
VarBuilder::get("w", 2);
VarBuilder::get("w", 3);
//^ `w` has the shape [2], not [3]
//== too many axes
Tensor::zeros([1; 17]);
//^ a tensor may have at most 16 axes
//== too many elements
Tensor::zeros([1000000, 1000000, 1000000]);
//^ a tensor may have at most 1,099,511,627,776 elements
//== more than the machine has
println(Tensor::randn([1000000, 1000000]));
//^ GiB, and the machine has
//== too long an array
let v = [0; 1000000000000];
//^ this needs more memory than there is
//== a closure without types gets a wrong value
let length = |x| "text".substring(0, 1).concat(x);
//^ perhaps on a value that is not of the type that is needed here
//^ is left open
length(1);
//== a closure without types calls a missing method
let length = |x| x.len();
//^ `f32` has no method `len`
println(length("ab")); //> 2
length(1.5);
//== saving under a name with a null character
[1.0].save("a\0b");
//^ a file's name cannot hold the character
//== loading from a name with a null character
Tensor::load("a\0b");
//^ a file's name cannot hold the character

//== too many ranges
Tensor::zeros([3])[:, 1:];
//^ a tensor of shape [3] takes at most 1 subscripts, not 2

//== a step of zero
Tensor::zeros([3])[::0];
//^ a slice's step must not be 0

//== an index outside, beside a range
Tensor::zeros([3, 2])[3, :];
//^ do not fit axis 0 of [3, 2]

//== values that do not fit a slice
let mut x = Tensor::zeros([3]);
x[1:] = [1.0, 2.0, 3.0];
//^ cannot broadcast [3] to [2]

//== floats into a slice of integers
let mut x = [1, 2];
x[1:] = 0.5;
//^ a slice of a tensor of i64 cannot take values of f32
//== a mistake in the prelude is shown at the program's line
let v: Vec<i64> = [1];
v.slice(0, 2);
//^ the slice 0..2 is outside 0..1
//== writing to a file that is open for reading
File::write("a", "");
File::open("a").write_string("text");
//^ a is not open for writing
//== an exit code out of range
System::exit(256);
//^ an exit code is from 0 to 255
