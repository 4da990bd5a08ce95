"""Ray contacts outside hosts unasked, so it is run only where there is nothing but loopback."""

from pathlib import Path

WHY = "needs a network namespace with only loopback: run it under ../shared/tools/offline"


def has_only_loopback():
    routes, addresses = Path("/proc/net/route"), Path("/proc/net/if_inet6")
    if not routes.exists():
        return False
    devices = [line.split()[0] for line in routes.read_text().splitlines()[1:]]
    if addresses.exists():
        devices += [line.split()[-1] for line in addresses.read_text().splitlines()]
    return set(devices) <= {"lo"}


def quiet_environment(folder):
    """Variables that keep Ray from trying to. `folder` must have a short path."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": str(folder),
        "HOME": str(folder),
    }
