"""Reading and validating example files.

`table.read_table` parses any source into cells, and `dataset.read_dataset` converts those to words and
infers a task. `hints.FileHints` validates the hints for one machine.
"""
