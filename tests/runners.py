"""Principals, and a runner that does by the script what an agent does by measuring."""

import itertools
import json
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kledger import Client
from kledger.client.direct import DatabaseTransport
from kledger.ledger.access import authenticate
from kledger_agent.connection import (
    CLAIM,
    COMPLETE,
    FAIL,
    HEARTBEAT,
    REGISTER_KEY,
    RELEASE,
)
from kledger_domain.api_calls import mutation
from kledger_domain.bundles import SAMPLES_FILE_NAME, Artifact, parse_bundle
from kledger_domain.limits import Limits
from kledger_domain.manifests.envelope import artifact_ref, manifest
from kledger_domain.proofs import statements
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.kinds import KINDS
from kledger_domain.verification.protocols import CUDA_TIMER, measuring_protocol
from kledger_domain.verification.rules import RULES
from kledger_domain.verification.samples import SAMPLES_FORMAT, figures_of
from kledger_domain.verification.verdicts import Plan
from tests.claims import H100, MS, claim, digest_of

NEWEST = {"kinds": list(KINDS), "rules": list(RULES)}


def new_token(maintainer, name, role="CONTRIBUTOR", owner=None):
    given = {"name": name, "role": role, "owner": owner}
    return maintainer.mutate(mutation("createToken", "token"), {"input": given})["token"]


def client_on(ledger, token=None):
    """In process, as the operator or as the token's holder. Closing it closes the ledger."""
    if token is None:
        return Client._over(DatabaseTransport(ledger))
    return Client._over(DatabaseTransport(ledger, authenticate(ledger.snapshot(), token, "bearer")))


@contextmanager
def under_rules(version):
    """Have ledgers in this process lease and judge as the release with those rules did."""
    with ExitStack() as stack:
        for module in ("kledger.ledger.reruns", "kledger_domain.verification.kinds.module"):
            stack.enter_context(patch(f"{module}.RULES_VERSION", version))
        yield


def control(subject, outcome="failed"):
    """What `Script.result` takes as `host`, for a host with this outcome of one control."""
    found = {"name": "some-control", "subject": subject, "outcome": outcome, "detail": "Off."}
    return {"controls": [found]}


def clocks(sm_mhz=1980, *, locked=False):
    """What `Script.result` takes as `host`, for an H100 at this clock."""
    top = {"maxSmMhz": 1980, "memoryMhz": 2619, "maxMemoryMhz": 2619}
    return {"clocks": {"smMhz": sm_mhz, "locked": locked} | top, "defaultPowerLimitWatts": 700}


def missed(**miss):
    """What `Script.result` takes for outputs that missed in one trial."""
    return {"wrong": True, "details": {"miss": {"seed": 7, **miss}}}


def paired(ns, reference=10 * MS, matters=False, **said):
    """What `Script.result` takes for a candidate that was timed in turns with its reference."""
    said = {"referenceNs": [reference] * 5, **said}
    return {"ns": ns, "said": said, "details": {"modeMatters": matters}}


class Script:
    """Makes up signed results for one device."""

    def __init__(self, key, hardware, device):
        self.key, self.hardware = key, hardware
        self.station = {"hardware": hardware.document(), "device": device}

    def now(self):
        return datetime.now(UTC).isoformat()

    def result(
        self,
        job,
        ns=None,
        *,
        key=None,
        wrong=False,
        unhealthy=(),
        ran=(),
        said=(),
        details=(),
        host=(),
        settings=None,
        timer=CUDA_TIMER,
    ):
        """What `hand_in` takes. `ns` is a time, or each process's time or samples.

        By default it is the claim's. `said` is each process's telemetry, `details` are the check's,
        `host` has the device's, and `settings` are the environment's. `wrong` may be `loose`.
        """
        claim, held = parse_bundle(job["bundle"], Limits()), job["held"]
        plan = Plan(**job["rerun"]["plan"]["document"])
        ns = ns or round(claim.run.spec.primary.nanoseconds or 1)
        untimed = wrong or plan.check_only
        by_process = [] if untimed else ns if isinstance(ns, list) else [ns] * 3
        times = [one if isinstance(one, list) else [one] * 5 for one in by_process]
        raw = self._samples(claim, job, times, wrong, unhealthy, dict(ran))
        for process in raw["processes"]:
            process["telemetry"] = dict(said)
        raw["check"] |= {"details": dict(details)} | (
            {"outcome": wrong} if wrong == "loose" else {}
        )
        raw["device"]["details"] |= dict(host)
        raw["conditions"] |= {"timer": timer, "cacheFlush": timer == CUDA_TIMER}
        samples = Artifact.of(SAMPLES_FILE_NAME, "application/json", json.dumps(raw).encode())
        software = {"framework": {"name": "pytorch", "version": "2.11.0"}}
        machine = {"hardware": self.hardware.document(), "software": software}
        machine |= {"settings": settings} if settings else {}
        parts = {
            "protocol": measuring_protocol(timer, plan),
            "environment": manifest("ExecutionEnvironment", "runner-host", None, machine),
        }
        spec = {f"{role}Digest": digest_of(part) for role, part in parts.items()} | {
            "workloadDigest": claim.run.spec.workload_digest,
            "implementationDigest": claim.run.spec.implementation_digest,
            "observedAt": self.now()[:19] + ".000Z",
            "status": "incorrect_numerical" if wrong else UNTIMED if untimed else "passed",
        }
        named = artifact_ref(samples.digest)
        spec |= {"evidence": {"rawSamples": named}} if untimed else figures_of(times, named)
        run = manifest("BenchmarkRun", f"result-{held['lease'][:12]}", None, spec)
        bundle = parts | {"run": run, "artifacts": [samples.document()]}
        answer, rerun = (*held.values(), claim, parse_bundle(bundle, Limits())), job["rerun"]
        stated = statements.statement(*answer, rerun["ledger"], plan)
        return held | {"bundle": bundle, "envelope": statements.sign(stated, key or self.key)}

    def _samples(self, claim, job, times, wrong, unhealthy, ran):
        plan = vars(Plan(**job["rerun"]["plan"]["document"]))
        inputs = [
            {"shape": t.shape, "dtype": t.dtype} for t in claim.workload.spec.tensors.values()
        ]
        executed = {
            "reference": plan["reference"],
            "candidate": plan["candidate"],
            "builtin": plan["builtin"],
            "interface": claim.implementation.spec.callable.interface,
            "inputs": inputs,
            "constants": {},
        }
        outcome = "failed" if wrong else "passed" if plan["candidate"] else "not_checked"
        flags = {"tf32Matmul": False, "tf32Cudnn": True, "confined": True}
        device = {"name": self.hardware.label, "uuid": self.station["device"]}
        return {
            "format": SAMPLES_FORMAT,
            "processes": [{"samplesNs": samples} for samples in times],
            "device": device | {"details": {"lease": job["held"]["lease"]}},
            "unhealthy": list(unhealthy),
            "conditions": flags,
            "ran": {name: value for name, value in (executed | ran).items() if value is not None},
            "check": {"outcome": outcome} | ({"cause": "The outputs differ."} if wrong else {}),
        }


class Runner(Script):
    """`client` holds a runner's token. Its key, leases and results follow from `name`."""

    def __init__(self, client, name="runner", hardware=H100, device=None, knows=NEWEST):
        self.client, self.name, self._knows = client, name, knows
        key = Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())
        super().__init__(key, hardware, device or f"GPU-{name}")
        self._leases = itertools.count()
        client.mutate(REGISTER_KEY, {"publicKey": statements.public_key_of(self.key)})

    @classmethod
    def on(cls, ledger, name="runner", owner=None, **options):
        token = new_token(client_on(ledger), name, "RUNNER", owner)
        return cls(client_on(ledger, token), name, **options)

    def claim(self, rerun=None):
        """A job, or None if no rerun fits."""
        lease = sha256(f"{self.name} {next(self._leases)}".encode()).hexdigest()[:32]
        given = self.station | self._knows | {"lease": lease, "rerun": rerun}
        job = self.client.mutate(CLAIM, {"input": given})["job"]
        return job and job | {"held": {"rerun": job["rerun"]["id"], "lease": lease}}

    def now(self):
        return self.client.query("{ now }")["now"]

    def hand_in(self, result):
        return self.client.mutate(COMPLETE, {"input": result})["rerun"]

    def complete(self, ns=None, **options):
        """Claim the next rerun and complete it. Returns its state, verdict and reasons."""
        return self.hand_in(self.result(self.claim(), ns, **options))

    def measure_twice(self, operator, first, second):
        """Measure a kernel, and rerun that measurement. Each is what `result` takes."""
        ref = operator.ingest([claim(kernel="x = 1")], approve=True).runs[0].id
        for options in (first, second):
            asked = operator.request_rerun(ref, any_hardware=True)
            ended = self.complete(**options)
            found = operator.query(f'{{ rerun(id: "{asked.id}") {{ result {{ id }} }} }}')
            ref = found["rerun"]["result"]["id"]
        return ended

    def fail(self, job, reason="Out of memory."):
        return self.client.mutate(FAIL, {"input": job["held"] | {"reason": reason}})["rerun"]

    def release(self, job, reason="Stopped."):
        self.client.mutate(RELEASE, {"input": job["held"] | {"reason": reason}})

    def heartbeat(self, job=None, **more):
        self.client.mutate(HEARTBEAT, {"input": self.station | (job["held"] if job else {}) | more})
