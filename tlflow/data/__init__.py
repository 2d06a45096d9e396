"""From users' files to arrays that a compiled step gathers its batches from.

    dataset = load_dataset(config, task, seed)          # reads `train` and `val`, and fits the preprocessing
    dataset.train.arrays, dataset.train.rows            # bind the arrays as inputs of the step
    dataset.train.spec.batch(nodes, rows, key)          # the graph of one batch
    row_order(dataset.train.rows, seed, start, stop)    # the rows that training takes, across epochs
    dataset.preprocessing.save(run)                     # and later:
    load_preprocessing(run).read(source)                # any further file, encoded the same way

Importing this package loads NumPy and nothing heavier.
"""

from tlflow.data.config import AugmentConfig, CsvConfig, DataConfig, ImageConfig, Location, SettingError, Source
from tlflow.data.dataset import Batch, Dataset, Preprocessing, RawInput, Split, SplitSpec, Task
from tlflow.data.fetch import fetch
from tlflow.data.inheritance import Inheritance
from tlflow.data.load import load_dataset, load_preprocessing, load_split, parse_preprocessing
from tlflow.data.order import bucketed_order, row_order
from tlflow.data.rows import Rows
