"""--lint: runs the linters and the paper's check in the CPU time that waiting tests leave idle."""

import os
import subprocess
import tempfile

import pytest

from onramp_lab import ROOT
from onramp_lab.system.process import spawn

COMMAND = ["make", "--keep-going", "lint", "paper-check"]
# At its whole depth, clang-tidy's static analyzer takes a fifth of make test. --full keeps that.
SHALLOW_ANALYSIS = "ANALYZER_NODES=40000"
DEADLINE_S = 1800  # from the end of the tests


def _run_only_when_idle():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Linters:
    failed = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session):
        command = COMMAND if session.config.getoption("--full") else [*COMMAND, SHALLOW_ANALYSIS]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            options = {"cwd": ROOT, "stdout": log, "stderr": subprocess.STDOUT}
            with spawn(command, prepare=_run_only_when_idle, **options) as make:
                try:
                    result = yield
                    self.failed = make.wait(DEADLINE_S) != 0
                finally:
                    make.terminate()
            log.seek(0)
            terminal = session.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write("\n")
            terminal.section(f"{' '.join(command)}: {'FAILED' if self.failed else 'passed'}")
            terminal.write(log.read())
        session.testsfailed += self.failed
        return result
