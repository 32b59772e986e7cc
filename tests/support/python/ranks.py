"""Starts ranks on the loopback address."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *words):
    """Returns standard output."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    result = subprocess.run(
        [*launcher, *address, *map(str, words)],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def unsupervised(*commands):
    """A process for each command, as on separate machines: no launcher ends them together."""
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared = os.environ | LOOPBACK | address | {"WORLD_SIZE": str(len(commands))}
    processes = [
        subprocess.Popen(
            command,
            env=shared | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, command in enumerate(commands)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def failure_of(process):
    """Its output. A crash is no clean failure."""
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 1, output
    return output
