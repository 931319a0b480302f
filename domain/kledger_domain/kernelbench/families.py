"""The family of operations that a problem's file name suggests."""

import re

_MODEL_LEVEL = 3
_NAMED = ("attention", "layernorm", "rmsnorm", "groupnorm", "batchnorm", "instancenorm")
# The family is inside an operation's digest: these patterns and their order are KernelIndex's.
_PATTERNS = (
    *((word, word) for word in _NAMED),
    ("norm", "normalization"),
    ("matmul|matrix|gemm|linear|^b?mm$", "gemm"),
    ("conv", "conv"),
    ("softmax", "softmax"),
    ("pool", "pooling"),
    ("crossentropy", "cross-entropy"),
    ("^kl", "kl-divergence"),
    ("cosine", "cosine-similarity-loss"),
    ("loss|mse|hinge|huber|triplet|smoothl1", "loss"),
    ("cumsum|cumprod|scan|exclusive", "scan"),
    ("^(sum|mean|max|min|argmax|argmin|product|reduction|reduce)$", "reduction"),
    ("elu|sigmoid|tanh|swish|silu|softplus|softsign|mish|swiglu|geglu", "activation"),
)


def family_of(title: str, level: int | None) -> str:
    if level == _MODEL_LEVEL:
        return "model"
    for word in re.findall(r"[a-z0-9]+", title.lower()):
        for pattern, family in _PATTERNS:
            if re.search(pattern, word):
                return family
    return "other"
