"""`Checker(ray=...)` and `evaluate --ray`, on a real cluster of two nodes."""

import asyncio
import socket
import threading

import psutil
import pytest

from kledger import Checker, Refusal
from tests.commands import eventually, kledger
from tests.gpu_agent.modules import brief_measurements, candidate, problem
from tests.ray_cluster import two_nodes
from tests.shared_data import ROOT

__all__ = ["brief_measurements"]

ADD_ONE, RIGHT, WRONG = problem("return x + 1"), candidate("return 1 + x"), candidate("return x")


def sleepers(seconds):
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    return sum(command == ["sleep", str(seconds)] for command in commands)


def sleeping(seconds):
    return f"import subprocess; subprocess.run(['sleep', '{seconds}'])\n"


def test_samples_of_a_lost_node_are_done_again_elsewhere():
    with two_nodes() as (address, kill_node), Checker("cpu", timed=False, ray=address) as checker:

        def kill_once_both_work():
            eventually(lambda: sleepers(2.013) == 2)
            kill_node()

        killing = threading.Thread(target=kill_once_both_work)
        killing.start()
        kernels = [sleeping(2.013) + RIGHT, sleeping(2.013) + WRONG, "def (:"]
        results = checker.check_many(ADD_ONE, kernels)
        killing.join()
    assert [result.status for result in results] == [
        *("passed", "incorrect_numerical", "compile_error")
    ]
    assert all("(cpu of " in result.device for result in results)


@pytest.mark.slow
def test_job_that_has_started_ray_keeps_it_and_its_own_gpus(tmp_path):
    async def cancel_then_check(checker):
        waiting = asyncio.create_task(checker.acheck(ADD_ONE, sleeping(613)))
        await asyncio.to_thread(eventually, lambda: sleepers(613))
        waiting.cancel()
        await asyncio.to_thread(eventually, lambda: not sleepers(613))
        return await checker.acheck(problem("time.sleep(0.01); return x + 1"), RIGHT)

    with two_nodes(gpus=1) as (address, _):
        import ray
        from ray.util.placement_group import placement_group

        ray.init(address)
        ray.get(placement_group([{"GPU": 1}]).ready())
        eventually(lambda: ray.available_resources().get("GPU") == 1)
        # Ray has been told of GPUs that this host lacks, so the one actor finds none.
        with pytest.raises(Refusal, match=r"No device of the Ray cluster .* CUDA is not available"):
            Checker("auto", ray=address)
        with Checker("cpu", ray="auto") as checker:
            assert asyncio.run(cancel_then_check(checker)).speedup > 2
            broken = "from torch.utils import cpp_extension\ndef (:"
            hung = "from torch.utils import cpp_extension\nwhile True: pass"
            results = checker.check_many(ADD_ONE, [broken, hung], timeout=3)
            assert [result.status for result in results] == ["compile_error", "timeout"]
            ray.get(placement_group([{"CPU": 1}] * 2).ready())
            assert checker.check(ADD_ONE, broken).status == "compile_error"
            assert checker.check(ADD_ONE, f"{RIGHT}# cpp_extension", timed=False).passed
        assert ray.is_initialized()
        ray.shutdown()
        folder = ROOT / "examples"
        options = "--ray", address, "--device", "cpu", "--db", tmp_path / "ledger.db"
        done = kledger("evaluate", folder / "my-model", "--problems", folder / "problems", *options)
        assert "2/2 level_1" in done.stderr and "my-model" in done.stdout


@pytest.mark.slow
def test_address_without_a_cluster_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(Refusal, match="There is no Ray cluster"):
            Checker("cpu", ray=f"127.0.0.1:{unused.getsockname()[1]}")
