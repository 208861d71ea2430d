"""Serves a Hugging Face model on the GPU, as captured graphs.

usage: python chat.py MODEL [--OPTION=VALUE...]    The options are those of `onramp serve`.
"""

import json
import sys

import onramp
from onramp.huggingface import add_model

SHAPES = {"slots": 16, "context": 512, "prefill": 64}


def main() -> None:
    if len(sys.argv) < 2 or not all("=" in word for word in sys.argv[2:]):
        sys.exit(__doc__)
    options = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[2:])
    shapes = {name: int(options.pop(f"model-{name}", usual)) for name, usual in SHAPES.items()}
    options.setdefault("http", "127.0.0.1:8000")
    with onramp.Server(**options) as server:
        add_model(server, sys.argv[1], **shapes)
        server.start()
        print(f"listening on {server.address}, HTTP on {options['http']}", file=sys.stderr)
        print(json.dumps(server.serve_forever()))


if __name__ == "__main__":
    main()
