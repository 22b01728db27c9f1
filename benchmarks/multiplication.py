"""Multiplication from at most 50 traces with the teacher's variables hidden, on two numbers of 1,000 bits.

python benchmarks/multiplication.py
"""

import numpy as np

import dncm

SEEDS, PROBLEMS, BITS = 5, 10, 1000

for seed in range(SEEDS):
    model = dncm.train("chomsky/multiplication", variables=False, traces=50, seed=seed, progress=False)
    pairs = np.random.default_rng(0).integers(2, size=(PROBLEMS, 2, BITS - 1)).tolist()
    cases = [model.task.solve([*first, 1, 2, *second, 1]) for first, second in pairs]
    accuracy = dncm.evaluate(model, data=cases)["accuracy"].item()
    print(f"seed {seed}: {model.traces} traces, {model.step:,} updates, {accuracy:.0%} exact", flush=True)
