"""Changes to a line of the user's own."""

from stepprof.analysis.changes.change import Change, for_cause

CHEAPER_LINE = Change(
    "cheaper_line",
    lambda facts: facts.cause == "user_code",
    lambda facts: (
        "keep its result if that does not change, run it less often, or move it off the training "
        "thread."
        if facts.is_steady
        else "make this line cheaper, run it less often, or move it off the training thread."
    ),
)
STACK_ARRAYS = for_cause(
    "stack_arrays",
    ("user_code", "data_wait"),
    "a tensor is made of a list item by item, so use np.stack or tensor ops, or keep the tensor "
    "if it does not change.",
)
INDEX_ONCE = for_cause(
    "index_once",
    "user_code",
    "index or slice a large tensor once, or use unbind, split or a sparse embedding: the gradient "
    "of each part is as large as the whole.",
)
VECTORIZE = for_cause(
    "vectorize",
    "many_small_ops",
    "replace the loop with one op on the whole batch, by broadcasting or torch.vmap.",
)
FOREACH_OPS = for_cause(
    "foreach_ops",
    "many_small_ops",
    "treat all the tensors in one call, with torch._foreach_lerp_, torch._foreach_norm or their "
    "kin.",
)
CHANGES = [CHEAPER_LINE, STACK_ARRAYS, INDEX_ONCE, VECTORIZE, FOREACH_OPS]
