"""The limits of control groups, on folders that stand for /proc and /sys."""

import os

import pytest

from torch_ampdev import _C

MIB = 2**20
PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
FREE = 500 * MIB
# Each version's line of /proc/self/cgroup, mount, limit's file, "no limit" and label of the use.
VERSIONS = {
    "v1": ("4:cpu,memory:", "memory", "memory.limit_in_bytes", 2**63 - 4096, "total_rss"),
    "v2": ("0::", "", "memory.max", "max", "anon"),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def lay_out(root, version, own, groups):
    """`groups` gives each group's limit and use, in MiB."""
    line, mount, limit_file, unlimited, label = VERSIONS[version]
    write(root / "proc/meminfo", f"MemTotal: 1 kB\nMemAvailable:   {FREE // 1024} kB")
    write(root / "proc/self/cgroup", f"9:name=systemd:/other\n5:pids:/other\n{line}{own}")
    for group, (limit, used) in groups.items():
        folder = root / "sys/fs/cgroup" / mount / group
        write(folder / limit_file, unlimited if limit is None else limit * MIB)
        write(folder / "memory.stat", f"{label}_huge 7\n{label} {used * MIB}")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("own", "groups", "expected"),
    [
        pytest.param("/", {"": (300, 100)}, (300, 200), id="a container"),
        pytest.param("/a/b", {"a/b": (300, 100)}, (300, 200), id="its own group"),
        pytest.param("/a/b/c", {"a": (300, 100), "a/b/c": (None, 1)}, (300, 200), id="far above"),
        pytest.param("/a/b", {"a": (400, 390), "a/b": (300, 1)}, (300, 10), id="a busy sibling"),
        pytest.param("/a", {"a": (300, 301)}, (300, 0), id="over the limit"),
        pytest.param("/a", {"a": (900, 0), "other": (1, 0)}, (900, 500), id="a busy host"),
        pytest.param("/docker/1f", {"": (300, 100)}, (300, 200), id="a mounted subtree"),
        pytest.param("/docker/1f/job", {"job": (300, 100)}, (300, 200), id="inside a subtree"),
        pytest.param("/../a", {"": (300, 100), "a": (1, 0)}, (300, 200), id="out of sight"),
        pytest.param("/a b:c.scope", {"a b:c.scope": (300, 100)}, (300, 200), id="an odd name"),
    ],
)
def test_every_group_above_the_process_limits_it(tmp_path, version, own, groups, expected):
    lay_out(tmp_path, version, own, groups)
    assert _C.host_memory(str(tmp_path)) == tuple(size * MIB for size in expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_without_a_limit_the_host_s_figures_hold(tmp_path, version):
    assert _C.host_memory(str(tmp_path)) == (PHYSICAL, PHYSICAL)
    lay_out(tmp_path, version, "/a", {"": (None, 900), "a": (None, 900)})
    assert _C.host_memory(str(tmp_path)) == (PHYSICAL, FREE)


def test_version_1_tells_of_a_parent_that_is_not_mounted(tmp_path):
    lay_out(tmp_path, "v1", "/pod/container", {"": (None, 0)})
    statistics = f"hierarchical_memory_limit {300 * MIB}\ntotal_rss {100 * MIB}"
    write(tmp_path / "sys/fs/cgroup/memory/memory.stat", statistics)
    assert _C.host_memory(str(tmp_path)) == (300 * MIB, 200 * MIB)
