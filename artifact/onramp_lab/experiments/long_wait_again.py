"""long_wait.py's rule named the windowed P99. This tests the whole run's, on fresh seeds."""

from dataclasses import replace

from onramp_lab.experiments import long_wait

EXPERIMENT = replace(
    long_wait.EXPERIMENT,
    question="Is the whole run's P99 that wait?",
    points={
        server: {"10000": arms["10000"]} for server, arms in long_wait.EXPERIMENT.points.items()
    },
    first_seed=18_500,
)
