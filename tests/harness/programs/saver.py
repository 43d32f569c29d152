"""A program that saves itself into /state when it gets SIGUSR1, and goes on from there.

MANNER is what it does on that signal instead: "ignores" it, "exits" without saving, or "crashes" half way. It
then saves by itself, after every sixth step.
"""

import ctypes
import hashlib
import json
import os
import secrets
import signal
import sys
import time
from pathlib import Path

state, bulk = Path("/state/progress.json"), Path("/state/deep/bulk")
manner, told = os.environ.get("MANNER", "saves"), []
signal.signal(signal.SIGUSR1, signal.SIG_IGN if manner == "ignores" else lambda *_: told.append(True))
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


def save():
    bulk.parent.mkdir(exist_ok=True)
    bulk.write_bytes(data := secrets.token_bytes(1 << 20) * (32 if manner == "saves" else 1))
    state.write_text(
        json.dumps({"identity": identity, "step": step, "sum": hashlib.sha256(data).hexdigest()})
    )


identity, step = secrets.token_hex(4), 0
if state.exists():
    saved = json.loads(state.read_text())
    assert hashlib.sha256(bulk.read_bytes()).hexdigest() == saved["sum"]
    identity, step = saved["identity"], saved["step"]

while not told:
    step += 1
    print(json.dumps({"identity": identity, "step": step}), flush=True)
    if manner != "saves" and step % 6 == 0:
        save()
    time.sleep(0.25)
if manner == "saves":
    save()
elif manner == "crashes":
    state.write_text("")
    ctypes.string_at(0)
