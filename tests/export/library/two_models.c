/* Two exports of one model, in threads that each have a workspace and that share a team. It is both C and C++. */
#include <stdio.h>
#include <string.h>

#include "mlp.h"
#include "other.h"
#include "tlflow_threads.h"

enum { batch = 700, callers = 3 };

static float x[MLP_FORWARD_X_COUNT(batch)], wanted[MLP_FORWARD_OUTPUT_COUNT(batch)];
static tlflow_team *pool;
static int shared_calls;

/* A team of the program's own, which counts its calls. */
static void run_counted(tlflow_team *team, void (*job)(void *, int), void *argument) {
    (void)team;
    __atomic_add_fetch(&shared_calls, 1, __ATOMIC_RELAXED);
    pool->run(pool, job, argument);
}

static void *call(void *team) {
    tlflow_workspace workspace = {NULL, mlp_forward_bytes(batch, 3) + other_forward_bytes(batch, 3), (tlflow_team *)team, ""};
    workspace.memory = malloc(workspace.bytes);
    for (int turn = 0; turn < 10; turn++) {
        float output[MLP_FORWARD_OUTPUT_COUNT(batch)] = {0};
        if ((turn % 2 ? mlp_forward : other_forward)(&workspace, batch, x, output)) puts(workspace.message);
        if (memcmp(output, wanted, sizeof wanted)) puts("the bits differ");
    }
    free(workspace.memory);
    return NULL;
}

int main(void) {
    for (int k = 0; k < MLP_FORWARD_X_COUNT(batch); k++) x[k] = (float)(k % 17);
    tlflow_workspace workspace = {malloc(mlp_forward_bytes(batch, 1)), mlp_forward_bytes(batch, 1), NULL, ""};
    if (mlp_forward(&workspace, batch, x, wanted) || wanted[0] == 0) return 1;
    free(workspace.memory);

    tlflow_team counted = {3, run_counted};
    pool = tlflow_team_start(counted.threads);
    pthread_t threads[callers];
    for (int k = 0; k < callers; k++) pthread_create(&threads[k], NULL, call, k ? &counted : NULL);
    for (int k = 0; k < callers; k++) pthread_join(threads[k], NULL);
    tlflow_team_stop(pool);
    printf("%d shared calls\n", shared_calls);
    return 0;
}
