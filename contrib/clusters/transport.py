"""Running commands here, or on another host through SSH."""

import os
import shlex
import subprocess
from typing import TYPE_CHECKING, NamedTuple

from contrib.clusters.plugin import Unreachable
from contrib.errors import UserError

if TYPE_CHECKING:
    import paramiko

_CONNECT_SECONDS = 20
_COMMAND_SECONDS = 120


class Ran(NamedTuple):
    code: int
    output: str
    errors: str


def connect(host: str, config_file: str) -> "paramiko.SSHClient":
    """Log in to `[user@]host` as `ssh` would, by key or agent. The host's key must already be known.

    A refusal is a `UserError`; a host that cannot be reached is an `OSError`.
    """
    import logging

    import paramiko

    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    user, _, alias = host.rpartition("@")
    path = os.path.expanduser(config_file)
    options = (paramiko.SSHConfig.from_path(path) if os.path.exists(path) else paramiko.SSHConfig()).lookup(alias)
    client = paramiko.SSHClient()
    known_hosts = options.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2").split()
    for file in map(os.path.expanduser, ["/etc/ssh/ssh_known_hosts", *known_hosts]):
        if os.path.isfile(file):
            client.load_system_host_keys(file)
    address = options["hostname"], int(options.get("port", 22))
    keys = [key for key in options.get("identityfile", []) if os.path.exists(key)]
    try:
        client.connect(
            *address,
            username=user or options.get("user"),
            key_filename=keys or None,
            look_for_keys=not keys,
            sock=_route(options, address, config_file),
            timeout=_CONNECT_SECONDS,
            banner_timeout=_CONNECT_SECONDS,
        )
    except paramiko.BadHostKeyException:
        raise UserError(f"{host}: its host key is not the one in known_hosts. Check with `ssh {host}`.") from None
    except paramiko.AuthenticationException:
        raise UserError(f"{host}: the login was refused. `ssh {host}` must work with no password.") from None
    except (paramiko.SSHException, EOFError) as error:
        if "known_hosts" in str(error):
            raise UserError(f"{host}: its host key is unknown. Log in once with `ssh {host}` to accept it.") from None
        if "authentication methods" in str(error) or "key" in str(error).lower():
            raise UserError(f"{host}: no usable key ({error}). `ssh {host}` must work with no password.") from None
        raise ConnectionError(str(error)) from error
    if transport := client.get_transport():
        transport.set_keepalive(30)
    return client


def _route(
    options: "paramiko.SSHConfigDict", address: tuple[str, int], config_file: str
) -> "paramiko.ProxyCommand | None":
    import paramiko

    if options.get("proxyjump", "none") != "none":
        *before, last = options["proxyjump"].split(",")
        jump = ["ssh", "-F", os.path.expanduser(config_file), "-o", "BatchMode=yes", "-W", "[{}]:{}".format(*address)]
        return paramiko.ProxyCommand(
            shlex.join([*jump, *(["-J", ",".join(before)] if before else []), f"ssh://{last}"])
        )
    return paramiko.ProxyCommand(options["proxycommand"]) if options.get("proxycommand") else None


class Here:
    def script(self, text: str) -> Ran:
        """Run bash text."""
        try:
            # In a process group of its own, so that Ctrl-C cannot cut a submission short and lose its ids.
            done = subprocess.run(
                ["bash", "-s"], input=os.fsencode(text), capture_output=True, timeout=_COMMAND_SECONDS, process_group=0
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"no answer within {_COMMAND_SECONDS} s") from None
        except BlockingIOError:
            raise Unreachable("no further process can be started here: see `ulimit -u`") from None
        return Ran(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))


class Remote(Here):
    """One connection, used by one command at a time, and made again when it has dropped."""

    _MARK = "greenpipe-output-follows"

    def __init__(self, host: str, config_file: str) -> None:
        self.host, self._config_file = host, config_file
        self._client: paramiko.SSHClient | None = None

    def script(self, text: str) -> Ran:
        import paramiko

        try:
            transport = self._client.get_transport() if self._client else None
            if not self._client or not transport or not transport.is_active():
                self._client = connect(self.host, self._config_file)
            # The text goes in through standard input, because the user's login shell may be any shell.
            stdin, stdout, stderr = self._client.exec_command("bash -ls", timeout=_COMMAND_SECONDS)
            stdin.write(os.fsencode(f"echo {self._MARK}\n{text}"))
            stdin.channel.shutdown_write()
            output, errors = os.fsdecode(stdout.read()), os.fsdecode(stderr.read())
            code = stdout.channel.recv_exit_status()
            if code == -1:
                raise ConnectionError("the connection dropped")
        except (OSError, EOFError, paramiko.SSHException) as error:
            self.close()
            cause = getattr(error, "strerror", None) or str(error) or "the connection dropped"
            raise Unreachable(f"{self.host}: {cause}") from error
        return Ran(code, output.partition(self._MARK + "\n")[2], errors)

    def require_shared(self, folder: str) -> None:
        """Refuse a host that does not see this very folder."""
        token = os.path.join(folder, f"probe-{os.urandom(8).hex()}")
        with open(token, "w"):
            pass
        try:
            seen = self.script(f"ls {shlex.quote(folder)} >/dev/null; test -e {shlex.quote(token)}\n").code == 0
        finally:
            os.unlink(token)
        if not seen:
            raise UserError(f"{self.host} does not see {os.getcwd()}. Running through SSH needs a shared file system.")

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None
