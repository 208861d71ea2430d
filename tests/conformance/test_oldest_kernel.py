"""Linux 6.12 has a stricter verifier, and closes io_uring's fixed files late."""

import pytest

from onramp_lab.guest.kernel import OLDEST
from onramp_lab.guest.machine import Guest, why_no_guest

PLAIN = "(uring or stepped or xdp) and not (asan or cuda or nomap or loss or generic)"


@pytest.mark.parametrize(
    "chosen",
    [
        pytest.param(f"{PLAIN} and (before_accept or freed_while)", id="closing"),
        pytest.param(PLAIN, id="all", marks=pytest.mark.full),
    ],
)
def test_the_transports_conform_on_the_oldest_kernel(chosen):
    if reason := why_no_guest(OLDEST):
        pytest.skip(reason)
    log = []
    guest = Guest(["python3", "ip", "ethtool", "nft", "strace", "tests"], kernel=OLDEST)
    command = ["python3", "-m", "pytest", "tests/conformance", "-q", "--tb=short", "-k", chosen]
    assert guest.run(command, log.append, log.append) == 0, "\n".join(log[-40:])
