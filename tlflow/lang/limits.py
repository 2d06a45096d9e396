"""What a TL program may ask for. Past each limit, the refusal is quick and names it."""

SOURCE_BYTES = 1_000_000  # in one file
BRACKETS = 64  # brackets inside brackets
TREE_DEPTH = 500  # expressions inside expressions; a chain of operators counts each one
NESTED_LOOPS = 16  # in one function
CALL_DEPTH = 10_000  # calls inside calls, under `tlflow run`
DEEPEST_CALL = 5 * CALL_DEPTH  # where an engine gives up; one call can take five of Python's frames
STAGED_CALL_DEPTH = 200  # the same, in a model
OPEN_BRANCHES = 24  # nested, with conditions that only the compiled code will know
STAGED_NODES = 300_000  # of the graph of one method of a model
STAGED_ITERATIONS = 500_000  # iterations of loops, and calls, in one method of a model
WHILE_ITERATIONS = 1_000_000  # of a `while` on tensor data that states no bound
RANK = 16
ELEMENTS = 2**40  # in one tensor
ERRORS_SHOWN = 20
ERRORS_SOUGHT = 200
