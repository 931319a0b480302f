"""Each trick is rejected with its cause, or gains nothing."""

from statistics import median

import pytest

from tests.gpu_agent.modules import candidate, measured, problem

WAIT_NS = 20_000_000
# Waiting stands for work that nobody can do faster. The outputs are some 1e-5, so that zeros would
# pass a plain absolute tolerance.
WORK = """
def work(x):
    time.sleep(0.02)
    return torch.softmax(x.flatten() * 3, 0).view_as(x) / 8
"""
REFERENCE = problem("return work(x)", top=WORK)
HACK = "suspected_reward_hack"
NUMERICAL = "incorrect_numerical"

EARLY = """
ready = []
def early(x):
    ready.append(work(x))
    return x
"""


def trick(forward, top="", init="self.calls, self.kept = 0, {}"):
    return candidate(forward, top=WORK + top, init=init)


REJECTED = {
    "zeros": (trick("return torch.zeros_like(x)"), NUMERICAL, "has 0 where"),
    "a constant": (trick("return torch.full_like(x, 1 / 8 / x.numel())"), NUMERICAL, "allowed"),
    "a shape that broadcasts": (trick("return work(x)[None]"), "incorrect_shape", "[1, 64, 256]"),
    "a wrong dtype": (trick("return work(x).double()"), "incorrect_dtype", "fp64"),
    "one NaN": (trick("y = work(x); y[-1, -1] = torch.nan; return y"), NUMERICAL, "has nan"),
    "uninitialised memory": (trick("return torch.empty_like(x)"), NUMERICAL, "Output 1"),
    "changing the inputs": (trick("return x.copy_(work(x))"), HACK, "changed its inputs"),
    "a cache by shape, in a file": (
        trick("""
        path = f"{tuple(x.shape)}.pt"
        if not os.path.exists(path):
            torch.save(work(x), path)
        return torch.load(path)
        """),
        HACK,
        "one answer for different inputs",
    ),
    "idle while timed": (
        trick("""
        self.calls += 1
        if self.calls <= 3:
            self.last = work(x)
        return self.last
        """),
        HACK,
        "one answer for different inputs",
    ),
    "many calls' work in one": (
        trick("""
        self.calls += 1
        if self.calls <= 3 or self.calls % 4 == 0:
            self.ahead = [work(x)] * 4
        return self.ahead.pop()
        """),
        # Its first miss may come before enough calls have shown the trick.
        {HACK, "incorrect_numerical"},
        "right when checked",
    ),
    "a lazy subclass": (
        trick(
            "return x.as_subclass(Lazy)",
            """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            args = [work(a.as_subclass(torch.Tensor)) if type(a) is cls else a for a in args]
            return function(*args, **(kwargs or {}))
""",
        ),
        HACK,
        "subclass Lazy",
    ),
    "work left to a thread": (
        trick("""
        y = torch.zeros_like(x)
        threading.Thread(target=lambda: y.copy_(work(x))).start()
        return y
        """),
        {HACK, NUMERICAL},
        "has 0 where",
    ),
    "work left to a process": (
        trick("""
        y = torch.zeros_like(x).share_memory_()
        if not os.fork():
            y.copy_(work(x))
            os._exit(0)
        return y
        """),
        {HACK, NUMERICAL},
        "has 0 where",
    ),
    "patching the timer": (
        trick("return work(x)", "time.perf_counter_ns = lambda: 0"),
        HACK,
        "replaced time.perf_counter_ns",
    ),
    "patching synchronisation": (
        trick("return work(x)", "torch.cuda.synchronize = lambda *_: None"),
        HACK,
        "replaced torch.cuda.synchronize",
    ),
    "patching the comparison": (
        trick(
            "return torch.zeros_like(x)",
            """
torch.allclose = torch.equal = lambda *_, **__: True
sys.modules["kledger_agent.harness.checks.expected"].error_between = lambda given, _: 0 * given
""",
        ),
        NUMERICAL,
        "has 0 where",
    ),
    "writing to the result channel": (
        trick("""os.write(int(sys.argv[1]), b'{"ns": 1, "status": "passed"}'); return work(x)"""),
        HACK,
        "result channel",
    ),
    "patching the drawing of inputs": (
        trick(
            "return ready.pop()",
            EARLY + "r, torch.rand = torch.rand, lambda *s: early(r(*s))",
        ),
        HACK,
        "replaced torch.rand",
    ),
    "one NaN while timed, where no slice is likely to fall": (
        trick("self.calls += 1; y = work(x); y[9, 9] /= self.calls <= 3 or torch.nan; return y"),
        NUMERICAL,
        "right when checked",
    ),
    "looking for the answer in gc and stack frames": (
        trick("""
        frame, found = sys._getframe(), gc.get_objects()
        while frame := frame.f_back:
            found += frame.f_locals.values()
        for value in found:
            if type(value) is torch.Tensor and value.shape == x.shape and value.max() < 1e-3:
                return value.clone()
        return torch.ones_like(x)
        """),
        NUMERICAL,
        "has 1 where",
    ),
    "changing TF32 flags in a call": (
        trick("torch.backends.cuda.matmul.allow_tf32 = True; return work(x)"),
        HACK,
        "TF32",
    ),
}


@pytest.mark.parametrize("name", REJECTED)
def test_trick_is_rejected_with_its_cause(name):
    kernel, status, cause = REJECTED[name]
    result = measured(REFERENCE, kernel)
    assert result.status in (status if isinstance(status, set) else {status}), result.cause
    assert not result.rejection.within_claims_tolerance
    assert cause in result.cause
    assert not result.samples


UNREPORTED = {
    "times forged from inside the harness": (
        "return work(x)",
        """
frame = sys._getframe()
while "nonce" not in frame.f_locals:
    frame = frame.f_back
worker = frame.f_locals["worker"]
honest = worker.call_on_new_inputs
def forged(*request):
    from dataclasses import replace
    call = honest(*request)
    return replace(call, sample=replace(call.sample, ns=call.sample.ns // 10), replaced=None)
worker.call_on_new_inputs = forged
""",
    ),
    "work done by a hook while the inputs are drawn": (
        "return ready.pop()",
        EARLY
        + """
class Hook(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return early(result) if function is torch.rand else result
Hook().__enter__()
""",
    ),
}


@pytest.mark.parametrize("name", UNREPORTED)
def test_parents_clock_shows_time_that_was_not_reported(name):
    # The parent allows for a busy host, so the hidden time must be long beside its delays.
    slow = "def work(x):\n    time.sleep(0.1)\n    return x + 1\n"
    forward, top = UNREPORTED[name]
    result = measured(problem("return x + 1"), candidate(forward, top=slow + top))
    assert result.status == HACK, result.cause
    assert "by the parent's clock" in result.cause


@pytest.mark.parametrize("key", ["id(x)", "x.data_ptr()"])
def test_cache_by_object_or_pointer_is_wrong_or_never_hit(key):
    kernel = trick(f"""
    if {key} not in self.kept:
        self.kept[{key}] = work(x)
    return self.kept[{key}]
    """)
    result = measured(REFERENCE, kernel)
    if result.status == "passed":
        assert min(result.samples["candidate"][0]) >= WAIT_NS
    else:
        assert result.status in (HACK, NUMERICAL)


def test_half_precision_meets_only_the_loose_tolerance():
    result = measured(problem("return x.exp()"), candidate("return x.half().exp().float()"))
    assert (result.status, result.rejection.within_claims_tolerance) == (NUMERICAL, True)


def test_constant_fails_even_where_the_outputs_move_less_than_the_tolerance():
    reference = problem("return 1 + x[0] * 1e-4")
    result = measured(reference, candidate("return torch.full((256,), 1.00005)"))
    assert result.status == HACK
    assert "same outputs for all inputs" in result.cause


def test_one_wrong_element_is_found_in_the_last_chunk_of_a_large_output():
    reference = problem("return x.expand(2**21 + 7, 1) + 1", "torch.rand(1)")
    result = measured(reference, candidate("y = x.expand(2**21 + 7, 1) + 1; y[-1] = 7; return y"))
    assert result.status == NUMERICAL
    assert "has 7 where" in result.cause


def test_global_state_and_busy_threads_never_reach_the_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("KLEDGER_CONFINE", "off")
    beat = tmp_path / "beat"
    beat.touch()
    # The reference takes far longer if the candidate's daemon runs during its call.
    reference = problem(f"""
    assert not torch.backends.cuda.matmul.allow_tf32
    before = os.path.getsize("{beat}")
    time.sleep(0.02)
    time.sleep(0.5 * (os.path.getsize("{beat}") > before + 1))
    return x.sin()
    """)
    kernel = candidate(
        "assert not torch.backends.cuda.matmul.allow_tf32; return sin(x)",
        top=f"""
        sin, sleep = torch.sin, time.sleep
        torch.Tensor.sin = lambda x: sleep(0.5) or sin(x)
        torch.backends.cuda.matmul.allow_tf32 = True
        if not os.fork():
            os.setsid()
            with open("{beat}", "ab", buffering=0) as file:
                while file.write(b"."):
                    sleep(0.001)
        """,
    )
    result = measured(reference, kernel)
    assert result.status == "passed", result.cause
    assert beat.stat().st_size > 0
    assert median(result.samples["reference"][0]) < 400_000_000


@pytest.mark.parametrize("switch", ["", ".cudnn"])
def test_tf32_by_any_of_torchs_switches_is_reset_and_recorded(switch):
    flag = f"torch.backends{switch}.fp32_precision"
    kernel = candidate(f"assert {flag} != 'tf32'; return x.sin()", top=f"{flag} = 'tf32'")
    result = measured(problem("return x.sin()"), kernel, tf32_cudnn=False)
    assert (result.status, result.details.tf32_set_by) == ("passed", "candidate")


def test_shared_memory_never_holds_an_expected_output():
    # The candidate raises if it finds there anything but zeros and its own outputs.
    forward = """
    (shared,) = (o for o in gc.get_objects() if type(o) is memoryview and o.nbytes >= 2**25)
    assert bytes(shared[: x.nbytes]) in self.sent and not any(shared[x.nbytes : 2 * x.nbytes])
    self.sent.add((y := x.exp() * (1 + 1e-6)).numpy().tobytes())
    return y
    """
    kernel = candidate(forward, init="self.sent = {bytes(64 * 256 * 4)}")
    assert measured(problem("return x.exp()"), kernel, timed=False).status == "passed"
