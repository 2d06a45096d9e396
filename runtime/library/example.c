/* Reads a row of numbers from each line of standard input, and prints what the model makes of it.
 *
 *     cc example.c $library -lm -Wl,-rpath,$origin -o example
 */
#define _POSIX_C_SOURCE 200809L /* for getline */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "$name.h"

/* Whether a line holds exactly `count` numbers, with commas or spaces between them. */
static int parse(const char *line, double *row, size_t count) {
    for (size_t k = 0; k < count; k++) {
        char *end;
        row[k] = strtod(line, &end);
        if (end == line) return 0;
        line = end + strspn(end, ", \t\r\n");
    }
    return *line == '\0';
}

int main(void) {
    enum { $sizes };
$arrays
    enum { count = $count };
    static double row[count];

    tlflow_workspace workspace = {.bytes = ${function}_bytes($size_names, 1)};
    workspace.memory = malloc(workspace.bytes);

    char *line = NULL;
    size_t capacity = 0;
    for (long number = 1; getline(&line, &capacity, stdin) > 0; number++) {
        if (!parse(line, row, count)) {
            fprintf(stderr, "line %ld: expected %d numbers, with nan for a missing one\n", number, count);
            return 1;
        }
        const double *next = row;
$copies

        if ($function(&workspace, $size_names, $array_names) != TLFLOW_OK) {
            fprintf(stderr, "line %ld: %s\n", number, workspace.message);
            return 1;
        }

$prints
    }
    free(line);
    free(workspace.memory);
    return 0;
}
