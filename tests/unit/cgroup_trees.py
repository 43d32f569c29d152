"""Stand-ins for a node's cgroup tree, made of ordinary files."""

from dataclasses import dataclass
from pathlib import Path

UID = "12-ab"
# A Burstable, a BestEffort and a Guaranteed pod's place, and a container's name below it.
LAYOUTS = {
    "cgroupfs": ("kubepods/burstable/pod12-ab", "kubepods/besteffort/pod12-ab", "kubepods/pod12-ab", "{}"),
    "systemd": (
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12_ab.slice",
        "kubepods.slice/kubepods-pod12_ab.slice",
        "cri-containerd-{}.scope",
    ),
    "kind-cgroupfs": (
        "kubelet/kubepods/burstable/pod12-ab",
        "kubelet/kubepods/besteffort/pod12-ab",
        "kubelet/kubepods/pod12-ab",
        "{}",
    ),
    "kind-systemd": (
        *(
            f"kubelet.slice/kubelet-kubepods.slice/{below}"
            for below in (
                "kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod12_ab.slice",
                "kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-pod12_ab.slice",
                "kubelet-kubepods-pod12_ab.slice",
            )
        ),
        "cri-containerd-{}.scope",
    ),
}
CLASSES = ("Burstable", "BestEffort", "Guaranteed")


@dataclass(frozen=True)
class Tree:
    root: Path
    v2: bool = True
    layout: str = "systemd"

    def pod(self, qos: str = "Burstable") -> str:
        return LAYOUTS[self.layout][CLASSES.index(qos)]

    def container(self, container_id: str, qos: str = "Burstable") -> str:
        return f"{self.pod(qos)}/{LAYOUTS[self.layout][-1].format(container_id)}"

    def file(self, path: str, name: str) -> Path:
        controller = name.partition(".")[0].replace("cgroup", "memory")
        return self.root / ("" if self.v2 else controller) / path / name

    def put(
        self, path: str, cpu_seconds: float = 0, charged: int = 0, cache: int = 0, pids: str = ""
    ) -> None:
        if self.v2:
            self.root.mkdir(exist_ok=True)
            (self.root / "cgroup.controllers").touch()
            files = {
                "cpu.stat": f"usage_usec {round(cpu_seconds * 1e6)}\nuser_usec 1",
                "cpu.max": "max 100000",
                "memory.current": charged,
                "memory.stat": f"active_file 7\ninactive_file {cache}",
                "memory.max": "max",
            }
        else:
            files = {
                "cpuacct.usage": round(cpu_seconds * 1e9),
                "cpu.cfs_period_us": 100000,
                "cpu.cfs_quota_us": -1,
                "memory.usage_in_bytes": charged,
                "memory.stat": f"inactive_file 7\ntotal_inactive_file {cache}",
                "memory.limit_in_bytes": 9223372036854771712,
            }
        for name, content in (files | {"cgroup.procs": pids}).items():
            self.file(path, name).parent.mkdir(parents=True, exist_ok=True)
            self.file(path, name).write_text(f"{content}\n")

    def put_troubles(
        self,
        path: str,
        periods: int = 0,
        throttled: int = 0,
        cpu_stall: float = 0,
        memory_stall: float = 0,
        oom_kills: int = 0,
    ) -> None:
        """Counters since the cgroup began. Stalls are in seconds, and v1 has none."""
        stat = self.file(path, "cpu.stat")
        usage = f"{stat.read_text().splitlines()[0]}\n" if self.v2 else ""
        stat.write_text(f"{usage}nr_periods {periods}\nnr_throttled {throttled}\n")
        if not self.v2:
            control = f"oom_kill_disable 0\nunder_oom 0\noom_kill {oom_kills}\n"
            self.file(path, "memory.oom_control").write_text(control)
            return
        self.file(path, "memory.events").write_text(f"oom 9\noom_kill {oom_kills}\noom_group_kill 0\n")
        averages = "avg10=0.00 avg60=0.00 avg300=0.00"
        for name, seconds in (("cpu.pressure", cpu_stall), ("memory.pressure", memory_stall)):
            lines = f"some {averages} total={round(seconds * 1e6)}\nfull {averages} total=0\n"
            self.file(path, name).write_text(lines)

    def cpu_limit(self, path: str) -> int | None:
        """In millicores."""
        quota = self.file(path, "cpu.max" if self.v2 else "cpu.cfs_quota_us").read_text().split()[0]
        return None if quota in ("max", "-1") else int(quota) // 100

    def memory_limit(self, path: str) -> int | None:
        limit = self.file(path, "memory.max" if self.v2 else "memory.limit_in_bytes").read_text().strip()
        return None if limit in ("max", "-1", "9223372036854771712") else int(limit)
