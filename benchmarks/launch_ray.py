"""Ray's cluster launcher on the same hosts, with Ray already installed on each."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.launch_hosts import COMMAND, KEY_FILE, Site, export

VERSION = "2.61.0"
_SETTINGS = {
    # One report is sent even with statistics off.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # With the default autoscaler the worker never joins.
    "RAY_UP_enable_autoscaler_v2": "0",
    # The head looks for missing workers every five seconds unless told otherwise.
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
}
_DRIVER = f"""
import subprocess, ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as In

@ray.remote
def rank():
    subprocess.run(["bash", "-c", {COMMAND!r}], check=True)

ray.init(address="auto")
group = ray.util.placement_group([{{"CPU": 1}}] * 2, strategy="STRICT_SPREAD")
ray.get([rank.options(scheduling_strategy=In(group, bundle)).remote() for bundle in range(2)])
"""


def install(environment: Path) -> None:
    done = environment / f"ray-{VERSION}"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", f"ray[default]=={VERSION}"], check=True)
        done.touch()


class Ray:
    """The commands to time."""

    def __init__(self, site: Site, environment: Path) -> None:
        ray = environment / "bin/ray"
        self.run = f"{ray} exec ray.yaml --disable-usage-stats '{environment}/bin/python /root/driver.py'"
        self.start_and_run = f"{ray} up ray.yaml --yes --disable-usage-stats && {self.run}"
        self.release = f"{ray} down ray.yaml --yes"
        for machine in site.machines:
            copy = machine.root_path / environment.relative_to("/")
            shutil.copytree(environment, copy, symlinks=True, copy_function=os.link)
            export(machine, **_SETTINGS)
            (machine.root_path / "root/driver.py").write_text(_DRIVER)
        for address, host in site.hosts.items():
            export(host, PATH=f"{environment}/bin:/usr/bin:/bin", OWN_ADDRESS=address)
        site.write("ray.yaml", json.dumps(_config(*site.hosts)))


def _config(head: str, worker: str) -> dict[str, object]:
    """Less than the defaults do: no dashboard, and no `ray stop` before starting."""
    start = "ray start --disable-usage-stats --node-ip-address=$OWN_ADDRESS --object-store-memory=100000000"
    return {
        "cluster_name": "benchmark",
        "provider": {"type": "local", "head_ip": head, "worker_ips": [worker]},
        "auth": {"ssh_user": "root", "ssh_private_key": KEY_FILE},
        "min_workers": 1,
        "max_workers": 1,
        "head_start_ray_commands": [
            f"{start} --head --port=6379 --include-dashboard=false "
            "--autoscaling-config=~/ray_bootstrap_config.yaml"
        ],
        "worker_start_ray_commands": [f"{start} --address=$RAY_HEAD_IP:6379"],
    }
