/* The model `$name`, exported by tlflow for $platform ($cpu). Link with $library.
 *
 * Arrays are dense and row-major, and those of one call must not overlap. The library allocates nothing and starts
 * no threads. Any number of threads may call it at once, each with a workspace of its own.
 */
#ifndef ${NAME}_TLFLOW_H
#define ${NAME}_TLFLOW_H

$includes

#ifdef __cplusplus
extern "C" {
#endif

/* This part is the same for all models, so they can share a program, a workspace and a team. */
#ifndef TLFLOW_INTERFACE
#define TLFLOW_INTERFACE 1

typedef enum tlflow_status {
    TLFLOW_OK = 0,
    TLFLOW_BAD_SIZE = 1,      /* a size that the model does not take */
    TLFLOW_BAD_VALUE = 2,     /* an id or a label out of range, a failed assertion, a loss that is not finite */
    TLFLOW_BAD_ARGUMENT = 3,  /* a null pointer, an unknown name, a state that is not this model's */
    TLFLOW_BAD_WORKSPACE = 4, /* too little memory */
    TLFLOW_BAD_CPU = 5        /* the processor lacks instructions that the library was compiled for */
} tlflow_status;

/* Threads to share a call among. `run` calls job(argument, 0) to job(argument, threads - 1), all at the same time,
 * and returns when all have. tlflow_threads.h makes a team from POSIX threads. */
typedef struct tlflow_team {
    int threads;
    void (*run)(struct tlflow_team *team, void (*job)(void *argument, int thread), void *argument);
} tlflow_team;

/* What one call at a time works in. Nothing in it carries over from call to call. */
typedef struct tlflow_workspace {
    void *memory;      /* with any alignment and any contents */
    size_t bytes;      /* at least what the function's `_bytes` twin returns */
    tlflow_team *team; /* or NULL, for the calling thread alone */
    char message[512]; /* why the last call failed, or "" */
} tlflow_workspace;

typedef struct tlflow_tensor {
    const char *name;
    const char *type; /* such as "f32[128, 64]" */
    size_t bytes;
} tlflow_tensor;

#endif

$declarations

#ifdef __cplusplus
}
#endif

#endif
