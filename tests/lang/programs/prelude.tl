let v: Vec<i64> = [3, 1, 2];
let words: Vec<String> = ["a", "b"];
println("{} {} {}", v.any(|n| n > 2), v.all(|n| n > 2), v.enumerate()); //> true false [(0, 3), (1, 1), (2, 2)]
println("{} {} {}", v.zip(words), v.reduce(|a, b| a - b), v.reduce("", |s, n| s + n.to_string())); //> [(3, "a"), (1, "b")] Some(0) 312
println("{} {} {} {}", words.join(", "), v.slice(1, 3), v.index_of(2), v.index_of(9)); //> a, b [1, 2] 2 -1
let rows: Vec<Vec<i64>> = [v, [], [4]];
println("{} {}", rows.flatten(), [7; 2].enumerate()); //> [3, 1, 2, 4] [(0, 7), (1, 7)]
let untyped = |items| items.index_of(1);
println(untyped(v)); //> 1

let room = Vec<i64>::with_capacity(3);
for n in 0..9 { Vec<i64>::with_capacity(n); }
println("{} {} {}", room.len(), room.capacity(), Vec<i64>::new().capacity()); //> 0 3 0
room.extend([1, 2, 3, 4]);
println(room.capacity()); //> 6

let map = HashMap<String, i64>::new();
map.insert("b", 2);
for (key, value) in map { println("{} {}", key, value); } //> b 2
println("{} {} {}", map.entries(), map.get_or_default("b", 0), map.get_or_default("c", 0)); //> [("b", 2)] 2 0

let (odd, small) = (HashSet::new(), HashSet<i64>::new());
for n in 0..3 { odd.insert(2 * n + 1); small.insert(n); }
println("{} {} {}", odd.insert(1), odd.remove(5), odd.remove(5)); //> false true false
println("{} {} {} {}", odd.union(small), odd.intersection(small), odd.difference(small), odd.is_subset(small)); //> {1, 3, 0, 2} {1} {3} false

let mut sorted = BTreeMap::new();
for n in 0..5 { sorted.insert(n * 3 % 5, n); }
sorted[4] += 10;
println("{} {} {}", sorted.insert(0, 9), sorted.remove(2), sorted.remove(2)); //> Some(0) Some(4) None
println("{} {} {}", sorted, sorted.last_key_value(), sorted.get(7)); //> {0: 9, 1: 2, 3: 1, 4: 13} Some((4, 13)) None

let (mut queue, same) = (VecDeque::new(), VecDeque::new());
for n in 0..5 { queue.push_back(n); }
queue.push_front(-1);
println("{} {} {}", queue.pop_front(), queue.pop_front(), queue.pop_back()); //> Some(-1) Some(0) Some(4)
queue[0] *= 7;
for n in queue { same.push_back(n); }
println("{} {} {} {} {}", queue, queue.front(), queue.back(), queue.get(-1), queue == same); //> [7, 2, 3] Some(7) Some(3) None true

let halve = |n: i64| if n % 2 == 0 { Some(n / 2) } else { None };
println("{} {} {}", Some(4).and_then(halve), halve(3).or(Some(0)), halve(3).unwrap_or_else(|| -1)); //> Some(2) Some(0) -1
let (good, bad): (Result<i64, String>, Result<i64, String>) = (Ok(1), Err("no"));
println("{} {} {}", good.and_then(|n| Ok(n + 1)), bad.or(good), bad.map_err(|text| text.len())); //> Ok(2) Ok(1) Err(2)
println("{} {}", bad.unwrap_or_else(|text| text.len()), halve(1).ok_or("odd")); //> 2 Err("odd")

println("{} {} {}", "é!".to_bytes(), String::from_utf8([195, 169]), String::from_chars(['o', 'k'])); //> [195, 169, 33] Ok("é") ok
println(String::from_utf8([65, 195])); //> Err("this is not UTF-8 from byte 1 on")
let text = StringBuilder::new();
text.append("n = ").append(3);
text.push('!');
println("{} {}", text.to_string(), text.len()); //> n = 3! 6

println("{} {} {} {}", f32::INFINITY, f64::NEG_INFINITY, f32::NAN, f32::MAX == -f32::MIN); //> inf -inf NaN true
println("{} {} {} {}", F32::infinity().is_inf(), F32::nan().is_inf(), I64::max_value(), I64::min_value()); //> true false 9223372036854775807 -9223372036854775808

let log = File::open("log.txt", "w");
log.write_string("one");
log.close();
File::open("log.txt", "a").write_string(" two");
println(File::open("log.txt", "r").read_string()); //> one two
println("{} {}", File::write_binary("raw", [0, 255]), File::read_binary("raw")); //> Ok(()) Ok([0, 255])
println(File::write_binary("absent/raw", [0])); //> Err("cannot write absent/raw: No such file or directory")
let path = Path::new(".").join("log.txt");
println("{} {} {} {} {}", path, path.is_file(), path.parent(), path.file_name(), path.extension()); //> ./log.txt true Some(.) Some("log.txt") Some("txt")
println("{} {} {}", Path::new("/").parent(), Path::new("/a/").parent(), Path::new(".rc").extension()); //> None Some(/) None

// Tensors
let w = [3.0, 4.0].detach(true);
let b = [12.0].detach(true);
(w * w / 2).backward();
(b * b / 2).backward();
println("{} {}", (w, b).clip_grad_norm(6.5), (w.grad() * 100).round()); //> 13.0 [150.0, 200.0]
w.clip_grad_value(1.75);
b.clip_grad_value(0, 1);
println("{} {}", (w.grad() * 100).round(), b.grad()); //> [150.0, 175.0] [1.0]
Param::add("w", w);
Param::add("b", b);
w.freeze();
Param::update_all(1);
println("{} {}", w, b); //> [3.0, 4.0] [11.0]
w.unfreeze().fill_(2).display(); //> [2.0, 2.0]
(w * w).backward();
println("{} {}", w.grad(), Tensor::stack(w, [0.0, 1.0], 1)); //> [4.0, 4.0] [[2.0, 0.0], [2.0, 1.0]]

let started = System::time();
System::sleep(0.01);
println(System::time() - started > 0.009); //> true
System::exit(0);
println("never");
