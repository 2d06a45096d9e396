/* Enters a compiled function once: enter LIBRARY FILE. The file is memory that it shares with the test. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file starts with this. Every address in it is given as an offset in the file. */
static struct {
    int64_t status, threads, repeats, give_way, team, sizes, arena, count;
    intptr_t arguments[];
} *call;

static int32_t (*entry)(void *, void *, void *, void *, int64_t, int64_t, int64_t);

static void *enter(void *thread) {
    char *base = (char *)call;
    int32_t status = entry(call->arguments, base + call->sizes, base + call->arena, base + call->team,
                           (intptr_t)thread, call->threads, call->repeats);
    if (!thread) call->status = status;
    return NULL;
}

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    entry = dlsym(library, "tlflow_entry");
    int file = open(argv[2], O_RDWR);
    call = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int64_t k = 0; k < call->count; k++) call->arguments[k] += (intptr_t)call;
    *(int (**)(void))((char *)call + call->give_way) = sched_yield;

    pthread_t others[64];
    for (intptr_t thread = 1; thread < call->threads; thread++) pthread_create(&others[thread], NULL, enter, (void *)thread);
    enter(0);
    for (intptr_t thread = 1; thread < call->threads; thread++) pthread_join(others[thread], NULL);
    return 0;
}
