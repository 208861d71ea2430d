"""PING/PONG's load, with replies that another thread finishes, and that do not end the loop's wait.

An empty echo is as long as a PING, but goes by way of the executor. The arm is the longest wait in
microseconds. A packet still ends it.
"""

from onramp_lab.experiment import Experiment, arms

LOAD = {"function": "echo", "payload": 0, "connections": 50, "depth": 8, "service_us": 0}

EXPERIMENT = Experiment(
    question="Does a wait that finished replies do not interrupt give mTCP's pattern?",
    points={
        server: {
            str(wait_us): arms(
                server,
                executor="external",
                xdp_mode="generic",
                serve={"tick-us": wait_us},
                duration_s=1.5,
                **LOAD,
            )[server]
            for wait_us in waits
        }
        for server, waits in (("xdp", (60, 1000, 5000, 10_000)), ("epoll", (60, 10_000)))
    },
    blocks=5,
    first_seed=18_000,
)
