"""From the checked tree to the IR. Each file mirrors a part of `translation`, for values whose forms are known."""
