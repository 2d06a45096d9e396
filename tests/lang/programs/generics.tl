struct Pair<A, B> { first: A, second: B }

impl<A, B> Pair<A, B> {
    fn new(first: A, second: B) -> Pair<A, B> { Pair { first, second } }
    fn swapped(self) -> Pair<B, A> { Pair(self.second, self.first) }
}
println(Pair<i64, String>::new(1, "one").swapped().first); //> one

enum Either<L, R> { Left(L), Right(R) }
fn left_or<L, R>(either: Either<L, R>, other: L) -> L {
    match either { Either::Left(value) => value, Either::Right(_) => other }
}
println("{} {}", left_or(Either<i64, f32>::Left(1), 2), left_or(Either::Right(0.5), 2)); //> 1 2

trait Shape {
    fn unit() -> Self;
    fn area(self) -> f32;
    fn describe(self) -> String { format("area {}", self.area()) }
}
struct Square { side: f32 }
struct Circle { radius: f32 }
impl Shape for Square {
    fn unit() -> Square { Square(1.0) }
    fn area(self) -> f32 { self.side * self.side }
}
impl Shape for Circle {
    fn unit() -> Circle { Circle(1.0) }
    fn area(self) -> f32 { 3.0 * self.radius * self.radius }
    fn describe(self) -> String { "round" }
}
fn in_units<T>(shape: T) -> f32 where T: Shape { shape.area() / T::unit().area() }
fn tell<T: Shape>(shape: T) { println(shape.describe()); }
println("{} {}", in_units(Square(2.0)), in_units(Circle(3.0))); //> 4 9
tell(Square(3.0)); //> area 9
tell(Circle(1.0)); //> round

fn largest<T: PartialOrd>(a: T, b: T) -> T { if a > b { a } else { b } }
println("{} {}", largest(1, 2), largest("b", "a")); //> 2 b

fn twice(f: Fn(i64) -> i64, x: i64) -> i64 { f(f(x)) }
fn adder(k: i64) -> Fn(i64) -> i64 { |x: i64| x + k }
fn negated(x: i64) -> i64 { -x }
println("{} {} {}", twice(adder(3), 1), twice(|x| x * x, 3), twice(negated, 5)); //> 7 81 5

fn count_calls() -> i64 {
    let mut calls = 0;
    let tick = || { calls += 1; };
    tick();
    tick();
    calls
}
println(count_calls()); //> 2

let mut adders: Vec<Fn(i64) -> i64> = Vec::new();
for k in 0..3 { adders.push(|x: i64| x + k); }
println(adders.map(|f| f(10))); //> [10, 11, 12]

struct Rule { apply: Fn(f32) -> f32 }
let area = Square(4.0).area;
println("{} {}", Rule(|x: f32| x / 2.0).apply(3), area()); //> 1.5 16

struct Framed<S> where S: Shape { inner: S }
enum Slot<S> where S: Shape, { Empty, Full(S) }
impl<S> Framed<S> where S: Shape {
    fn slot(self) -> Slot<S> { Slot::Full(self.inner) }
}
if let Slot::Full(inner) = Framed(Square(3.0)).slot() { println(inner.area()); } //> 9
