//== unknown names, all at once and before anything runs
println("never printed");
struct Point { x: f32, y: f32 }
fn length(point: Point) -> f32 {
    if false {
        println(piont.x);
        //^ unknown name `piont`; did you mean `point`?
        println(point.z);
        //^ `Point` has no field `z`
        Tensor::zeros([2]).sofmax(0);
        //^ `Tensor` has no method `sofmax`; did you mean `softmax`?
        Tensor::zeroes([2]);
        //^ `Tensor` has no `zeroes`; did you mean `zeros`?
    }
    let other: Piont = point;
    //^ unknown type `Piont`; did you mean `Point`?
    0.0
}
//== arguments
fn area(width: f32, height: f32 = 1.0) -> f32 { width * height }
area();
//^ `area` takes 1 to 2 arguments; `width` missing
area(1.0, 2.0, 3.0);
//^ but was given 3
area(1.0, hieght = 2.0);
//^ no argument `hieght`; did you mean `height`?
area(1.0, width = 2.0);
//^ the argument `width` is given twice
area("wide");
//^ expected f32 for `width`, found String
[1.0].sum("all");
//^ these arguments fit no form of `Tensor.sum`
//== types
let n: i64 = 1.5;
//^ expected i64 for `n`, found f32
//^ `as i64` truncates toward zero
let x: f32 = [1.0].sum();
//^ `item()` reads a tensor of one element
let v: Vec<i64> = Vec::new();
let first: i64 = v.get(0);
//^ `unwrap()` gives the value inside
let text = "n = " + 1;
//^ `+` does not apply to String and i64
if 1 { }
//^ expected bool for a condition, found i64
let byte: u8 = 256;
//^ 256 does not fit in u8
let array: [i64; 2] = [1, 2, 3];
//^ expected 2 elements, found 3
fn name() -> String { 1 }
//^ expected String for the result of `name`, found i64
//== assignment without mut
struct Counter { n: i64 }
let (n, counter, t) = (1, Counter(0), [1.0]);
n = 2;
//^ `n` is not `mut`
//^ write `mut n` on line 2
counter.n += 1;
//^ `counter` is not `mut`
t[0] = 2.0;
//^ `t` is not `mut`
//== missing arms
enum Shape { Dot, Line(f32), Box { w: f32, h: f32 } }
fn size(shape: Shape, flag: Option<bool>) -> f32 {
    match flag { Some(true) => 1, None => 2 };
    //^ no arm for `Some(false)`
    match 3 { 1 => 1, 2 => 2 };
    //^ no arm for `_`
    match shape { Shape::Dot => 0.0, Shape::Line(l) => l }
    //^ no arm for `Shape::Box(_, _)`
}
//== structs
struct P { x: f32, n: i64 }
let a = P { x: 1.0 };
//^ `P` also needs `n`
let b = P { x: 1.0, m: 2 };
//^ `P` has no field `m`
struct P { y: f32 }
//^ `P` is defined twice
//== traits
trait Named { fn name(self) -> String; }
struct A;
struct B;
impl Named for A { }
//^ `A` lacks `name`, which the trait `Named` needs
fn greet<T>(x: T) where T: Named { }
greet(B);
//^ `B` does not implement `Named`
//== jumps
break;
//^ `break` is outside any loop
fn f(x: Option<i64>) -> i64 { x? }
//^ needs a function that returns Option<_>
//== formats
println("{} and {}", 1);
//^ this text has 2 `{}`, but 1 values follow it
//== indices
let a = [i | { 1.0 }];
//^ nothing gives the length of the index `i`
let b = [i | i <- 0..3, j <- 0..i { j }];
//^ a range cannot depend on the index `i`
//== main with arguments
fn main(n: i64) { }
//^ `main` takes no arguments
//== checkpoint
fn double(x: Tensor) -> Tensor { x * 2.0 }
Param::checkpoint(double([1.0]));
//^ expected a function
Param::checkpoint(double, "text");
//^ expected Tensor, found String

//== slices
let mut x = Tensor::zeros([3, 4]);
let v: Vec<i64> = [1, 2];
let (a, b) = (1, 2);
v[1:];
//^ only a tensor can be sliced, not Vec<i64>
x[0.5:];
//^ expected i64 for the start of a slice, found f32
x[..., 0, ...];
//^ only one subscript may be `...`
x[a::b + 1, :];
//^ part the colons: `a: :b`
x[0, :][1] = 2.0;
//^ this slice is a copy
x[0, :] = "a";
//^ found String
//== operators that a type lacks
struct P { x: i64 }
impl Index<i64> for P { fn index(self, i: i64) -> i64 { i } }
impl Mul<i64> for P { fn mul(self, k: i64) -> P { self } }
impl Mul<i64> for P { fn mul(self, k: i64) -> P { self } }
//^ `mul` is defined twice
let mut p = P(1);
p + p;
//^ `impl Add for P` with a method `add` gives it a meaning
p * "text";
//^ `*` does not apply to P and String
p["text"];
//^ P cannot be subscripted with String
p[0] = 1;
//^ an element of P cannot be assigned
//== associated types
trait Source { type Item; fn next(self) -> Self::Item; }
struct Ones;
struct Twos;
impl Source for Ones { type Item = i64; fn next(self) -> i64 { 1 } }
impl Source for Twos { fn next(self) -> i64 { 2 } }
//^ this lacks `type Item = ...;`
fn first<S: Source>(source: S) -> S::Item { source.next() }
fn last<S: Source>(source: S) -> S::Iten { source.next() }
//^ `S` has no type `Iten`; did you mean `Item`?
let text: String = first(Ones);
//^ expected String for `text`, found i64
//== two types of one name
struct String { length: i64 }
let text: String = "text";
//^ the found `String` is the language's own
//== unclear index equations
let m = [[1.0]];
let a = (m[i, j] * m[j, k]).sqrt();
//^ it is unclear whether `j` is summed inside this or outside
let b = m[i, j] * m[j, k] + m[i, n];
//^ the terms of this sum leave different indices free
let c = m[0, slip];
//^ unknown name `slip`
