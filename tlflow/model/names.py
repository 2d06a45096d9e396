"""The inputs of the training programs, as the graphs that read them and the code that fills them both know them.

A model's tensors are `weight/PATH` and `buffer/PATH`; the step declares the optimiser's, as `KIND/PATH`.
Where a step has phases, the names of each one's state and figures begin with `phaseN/`.
"""

DATA = "data/"  # and the name of a split's array
GRADIENT = "gradient/"  # and a path: its sum over the batches of a step
USES = "uses/"  # and the path of a sparse table: how often those batches look up each row
TOTAL = "total/"  # and a figure: its sum over the batches of a step
FAILURES = "failures"  # the ranks on which a check has failed in this step
HISTORY = "history/"  # and a figure: its sum in each step of a call. The figures are `count`, `train_loss` and logs.
HYPERPARAMETER = "hyperparameter/"  # and a config key: its value, as one f64

SEED = "seed"
FIRST_STEP = "first_step"  # the steps before this call
CURSOR = "cursor"  # the steps of this call so far
REPEAT = "repeat"  # how often a phase has run in this step
RATE_FACTORS = "rate_factors"  # what the schedule multiplies each peak rate by, in each step of the call
ORDER = "order"  # the rows to visit
POSITION = "position"  # where in the order the step begins
FIRST_ROW = "first_row"  # where in the step, or in the evaluated split, the batch begins

BATCH = "B"
MOST_STEPS_IN_A_CALL = 1 << 14

LABEL = "class/label"  # what `predict` makes of class scores; no output of a model has a slash
PROBABILITY = "class/probability"

IDS = "ids"  # [1, LENGTH]: the tokens that generation has not yet put in the cache
CACHE = "cache/"  # and a path in what `new_cache` returns
LOGITS = "logits"
LENGTH = "T"
START = "start"  # the tokens in the cache
