"""The copy of its code that each job leaves in the store: `about.json`, and the scripts under `files/`."""

import os
from typing import Any

import msgspec

from contrib.errors import UserError
from contrib.files import make_parent, whole_file
from contrib.repos.addresses import split_path
from contrib.repos.database import Database
from contrib.repos.objects import Entry
from contrib.repos.trees import EMPTY

ABOUT = "about.json"
FILES = "files"


class About(msgspec.Struct, kw_only=True):
    """Its paths start from the deepest folder that holds both the spec and all the scripts."""

    spec: dict[str, Any]
    home: str
    """The folder of the spec."""
    named: list[str]
    """The scripts that the transform itself names."""
    executable: list[str]
    modified: dict[str, int]
    """The time of each large program, by which a job knows it."""
    left_out: list[str]
    """The files that fewer people may read than the store. They may hold passwords, so the store has no copy."""
    image: str = ""
    image_identity: str = ""

    def lies_in(self, home: str) -> bool:
        """Say whether the scripts are still beside the spec."""
        paths = [os.path.join(home, os.path.relpath(name, self.home)) for name in self.named]
        return os.path.isdir(home) and all(map(os.path.exists, paths))


def about(db: Database, tree: str) -> About:
    entry = db.trees.child(Entry.from_stamp(tree), ABOUT)
    assert entry
    return msgspec.json.decode(b"".join(db.objects.blocks(entry)), type=About)


def files(db: Database, tree: str) -> dict[str, Entry]:
    folder = db.trees.child(Entry.from_stamp(tree), FILES) or EMPTY
    return {"/".join(parts): entry for parts, entry in db.trees.files(folder)}


def check_out(db: Database, tree: str, folder: str) -> str:
    """Write the scripts into a new or empty folder. Return the path at which their spec belongs."""
    if ":/" in folder:
        raise UserError("Code can be copied to a local folder only.")
    if os.path.exists(folder) and os.listdir(folder):
        raise UserError(f"{folder} is not empty. Name a new folder, so that no script of yours is replaced.")
    details = about(db, tree)
    for name, entry in files(db, tree).items():
        path = os.path.join(folder, *split_path(name))
        make_parent(path)
        with whole_file(path, 0o777 if name in details.executable else 0o666) as file:
            file.writelines(db.objects.blocks(entry))
        if name in details.modified:
            os.utime(path, ns=(details.modified[name], details.modified[name]))
    home = os.path.join(folder, *split_path(details.home))
    os.makedirs(home, exist_ok=True)
    return home
