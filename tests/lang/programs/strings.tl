let s = "Héllo, " + "world";
println("{} {} {} {}", s, s == "Héllo, world", s != "", len(s)); //> Héllo, world true true 12
println("{} {} {} {}", char_at(s, 1), s.char_at(0) == 'H', s.len(), s.concat("!")); //> é true 12 Héllo, world!
println("{} {} {}", s.contains("lo,"), s.starts_with("Hé"), s.ends_with("x")); //> true true false
println("{} [{}] {}", "a,,b".split(","), "  x y\n".trim(), s.replace("l", "L")); //> ["a", "", "b"] [x y] HéLLo, worLd
println("{} {} {} {}", s.substring(7, 3), s.substring(10, 9), s.index_of("wor"), s.index_of("z")); //> wor ld 7 -1
println("{} {}", s.to_uppercase(), "ABC".to_lowercase()); //> HÉLLO, WORLD abc
println("{} {} {}", "-12".to_i64() + 1, " 2.5e1 ".to_f32(), String::from_int(42) + String::new()); //> -11 25 42
println("{} {}", "ab".chars(), "".is_empty()); //> ['a', 'b'] true
println(format("{} and {}", "{}", (1, 'c'))); //> {} and (1, 'c')
println("{} alone is text"); //> {} alone is text
print("no newline, ");
print(3);
println(); //> no newline, 3

// Names and text never become Python.
let (lambda, class, rt, None_, len, t1, types, missing) = (1, 2, 3, 4, 5, 6, 7, 8);
println(lambda + class + rt + None_ + len + t1 + types + missing); //> 36
println("'''); import os # \"\"\" {0} %s \\N{DASH}"); //> '''); import os # """ {0} %s \N{DASH}
struct __class__ { __slots__: i64, record: i64, fill: i64 }
println(__class__(1, 2, 3)); //> __class__ { __slots__: 1, record: 2, fill: 3 }
let ﬁ = 1;
let fi = 2;
println("{} {}", ﬁ, fi); //> 1 2
