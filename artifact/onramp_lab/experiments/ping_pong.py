"""The load of the study that put mTCP on AF_XDP. The loop answers a PING by itself."""

from dataclasses import replace

from onramp_lab.experiment import Experiment, arms

LOAD = {"function": "ping", "connections": 50, "depth": 8, "warmup_s": 2, "duration_s": 5}

EXPERIMENT = Experiment(
    question="Does a stack on AF_XDP lose to epoll at PING/PONG?",
    points={
        client: arms("epoll", "xdp", client=client, **LOAD)
        | {
            f"{name}-generic": replace(trial, xdp_mode="generic")
            for name, trial in arms("xdp", "lwip", client=client, **LOAD).items()
        }
        for client in ("socket", "packet")
    },
    blocks=4,
    first_seed=17_000,
)
