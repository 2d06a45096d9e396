// The twins of scalars.tl. Runs the function that the argument names, and prints its result and its seconds.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int64_t fibonacci(int64_t n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static int64_t collatz(int64_t limit) {
    int64_t steps = 0;
    for (int64_t start = 1; start < limit; start++)
        for (int64_t n = start; n != 1; steps++) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    return steps;
}

static int64_t sieve(int64_t limit) {
    char *is_prime = memset(malloc(limit), 1, limit);
    int64_t count = 0;
    for (int64_t n = 2; n < limit; n++) {
        if (!is_prime[n]) continue;
        count++;
        for (int64_t multiple = n * n; multiple < limit; multiple += n) is_prime[multiple] = 0;
    }
    free(is_prime);
    return count;
}

typedef struct { double x, y, z, vx, vy, vz, mass; } Body;

static void advance(Body *bodies, int count, double dt) {
    for (Body *a = bodies; a < bodies + count; a++) {
        for (Body *b = a + 1; b < bodies + count; b++) {
            double dx = a->x - b->x, dy = a->y - b->y, dz = a->z - b->z;
            double squared = dx * dx + dy * dy + dz * dz;
            double pull = dt / (squared * sqrt(squared));
            a->vx -= dx * b->mass * pull;
            a->vy -= dy * b->mass * pull;
            a->vz -= dz * b->mass * pull;
            b->vx += dx * a->mass * pull;
            b->vy += dy * a->mass * pull;
            b->vz += dz * a->mass * pull;
        }
    }
    for (Body *body = bodies; body < bodies + count; body++) {
        body->x += dt * body->vx;
        body->y += dt * body->vy;
        body->z += dt * body->vz;
    }
}

static int64_t nbody(int64_t steps) {
    Body bodies[5] = {{0, 0, 0, 0, 0, 0, 40}};
    for (int k = 1; k < 5; k++) {
        double radius = 5 * k;
        bodies[k] = (Body){radius, 0, 0.1 * radius, 0, sqrt(40.0 / radius), 0, 0.001};
    }
    for (int64_t step = 0; step < steps; step++) advance(bodies, 5, 0.01);
    return (int64_t)(bodies[4].x * 1000.0);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char **arguments) {
    const char *name = arguments[1];
    int64_t n = atoll(arguments[2]);
    double started = now();
    int64_t result = !strcmp(name, "fibonacci") ? fibonacci(n)
                     : !strcmp(name, "collatz") ? collatz(n)
                     : !strcmp(name, "sieve")   ? sieve(n)
                                                : nbody(n);
    printf("%lld %f\n", (long long)result, now() - started);
}
