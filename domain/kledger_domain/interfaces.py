"""The `callable.interface` values that an agent can run."""

from dataclasses import dataclass

EAGER = "torch_eager"
CANDIDATE = "kernelbench_model_new"

# A closed list: the interface is a submitter's text, and it selects code for the agent to load.
_COMPILE_MODES = {
    "inductor": ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
    "cudagraphs": ("default",),
}


@dataclass(frozen=True)
class Interface:
    candidate: bool = False
    """The source holds a `ModelNew`, to be checked against the operation's reference."""
    backend: str | None = None
    """The backend for `torch.compile`; None for eager."""
    mode: str = "default"


def compile_interface(backend: str, mode: str = "default") -> str:
    suffix = "" if mode == "default" else f"_{mode}"
    return f"torch_compile_{backend}{suffix}".replace("-", "_")


INTERFACES = {EAGER: Interface(), CANDIDATE: Interface(candidate=True)} | {
    compile_interface(backend, mode): Interface(backend=backend, mode=mode)
    for backend, modes in _COMPILE_MODES.items()
    for mode in modes
}
