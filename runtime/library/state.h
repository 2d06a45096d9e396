/* A state holds all that training changes: parameters, buffers, the optimiser's tensors, the step and the seed.
 * It is ${name}_state_bytes() bytes of your memory, best aligned to 64, and may be copied or saved as plain bytes.
 * While one call changes a state, no other may use it. */
typedef struct ${name}_state ${name}_state;

size_t ${name}_state_bytes(void);

/* Fills a state as it was at the exported checkpoint. This and the next two use only the workspace's message. */
tlflow_status ${name}_state_init(tlflow_workspace *workspace, ${name}_state *state, size_t bytes);

/* Copy one of ${name}_tensors out of a state, or into it. `bytes` must be the tensor's size. */
tlflow_status ${name}_state_read(
    tlflow_workspace *workspace, const ${name}_state *state, const char *name, void *values, size_t bytes);
tlflow_status ${name}_state_write(
    tlflow_workspace *workspace, ${name}_state *state, const char *name, const void *values, size_t bytes);

/* The tensors of a state, up to a null name. */
static const tlflow_tensor ${name}_tensors[] = {
$tensors
    {NULL, NULL, 0},
};

#define ${NAME}_LEARNING_RATE ${rate}f /* the run's, before any schedule */
