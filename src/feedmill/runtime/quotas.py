"""The CPU time and memory that this process's cgroups allow, as Docker or Kubernetes sets them.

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
_CPU_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
_MEMORY_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}
_BYTES = re.compile(r"\s*([1-9][0-9]{0,19})\s*")
_LIMIT = re.compile(r"\s*([1-9][0-9]{0,19})\s+([1-9][0-9]{0,19})\s*")
_GROUP = re.compile(r"^\d+:([^:\n]*):(/.*)$", re.MULTILINE)
_MOUNT = re.compile(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)


@cache
def in_cores() -> int | None:
    """The lowest quota, rounded up so that all of it can be used. None if none can be read."""
    files = ([folder / name for name in _CPU_FILES[kind]] for kind, folder in _groups("cpu"))
    limits = (_LIMIT.fullmatch(" ".join(map(_text, each))) for each in files)
    return min((-(-int(each[1]) // int(each[2])) for each in limits if each), default=None)


def memory_bytes() -> int:
    """The machine's, or the lowest limit. The page cache counts towards that too."""
    texts = (_text(folder / _MEMORY_FILES[kind]) for kind, folder in _groups("memory"))
    limits = [int(each[1]) for each in map(_BYTES.fullmatch, texts) if each]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _groups(controller: str) -> Iterator[tuple[str, Path]]:
    """This process's group and each above it, as far as they are mounted, with the mount's type."""
    groups = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(group)
        for controllers, group in _GROUP.findall(_text(_PROCESS / "cgroup"))
        if not controllers or controller in controllers.split(",")
    }
    for root, mount, kind, options in _MOUNT.findall(_text(_PROCESS / "mountinfo")):
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        top = Path(_unescaped(mount))
        below = _place(groups[kind], PurePosixPath(_unescaped(root)), top)
        # A group that is outside the mounted ones is bound by none of them.
        if ".." not in below.parts:
            for folder in (below, *below.parents):
                yield kind, top / folder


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
