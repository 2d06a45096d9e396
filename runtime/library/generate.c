/* Reads a prompt's token ids from standard input, and prints the ids of its likeliest continuation.
 *
 *     cc example.c $library -Wl,-rpath,$origin -o example
 *     ./example MOST_TOKENS < prompt.txt
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "$name.h"

enum { context = ${NAME}_DECODE_MAX_LENGTH, vocab = $vocab };

int main(int count, char **arguments) {
    static int64_t ids[context];
    static float logits[${NAME}_DECODE_LOGITS_COUNT(1, 0)];
    int64_t start = 0, length = 0, left = count > 1 ? atoll(arguments[1]) : 100;
    while (length < context && scanf("%" SCNd64 "%*[, ]", &ids[length]) == 1) length++;

    /* Enough for the prompt, and for one token at any later place. */
    size_t reading = ${name}_decode_bytes(length, 0, 1), writing = ${name}_decode_bytes(1, context - 1, 1);
    tlflow_workspace workspace = {.bytes = reading > writing ? reading : writing};
    workspace.memory = malloc(workspace.bytes);
    uint8_t *cache = calloc(${NAME}_DECODE_CACHE_COUNT(1, 0), 1);

    do {
        if (${name}_decode(&workspace, length, start, ids, cache, logits) != TLFLOW_OK) {
            fprintf(stderr, "%s\n", workspace.message);
            return 1;
        }
        int best = 0;
        for (int k = 1; k < vocab; k++) best = logits[k] > logits[best] ? k : best;
        if ($is_end) break;
        printf("%d ", best);
        start += length;
        ids[0] = best;
        length = 1;
    } while (--left > 0 && start < context);
    printf("\n");
    free(cache);
    free(workspace.memory);
    return 0;
}
