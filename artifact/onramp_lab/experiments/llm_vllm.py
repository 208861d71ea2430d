"""Our captured Hugging Face graphs against vLLM, under the earlier study's load."""

from dataclasses import replace

from onramp_lab.experiment import PACED_LOAD, Experiment, arms
from onramp_lab.llm_servers import HUGGINGFACE, VLLM
from onramp_lab.models import QWEN_SEEDED

ON_GPU = {"model": QWEN_SEEDED, "executor": "cuda", "protocol": "openai", "warmup_s": 2}
LOAD = arms("epoll", **PACED_LOAD | ON_GPU | {"duration_s": 60})["epoll"]

EXPERIMENT = Experiment(
    question="On a GPU, how do our graphs compare with vLLM?",
    points={
        f"slots-{slots}": {
            server: replace(LOAD, server=server, model_slots=slots)
            for server in (HUGGINGFACE, VLLM)
        }
        for slots in (16, 32)
    },
    blocks=3,
    first_seed=27_000,
    needs_gpu=True,
)
