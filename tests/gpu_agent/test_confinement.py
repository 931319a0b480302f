import os
import socket
import threading
from textwrap import dedent

import pytest
from psutil import process_iter

from kledger_agent.measuring import Host, Job, MeasurementError, SourceFile, measure
from kledger_agent.measuring.processes.confinement import find_bubblewrap
from tests.gpu_agent.modules import candidate, device, measured, problem, written


def test_confined_module_sees_no_network_ledger_or_key_and_writes_only_to_scratch(tmp_path):
    if not find_bubblewrap("auto", cuda=False):
        pytest.skip("bubblewrap is absent or cannot work here")
    folder = tmp_path / "work"
    hidden = [written(folder / "team.db", "ledger"), written(folder / "state/key", "key").parent]
    written(folder / "team.db-wal", "ledger")
    written(folder / "sizes.txt", "5")
    (folder / "link").symlink_to("team.db")
    elsewhere = written(tmp_path / "elsewhere.txt", "private")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        top = f"""
        import socket
        def can(action):
            try:
                action()
            except OSError:
                return 0
            return 1
        connects = can(lambda: socket.create_connection({listener.getsockname()}, 5))
        ledger = sum(os.path.exists("{folder}/" + n) for n in ("team.db", "team.db-wal", "link"))
        key = can(lambda: open("{folder}/state/key"))
        elsewhere = can(lambda: open("{elsewhere}"))
        overwrites = can(lambda: open("{folder}/sizes.txt", "a"))
        system = int(os.access(torch.__file__, os.W_OK))
        scratch = can(lambda: open("notes", "w"))
        neighbour = int(open("{folder}/sizes.txt").read())
        """
        result = measured(written(folder / "m.py", problem("return x", top=top)), hidden=hidden)
    assert result.confined
    denied = dict.fromkeys(("connects", "ledger", "key", "elsewhere", "overwrites", "system"), 0)
    assert result.loaded.constants == denied | {"scratch": 1, "neighbour": 5}


def test_broken_bubblewrap_is_noticed_and_no_secret_is_passed_even_so(tmp_path, monkeypatch):
    broken = written(tmp_path / "bwrap", "#!/bin/sh\necho 'no namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("KLEDGER_TOKEN", "KLEDGER_DB", "AWS_SECRET_ACCESS_KEY", "TRITON_AUTH_TOKEN"):
        monkeypatch.setenv(name, "hush")
    top = "leaks = sum(v == 'hush' or k.startswith('KLEDGER') for k, v in os.environ.items())"
    result = measured(problem("return x", top=top))
    assert (result.confined, result.loaded.constants) == (False, {"leaks": 0})

    monkeypatch.setenv("KLEDGER_CONFINE", "on")
    with pytest.raises(MeasurementError, match="bubblewrap cannot be used: no namespaces"):
        measured(problem("return x"))


SPOILERS = {
    "files": """
    for place in ("/tmp", "/var/tmp", "/dev/shm", "..", "../reference", ".", sys.prefix):
        with suppress(OSError):
            open(f"{place}/kledger-spoilt", "w").close()
    """,
    "build caches": """
    for name in ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.makedirs(f"{os.environ[name]}/kledger-spoilt")
    """,
    "processes": """
    subprocess.Popen("exec -a kledger-spoilt sleep 600", shell=True, executable="bash",
                     start_new_session=True)
    """,
    "signals": """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    # Only inside the sandbox.
    assert b"bwrap" in open("/proc/1/cmdline", "rb").read()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if pid != os.getpid():
            os.kill(pid, signal.SIGSTOP)
    """,
    "memory": "torch.spoilt = os.environ['SPOILT'] = 'yes'",
}
UNSPOILT = """
places = ("/tmp", "/var/tmp", "/dev/shm", "..", ".", "extensions", "inductor", "triton", sys.prefix)
assert not any(os.path.exists(f"{place}/kledger-spoilt") for place in places)
assert not hasattr(torch, "spoilt") and "SPOILT" not in os.environ
return x + 1
"""


@pytest.mark.parametrize("name", SPOILERS)
def test_nothing_that_a_candidate_does_reaches_the_reference_or_the_next_candidate(name):
    if not find_bubblewrap("auto", cuda=False):
        pytest.skip("bubblewrap is absent or cannot work here")
    top = "import signal, subprocess\nfrom contextlib import suppress\n" + dedent(SPOILERS[name])
    spoiler = measured(problem(UNSPOILT), candidate("return x + 1", top=top), timed=False)
    assert (spoiler.status, spoiler.confined) == ("passed", True)
    assert not any(
        p.info["cmdline"] == ["kledger-spoilt", "600"] for p in process_iter(["cmdline"])
    )
    assert not os.path.exists("/tmp/kledger-spoilt")
    assert measured(problem(UNSPOILT), candidate(UNSPOILT), timed=False).status == "passed"


def test_extension_is_compiled_once_and_before_the_device_is_taken():
    source = """
    from torch.utils.cpp_extension import _get_build_directory
    built = _get_build_directory("mine", False) + "/built"
    if not os.path.exists(built):
        assert "kledger_reference" not in sys.modules
        open(built, "w").close()
    """
    job = Job(
        *(
            SourceFile(text.encode())
            for text in (problem("return x + 1"), candidate("return x + 1", top=source))
        )
    )
    assert measure(job, Host(device()), lock=threading.Lock()).status == "passed"
