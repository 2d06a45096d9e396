/* Literals, operators, functions
   and bindings. */
println("{} {} {} {} {} {}", 1, 0x1f, 1.5, 1e-4, true, 'c',); //> 1 31 1.5 0.0001 true c
print("a\n"); //> a
println("tab\there \"quoted\" \\ \u{e9}"); //> tab	here "quoted" \ é

println(-2.0.abs()); //> -2
println(-1.5 as i64 * 2); //> -2
println(2 + 3 * 4 % 5); //> 4
println(1 << 2 + 1); //> 8
println(16 >> 1 > 7); //> true
println(1 < 2 & 3 < 2); //> false
println(6 & 3 ^ 1 | 8); //> 11
println(true | false && false || !true); //> false
println(1 + 1..2 * 3); //> 2..6
println("{} {} {} {}", 7 / 2, -7 / 2, 7 % -2, -7 % 2); //> 3 -3 1 -1
println("{} {}", !5, 7.5 % 2.0); //> -6 1.5

fn loud(value: bool) -> bool {
    print("asked ");
    value
}
println(loud(false) && loud(true)); //> asked false
println(loud(true) || loud(true)); //> asked true
println(loud(true) && loud(false)); //> asked asked false

pub fn half(a: i64) -> f32 { a as f32 / 2.0; }
fn sign(a: i64) -> i64 {
    if a < 0 { return -1; }
    1
}
fn factorial(n: i64) -> i64 { if n == 0 { 1 } else { n * factorial(n - 1) } }
println("{} {} {} {}", half(3), sign(-4), sign(4), factorial(20)); //> 1.5 -1 1 2432902008176640000
println({ let inner = 2; inner * 3; }); //> 6

tensor a: Tensor<f32, 1> = [1.0];
println(a); //> [1.0]

let x = 1;
let x: f32 = x + 1;
let mut y = 10;
y += 5; y -= 1; y *= 3; y /= 4; y %= 7;
println("{} {}", x, y); //> 2 3
fn bumped(n: i64) -> i64 { n += 1; n }
println("{} {}", bumped(y), y); //> 4 3
let (p, (q, _)) = (1, ("two", 3.0));
println("{} {}", p, q); //> 1 two

fn describe(n: i64, bias: bool = true, scale: f32 = n as f32 * 2.0) -> String { format("{} {} {}", n, bias, scale) }
println(describe(4)); //> 4 true 8
println(describe(4, scale = 0.5)); //> 4 true 0.5
println(describe(bias = false, n = 1)); //> 1 false 2
println("banana".substring(len = 3, start = 1)); //> ana

fn main() {
    println("main comes last, and sees {}", y); //> main comes last, and sees 3
}
