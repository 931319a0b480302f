"""Long work says how far it is, and tables of any length are printed alike."""

import io
import os
import sys
from contextlib import contextmanager
from queue import SimpleQueue

import pytest
from rich.console import Console

from kledger import tasks
from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import verify_ledger
from kledger.cli import output
from kledger.workflows.queries import runs_matching
from tests.asking import position
from tests.claims import claim


def old_task(seconds, what="Checking"):
    task = tasks.Task(what, "events", 12_000, 3_000)
    task.began -= seconds
    return task


def test_a_thread_shows_a_task_while_its_work_is_stuck_and_is_told_of_its_end():
    shown = SimpleQueue()
    tasks.show_with(lambda running: shown.put([(task.what, task.done) for task in running]))
    try:
        with tasks.task("Outer"), tasks.task("Inner", "rows") as inner:
            inner.done = 7
            while shown.get(timeout=60) != [("Inner", 7), ("Outer", 0)]:
                pass
        while shown.get(timeout=60):
            pass
    finally:
        tasks.show_with(None)
    assert tasks.under_way() == []


def test_work_that_grows_with_the_ledger_is_counted_to_its_end(operator, ledger, monkeypatch):
    operator.ingest([claim(name) for name in "abc"], approve=True)
    ended, real = {}, tasks.task

    @contextmanager
    def noted(*given):
        with real(*given) as task:
            yield task
        ended[task.what] = task.done, task.total

    monkeypatch.setattr(tasks, "task", noted)
    verify_ledger(ledger, TrustAnchors())
    ledger.rebuild()
    list(runs_matching(operator, {}, "id", size=2))
    events = position(operator)
    assert ended["Rebuilding the views"] == ended["Checking the log"] == (events, events)
    assert ended["Reading"] == (3, None)


def test_a_terminal_has_one_line_of_progress_that_output_never_lands_on(monkeypatch):
    reader, writer = os.openpty()
    status = output.StatusLine(output._fitted)
    monkeypatch.setenv("TERM", "xterm")
    with open(writer, "w") as terminal, open(reader, "rb", 0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        status.show([old_task(-60, "Brief")])
        status.show([old_task(-60, "Brief"), old_task(5, "Checking \x1b[2J")])
        with status.hidden():
            print("Done", file=terminal, flush=True)
        with status.paused():
            status.show([old_task(5)])
        print("End", end="", file=terminal, flush=True)
        written = b""
        while not written.endswith(b"End"):
            written += screen.read(1000)
    nothing, line, rest = written.decode().split("\r\x1b[K")
    assert line.startswith("Checking \\x1b[2J: 3,000 of 12,000 events (")
    assert (nothing, rest) == ("", "Done\r\nEnd")


def test_a_log_has_a_line_now_and_then_and_none_for_short_work(capsys):
    status = output.StatusLine(output._fitted)
    status.show([old_task(-60)])
    assert capsys.readouterr().err == ""
    status.show([old_task(40)])
    assert capsys.readouterr().err.startswith("Checking: 3,000 of 12,000 events (")


@pytest.mark.parametrize("header", [(), ("Name", "Größe", "")])
def test_a_table_that_fits_looks_like_one_laid_out_for_wrapping(monkeypatch, header):
    rows = [("a", "日本語", None), ("longer name", 12, "[red]x"), ("", None, "\x1b[2J")]
    monkeypatch.setattr(output, "out", Console(file=io.StringIO(), width=80))
    output.print_table(rows, header, indent=2)
    direct = output.out.file.getvalue()
    monkeypatch.setattr(output, "out", Console(file=io.StringIO(), width=80))
    cells = [[output._escaped("" if cell is None else cell) for cell in row] for row in rows]
    output._print_wrapped(cells, header, 2)
    assert direct == output.out.file.getvalue() and "\\x1b[2J" in direct


def test_a_table_that_is_too_wide_is_wrapped(monkeypatch):
    monkeypatch.setattr(output, "out", Console(file=io.StringIO(), width=30))
    output.print_table([("id", "some words " * 8)])
    lines = output.out.file.getvalue().splitlines()
    assert len(lines) > 1 and max(map(len, lines)) <= 30
