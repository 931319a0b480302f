"""`kledger doctor`: report on this host, and have the harness test itself on it."""

from collections import Counter
from dataclasses import asdict

import typer

from kledger.cli.options import AsJson, Common, Device
from kledger.cli.output import print_json, say

_SUBJECTS = {
    "timer": "The timer",
    "honest_kernel": "Honest kernels, which must pass",
    "faulty_kernel": "Wrong and cheating kernels, which must be caught",
}
_STYLES = {"passed": "", "failed": "red", "undecided": "yellow", "skipped": "yellow"}


def doctor(device: Device = "auto", as_json: AsJson = False) -> None:
    """Report on this host, and test the timer and the checker on it. Exits 1 if a test fails."""
    from kledger_agent.controls.environment import describe_host
    from kledger_agent.controls.suite import run_controls
    from kledger_domain.verification.samples import ControlResult

    def show(line: str = "", style: str = "") -> None:
        if not as_json:
            say(line, style)

    with Common().session(device) as session:
        facts = list(describe_host(session.host.device))
        controls: list[ControlResult] = []
        show("Environment", "bold")
        for fact in facts:
            show(f"  {fact.name:<14}{fact.value}")
            if fact.problem:
                show(f"  {'':<14}{fact.problem}", "yellow")
        for control in run_controls(session.host):
            if control.subject not in {earlier.subject for earlier in controls}:
                show()
                show(_SUBJECTS[control.subject], "bold")
            controls.append(control)
            line = f"  {control.outcome:<11}{control.name:<26}{control.detail}"
            show(line, _STYLES[control.outcome])
    counts = Counter(control.outcome for control in controls)
    # A host on which no candidate could run has shown nothing about the checker.
    checks = any(c.outcome == "passed" for c in controls if c.subject == "faulty_kernel")
    passed = checks and not counts["failed"]
    if as_json:
        found = {
            "environment": list(map(asdict, facts)),
            "controls": [c.document() for c in controls],
        }
        print_json({"passed": passed} | found)
    show()
    show(f"Controls: {', '.join(f'{count} {outcome}' for outcome, count in counts.items())}.")
    if counts["failed"]:
        show("Agents still measure here. Verdicts that rest on a failed control are INCONCLUSIVE.")
    elif not passed:
        show("No kernel could be checked here. Fix the problems above, and run this again.")
    if not passed:
        raise typer.Exit(1)
