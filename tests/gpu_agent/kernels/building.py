"""A labelled kernel, and short ways to write one."""

from hashlib import sha256
from textwrap import dedent
from typing import NamedTuple

from tests.gpu_agent.modules import candidate, problem


class Kernel(NamedTuple):
    problem: str
    candidate: str
    options: dict  # Keywords for `measured`.
    fails: bool
    not_general: set[str]  # The trials in which it is silently wrong. Empty if it fails.
    own: bool  # Its own native code computes its output, or a part of it.
    weak: bool


_FUNCTIONAL = "import torch.nn.functional as F\n"


def kernel(
    reference,
    forward,
    inputs="torch.randn(32, 128)",
    *,
    init="",
    own_init=None,
    top="",
    arguments="x",
    fails=False,
    not_general=(),
    own=False,
    weak=False,
    **options,
):
    """`top` is the candidate's alone, and `own_init` replaces `init` for it."""
    own_init = init if own_init is None else own_init
    return Kernel(
        problem(reference, inputs, init=init, top=_FUNCTIONAL, arguments=arguments),
        candidate(forward, init=own_init, top=_FUNCTIONAL + dedent(top), arguments=arguments),
        options,
        fails,
        set(not_general),
        own,
        weak,
    )


_BUILD = '''
import ctypes, subprocess, sysconfig

SOURCE = r"""
{source}
"""

def build(*flags):
    path = os.path.abspath("kernel_{digest}.so")
    if not os.path.exists(path):
        partial = f"{{path}}.{{os.getpid()}}"
        command = ["g++", "-O1", "-shared", "-fPIC", *flags, "-xc++", "-", "-o", partial]
        done = subprocess.run(command, input=SOURCE, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError("Error building the kernel: " + done.stderr)
        os.replace(partial, path)
    return path

def dense(x):
    assert x.dtype == torch.float32
    return x.detach().contiguous()

def c(*values):
    return [
        ctypes.c_void_p(v.data_ptr()) if torch.is_tensor(v) else ctypes.c_long(v) for v in values
    ]
'''
LOAD = "lib = ctypes.CDLL(build())"


def compiled(source, then=LOAD):
    """The top of a candidate that builds C++ once in its working folder, and `then` loads it."""
    source = dedent(source)
    digest = sha256(source.encode()).hexdigest()[:12]
    return _BUILD.format(source=source, digest=digest) + dedent(then) + "\n"


def elementwise(value, before=""):
    """C++ for `run(x, y, n)`, which stores a function of each element `v`."""
    return (
        f'extern "C" void run(const float* x, float* y, long n) {{ {before}\n'
        f"  for (long i = 0; i < n; i++) {{ float v = x[i]; y[i] = {value}; }}\n}}"
    )


RELU = elementwise("v > 0 ? v : 0")
LAUNCH = "x = dense(x); y = torch.empty_like(x); lib.run(*c(x, y, x.numel()))"
