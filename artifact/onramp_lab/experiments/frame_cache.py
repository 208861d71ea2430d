"""Two attempts on the cache misses of going round 8 MiB of packet buffers."""

from onramp_lab.experiment import Experiment, arms

EXPERIMENT = Experiment(
    question="Do fewer packet buffers, or prefetching them, make xdp cheaper?",
    points={
        "256": {
            patch or "xdp": arms("xdp", client="packet", connections=256, patch=patch)["xdp"]
            for patch in ("", "few-frames", "prefetch")
        }
    },
    blocks=12,
    first_seed=19_000,
)
