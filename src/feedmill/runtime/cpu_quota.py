"""The CPU time that this process's cgroups allow, as `docker run --cpus` or Kubernetes sets it.

A quota hides no core, so Python's own counts miss it. joblib and Ray look only at the top of
/sys/fs/cgroup, and so miss the quota of a systemd unit, or of any container without a namespace.
"""

import glob
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# By the type of the mount. Together, a group's files hold its quota and its period.
_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
_LIMIT = re.compile(r"\s*([1-9][0-9]{0,19})\s+([1-9][0-9]{0,19})\s*")
_GROUP = re.compile(r"^\d+:([^:\n]*):(/.*)$", re.MULTILINE)
_MOUNT = re.compile(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)


@cache
def in_cores() -> int | None:
    """The lowest quota, rounded up so that all of it can be used. None if none can be read."""
    limits = (_LIMIT.fullmatch(" ".join(map(_text, files))) for files in _limit_files())
    return min((-(-int(each[1]) // int(each[2])) for each in limits if each), default=None)


def _limit_files() -> Iterator[list[Path]]:
    """Those of this process's group and of each above it, as far as they are mounted."""
    groups = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(group)
        for controllers, group in _GROUP.findall(_text(_PROCESS / "cgroup"))
        if not controllers or "cpu" in controllers.split(",")
    }
    for root, mount, kind, options in _MOUNT.findall(_text(_PROCESS / "mountinfo")):
        if kind not in groups or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        top = Path(_unescaped(mount))
        below = _place(groups[kind], PurePosixPath(_unescaped(root)), top)
        # A group that is outside the mounted ones is bound by none of them.
        if ".." not in below.parts:
            for folder in (below, *below.parents):
                yield [top / folder / name for name in _FILES[kind]]


def _place(group: PurePosixPath, root: PurePosixPath, top: Path) -> PurePosixPath:
    """Where `group` is below `top`, at which the group `root` is mounted."""
    if group.is_relative_to(root):
        return group.relative_to(root)
    # A cgroup namespace spells what is above it as "..", so the names between must be searched for.
    if levels := root.parts.count(".."):
        for above in glob.iglob("*/" * levels, root_dir=top):
            found = PurePosixPath(above, *group.parts[1:])
            if str(os.getpid()) in _text(top / found / "cgroup.procs").split():
                return found
    return PurePosixPath()


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
