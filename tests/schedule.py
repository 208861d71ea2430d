"""Which tests each of make test-quick, test and test-full runs, in what order, and for how long."""

from rig import IN_GUEST

QUICK_TARGETS = {"epoll+asan", "uring+asan", "kernel-stepped+asan", "xdp+asan"}
QUICK_FILES = {
    "cli/test_commands.py",
    "conformance/test_errors.py",
    "conformance/test_framing.py",
    "conformance/test_functions.py",
    "messaging/test_service.py",
    "model/test_openai.py",
    "unit/test_c.py",
}

# Each of these targets differs from another only in its build, its executor, or what drives the
# same BPF loop. The other target runs the conformance files about the transport, so these run them
# only in make test-full.
_TRANSPORT = {"test_framing.py", "test_lifetime.py", "test_network.py", "test_pressure.py"}
LEFT_TO_FULL = {
    "epoll": _TRANSPORT - {"test_framing.py"},
    "uring": _TRANSPORT - {"test_framing.py"},
    "kernel-stepped+asan": {"test_network.py", "test_pressure.py"},
    "kernel": {"test_pressure.py"},
    "epoll+asan+cuda": _TRANSPORT - {"test_lifetime.py"},
    "epoll+cuda-host": _TRANSPORT,
    "kernel-stepped+cuda": _TRANSPORT,
}

# The longest groups start first, so that no worker is left to run one alone at the end.
# The "conformance" group is the test that boots the oldest kernel.
LONGEST_GROUPS = ("guest", "conformance", "gpu", "lab", "install", "library")

TEST_DEADLINE_S = 300
SLOW_DEADLINE_S = 1800
# A test file that imports any of these may have to wait for a download or a guest.
SLOW_HELPERS = {"Guest", "need_program", "pytorch_python", "why_no_nats_server"}


def _file_of(item):
    return f"{item.path.parent.name}/{item.path.name}"


def is_in_quick(item, target):
    chosen = _file_of(item) in QUICK_FILES and "tsan" not in item.name
    return chosen and (not target or str(target) in QUICK_TARGETS)


def is_only_in_full(item, target):
    if item.get_closest_marker("full"):
        return True
    # The test that starts a guest has already chosen what the guest runs.
    if IN_GUEST or item.path.parent.name != "conformance":
        return False
    return item.path.name in LEFT_TO_FULL.get(str(target), ())


def rank_of(group):
    return LONGEST_GROUPS.index(group) if group in LONGEST_GROUPS else len(LONGEST_GROUPS)


def deadline_s(config, slow):
    """A deadline ends a hang. It is far above what a test takes, even on a loaded machine."""
    factor = 12 if config.getoption("--long") else 3 if config.getoption("--full") else 1
    return factor * (SLOW_DEADLINE_S if slow else TEST_DEADLINE_S)
