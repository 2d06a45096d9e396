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

struct Body { x: f64, y: f64, z: f64, vx: f64, vy: f64, vz: f64, mass: f64 }

fn advance(bodies: Vec<Body>, dt: f64) {
    for i in 0..bodies.len() {
        let mut a = bodies[i];
        for j in i + 1..bodies.len() {
            let mut b = bodies[j];
            let (dx, dy, dz) = (a.x - b.x, a.y - b.y, a.z - b.z);
            let squared = dx * dx + dy * dy + dz * dz;
            let pull = dt / (squared * squared.sqrt());
            a.vx -= dx * b.mass * pull;
            a.vy -= dy * b.mass * pull;
            a.vz -= dz * b.mass * pull;
            b.vx += dx * a.mass * pull;
            b.vy += dy * a.mass * pull;
            b.vz += dz * a.mass * pull;
        }
    }
    for mut body in bodies {
        body.x += dt * body.vx;
        body.y += dt * body.vy;
        body.z += dt * body.vz;
    }
}

// A sun and four planets. Gives the outermost planet's place, in thousandths.
fn nbody(steps: i64) -> i64 {
    let bodies: Vec<Body> = [Body(0, 0, 0, 0, 0, 0, 40)];
    for k in 1..5 {
        let radius = (5 * k) as f64;
        bodies.push(Body(radius, 0, 0.1 * radius, 0, (40.0 / radius).sqrt(), 0, 0.001));
    }
    for step in 0..steps { advance(bodies, 0.01); }
    (bodies[4].x * 1000.0) as i64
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
        "nbody" => nbody(n),
        "generic" => drive(Multiplier(31), |state| state + 2, n),
        _ => words(n),
    };
    println("{} {}", result, System::time() - started);
}
