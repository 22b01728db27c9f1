"""Z3 contexts and solvers whose results are reproducible, and the error that ends a proof attempt."""

import z3

# In Z3's deterministic units of work, not seconds, so that the verdict does not depend on the CPU load.
RESOURCE_LIMIT = 30_000_000


class NoProofError(Exception):
    """The proof attempt failed. The message is the reason that the verdict `checked` reports."""


def create_context() -> z3.Context:
    """Return a new context. Z3's resource use depends on the terms that a context has already processed."""
    context = z3.Context()
    for owner in (context, z3.main_ctx()):  # Python may free terms in any thread, while Z3 runs in this one
        z3.Z3_enable_concurrent_dec_ref(owner.ref())
    return context


def create_solver(context: z3.Context) -> z3.Solver:
    """Return a solver with `RESOURCE_LIMIT`, and without Z3's Ctrl-C handler, which answers "unknown"."""
    solver = z3.SimpleSolver(ctx=context)
    solver.set(rlimit=RESOURCE_LIMIT, ctrl_c=False)
    return solver
