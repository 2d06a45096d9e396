struct V { x: f32, y: f32 }

impl Add for V {
    type Output = V;
    fn add(self, other: V) -> Self::Output { V(self.x + other.x, self.y + other.y) }
}
impl Mul<f32> for V {
    fn mul(self, k: f32) -> V { V(self.x * k, self.y * k) }
}
impl Mul<V> for V {
    type Output = f32;
    fn mul(self, other: V) -> f32 { self.x * other.x + self.y * other.y }
}
impl Mul<V> for f32 {
    fn mul(self, v: V) -> V { v * self }
}
impl Neg for V {
    fn neg(self) -> V { self * -1 }
}
impl SubAssign for V {
    fn sub_assign(self, other: V) { self.x -= other.x; self.y -= other.y; }
}
impl Display for V {
    fn fmt(self) -> String { format("<{} {}>", self.x, self.y) }
}

let mut a = V(1, 2);
let alias = a;
println("{} {} {} {} {}", a + a, a * 3, a * a, 0.5 * a, -a); //> <2 4> <3 6> 5 <0.5 1> <-1 -2>
a -= V(1, 1);
println(alias); //> <0 1>
a += V(5, 5);
println((a, alias, Some(a))); //> (<5 6>, <0 1>, Some(<5 6>))

fn doubled<T: Add<Output = T>>(x: T) -> T { x + x }
fn tripled<T>(x: T) -> T::Output where T: Add<Output = T> { x + x + x }
println("{} {} {}", doubled(a), doubled(4), tripled(a).x); //> <10 12> 8 15
let untyped = |p, q| p + q;
println(untyped(a, a)); //> <10 12>

// Subscripts
struct Grid<T> { cells: Vec<T>, width: i64 }
impl Index<i64> for Grid<T> {
    type Output = T;
    fn index(self, row: i64, column: i64) -> T { self.cells[row * self.width + column] }
}
impl IndexMut<i64> for Grid<T> {
    fn set(self, row: i64, column: i64, value: T) { self.cells[row * self.width + column] = value; }
}
let mut grid = Grid<i64>([0; 4], 2);
grid[1, 0] = 7;
grid[1, 0] <<= 2;
println("{} {}", grid[1, 0] + 1, grid.cells); //> 29 [0, 0, 28, 0]

// Equality
struct Angle { degrees: i64 }
impl PartialEq for Angle {
    fn eq(self, other: Angle) -> bool { (self.degrees - other.degrees) % 360 == 0 }
}
println("{} {}", Angle(10) == Angle(370), Angle(10) != Angle(370)); //> true false

// A program may declare the trait itself.
trait Sub<Rhs = Self> {
    type Output;
    fn sub(self, other: Rhs) -> Self::Output;
}
impl Sub<Angle> for Angle {
    type Output = i64;
    fn sub(self, other: Angle) -> i64 { self.degrees - other.degrees }
}
println(Angle(10) - Angle(4)); //> 6

// Associated types
trait Source {
    type Item;
    fn next(self) -> Self::Item;
    fn two(self) -> (Self::Item, Self::Item) { (self.next(), self.next()) }
}
struct Cycle<T> { items: Vec<T>, at: i64 }
impl Source for Cycle<T> {
    type Item = T;
    fn next(self) -> Self::Item { self.at += 1; self.items[self.at % self.items.len()] }
}
fn first<S: Source>(source: S) -> S::Item { source.next() }
let words = Cycle<String>(["a", "b"], 0);
println("{} {}", first(words).to_uppercase(), words.two()); //> B ("a", "b")

// `dyn`, `Box` and `void`
trait Shape { fn area(self) -> f32; }
struct Square { side: f32 }
struct Blank;
impl Shape for Square { fn area(self) -> f32 { self.side * self.side } }
impl Shape for Blank { fn area(self) -> f32 { 0 } }
fn show_areas(shapes: Vec<Box<dyn Shape>>) -> void { println(shapes.map(|shape| shape.area())); }
let shapes: Vec<dyn Shape> = [Square(2), Blank];
shapes.push(Box::new(Square(3)));
show_areas(shapes); //> [4, 0, 9]
let (type, dyn) = (1, 2);
for n in type..dyn { println(n); } //> 1

// Compound bit operators
let mut bits = 1;
bits <<= 6;
bits |= 5;
bits &= 0x45;
bits ^= 1;
bits >>= 1;
let (mut byte, mut flag) = (200u8, true);
byte <<= 1;
flag &= bits == 34;
let nested: Vec<Vec<i64>>= Vec::new();
println("{} {} {} {}", bits, byte, flag, nested); //> 34 144 true []

// Index equations
let m = [[1.0, 2.0], [3.0, 4.0]];
let v = [1.0, 10.0];
let product = m[i, j] * m[j, k];
let affine = m[i, j] * v[j] + v[i];
let (outer_sum, trace) = ({ let s = v[i] + v[j]; s }, { let t = m[i, i]; t });
let turned = m[j, i];
println(turned); //> [[1.0, 3.0], [2.0, 4.0]]
let dot = 2 * v[i] * v[i].abs();
println("{} {} {} {} {}", product, affine, outer_sum, trace, dot); //> [[7.0, 10.0], [15.0, 22.0]] [22.0, 53.0] [[2.0, 11.0], [11.0, 20.0]] 5.0 202.0
