"""Read every .dly file of a folder on two threads, and do nothing with the bytes. Usage: FOLDER"""

import os
import sys
import threading

THREADS = 2
BLOCK = 1 << 18
"""A block of this size stays in a core's cache."""


def discard(folder: int, names: list[str]) -> None:
    block = [bytearray(BLOCK)]
    for name in names:
        file = os.open(name, os.O_RDONLY, dir_fd=folder)
        while os.readv(file, block) == BLOCK:
            pass
        os.close(file)


folder = os.open(sys.argv[1], os.O_RDONLY)
names = [name for name in os.listdir(folder) if name.endswith(".dly")]
for number in range(THREADS):
    threading.Thread(target=discard, args=(folder, names[number::THREADS])).start()
