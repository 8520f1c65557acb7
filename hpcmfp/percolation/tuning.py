"""The constants that trade time, memory and precision in plans and in the plain method. None of them biases a sum.

`scripts/benchmarks/kernel.py` measures their effect on time, and `orderings.py` that on precision.
"""

# The exact gaps of one plan may take this many bytes for each state of the budget: 64 MiB by default.
BYTES_PER_STATE = 16_384

# The table of one kernel call. It holds enough members to hide Python's overhead, and stays within the CPU's cache.
TABLE_BYTES = 3 << 19

# Of the tree that groups spans. It equals the queries that are compared at once, so most groups have none left over.
TREE_BRANCHES = 3

# Comparing every pair in vector lanes beats sorting up to about this many comparisons for each span and query.
SORTING_PAYS_FROM = 1500

# Beam widths for gaps without losses, which are precise to about 0.15 nats at these widths. Under a prior draw no
# ordering stands out, a known field needs more, and with a fixed one there are few members to pay for.
PRIOR_WIDTH = 64
NOISY_WIDTH = 128
FIXED_WIDTH = 1024
EASY_INVASIONS = 32  # the largest such gap on which that precision is known

# Gaps with losses share this many moves for each member, which is about 0.3 s, or 3 s for a fixed field.
SHARED_MOVES = 1e7
FIXED_SHARED_MOVES = 1e8
LEAST_WIDTH = 8  # one state for each of the models that share a beam
MOST_WIDTH = 16_384  # so that a movie's only hard gap does not take the whole budget
BEAM_CELLS = 1 << 21  # bounds a beam's memory, by narrowing it on huge gaps

# This much of a state's survival weight ignores the look-ahead, so that a misleading one cannot starve a good state.
BY_WEIGHT_ALONE = 0.4

# The widths at which a reference path is sought. The first nearly always finds one, and all cost 4/3 of the last.
REFERENCE_WIDTHS = 16, 64, 256, 1024, 4096

# The step of the finite difference that counts strays. Its truncation and rounding errors are both near 1e-6.
STRAY_TILT = 1e-6

# The rough cost of one member. It only sizes chunks, and must be the same on every machine.
MEMBER_SECONDS = 1e-7
ROW_SECONDS = 1e-8  # for each row of the table
MOVE_SECONDS = 2e-8  # for each move of a beam
WORD_SECONDS = 3e-10  # for each word of the exact gaps' records, and each model
