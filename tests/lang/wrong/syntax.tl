//== missing semicolon
let a = 1
//^ expected `;` or `,` after this, found `let`
let b = 2;
//== missing operand
let a = 1 + ;
//^ expected an expression, found `;`
//== unclosed brace
fn main() {
//^ this `{` is never closed
    println(1);
//== crossed brackets
let a = [1, (2];
//^ expected `)`, found `]`
//== unclosed string
println("hello);
//^ this string is never closed
//== unclosed comment
let a = 1; /* and
//^ this comment is never closed
//== python comment
# a comment
//^ a comment starts with `//`
//== matrix operator
let c = a @ b;
//^ the matrix product is `a.matmul(b)`
//== curly quotes
println(“hello”);
//^ unexpected character '“' (U+201C)
//== bad escape
println("a\qb");
//^ unknown escape `\q`
//== bad number
let a = 12abc;
//^ `12abc` is not a number
//== huge number
let a = 99999999999999999999;
//^ does not fit in 64 bits
//== reference
fn f(x: &Tensor) {}
//^ TL has no references
//== datalog
ancestor(x, y) :- parent(x, y).
//^ Datalog facts, rules and queries are outside what tlflow runs
//== async
async fn fetch() {}
//^ `async` and `await` are outside what tlflow runs
//== threads and the network
let worker = Thread::spawn(|| 1);
//^ threads are outside what tlflow runs
let page = Http::get("page");
//^ network calls are outside what tlflow runs
//== missing module
use nm::*;
//^ there is no module `nm`
//== import cycle
mod wrong;
//^ these modules import each other: wrong.tl -> wrong.tl

//== a mistake beside a slice
let y = x[:-1] +;
//^ expected an expression
//== raw pointers
fn first(p: *mut i64) {}
//^ raw pointers are outside what tlflow runs
//== extern
extern fn puts(text: String);
//^ `extern` functions are outside what tlflow runs
//== a pointer's type
struct Buffer { start: ptr<i64> }
//^ raw pointers are outside what tlflow runs
//== other things that stay out
let bytes = sizeof<i64>();
//^ `sizeof` is outside what tlflow runs
arena_init(1024);
//^ the arena's internals are outside what tlflow runs
System::pool_count();
//^ the arena's internals are outside what tlflow runs
