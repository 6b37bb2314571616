"""What importing the operators adds to importing Airflow's DAG and BaseOperator. Target: 10% at most."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

TARGET = 0.10
SAMPLES = 7
# Both imports in one process, so that whatever else the machine is doing weighs on them alike.
MEASURE = """
import json, time

def now():
    return {"wall": time.perf_counter(), "CPU": time.process_time()}

start = now()
from airflow.sdk import DAG, BaseOperator
middle = now()
from fastgpu_airflow import *
end = now()
print(json.dumps({clock: [middle[clock] - start[clock], end[clock] - middle[clock]] for clock in start}))
"""


def sample(home: str) -> dict[str, list[float]]:
    environment = {**os.environ, "AIRFLOW_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", MEASURE], env=environment).splitlines()[-1]
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as home:
        sample(home)  # It compiles the bytecode.
        samples = [sample(home) for _ in range(SAMPLES)]
    shares = {}
    for clock in ("wall", "CPU"):
        airflow, ours = map(statistics.median, zip(*(each[clock] for each in samples), strict=True))
        shares[clock] = ours / airflow
        print(
            f"{clock:<4}  Airflow {airflow * 1000:5.0f} ms  ours {ours * 1000:4.0f} ms  {shares[clock]:+.1%}"
        )
    # CPU time decides, since a busy machine stretches the wall's at random.
    is_met = shares["CPU"] <= TARGET
    print(f"Target: at most {TARGET:+.0%}, median of {SAMPLES}: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
