"""Usage: caching_client.py FOLDER. Mounts over FOLDER a view of it that is out of date in the ways that NFS is.

The kernel is told to believe every answer for a minute: attributes, names, and that a name is absent. As on NFS,
opening a file asks the server, and opening a folder checks the names in it again. A name that is believed leads to the
file that it led to before, and a file that is gone from the server is a stale handle. Locks hold on this host only.

SIGUSR1 empties the caches, and then writes the number of requests so far to the file that $REPORT names.
"""

import collections
import contextlib
import errno
import functools
import os
import resource
import signal
import stat
import sys
from pathlib import Path

import pyfuse3
import trio

BELIEVED_FOR = 60
COPIED = ("mode", "nlink", "uid", "gid", "size", "blocks", "atime_ns", "mtime_ns", "ctime_ns")


def request(method):
    """Count a request, and pass its error on to the caller."""

    @functools.wraps(method)
    async def answer(self, *arguments):
        self.requests += 1
        try:
            return await method(self, *arguments)
        except OSError as error:
            raise pyfuse3.FUSEError(error.errno) from None

    return answer


def attributes(status, inode):
    found = pyfuse3.EntryAttributes()
    found.st_ino = inode
    found.entry_timeout = found.attr_timeout = BELIEVED_FOR
    for name in COPIED:
        setattr(found, f"st_{name}", getattr(status, f"st_{name}"))
    return found


class Client(pyfuse3.Operations):
    def __init__(self, folder):
        super().__init__()
        self.handles = {pyfuse3.ROOT_INODE: os.open(folder, os.O_PATH)}
        self.references = collections.Counter()
        self.believed = collections.defaultdict(dict)
        """For each folder, the inode that the kernel has for each name. It is 0 for an absent one."""
        self.listings = {}
        self.requests = 0

    def handle(self, inode):
        if not os.fstat(self.handles[inode]).st_nlink:
            raise OSError(errno.ESTALE, "")
        return self.handles[inode]

    def path(self, inode):
        return f"/proc/self/fd/{self.handle(inode)}"

    def entry(self, folder, name):
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.handle(folder))
        status = os.fstat(handle)
        if self.handles.setdefault(status.st_ino, handle) != handle:
            os.close(handle)
        self.references[status.st_ino] += 1
        self.believed[folder][name] = status.st_ino
        return attributes(status, status.st_ino)

    async def check_names(self, folder):
        for name, inode in list(self.believed[folder].items()):
            try:
                now = os.lstat(name, dir_fd=self.handles[folder]).st_ino
            except (FileNotFoundError, KeyError):
                now = 0
            if now != inode:
                self.believed[folder].pop(name, None)
                with contextlib.suppress(OSError):  # in a thread, because the kernel first waits for other answers
                    await trio.to_thread.run_sync(pyfuse3.invalidate_entry, folder, name)

    async def empty_caches(self):
        for inode in list(self.handles):
            await self.check_names(inode)
            with contextlib.suppress(OSError):
                pyfuse3.invalidate_inode(inode, attr_only=True)

    async def forget(self, counts):
        for inode, count in counts:
            self.references[inode] -= count
            if self.references[inode] <= 0 and inode != pyfuse3.ROOT_INODE:
                del self.references[inode]
                self.believed.pop(inode, None)
                os.close(self.handles.pop(inode))

    @request
    async def lookup(self, folder, name, context):
        try:
            return self.entry(folder, name)
        except FileNotFoundError:
            self.believed[folder][name] = 0
            absent = pyfuse3.EntryAttributes()
            absent.st_ino, absent.entry_timeout = 0, BELIEVED_FOR
            return absent

    @request
    async def getattr(self, inode, context):
        return attributes(os.fstat(self.handles[inode]), inode)

    @request
    async def setattr(self, inode, wanted, fields, file, context):
        if fields.update_size:
            os.truncate(file or self.path(inode), wanted.st_size)
        if fields.update_mode:
            os.chmod(self.path(inode), stat.S_IMODE(wanted.st_mode))
        if fields.update_mtime and not stat.S_ISLNK(os.fstat(self.handles[inode]).st_mode):
            os.utime(self.path(inode), ns=(wanted.st_mtime_ns, wanted.st_mtime_ns))
        return attributes(os.fstat(self.handles[inode]), inode)

    @request
    async def statfs(self, context):
        found, real = pyfuse3.StatvfsData(), os.statvfs(self.handles[pyfuse3.ROOT_INODE])
        for name in ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax"):
            setattr(found, f"f_{name}", getattr(real, f"f_{name}"))
        return found

    @request
    async def readlink(self, inode, context):
        return os.readlink(b"", dir_fd=self.handle(inode))

    @request
    async def mkdir(self, folder, name, mode, context):
        os.mkdir(name, mode, dir_fd=self.handle(folder))
        return self.entry(folder, name)

    @request
    async def symlink(self, folder, name, target, context):
        os.symlink(target, name, dir_fd=self.handle(folder))
        return self.entry(folder, name)

    @request
    async def link(self, inode, folder, name, context):
        os.link(self.path(inode), name, dst_dir_fd=self.handle(folder))
        return self.entry(folder, name)

    @request
    async def unlink(self, folder, name, context):
        os.unlink(name, dir_fd=self.handle(folder))
        self.believed[folder][name] = 0

    @request
    async def rmdir(self, folder, name, context):
        os.rmdir(name, dir_fd=self.handle(folder))
        self.believed[folder][name] = 0

    @request
    async def rename(self, folder, name, new_folder, new_name, flags, context):
        if flags:
            raise OSError(errno.EINVAL, "")
        os.rename(name, new_name, src_dir_fd=self.handle(folder), dst_dir_fd=self.handle(new_folder))
        self.believed[new_folder][new_name] = self.believed[folder].pop(name, -1)

    @request
    async def create(self, folder, name, mode, flags, context):
        file = os.open(name, flags & ~os.O_DIRECT, mode, dir_fd=self.handle(folder))
        return pyfuse3.FileInfo(fh=file, keep_cache=False), self.entry(folder, name)

    @request
    async def open(self, inode, flags, context):
        file = os.open(self.path(inode), flags & ~(os.O_NOFOLLOW | os.O_DIRECT))
        pyfuse3.invalidate_inode(inode, attr_only=True)
        return pyfuse3.FileInfo(fh=file, keep_cache=False)

    @request
    async def read(self, file, offset, size):
        return os.pread(file, size, offset)

    @request
    async def write(self, file, offset, content):
        return os.pwrite(file, content, offset)

    async def release(self, file):
        os.close(file)

    @request
    async def opendir(self, inode, context):
        await self.check_names(inode)
        pyfuse3.invalidate_inode(inode, attr_only=True)
        listing = os.open(self.path(inode), os.O_RDONLY)
        self.listings[listing] = inode, os.listdir(os.fsencode(self.path(inode)))
        return listing

    async def readdir(self, listing, start, token):
        folder, names = self.listings[listing]
        for position, name in enumerate(names[start:], start + 1):
            with contextlib.suppress(OSError):
                found = self.entry(folder, name)
                if not pyfuse3.readdir_reply(token, name, found, position):
                    await self.forget([(found.st_ino, 1)])
                    return

    async def releasedir(self, listing):
        del self.listings[listing]
        os.close(listing)


async def serve(client):
    async with trio.open_nursery() as tasks:
        tasks.start_soon(pyfuse3.main)
        with trio.open_signal_receiver(signal.SIGUSR1) as signals:
            while True:
                Path(os.environ["REPORT"]).write_text(f"{client.requests}\n")
                await anext(signals)
                await client.empty_caches()


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.umask(0)
    client = Client(sys.argv[1])
    pyfuse3.init(client, sys.argv[1], {"allow_other", "fsname=caching_client"})
    trio.run(serve, client)
