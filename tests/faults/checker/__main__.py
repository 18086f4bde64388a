"""`python -m tests.faults.checker FOLDER [BROKER PREFIX]`: checks a long run, and prints what it found as JSON.

With a broker, it first copies the run's history from Kafka into the folder.
"""

import json
import resource
import sys
import time
from pathlib import Path

from tests.faults.checker import examine
from tests.faults.checker.spool import Spool, fill

if __name__ == "__main__":
    started, folder = time.monotonic(), Path(sys.argv[1])
    if where := sys.argv[2:]:
        fill(folder / "history", *where, folder / "logs")
    policies = [json.loads(path.read_text()) for path in folder.glob("policy-*.json")]
    findings = examine(Spool(folder / "history"), policies)
    assert "secondpass" not in sys.modules
    largest = max(resource.getrusage(whose).ru_maxrss for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cost = {
        "checker_seconds": round(time.monotonic() - started),
        "checker_megabytes": largest >> (20 if sys.platform == "darwin" else 10),
    }
    print(json.dumps({"violations": findings.violations, "mix": dict(sorted(findings.mix.items()))} | cost))
