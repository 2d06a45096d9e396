// Runs the function that the argument names, and prints its result and its seconds.
fn fibonacci(n: i64) -> i64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

fn collatz(limit: i64) -> i64 {
    let mut steps = 0;
    for start in 1..limit {
        let mut n = start;
        while n != 1 {
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
            steps += 1;
        }
    }
    steps
}

fn sieve(limit: i64) -> i64 {
    let mut is_prime: Vec<bool> = [true; limit];
    let mut count = 0;
    for n in 2..limit {
        if is_prime[n] {
            count += 1;
            let mut multiple = n * n;
            while multiple < limit {
                is_prime[multiple] = false;
                multiple += n;
            }
        }
    }
    count
}

struct Spring { x: f32, v: f32 }

impl Spring {
    fn advance(self, dt: f32) {
        self.v -= self.x * dt;
        self.x += self.v * dt;
    }
}

fn spring(steps: i64) -> i64 {
    let s = Spring(1.0, 0.0);
    let mut outer = 0;
    for step in 0..steps {
        s.advance(0.125);
        if s.x.abs() > 2.0 { outer += 1; }
    }
    outer
}

fn spiral(turns: i64) -> i64 {
    let mut far = 0;
    for turn in 0..turns {
        let angle = (turn % 50) as f32;
        let (x, y) = (angle * angle.cos(), angle * angle.sin());
        if (x * x + y * y).sqrt() > 24.5 { far += 1; }
    }
    far
}

trait Machine { fn next(self, state: i64) -> i64; }
struct Multiplier { factor: i64 }
impl Machine for Multiplier {
    fn next(self, state: i64) -> i64 { (state * self.factor + 1) % 9973 }
}

fn drive<M: Machine>(machine: M, f: Fn(i64) -> i64, steps: i64) -> i64 {
    let mut state = 0;
    for step in 0..steps { state = f(machine.next(state)); }
    state
}

fn words(count: i64) -> i64 {
    let mut seen: HashMap<String, i64> = HashMap::new();
    for n in 0..count {
        let word = "w" + (n * 7 % 1000).to_string();
        seen.insert(word, seen.get(word).unwrap_or(0) + 1);
    }
    seen.len()
}

fn main() {
    let (n, started) = (args_get(1).to_i64(), System::time());
    let result = match args_get(0) {
        "fibonacci" => fibonacci(n),
        "collatz" => collatz(n),
        "sieve" => sieve(n),
        "spring" => spring(n),
        "spiral" => spiral(n),
        "generic" => drive(Multiplier(31), |state| state + 2, n),
        _ => words(n),
    };
    println("{} {}", result, System::time() - started);
}
