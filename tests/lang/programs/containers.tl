let mut v = Vec<i64>::new();
println("{} {}", v.is_empty(), v.pop()); //> true None
for n in [3, 1, 2] { v.push(n); }
let alias = v;
v[0] += 1;
println("{} {} {} {} {}", alias, alias[0], v.get(1), v.get(3), v.get(-1)); //> [4, 1, 2] 4 Some(1) None None
v.insert(3, 9);
v.set(1, 7);
println("{} {} {} {}", v.remove(0), v.pop(), len(v), v.contains(7)); //> 4 Some(9) 2 true
v.extend([5, 0]);
v.sort();
v.reverse();
println("{} {}", v, v.filter(|n| n % 2 == 1).map(|n| n as f32 / 2.0)); //> [7, 5, 2, 0] [3.5, 2.5]
let copy = v.clone();
v.clear();
println("{} {}", v.len(), copy.len()); //> 0 4

let mut ages: HashMap<String, i64> = HashMap::new();
ages.insert("b", 2);
ages.insert("a", 1);
ages["a"] += 10;
println("{} {} {} {}", ages, ages.get("a"), ages.get("z"), ages.contains_key("b")); //> {"b": 2, "a": 11} Some(11) None true
println("{} {} {}", ages.keys(), ages.values(), ages.get("z").unwrap_or(-1)); //> ["b", "a"] [2, 11] -1
println("{} {} {}", ages.remove("b"), ages.remove("b"), ages.len()); //> Some(2) None 1
ages.clear();
let mut cells = HashMap<(i64, i64), bool>::new();
cells.insert((1, 2), true);
println("{} {} {}", ages.is_empty(), cells.get((1, 2)), cells.contains_key((2, 1))); //> true Some(true) false

fn halved(n: i64) -> Result<i64, String> {
    if n % 2 == 0 { Result::Ok(n / 2) } else { Err(format("{} is odd", n)) }
}
fn quartered(n: i64) -> Result<i64, String> { Ok(halved(halved(n)?)?) }
println("{} {}", quartered(8), quartered(6)); //> Ok(2) Err("3 is odd")
let (good, bad) = (halved(2), halved(1));
println("{} {} {} {}", good.is_ok(), bad.is_err(), good.unwrap(), good.expect("even")); //> true true 1 1
println("{} {} {}", bad.unwrap_or(0), bad.unwrap_err(), good.map(|n| n + 1)); //> 0 1 is odd Ok(2)

fn first_doubled(items: Vec<i64>) -> Option<i64> { Some(2 * items.get(0)?) }
let (some, none) = (first_doubled(copy), first_doubled(v));
println("{} {} {} {}", some, none, some.is_some(), none.is_none()); //> Some(14) None true true
println("{} {} {} {}", some.unwrap(), some.expect("one"), none.unwrap_or(3), some.map(|n| n > 0)); //> 14 14 3 Some(true)
