/* The emulated GPU: its memory, and a grid of threads that run one at a time.
 *
 * Every access is stamped with its thread and the time. Two accesses of one launch race unless a barrier, or within a
 * warp a shuffle, lies between them. So a race is found whatever order the threads happen to run in. */
#include "machine.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { WARP = 32, SHARED_BYTES = 48 << 10, THREAD_BITS = 11, SEVERAL = (1 << THREAD_BITS) - 1 };

typedef struct {
    u64 first, size;
    u8 *bytes, *allocated;
    u64 *written, *read;
} Space;

static Space global, shared;
static u64 now = 1, since_launch, since_block, since_barrier;
static Thread *running;
static jmp_buf on_fault;
static char message[200];

static void *reserve(u64 size) {
    return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static Space space(u64 first, u64 size) {
    return (Space){first, size, reserve(size), reserve(size), reserve(8 * size), reserve(8 * size)};
}

u8 *gpu_start(u64 first, u64 size) {
    global = space(first, size);
    shared = space(0, SHARED_BYTES);
    return global.bytes;
}

void gpu_mark(u64 address, u64 size, int is_allocated) {
    memset(global.allocated + (address - global.first), is_allocated, size);
}

static void fault(const char *what, u64 address) {
    snprintf(message, sizeof message, "%s at %#lx in thread %u of block %u", what, address, running->number, running->block);
    longjmp(on_fault, 1);
}

static int races(u64 stamp, u64 horizon) {
    u64 time = stamp >> THREAD_BITS, other = stamp & SEVERAL;
    if (time < horizon) return 0;
    if (time < since_block) return 1;
    if (time >= since_barrier && other / WARP != running->number / WARP) return 1;
    return time == now && other != running->number;
}

static void *touch(Space *in, u64 address, int size, int writes, u64 horizon) {
    u64 at = address - in->first, stamp = now << THREAD_BITS | running->number;
    if (at > in->size - size || !in->allocated[at] || !in->allocated[at + size - 1]) fault("illegal address", address);
    if (address % size) fault("misaligned address", address);
    if (races(in->written[at], horizon)) fault("race with a write", address);
    int has_other_readers = races(in->read[at], horizon);
    if (writes && has_other_readers) fault("race with a read", address);
    if (writes) in->written[at] = stamp;
    else in->read[at] = has_other_readers ? in->read[at] | SEVERAL : stamp;
    return in->bytes + at;
}

void *gpu_global(u64 address, int size, int writes) { return touch(&global, address, size, writes, since_launch); }
void *gpu_shared(u64 address, int size, int writes) { return touch(&shared, address, size, writes, since_block); }

f32 gpu_flush(f32 x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

u32 gpu_permute(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int k = 0; k < 4; k++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * k;
    }
    return result;
}

/* Runs a warp up to its next barrier or its end. */
static enum Stop run_warp(Kernel *kernel, Thread *warp, Register *registers, u64 count, const u64 *parameters) {
    for (;; now++) {
        enum Stop stops[WARP];
        u32 offered[WARP];
        for (int lane = 0; lane < WARP; lane++) {
            running = warp + lane;
            stops[lane] = kernel(running, registers + lane * count, parameters);
            offered[lane] = running->shuffled;
            if (stops[lane] != stops[0] || (stops[0] != FINISHED && running->resume != warp->resume))
                fault("a warp diverges", running->resume);
        }
        if (stops[0] != AT_SHUFFLE) return stops[0];
        for (int lane = 0; lane < WARP; lane++) warp[lane].shuffled = offered[lane ^ warp[lane].distance];
    }
}

static void run_block(Kernel *kernel, Thread *threads, u32 size, Register *registers, u64 count, const u64 *parameters) {
    for (enum Stop stop = AT_BARRIER; stop != FINISHED;) {
        since_barrier = ++now;
        for (u32 first = 0; first < size; first += WARP) {
            enum Stop own = run_warp(kernel, threads + first, registers + first * count, count, parameters);
            if (first && (own != stop || (own != FINISHED && threads[first].resume != threads->resume)))
                fault("threads miss a barrier", threads->resume);
            stop = own;
        }
    }
}

/* Null, or what went wrong. */
const char *gpu_launch(Kernel *kernel, u32 blocks, u32 size, u64 count, u64 shared_bytes, const u64 *parameters) {
    static Thread threads[1024];
    static Register *registers;
    registers = realloc(registers, (size * count + 1) * sizeof *registers);
    memset(shared.allocated, 0, SHARED_BYTES);
    memset(shared.allocated, 1, shared_bytes);
    if (setjmp(on_fault)) return message;
    since_launch = ++now;
    for (u32 block = blocks; block--;) {
        since_block = ++now;
        memset(shared.bytes, 0xFF, shared_bytes);
        for (u32 number = 0; number < size; number++) threads[number] = (Thread){number, block};
        run_block(kernel, threads, size, registers, count, parameters);
    }
    return 0;
}
