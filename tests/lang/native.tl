//== structs that are shared, cyclic and long
struct Node { value: i64, next: Option<Node> }
let first = Node(0, None);
let mut last = first;
for n in 1..3000 { let node = Node(n, None); last.next = Some(node); last = node; }
last.next = Some(first);
let untyped = |x| x;
let mut at = first;
for step in 0..3001 { at.value += 1; at = at.next.unwrap(); }
println("{} {} {}", untyped(first.value), at.value, last.value); //> 2 2 3000
//== what is live outlasts collections
struct Tree { children: Vec<Tree>, size: i64 }
fn grow(depth: i64) -> Tree {
    let mut tree = Tree(Vec::new(), 1);
    if depth == 0 { return tree; }
    for side in 0..2 { tree.children.push(grow(depth - 1)); tree.size += tree.children[side].size; }
    tree
}
fn count(tree: Tree) -> i64 {
    let mut total = 1;
    for child in tree.children { total += count(child); }
    total
}
let kept: Vec<(i64, Option<Tree>)> = [(0, Some(grow(3)))];
for round in 1..40 { let tree = grow(9); if round % 16 == 0 { kept.push((round, Some(tree))); } }
for (round, tree) in kept { println("{} {}", count(tree.unwrap()), tree.unwrap().size); }
//> 15 15
//> 1023 1023
//> 1023 1023
//== a Vec as it was when the loop began
let mut v: Vec<i64> = [1, 2, 3];
for round in 0..1 { for n in v { v.push(n * 10); v[2] = 0; } }
v.insert(1, 7);
println("{} {} {} {}", v.pop(), v.contains(7), v.index_of(0), v); //> Some(30) true 3 [1, 7, 2, 0, 10, 20]
//== tensors
fn total(t: Tensor<f64, [R, C]>, u: Tensor<f64, [C]>) -> f64 {
    let mut sum: f64 = 0.0;
    for r in 0..R { for c in 0..t.dim(-1) { sum += t[r, c] * 0.1 * u.get(c); } }
    sum
}
struct Table { cells: Tensor }
let (mut table, ones) = (Table(Tensor::zeros([2, 2]) as f64), Tensor::ones([2]) as f64);
let (alias, copy, short) = (table.cells, table.cells.clone(), ones[:1]);
for i in 0..2 { table.cells[i, 1] = i + 1; println(total(alias, ones)); }
//> 0.1
//> 0.30000000000000004
println(copy); //> [[0.0, 0.0], [0.0, 0.0]]
for i in 0..2 { total(alias, short); }
//^ `u` must have shape [2], but has [1]
//== traits, generics and operators
trait Zero { fn zero() -> Self; fn is_zero(self) -> bool { self == Self::zero() } }
struct V { x: f32, y: f32 }
impl Zero for V { fn zero() -> V { V(0, 0) } }
impl Zero for i64 { fn zero() -> i64 { 0 } }
impl Add for V { fn add(self, other: V) -> V { V(self.x + other.x, self.y + other.y) } }
impl Mul<f32> for V { fn mul(self, k: f32) -> V { V(self.x * k, self.y * k) } }
fn sum<T: Zero + Add>(items: Vec<T>) -> T {
    let mut total = T::zero();
    for item in items { if !item.is_zero() { total += item; } }
    total
}
let points: Vec<V> = [V(1, 2), V(0, 0) * 2, V(3, 4)];
let numbers: Vec<i64> = [1, 2];
println("{} {}", sum(points), sum(numbers)); //> V { x: 4, y: 6 } 3
//== the prelude
let (mut queue, mut sorted) = (VecDeque<i64>::new(), BTreeMap<Char, i64>::new());
for n in 0..6 { queue.push_front(n); queue[0] += 1; sorted[(97 + n * 5 % 3) as Char] = queue.pop_back().unwrap(); }
println(sorted.entries()); //> [('a', 4), ('b', 6), ('c', 5)]
//== strings pass through, and `?` and `return` leave
struct Named { name: String, score: i64 }
fn best(all: Vec<Named>) -> Result<String, String> {
    for mut one in all { one.score += checked(one)?; if one.score > 10 { return Ok(one.name); } }
    Err("none")
}
fn checked(one: Named) -> Result<i64, String> { if one.score < 0 { Err(one.name) } else { Ok(5) } }
let all: Vec<Named> = [Named("a", 0), Named("b", 3), Named("c", -1)];
println("{} {} {}", best(all), best(all), all[0].score); //> Err("c") Ok("b") 10
//== a variable that a closure assigns
fn main() {
    let mut total = 0;
    let add = || { for i in 0..50 { total += i; } total };
    add();
    println(add()); //> 2450
}
//== text that a loop prints
for n in 0..2 { let label = "step " + n.to_string() + ':'; println(format("{} {}", label, (n, 0.5))); }
//> step 0: (0, 0.5)
//> step 1: (1, 0.5)
//== division by zero under calls
fn inner(n: i64) -> i64 { 10 / (3 - n) }
//^ division by zero
//^ called from
fn outer(n: i64) -> i64 { inner(n) + 1 }
fn main() { for n in 0..5 { println(outer(n)); } }
//> 4
//> 6
//> 11
//== a bad subscript
let v = [0; 3];
for n in 0..5 { v[n] + 1; }
//^ the index 3 is outside 0..3
//== a bad subscript of a tensor
let mut t = Tensor::zeros([2, 2]);
for n in 0..5 { t[1, 1 - n] = 1; }
//^ the index -1 is outside axis 1 of [2, 2]
//== overflow
for n in 250..260 { let byte: u8 = n; }
//^ 256 does not fit in u8
//== runaway recursion
fn ping(n: i64) -> i64 { pong(n + 1) + 1 }
fn pong(n: i64) -> i64 { ping(n + 1) + 1 }
//^ calls are nested more than 10,000 deep
ping(0);
//== deep recursion
fn down(n: i64) -> i64 { if n == 0 { 0 } else { down(n - 1) + 1 } }
println(down(20000)); //> 20000
//== a failed assertion
for n in 0..5 { assert(n < 2, "too large"); }
//^ too large
//== a failed unwrap
fn half(n: i64) -> Result<i64, (i64, f32)> { if n % 2 == 0 { Ok(n / 2) } else { Err((n, 0.5)) } }
for n in 0..5 { half(n).expect("odd"); }
//^ odd: (1, 0.5)
//== a mistake inside the prelude
let v: Vec<i64> = [1, 2];
for n in 0..5 { v.slice(0, n); }
//^ the slice 0..3 is outside 0..2
//== too long an array
for n in 0..2 { let v = [0; n * 1000000000000000]; }
//^ this needs more memory than there is
