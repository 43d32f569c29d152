"""A container's mount table."""

import pytest

from slackwater.agent.checkpoint.mounts import external_points, parse_mounts, scratch_points, upper_directory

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
