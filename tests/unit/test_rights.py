"""A restored process has no right that its new pod lacks."""

import os
from dataclasses import replace

import pytest

from slackwater.agent.checkpoint import rights
from slackwater.agent.checkpoint.rights import Rights

POD = Rights(uid=1000, capabilities=0b0110, no_new_privileges=True, seccomp=True)
SYS_PTRACE, SYS_ADMIN = 1 << 19, 1 << 21


@pytest.mark.parametrize(
    ("saved", "excess"),
    [
        ({}, []),
        ({"capabilities": 0b0010}, []),
        ({"capabilities": 0b0001}, ["capabilities"]),
        ({"groups": [0]}, ["groups"]),
        ({"uid": 0}, ["user"]),
        ({"uid": 1001}, ["user"]),
        ({"no_new_privileges": False, "seccomp": False}, ["privilege escalation", "seccomp filter"]),
    ],
)
def test_each_right_beyond_the_pods_is_named(saved, excess):
    assert replace(POD, **saved).beyond(POD) == excess


def test_a_process_may_have_given_up_rights():
    assert POD.beyond(Rights(uid=0, capabilities=0b1111, no_new_privileges=False, seccomp=False)) == []


def test_rights_are_read_from_the_kernel():
    assert Rights.of(os.getpid()).uid == os.getuid()


@pytest.mark.parametrize(("held", "could"), [(0, False), (SYS_PTRACE, True), (SYS_PTRACE | SYS_ADMIN, False)])
def test_only_an_unprivileged_tracer_would_gain_from_a_restore(monkeypatch, held, could):
    monkeypatch.setattr(rights, "status_of", lambda _: {"CapBnd": [f"{held:016x}"]})
    assert rights.could_trace_criu(1) == could
