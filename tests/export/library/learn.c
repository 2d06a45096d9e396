/* Trains on the batches on standard input, each a rate, a count and its rows, and prints the losses. Then it writes
 * every tensor of the state to a file. */
#include <inttypes.h>
#include <stdio.h>

#include "normed.h"
#include "tlflow_threads.h"

#define CHECK(call) if ((call) != TLFLOW_OK) return fprintf(stderr, "%s\n", workspace.message), 1

int main(int argc, char **argv) {
    enum { most = 8, width = NORMED_TRAIN_X_COUNT(1) };
    tlflow_workspace workspace = {.bytes = normed_train_bytes(most, 2), .team = tlflow_team_start(2)};
    workspace.memory = malloc(workspace.bytes);
    normed_state *state = malloc(normed_state_bytes());
    CHECK(normed_state_init(&workspace, state, normed_state_bytes()));

    float x[most][width], rate, loss;
    int64_t y[most];
    for (int batch; scanf("%f %d", &rate, &batch) == 2;) {
        for (int row = 0; row < batch; row++) {
            for (int k = 0; k < width; k++) if (scanf("%f", &x[row][k]) != 1) return 2;
            if (scanf("%" SCNd64, &y[row]) != 1) return 2;
        }
        CHECK(normed_train(&workspace, state, batch, rate, x[0], y, &loss));
        printf("%.9g\n", loss);
    }

    FILE *file = fopen(argv[argc - 1], "wb");
    for (const tlflow_tensor *tensor = normed_tensors; tensor->name; tensor++) {
        float values[256];
        CHECK(normed_state_read(&workspace, state, tensor->name, values, tensor->bytes));
        fwrite(values, 1, tensor->bytes, file);
    }
    tlflow_team_stop(workspace.team);
    return fclose(file);
}
