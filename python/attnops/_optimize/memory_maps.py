"""Which files this process has mapped, as Linux and macOS each tell it."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

# Of macOS's struct proc_regionwithpathinfo: the protection, the inheritance, the address, the size
# and the file's path.
_REGION = struct.Struct("I4xI68xQQ152x1024s")
_PROC_PIDREGIONPATHINFO = 8
_READ_AND_WRITE, _VM_INHERIT_COPY = 3, 1


def private_file_maps() -> Iterator[tuple[range, bytes]]:
    """The addresses and the path of each map that can be written, with no effect on its file."""
    return _on_macos(ctypes.CDLL(None)) if sys.platform == "darwin" else _on_linux()


def _on_linux() -> Iterator[tuple[range, bytes]]:
    maps = Path("/proc/self/maps")
    for line in maps.read_bytes().splitlines() if maps.exists() else ():
        addresses, access, _, _, _, *path = line.split(maxsplit=5)
        if access == b"rw-p" and path:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            yield range(start, end), path[0]


def _on_macos(system: ctypes.CDLL) -> Iterator[tuple[range, bytes]]:
    region, end = ctypes.create_string_buffer(_REGION.size), 0
    # Each call gives the first region from that address on, or 0 after the last.
    while _REGION.size == system.proc_pidinfo(
        os.getpid(), _PROC_PIDREGIONPATHINFO, ctypes.c_uint64(end), region, _REGION.size
    ):
        protection, inheritance, start, size, padded_path = _REGION.unpack(region)
        end, path = start + size, padded_path.partition(b"\0")[0]
        if protection == _READ_AND_WRITE and inheritance == _VM_INHERIT_COPY and path:
            yield range(start, end), path
