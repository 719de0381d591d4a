"""The base system, which never counts in a fingerprint. A security patch must not rerun a month's work."""

import functools
import os
import re
import sys

_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")
_SHELLS = "sh bash dash zsh ksh csh tcsh busybox"
_COREUTILS = """
    [ arch b2sum base32 base64 basename cat chgrp chmod chown cksum comm cp csplit cut date dd df dir dirname du echo
    env expand expr factor false fmt fold groups head hostid id install join link ln logname ls md5sum mkdir mkfifo
    mktemp mv nice nl nohup nproc numfmt od paste pr printenv printf pwd readlink realpath rm rmdir seq sha1sum
    sha256sum sha512sum shuf sleep sort split stat stdbuf sum sync tac tail tee test timeout touch tr true truncate
    tsort tty uname unexpand uniq unlink wc who whoami yes
"""
_THEIR_KIN = """
    awk gawk mawk sed grep egrep fgrep find xargs diff cmp tar gzip gunzip zcat zgrep bzip2 bunzip2 bzcat xz unxz xzcat
    zstd zip unzip which hostname getent getconf locale ldconfig ldd ps kill pgrep free flock setsid taskset ionice time
    column perl rev tput file less sudo su mount umount curl wget rsync scp
"""
_PROGRAMS = frozenset(f"{_SHELLS} {_COREUTILS} {_THEIR_KIN}".split())

is_launcher = re.compile(r"docker|ssh|srun|sbatch|condor_\w+|mpirun(\..*)?|mpiexec(\..*)?|orterun|prterun").fullmatch
"""These programs have work done by processes that are not their children, and so are not observed."""
is_runtime = re.compile(
    r"podman|conmon|crun|runc|apptainer|singularity|starter(-suid)?|bwrap|slirp4netns|pasta|netavark|fuse-overlayfs"
    r"|squashfuse\w*|fusermount3?|new[ug]idmap|catatonit|exe|x?(ip6?|nf)tables.*|orted|prted"
).fullmatch
"""These programs set up containers and parallel jobs. What they read for themselves is no part of a result."""

is_system_file = re.compile(
    r"/(proc|sys|dev|run(?!/media)|etc|boot|var/(run|lock|log|cache|spool|lib/(containers|sss|dbus)))(/|$)"
    r"|(/usr)?/lib(32|64)?(/[\w.]+-linux-gnu\w*)?(/glibc-hwcaps.*|/tls.*|/[^/]*\.so[.\d]*)?$"
    r"|(/usr)?/lib(64)?/(\w+-linux-gnu\w*/|locale|gconv|ssl|terminfo|os-release|sudo|python3/dist-packages/apt)"
    r"|(/usr(/local)?)?/lib/userdb(/|$)"
    r"|/usr(/local)?/share/(locale|i18n|zoneinfo|terminfo|fonts|fontconfig|ca-certificates|perl|misc|containers)"
    r"|(/usr(/local)?(/s?bin|/share)?|/s?bin|/var|/home|/opt|/tmp|/)$"
).match
is_cache_or_credential = re.compile(
    r"/\.(cache|ssh|aws|netrc|s3cfg|docker|globus|gnupg|kube|condor|apptainer|singularity|nv|python_history)(/|$)"
    r"|/\.(local/share|config)/containers(/|$)|/\.local/state(/|$)|/\.font|/fontconfig(/|$)|/__pycache__(/|$)"
    r"|/(krb5cc_|x509up_u|bt_u\d|hsperfdata_|greenpipe-scratch-|ompi\.|\.nfs[0-9a-f]{8})"
).search
is_python_itself = re.compile(
    r"/lib(64)?/(python3[.\d]*t?(/|$|\.zip$)|libpython3)|/(pyvenv\.cfg|pybuilddir\.txt)$|\._pth$"
).search
is_searched_at_start = re.compile(
    r"\.so[.\d]*$|/(glibc-hwcaps|tls|haswell|avx512_1|x86_64|aarch64)(/|$)|/Modules/Setup\.local$|/python[.\d]*$"
).search
installed_package = re.compile(r"(.*/(?:site|dist)-packages)(?:/([^/]*)|$)").match
is_python_program = re.compile(r"(python|pypy)[.\d]*t?").fullmatch


@functools.lru_cache(maxsize=1024)
def is_system_program(path: str) -> bool:
    """The Python that runs the tasks is one too, because its version is in every fingerprint."""
    folder, name = os.path.split(path)
    if is_launcher(name) or is_runtime(name) or (folder in _SYSTEM_FOLDERS and name in _PROGRAMS):
        return True
    return bool(is_python_program(name)) and os.path.realpath(path) == os.path.realpath(sys.executable)
