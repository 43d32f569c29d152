"""A container's mount table."""

import pytest

from slackwater.agent.checkpoint.mounts import (
    external_points,
    fit_table,
    lasting_points,
    leftover_points,
    parse_mounts,
    scratch_points,
    termination_log,
    upper_directory,
)
from tests.unit.criu_records import record

TABLE = rf"""1 0 0:1 / / rw master:1 - overlay overlay rw,lowerdir=/l:/m,upperdir=/snap\054\040s/fs,workdir=/w
2 1 0:2 / /proc rw - proc proc rw
3 2 0:2 /sys /proc/sys ro - proc proc rw
4 2 0:3 /null /proc/kcore rw - tmpfs tmpfs rw
5 1 0:4 / /dev/shm rw - tmpfs  rw,size=65536k
6 1 8:1 /pods/x/volumes/data /my\040data\134 rw - ext4 /dev/sda1 rw
7 1 8:1 /runtime/volumes/{"a" * 64} /declared rw - ext4 /dev/sda1 rw
8 5 0:5 / /dev/shm rw - tmpfs shm rw
"""


def test_the_new_pod_provides_every_mount_once_but_the_root_and_proc():
    assert external_points(parse_mounts(TABLE)) == ["/proc/kcore", "/dev/shm", "/my data\\", "/declared"]


def test_shared_memory_and_an_images_own_volumes_are_saved():
    assert set(scratch_points(parse_mounts(TABLE))) == {"/dev/shm", "/declared"}


def test_the_writable_layer_is_the_roots_upper_directory():
    assert upper_directory(parse_mounts(TABLE)) == "/snap, s/fs"


@pytest.mark.parametrize("root", ["btrfs /dev/sda1 rw", "overlay overlay ro,lowerdir=/l"])
def test_a_root_without_one_cannot_be_saved(root):
    with pytest.raises(RuntimeError, match="only overlayfs"):
        upper_directory(parse_mounts(f"1 0 0:1 / / rw - {root}\n"))


def test_a_mount_point_may_have_any_character_that_the_kernel_does_not_escape():
    assert [m.point for m in parse_mounts("1 0 0:1 / /a\rb rw - tmpfs tmpfs rw\n")] == ["/a\rb"]


def test_only_writable_volumes_outside_the_image_are_synced():
    more = """9 1 8:1 /pods/x/containers/main/0a1b2c3d /dev/message rw - ext4 /dev/sda1 rw
10 1 8:1 /pods/x/volumes/input /input ro,relatime - ext4 /dev/sda1 rw
"""
    table = parse_mounts(TABLE + more)

    assert lasting_points(table, ["/declared"]) == ["/my data\\"]
    assert termination_log(table) == "/dev/message"


def test_what_nvidias_runtime_leaves_behind_is_not_saved():
    table = parse_mounts(TABLE + "9 1 0:9 / /run/nvidia-ctk-hook0f-1e rw - tmpfs tmpfs rw\n")
    assert leftover_points(table) == ["/run/nvidia-ctk-hook0f-1e"]


def test_nvidias_legacy_mode_is_refused_by_name():
    with pytest.raises(RuntimeError, match="legacy mode"):
        leftover_points(parse_mounts("9 2 0:9 /x /proc/driver/nvidia/gpus/0000:00:1e.0 ro - proc proc rw\n"))


def test_a_saved_table_gets_the_new_pods_restrictions_and_loses_the_old_nodes_mounts():
    read_only, no_exec, no_symlinks, slave = 1, 8, 256, 1 << 19
    new = parse_mounts("2 1 0:2 / /proc rw - proc proc rw\n3 1 8:1 /v /data ro,noexec - ext4 /dev/sda1 rw\n")
    saved = [record(f5=slave, f7=point, f11=4) for point in (b"/proc", b"/data", b"/sys/fs/cgroup/rdma")]

    fit_table(saved, {mount.point: mount for mount in new}, forbid_symlinks=True)

    assert [(each.text(7), each.number(5), each.number(11)) for each in saved] == [
        (b"/proc", 0, 0),
        (b"/data", read_only | no_exec | no_symlinks, 0),
    ]
