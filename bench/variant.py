"""The real service with one part of its transport replaced: `python -m bench.variant NAME run ...`."""

import math
import sys

from bench import confluent
from secondpass.ops.cli import main
from secondpass.streams.gate import partition_task
from secondpass.streams.kafka import compression

VARIANTS = {
    "ours": [],
    "uncompressed": [(compression, "_WORTH_COMPRESSING", math.inf), (compression, "_WORTH_A_THREAD", math.inf)],
    "confluent": [
        (partition_task, "fence", confluent.fence),
        (partition_task, "open_fetchers", confluent.open_fetchers),
    ],
}

if __name__ == "__main__":
    for module, name, replacement in VARIANTS[sys.argv.pop(1)]:
        getattr(module, name)  # Fails if it has moved, where setting it would measure nothing.
        setattr(module, name, replacement)
    main()
