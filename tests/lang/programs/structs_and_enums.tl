struct P { pub x: f32, n: i64, }

impl P {
    pub fn new() -> P { P { n: 2, x: 1.0 } }
    fn total(self) -> f32 { self.x * self.n }
    fn grown(self) -> Self {
        let mut s = self;
        s.n += 1;
        s
    }
}

let p = P::new();
let q = p.grown();
println("{} {} {}", p.n, q.total(), P(1.5, 2)); //> 3 3 P { x: 1.5, n: 2 }
let mut copy = p.clone();
copy.x = 9.0;
println("{} {} {}", p.x, p == q, p == copy); //> 1 true false
let (x, n) = (0.5, 4);
println(P { x, n }.total()); //> 2

enum E { A, B { v: i64 }, C(i64, f32) }

fn describe(e: E) -> String {
    match e {
        E::A => "a",
        E::B { v: 0 } => "zero",
        E::B { v: w } if w < 0 => "negative",
        E::B { v } => format("b{}", v),
        E::C(x, _) => { format("c{}", x) }
    }
}
for e in [E::A, E::B { v: 0 }, E::B { v: -1 }, E::B { v: 3 }, E::C(4, 0.5)] { print("{} ", describe(e)); }
println(E::C(1, 2.0)); //> a zero negative b3 c4 E::C(1, 2)
println(match 7 { 1 | 2 => "small", -7 => "minus", _ => "other" }); //> other
println(match ("on", true) { ("on", true) => 1, (_, false) => 2, _ => 3 }); //> 1
if let E::C(x, y) = E::C(1, 2.5) { println(x + y); } else { println("no"); } //> 3.5
println("{} {}", E::A == E::A, E::B { v: 1 } != E::B { v: 1 }); //> true false

let mut pair = (1, (2.5, "s"));
let before = pair;
pair.1.0 = 4.0;
println("{} {}", pair, before.1.0); //> (1, (4, "s")) 2.5

let mut array: [i64; 3] = [1, 2, 3];
array[1] *= 10;
let mut grid = [[0; 2]; 2];
grid[0][1] = 7;
println("{} {} {}", array, array.len(), grid); //> [1, 20, 3] 3 [[0, 7], [0, 0]]

struct Node { value: i64, next: Option<Node> }
fn total(node: Node) -> i64 {
    node.value + match node.next { Some(next) => total(next), None => 0 }
}
println(total(Node(1, Some(Node(2, None))))); //> 3
