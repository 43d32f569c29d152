"""The agent's CUDA worker, which here also writes down when the driver's slow calls begin and end."""

import os
import time

from cuda.bindings import driver

from slackwater.agent.gpu import cuda

log = os.open(os.environ["DRIVER_CALL_LOG"], os.O_WRONLY | os.O_APPEND)


def timed(name):
    call = getattr(driver, f"cuCheckpointProcess{name}")

    def call_and_log(pid, arguments):
        os.write(log, f"{name} {pid} began {time.monotonic()}\n".encode())
        began, result, ended = time.monotonic(), call(pid, arguments), time.monotonic()
        os.write(log, f"{name} {pid} ended {began} {ended}\n".encode())
        return result

    setattr(driver, f"cuCheckpointProcess{name}", call_and_log)


if __name__ == "__main__":
    for each in ("Lock", "Checkpoint", "Restore"):
        timed(each)
    cuda.serve()
