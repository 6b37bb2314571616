"""Run the MNIST DAG through Airflow on two local nodes. Everything it writes goes to `.demo/`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from prepare_data import write_digits

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / ".demo"
LOG = DEMO / "airflow.log"
# Of all that Airflow prints: the start of each task, and the job's own progress.
TASK_STARTED = re.compile(r"\[DAG TEST\] starting task_id=(\S+)")
PROGRESS = re.compile(r"epoch \d+: loss [\d.]+, accuracy [\d.]+")


def airflow(*arguments: str) -> None:
    """Run an Airflow command in the demo's own home, whatever other Airflow this shell points at."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment |= {
        "AIRFLOW_HOME": str(DEMO / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__FASTGPU__DEPLOYMENT": "demo",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
        "FASTGPU_HOME": str(DEMO / "nodes"),
        "PYTHONUNBUFFERED": "1",
    }
    command = [sys.executable, "-m", "airflow", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with LOG.open("a") as log, subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        shown = set()
        for line in process.stdout:
            log.write(line)
            task, progress = TASK_STARTED.search(line), PROGRESS.search(line)
            if (news := f"  {task[1]}" if task else progress and f"    {progress[0]}") and news not in shown:
                shown.add(news)
                print(news, flush=True)
    if process.returncode:
        errors = re.findall(r"^\S*(?:Error|Exception): .*(?:\n  .*)*", LOG.read_text(), re.MULTILINE)
        sys.exit("\n".join([*errors[:1], f"`airflow {' '.join(arguments[:2])}` failed. Its log is {LOG}"]))


def report(result: Path) -> None:
    phases = json.loads((result / "_manifest.json").read_text())["phases"]
    print("\nPhases")
    for name, seconds in phases.items():
        print(f"  {name:<10}{seconds:6.1f} s")
    print(f"\nHeld-out accuracy: {json.loads((result / 'metrics.json').read_text())['accuracy']:.3f}")
    print(f"Model: {result / 'model.pt'}")


def main() -> None:
    DEMO.mkdir(exist_ok=True)
    LOG.write_text("")
    print("Preparing 5,000 MNIST digits", flush=True)
    write_digits(DEMO / "data")
    print("Setting up Airflow", flush=True)
    airflow("db", "migrate")
    print("Running the DAG fastgpu_mnist on two local nodes", flush=True)
    runs = DEMO / "runs"
    earlier = set(runs.glob("*"))
    airflow(
        "dags", "test", "fastgpu_mnist", "--conf", json.dumps({"data": f"{DEMO}/data", "output": f"{runs}"})
    )
    (result,) = set(runs.glob("*")) - earlier
    report(result)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
