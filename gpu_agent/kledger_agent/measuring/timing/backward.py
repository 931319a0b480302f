"""Whether backward passes can be timed in batches, whose forward passes all run first."""

from kledger_agent.measuring.calls import fresh_seed
from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker, UnusableTrial
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import CandidateRejected, MeasurementError
from kledger_agent.measuring.sides import Sides
from kledger_agent.protocol.messages import SECOND_FORWARD, Inputs
from kledger_domain.verification.checks import CheckDetails


def limit_batches(sides: Sides, trials: Trials) -> None:
    """Keep a CPU's batches to one call if a forward pass overwrites what an earlier one saved.

    Such a kernel is right on the problem as stated, so a batch must not make it fail.
    """
    if sides.job.conditions.passes != "backward" or sides.host.device.is_cuda:
        return
    summary = CheckSummary(CheckDetails(), trials.summary.own_oddities)
    try:
        checker = OutputChecker(sides, trials.require_pair(), summary)
        checker.check_whole(Inputs(fresh_seed(), SECOND_FORWARD))
    except (CandidateRejected, MeasurementError, UnusableTrial) as error:
        if isinstance(error, MeasurementError):
            trials.recover_from(error)
        sides.batch_calls = 1
        trials.again()
