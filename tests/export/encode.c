/* Reads rows of cells that are parted by tabs, and prints each row's encoding, decision and first logit. */
#include <stdio.h>
#include <string.h>

#include "m.h"

int main(void) {
    char line[4096];
    tlflow_workspace workspace = {.bytes = m_forward_bytes(1, 1)};
    workspace.memory = malloc(workspace.bytes);
    while (fgets(line, sizeof line, stdin)) {
        const char *cells[M_CELLS];
        char *at = line;
        for (int k = 0; k < M_CELLS; k++) {
            cells[k] = at;
            at += strcspn(at, "\t\n");
            *at++ = 0;
        }
        float x[M_FORWARD_X_COUNT(1)], logits[M_FORWARD_OUTPUT_COUNT(1)];
        if (m_encode_row(&workspace, cells, x) || m_forward(&workspace, 1, x, logits)) {
            printf("error: %s\n", workspace.message);
            continue;
        }
        printf("%s", m_classes[m_decide(logits)]);
        for (size_t k = 0; k < sizeof x / sizeof *x; k++) printf("\t%.9g", x[k]);
        printf("\n");
    }
    free(workspace.memory);
    return 0;
}
