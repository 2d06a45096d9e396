/* The columns of the data that the model reads, up to a null. */
#define ${NAME}_CELLS $count
$names

$tables

/* Encodes one row of UTF-8 texts, one for each of `${name}_cells`, as `tlflow predict` would. NULL or "" is a gap.
 * It uses only the `message` of the workspace. */
static inline tlflow_status ${name}_encode_row(
    tlflow_workspace *workspace, const char *const cells[$count], $parameters) {
    if (!workspace) return TLFLOW_BAD_ARGUMENT;
    workspace->message[0] = 0;
    if (!cells || $nulls) {
        strcpy(workspace->message, "an argument is null");
        return TLFLOW_BAD_ARGUMENT;
    }
$body
}
