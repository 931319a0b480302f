"""Evaluations side by side: ranks, wins and losses, equal terms, and the reports."""

import html
import re
import shlex

import pytest

from kledger.cli.read.score import find_score
from kledger.cli.read.score_comparison import find_comparison, print_markdown, write_report
from kledger_domain.verification.kinds.module import COMPILED
from tests.app.test_evaluations import WRONG, add, eager, fast, paired, result, score, stated
from tests.asking import position, refused
from tests.claims import MS, PCIE, module
from tests.commands import kledger
from tests.databases import sqlite_only
from tests.runners import Runner, missed

OVER_COMPILED = {"details": {"baseline": COMPILED}}
BOARDS = """query($first: Int, $skip: Int) { leaderboards(first: $first, skip: $skip) {
  totalCount boards { levels problems contenders { rank score { name } } }
} }"""


def add_rivals(ledger, client):
    """
    problem  1               2                 3                 4
    ann      4× replicated   2×                0.5×              wrong
    bob      2× verified     8× but slower     4× but incorrect  missing
    """
    ann = [result(n, ms, of="ann") for n, ms in ((1, 1), (2, 2), (3, 8))]
    bob = [result(n, ms, of="bob") for n, ms in ((1, 2), (2, 0.5), (3, 1))]
    add(client, *ann, result(4, of="ann", **WRONG), *bob, *map(eager, (1, 2, 3)), approve=True)
    one, other = Runner.on(ledger), Runner.on(ledger, "other", owner="other")
    for ref, runner, outcome, verdict in (
        ("ann-1-1-0", one, {}, "CONFIRMED"),
        ("ann-1-1-0", other, {}, "CONFIRMED"),
        ("bob-1-1-0", one, {}, "CONFIRMED"),
        ("bob-1-2-0", one, {"ns": 5 * MS}, "SLOWER"),
        ("bob-1-3-0", one, missed(), "INCORRECT"),
    ):
        client.request_rerun(ref)
        assert runner.complete(**outcome)["verdict"] == verdict


def compared(client, *names, **choices):
    return find_comparison(client, list(names), choices)["comparison"]


def ranks(found):
    return [(one["rank"], one["score"]["name"]) for one in found["contenders"]]


def tally(contest):
    return contest and (contest["wins"], contest["losses"], contest["ties"])


def test_what_reruns_refute_wins_nothing(ledger, operator, tmp_path, capsys):
    add_rivals(ledger, operator)
    answer = find_comparison(operator, ["bob", "ann", "bob"], {})
    found = answer["comparison"]
    assert ranks(found) == [(1, "ann"), (2, "bob")] and found["rankedBySpeed"]
    ann, bob = (contender["score"] for contender in found["contenders"])
    assert (fast(bob["claimed"]), fast(bob["unrefuted"])) == ([0.75, 0.75, 0.5], [0.5, 0.25, 0])
    assert [way["passAtK"][0]["share"] for way in (bob["claimed"], bob["unrefuted"])] == [0.75, 0.5]
    curve = {one["p"]: one["share"] for one in ann["unrefuted"]["fastCurve"]}
    assert [curve[p] for p in (0.4, 0.5, 1, 2, 4)] == [0.75, 0.5, 0.5, 0.25, 0]
    (pair,) = found["pairs"]
    contests = [tally(pair[name]) for name in ("correctness", "correctnessWhereBothRan", "speed")]
    assert contests == [(1, 0, 3), (1, 0, 2), (1, 0, 0)]
    assert "since a check found them wrong: 1 problem." in str(found["notes"])

    print_markdown(found, "https://ledger.example")
    link = f"(<https://ledger.example/runs/{operator.run('ann-1-1-0').id}>)"
    assert (
        f"| [passed 4.00×, replicated]{link} | [passed 2.00×, verified]" in capsys.readouterr().out
    )
    write_report(operator, answer, tmp_path / "report.html", None, [])
    report = (tmp_path / "report.html").read_text()
    counterexample = found["rows"][2]["results"][1]["findings"][0]["message"]
    assert "--seed" in counterexample and counterexample.split("`")[0] in report
    assert operator.query("{ checkpoint { rootHash } }")["checkpoint"]["rootHash"] in report
    assert f"position {position(operator)}<" in report


@sqlite_only
def test_speedups_compare_only_on_equal_terms(operator):
    other_torch = {"framework": {"name": "pytorch", "version": "2.4.0"}}
    rivals = {
        "same": ("", paired(1, 1.5, of="same")),
        "gpu": ("GPU (", paired(1, 4, of="gpu", hardware=PCIE)),
        "compiled": ("torch.compile timed", paired(1, 4, of="compiled", check=OVER_COMPILED)),
        "imported": ("timed on lab", result(1, 1, of="imported")),
        "paper": ("as the publisher states", stated(1, 4, of="paper")),
        "module": ("reference module on 1", paired(1, 4, of="module", source=module("return x"))),
        "torch": ("PyTorch version", paired(1, 4, of="torch", software=other_torch)),
    }
    add(operator, paired(1, 2), eager(1), *(bundle for _, bundle in rivals.values()))
    for name, (reason, _) in rivals.items():
        found = compared(operator, "model", name)
        (pair,) = found["pairs"]
        ties = 0 if name == "module" else 4
        assert (found["equalTerms"], tally(pair["correctness"])) == (not reason, (0, 0, ties))
        assert reason in " ".join(pair["differences"])
        assert tally(pair["speed"]) == (None if reason else (1, 0, 0))
        assert ranks(found) == ([(1, "model"), (1, name)])
    groups = compared(operator, "model", "gpu", "same")["contenders"]
    assert [contender["termsGroup"] for contender in groups] == [1, 2, 1]
    assert compared(operator, "model", "imported", baseline="lab")["baselines"] == ["lab"]


@sqlite_only
def test_settings_differ_also_where_no_problem_has_a_time_from_both(operator):
    def under(version):
        return {"software": {"framework": {"name": "pytorch", "version": version}}}

    add(operator, paired(1, 2, **under("2.9.0")), paired(2, 4, of="other", **under("2.4.0")))
    found = compared(operator, "model", "other")
    assert not found["equalTerms"]
    assert found["pairs"][0]["differences"] == ["PyTorch version (2.9.0; 2.4.0)"]


@sqlite_only
def test_a_problem_with_another_reference_is_no_win_and_no_loss(operator, capsys):
    def other(problem, of):
        bundle = result(problem, of=of, source=module(f"return x * {problem}"))
        named = {"title": f"Level 1 problem {problem}", "description": "Scales it. Uses mul."}
        bundle["operation"]["metadata"] |= named
        return bundle

    add(operator, *(result(n, **WRONG) for n in (1, 2, 3)))
    add(operator, *(other(n, "paper") for n in (1, 2, 3, 4)))
    add(operator, other(1, "edited"), *(result(n, of="edited") for n in (2, 3, 4)))
    unknown = [result(n, of="unknown", source=module(f"return x - {n}")) for n in (1, 2)]
    add(operator, *({k: v for k, v in one.items() if k != "operation"} for one in unknown))
    for name, counts, left_out in (
        ("paper", (0, 0, 0), (3, 1)),
        ("edited", (3, 0, 0), (1, 0)),
        ("unknown", (2, 0, 2), (0, 0)),
    ):
        found = compared(operator, "model", name)
        (pair,) = found["pairs"]
        assert tally(pair["correctness"]) == counts
        assert (pair["otherReferences"], pair["unmatched"]) == left_out
        assert sum(row["referencesDiffer"] for row in found["rows"]) == left_out[0]
    print_markdown(compared(operator, "model", "paper"), None)
    printed = capsys.readouterr().out
    assert "reference modules differ: 3 problems" in printed and " wins " not in printed
    assert "| 1 (references differ) Scales it / add one |" in printed
    assert "| 4 Scales it |" in printed and "ranks do not say which is better" in printed
    assert re.search(r"For paper: No baseline .* run `kledger measure .* --submit`\n", printed)
    boards = operator.query(BOARDS)["leaderboards"]["boards"]
    assert [len(board["contenders"]) for board in boards] == [3, 1]


@sqlite_only
def test_noise_and_an_unhealthy_device_win_no_problem(operator):
    add(operator, paired(1, 2), paired(2, 2), paired(3, 2), paired(4, 0.8))
    noisy, hot = {"ms": (0.7, 1, 1.4)}, {"unhealthy": ["It was throttled."]}
    add(operator, paired(1, 2.06, of="b"), paired(2, 3, of="b", **noisy))
    add(operator, paired(3, 9, of="b", **hot), paired(4, 0.8, of="b", **hot))
    found = compared(operator, "model", "b")
    assert tally(found["pairs"][0]["speed"]) == (0, 0, 4)
    curves = (contender["score"]["unrefuted"]["fastCurve"] for contender in found["contenders"])
    assert [one["share"] for curve in curves for one in curve if one["p"] == 0.5] == [1, 0.5]


@sqlite_only
def test_a_score_never_mixes_speedups_over_eager_and_over_torch_compile(operator):
    add(operator, paired(1, 3, check=OVER_COMPILED))
    assert score(operator)["terms"] == "torch.compile timed with each kernel"
    add(operator, paired(2, 8), paired(1, 8, of="eager"))
    for compiled, over, mean in ((False, "PyTorch eager", 8), (True, "torch.compile", 3)):
        found = score(operator, compile=compiled)
        assert (found["speedupsOver"], found["claimed"]["meanSpeedup"]) == (
            over,
            pytest.approx(mean),
        )
        assert found["claimed"]["fastP"][1] == {"p": 1, "share": 1 / 4, "atMost": 2 / 4}
    found = find_score(operator, "eager", {"compile": True})
    assert found["speedupsOver"] == "PyTorch eager" and "only against" in found["notes"][0]


@sqlite_only
def test_evaluations_meet_on_the_levels_and_problems_that_they_share(operator):
    second, wider = {"level": 2}, {"level_problems": 8}
    add(operator, result(1), result(1, labels=second), result(1, of="two", labels=second, **WRONG))
    before = position(operator)
    add(operator, result(7, of="wide", labels=wider), result(2, of="two", labels=second))
    found = compared(operator, "model", "wide")
    assert (found["levels"], found["problems"], len(found["rows"])) == ([1], 8, 8)
    assert [one["score"]["claimed"]["correct"] for one in found["contenders"]] == [1 / 8] * 2
    assert found["notes"][0] == "Levels that are left out: 2."
    past = compared(operator, "two", "model", asOf={"position": before})
    assert ranks(past) == [(1, "model"), (2, "two")]
    boards = operator.query(BOARDS)["leaderboards"]["boards"]
    assert [(board["levels"], board["problems"], ranks(board)) for board in boards] == [
        ([2], 4, [(1, "model"), (1, "two")]),
        ([1, 2], 8, [(1, "model")]),
        ([1], 8, [(1, "wide")]),
    ]
    last = operator.query(BOARDS, {"first": 1, "skip": 2})["leaderboards"]
    assert (last["totalCount"], ranks(last["boards"][0])) == (3, [(1, "wide")])
    for code, message, names, choices in (
        ("INVALID", "no level in common: two has level 2; wide has level 1", ["two", "wide"], {}),
        ("INVALID", "Not all have level 1", ["model", "two"], {"level": 1}),
        ("INVALID", "from 1 to 20", [], {}),
        ("INVALID", "has no baseline", ["model", "two"], {"baseline": "lab"}),
        ("NOT_FOUND", "The ledger has: model, two, wide.", ["model", "tow"], {}),
    ):
        with refused(code, message):
            compared(operator, *names, **choices)


@sqlite_only
def test_the_command_keeps_a_name_as_text_in_markdown_and_in_the_report(operator, db, tmp_path):
    name, report = "<b>a|b</b> [x](y) _c_ \\", tmp_path / "report.html"
    add(operator, result(1), result(1, of=name, name="odd"))
    done = kledger("score", "model", name, "--level", 1, "--markdown", "--html", report, "--db", db)
    command = html.unescape(
        re.search("<code>(kledger score --as-of.*?)</code>", report.read_text())[1]
    )
    chosen = ["--as-of", str(position(operator)), "--level=1", "--", "model", name]
    assert shlex.split(command) == ["kledger", "score", *chosen]
    assert r"| \<b\>a\|b\</b\> \[x\](y) \_c\_ \\ |" in done.stdout
    assert not re.search(r"(?<!\\)[<\[]", done.stdout)
    assert "<b>a|b" not in report.read_text() and "&lt;b&gt;a|b" in report.read_text()
    with refused("INVALID", "Name a file that can be written"):
        write_report(operator, find_comparison(operator, ["model"], {}), tmp_path, None, [])
