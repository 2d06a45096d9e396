/* What a translated kernel sees of the emulated GPU. */
#include <math.h>
#include <stdint.h>

typedef uint8_t u8, b8, pred;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

typedef union {
    u64 u64; u32 u32; u16 u16; u8 u8;
    b64 b64; b32 b32; b16 b16; b8 b8;
    s64 s64; s32 s32; s16 s16; s8 s8;
    f64 f64; f32 f32; pred pred;
} Register;

enum Stop { AT_BARRIER, AT_SHUFFLE, FINISHED };

/* A kernel returns at each barrier and shuffle, and is called again to go on from `resume`. */
typedef struct {
    u32 number, block, resume, shuffled, distance;
} Thread;
typedef enum Stop Kernel(Thread *thread, Register *r, const u64 *parameters);

/* The host's address for an access, once it is found to be allocated, aligned and free of races. */
void *gpu_global(u64 address, int size, int writes);
void *gpu_shared(u64 address, int size, int writes);

f32 gpu_flush(f32 x);
u32 gpu_permute(u32 low, u32 high, u32 selectors);
