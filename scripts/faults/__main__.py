"""A seeded campaign of faults.

Each round edits or reverts some inputs and an undeclared file, starts a run and does one thing to it. Then, before
anything else runs, every output must be whole and every success that the run had recorded must still stand. Last, a
rerun must give what a clean run would.
With --server, the runs use a server of the campaign's own. All but luigid need root. With `--server hosts`,
they start on two login nodes in turn, which share a folder with two compute nodes as they would over NFS.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from campaign import FAULTS, Campaign
from settings import SERVERS, Setting

NEED_MOUNTS = {"full_disk", "read_only"}
NEED_SERVER = {"crash_server", "stop_server"}
NEED_HOSTS = {"crash_node", "crash_login_node"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"by default all that apply: {', '.join(FAULTS)}")
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--server", choices=SERVERS)
    where.add_argument("--snakefile", action="store_true", help="run the analysis as a Snakefile")
    arguments = parser.parse_args()
    left_out = {None: NEED_SERVER | NEED_HOSTS, "hosts": NEED_SERVER | NEED_MOUNTS}.get(
        arguments.server, NEED_MOUNTS | NEED_HOSTS
    )
    faults = arguments.faults or [name for name in FAULTS if name not in left_out]
    if wrong := [name for name in faults if name in left_out or name not in FAULTS]:
        parser.error(f"there is no fault {wrong[0]} in this setting")
    mounts = not NEED_MOUNTS.isdisjoint(faults)
    if mounts and "GREENPIPE_OWN_MOUNTS" not in os.environ:
        os.environ["GREENPIPE_OWN_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv])
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as cleanup:
        if mounts:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", home], check=True)
            cleanup.callback(subprocess.run, ["umount", "--lazy", home])
        os.environ["XDG_STATE_HOME"] = f"{home}/state"
        setting = SERVERS.get(arguments.server, Setting)(Path(home).resolve(), cleanup)
        campaign = Campaign(setting, arguments.seed, is_snakefile=arguments.snakefile)
        for number in range(arguments.rounds):
            try:
                campaign.round(faults[number % len(faults)])
            except AssertionError:
                print(f"Round {number} ({faults[number % len(faults)]}) failed.", file=sys.stderr)
                raise
            if number % 10 == 9:
                print(f"{number + 1} rounds so far.", file=sys.stderr)
    struck = ", ".join(f"{name} {times}" for name, times in campaign.struck.items())
    print(f"{arguments.rounds} rounds passed. Faults that struck while a run was going: {struck}.")
    print(f"{campaign.restored} runs restored a kept result.")


if __name__ == "__main__":
    main()
