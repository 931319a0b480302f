"""What the parent may ask of a child. The workers implement these, and `Child.ask` calls them.

A worker decides nothing: the parent says when to call, with which seed, and what to show.
"""

from typing import Protocol

from kledger_agent.protocol.builds import Compiled, Recipe
from kledger_agent.protocol.messages import (
    Axis,
    Called,
    Chunk,
    Compared,
    Count,
    DeviceFacts,
    DrawnBatch,
    Ended,
    Expected,
    FilesRead,
    Inputs,
    KernelReport,
    Layout,
    Loaded,
    Memory,
    Part,
    Point,
    ProblemSpec,
    Sample,
    Slice,
    Source,
    TimedBatch,
    Traits,
    TrialSpec,
    Weight,
    WeightChange,
    Word,
    WorkCounts,
)
from kledger_domain.conditions import Pass


class EitherSide(Protocol):
    """The requests that the reference's and the candidate's process both answer."""

    def start(self) -> None:
        """Switch off gradients. A reply shows that torch loaded."""

    def count_gpus(self) -> int:
        """How many CUDA devices torch can use."""

    def probe(self, device: str) -> DeviceFacts:
        """Choose the device that later requests use, and describe it."""

    def prepare(self) -> None:
        """Take the device into use. No user code has run, so a failure here is the host's."""

    def run_recipe(self, recipe: Recipe, links: dict[str, str]) -> Compiled:
        """Build an extension for another worker. This one is asked for nothing else."""

    def load_problem(self, problem: ProblemSpec) -> Loaded:
        """Run the reference's source, and generate its first inputs."""

    def move_to(self, point: Point | None, passes: Pass | None) -> Loaded:
        """Generate the first inputs of another workload of a function's problem."""

    def build_reference(
        self, backend: str | None, mode: str, on_device: bool, change: WeightChange | None
    ) -> bool:
        """Build the reference, compiled if a backend is given. Returns whether it set TF32."""

    def describe_sweep(self) -> tuple[list[Axis], list[str]]:
        """A sweep's axes, and the names of its reference's parameters."""

    def files_read(self) -> FilesRead:
        """Which files of its repository the function that was loaded last has needed."""

    def neighbours(self) -> list[str]:
        """What the module that was loaded last has imported from its own folder."""

    def weights(self) -> list[Weight]:
        """The model's weights, by which the parent matches the two sides'."""

    def call(self, flushes: int) -> Sample:
        """Time a call on the inputs at hand, after this many cache flushes."""

    def run_forward(self, inputs: Inputs) -> None:
        """Run a forward pass untimed. The next `call_on_new_inputs` times its backward pass."""

    def call_on_new_inputs(
        self, inputs: Inputs, layout: Layout, first_slice: Slice, whole: bool, flushes: int
    ) -> Called:
        """Time a call on new inputs. With `whole`, any change to any input element is noticed."""

    def prepare_batch(self, drawn: DrawnBatch, seeds: list[int], random_seed: int) -> int | None:
        """Get a batch's calls ready. Returns this process's id, or None if unpickling failed.

        Given `seeds`, it generates the inputs itself, and does not use the shared memory.
        """

    def run_batch_forward(self) -> None:
        """Run the batch's forward passes untimed, so that its calls are their backward passes."""

    def time_batch(self, layout: Layout, copy_outputs: bool) -> TimedBatch:
        """Make the batch's calls, one after another, and keep all their outputs."""

    def review_batch(self, call: int, layout: Layout, first_slice: Slice) -> Called:
        """Describe one call of the last batch."""

    def profile(self, seed: int, flushes: int) -> tuple[Sample, int]:
        """Time a call under the profiler. Also returns for how many ns it saw the device busy."""

    def peak_memory(self) -> Count:
        """The most bytes that one untimed call holds at a time, beyond its inputs and weights."""

    def show(self, part: Slice) -> bytes:
        """Some elements of the last call's outputs."""

    def find_replaced(self) -> Word | None:
        """The name of a timing function or a part of the harness that user code has replaced."""

    def release(self, keep_outputs: bool) -> Memory:
        """Free this side's GPU memory for the other side."""


class ReferenceSide(EitherSide, Protocol):
    """The requests that only the reference's process answers. All comparing is done there."""

    def list_trials(self) -> list[TrialSpec]:
        """The trials, in the order to run them, with their cases for this problem."""

    def expect(self, inputs: Inputs, first_slice: Slice, whole: bool) -> Expected:
        """Work out, untimed and eagerly, what the next call with these inputs should give."""

    def compare(self, part: Part, content: bytes | None, loose: float) -> tuple[Compared, Traits]:
        """Compare a part of a candidate's outputs. Without `content`, it is in shared memory."""

    def doubt_expected(self) -> str | None:
        """Why the latest expected outputs are not the only right ones, as a clause."""

    def draw_batch(self, seeds: list[int]) -> DrawnBatch:
        """Generate the inputs of a batch, and keep their values private."""

    def publish_batch(self) -> None:
        """Copy into the shared memory the values that the batch's timed part starts from."""

    def publish_forward_inputs(self) -> None:
        """Likewise for the untimed forward passes, without the upstream gradients."""

    def batch_was_changed(self) -> bool:
        """Whether a call has written to the inputs in the shared memory, where that counts."""

    def differs(self, part: Slice, other: bytes) -> bool:
        """Whether the reference's outputs for another seed differ by more than rounding."""

    def trained_parameters(self) -> list[Weight]:
        """The parameters whose gradients are compared."""

    def show_weight(self, name: str, start: int) -> tuple[str, bytes]:
        """The dtype and one chunk of a weight, for a candidate whose own values differ."""

    def find_weakness(self, seed: int) -> tuple[bool, str | None]:
        """Whether the exact output is the same for several seeds, and any obstacle to fp64."""

    def compare_modes(self, seed: int) -> bool:
        """Whether training mode does other work than eval mode. It leaves training mode on."""

    def count_work(self) -> WorkCounts:
        """The bytes moved and the FLOPs of one eager call."""

    def count_needed_bytes(self, seed: int) -> int:
        """A lower bound on the bytes of input that affect the output."""

    def retire(self) -> int | None:
        """Free the model and all tensors, and return how many graphs this process has compiled.

        None means that the problem's module has changed, so that the process cannot serve again.
        """


class CandidateSide(EitherSide, Protocol):
    """The requests that only a candidate's process answers. It never sees an expected output."""

    def prepare_to_precompile(self, architecture: str | None, module: Source | None) -> None:
        """Stand in for the job's GPU, and import the reference if it is a `module`."""

    def precompile(self, source: Source, is_pack: bool, on_gpu: bool) -> None:
        """Run the candidate's source, so that later processes find its extensions built."""

    def build_candidate(self, source: Source, change: WeightChange | None) -> bool:
        """Run the candidate's source and build its model. Returns whether it set TF32."""

    def load_weight(self, name: str, dtype: str, chunk: bytes) -> None:
        """Take the next chunk of one of the reference's weights. The last one puts it in place."""

    def match_parameters(self, wanted: list[Weight]) -> list[str]:
        """Pair its parameters with the reference's. Returns the names of any uncertain pairs."""

    def share(self, part: Chunk) -> None:
        """Copy one chunk of the last call's outputs into the shared memory."""

    def count_lines(self, seed: int) -> tuple[int, int]:
        """How many lines of the candidate's functions one call runs, and how many they have."""

    def may_have_fallen_back(self) -> bool:
        """Whether it defines a kernel, and has caught an error or lacks the GPU for it."""

    def list_kernels(self, seed: int) -> KernelReport:
        """Profile one call, and find out whether the candidate's own kernels gave its output."""

    def sanitize(self, tool: str, kernels: list[str], seed: int) -> Ended | None:
        """Make one call in a new process under a tool of compute-sanitizer. None if it passed."""
