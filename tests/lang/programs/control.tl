fn grade(n: i64) -> String {
    if n > 8 { "high" } else if n > 3 { "middle" } else { "low" }
}
println("{} {} {}", grade(9), grade(5), grade(0)); //> high middle low

let mut n = 0;
while n < 3 { n += 1; }
loop {
    n += 1;
    if n % 2 == 0 { continue; }
    if n > 6 { break; }
}
println(n); //> 7

for i in 0..3 { print(i); }
for i in range(5, 7) { print(i); }
for i in 8..=9 { print(i); }
for i in 3..1 { print("never"); }
println(); //> 0125689

let mut words: Vec<String> = Vec::new();
words.push("a");
words.push("b");
for word in words { print(word); words.push("c"); }
for x in [1.5, 2.0] { print(" {}", x); }
println(" {}", words.len()); //> ab 1.5 2 4

for i in 0..3 {
    for j in 0..3 {
        if j > i { break; }
        if j == 1 { continue; }
        print("{}{} ", i, j);
    }
}
println("."); //> 00 10 20 22 .

while let Some(word) = words.pop() { print(word); }
println(); //> ccba

fn depth(n: i64) -> i64 { if n == 0 { 0 } else { 1 + depth(n - 1) } }
println(depth(10000)); //> 10000

// Operands are evaluated from left to right, even where a later one needs statements.
let mut order = 1;
println(order + { order = 10; order } + order); //> 21
