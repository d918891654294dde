"""Names the torch functions that make a test's inputs, and the sorts of parameter whose meaning a name tells."""

import re

ANY_REAL = frozenset({"randn", "randn_like", "normal", "normal_"})
UNIT = frozenset({"rand", "rand_like"})  # from 0 to 1
INTEGERS = frozenset({"randint", "randint_like"})
DRAWS = ANY_REAL | UNIT | INTEGERS | {"uniform_", "randperm", "bernoulli", "multinomial"}
CONSTANTS = frozenset({"ones", "zeros", "ones_like", "zeros_like"})
BACKWARD = frozenset({"backward", "grad"})
# Ops of a reference for which minus infinity means "leave this out".
MASKABLE = re.compile(r"softmax|logsumexp|logcumsumexp|logaddexp")

COMPARES = re.compile(r"assert|check|compar|verif|close|equal|match|simil|corr|err|diff", re.IGNORECASE)
TUNING = re.compile(r"block|tile|chunk|split|warps|stages|in_?place", re.IGNORECASE)  # it must not change the result
SENTINEL = re.compile(r"ignore|pad\w*_(id|idx|index)")  # a value that an index may take
NO_INPUT = re.compile(r"seed|tol|device|requires_grad|retain_graph|verbose|debug|warmup|rep$|iters?$", re.IGNORECASE)
FLOATS = ("float32", "float16", "bfloat16")
