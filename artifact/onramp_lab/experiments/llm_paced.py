"""The earlier study's load, for its full minute. 16 slots deliver just under it."""

from onramp_lab.experiment import PACED_LOAD, TRANSPORTS, Experiment, arms, variants

EXPERIMENT = Experiment(
    question="Under the earlier study's load, what moves a language model's latency?",
    points={
        f"slots-{slots}": arms(*TRANSPORTS, "xdp", **load)
        | variants("epoll", load, spin={"tick-us": 0}, nagle={"nodelay": "off"})
        for slots in (16, 32)
        for load in [PACED_LOAD | {"model_slots": slots, "duration_s": 60}]
    },
    blocks=1,
    first_seed=21_000,
)
