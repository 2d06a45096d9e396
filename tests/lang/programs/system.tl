//$ run FILE -- first --second
println("{} {} {}", args_count(), args_get(0), args_get(1)); //> 2 first --second
assert(args_count() == 2, "two arguments");

let started = System::time();
println("{} {}", System::time() >= started, System::memory_mb() > 10); //> true true
println("{} [{}]", Env::get("TLFLOW_CACHE").ends_with("cache"), Env::get("NO_SUCH_VARIABLE")); //> true []

println(File::exists("note.txt")); //> false
File::write("note.txt", "hé");
println("{} {} {}", File::exists("note.txt"), File::read("note.txt"), File::read_binary("note.txt")); //> true hé Ok([104, 195, 169])
println(File::read_binary("absent")); //> Err("cannot read absent: No such file or directory")
