"""Random commands, against a model that keeps whole dicts of files."""

import contextlib
import copy
import random
from dataclasses import dataclass

import pytest
from support.data import pfs, spec
from support.seeds import seeds

from contrib import UserError
from contrib.repos import Store, records

PIPELINES = {"up": ("dev", ["raw"]), "both": ("master", ["up", "more"])}
COPY = 'cp -r "$raw" "$PFS_OUT"'
JOIN = 'cp -r "$up" "$more" "$PFS_OUT"'


class Refused(Exception):
    pass


@dataclass(eq=False)
class Commit:
    repo: str
    parent: "Commit | None"
    files: dict
    finished: bool = False
    inputs: dict | None = None
    progress: str = ""


def require(condition):
    if not condition:
        raise Refused


class Model:
    def __init__(self):
        self.heads, self.commits, self.results = {}, [], {}

    def _add(self, repo, branch, files, **more):
        self.heads[repo, branch] = commit = Commit(repo, self.heads.get((repo, branch)), dict(files), **more)
        self.commits.append(commit)
        return commit

    def start_commit(self, repo, branch):
        head = self.heads.get((repo, branch))
        require(not head or head.finished)
        return self._add(repo, branch, head.files if head else {})

    def finish_commit(self, repo, branch):
        require((head := self.heads.get((repo, branch))) and not head.finished)
        head.finished = True

    def _edit(self, repo, branch, files):
        head = self.heads.get((repo, branch))
        if head and not head.finished:
            head.files = files
        else:
            self._add(repo, branch, files, finished=True)

    def _files(self, repo, branch):
        return head.files if (head := self.heads.get((repo, branch))) else {}

    def put_file(self, repo, branch, path, content, append):
        files = self._files(repo, branch)
        require(not any(other.startswith(path + "/") or path.startswith(other + "/") for other in files))
        self._edit(repo, branch, files | {path: files.get(path, b"") * append + content})

    def delete_file(self, repo, branch, path):
        files = self._files(repo, branch)
        kept = {other: content for other, content in files.items() if not f"{other}/".startswith(path + "/")}
        require(kept != files)
        self._edit(repo, branch, kept)

    def _back(self, repo, branch, steps):
        commit = self.heads.get((repo, branch))
        for _ in range(steps):
            commit = commit and commit.parent
        require(commit)
        return commit

    def create_branch(self, repo, branch, source, steps):
        self.heads[repo, branch] = self._back(repo, source, steps)

    def delete_commit(self, repo, branch, steps):
        doomed = [self._back(repo, branch, steps)]
        for commit in self.commits:
            doomed += [commit] * any(source in doomed for source in (commit.inputs or {}).values())
        for gone in doomed:
            self.commits.remove(gone)
            self.heads = {key: gone.parent if head is gone else head for key, head in self.heads.items()}
            for commit in (*self.commits, *doomed):
                commit.parent = gone.parent if commit.parent is gone else commit.parent

    def propagate(self):
        for name, (branch, sources) in PIPELINES.items():
            inputs = {repo: head for repo in sources if (head := self.heads.get((repo, "master")))}
            if inputs and getattr(self.heads.get((name, branch)), "inputs", None) != inputs:
                self._add(name, branch, {}, inputs=inputs)

    def ready(self):
        jobs = (commit for commit in self.commits if commit.inputs)
        return [job for job in jobs if all(source.finished for source in job.inputs.values())]

    def run_jobs(self):
        while oldest := {job.repo: job for job in self.ready()[::-1] if not job.finished}:
            for job in oldest.values():
                sides = {repo: source.files for repo, source in job.inputs.items() if source.files}
                if job.repo == "up":
                    job.files = dict(sides.get("raw", {}))
                    tops = {path.split("/")[0] for path in job.files}
                    datums = [
                        frozenset(item for item in job.files.items() if item[0].split("/")[0] == top) for top in tops
                    ]
                else:
                    files = {f"{repo}/{path}": content for repo in sides for path, content in sides[repo].items()}
                    job.files, datums = (files, [frozenset(files.items())]) if len(sides) == 2 else ({}, [])
                new = [datum for datum in datums if datum not in self.results]
                self.results |= dict.fromkeys(new, job)
                job.finished, job.progress = True, f"{len(new)} + {len(datums) - len(new)} / {len(datums)}"

    def garbage_collect(self):
        self.results = {datum: job for datum, job in self.results.items() if job in self.commits}


def change(chance, store, model):
    repo, branch = chance.choice(["raw", "raw", "more"]), chance.choice(["master", "master", "dev"])
    address, path = f"{repo}@{branch}", chance.choice(["a", "b", "d", "d/x", "d/y", "é f/g/h"])
    content, append, steps = chance.choice([b"", b"1", b"2"]), chance.random() < 0.3, chance.choice([0, 0, 1, 2])
    source = chance.choice(["master", "dev"])
    choices = [
        (
            8,
            "put_file",
            (repo, branch, path, content, append),
            lambda: store.put_file(f"{address}:{path}", content, append=append),
        ),
        (2, "delete_file", (repo, branch, path), lambda: store.delete_file(f"{address}:{path}")),
        (1, "start_commit", (repo, branch), lambda: store.start_commit(address)),
        (3, "finish_commit", (repo, branch), lambda: store.finish_commit(address)),
        (1, "delete_commit", (repo, branch, steps), lambda: store.delete_commit(f"{address}~{steps}")),
        (2, "create_branch", (repo, branch, source, steps), lambda: store.create_branch(address, f"{source}~{steps}")),
        (3, "create_branch", ("up", "master", "dev", steps), lambda: store.create_branch("up@master", f"dev~{steps}")),
    ]
    _, name, arguments, real = chance.choices(choices, [choice[0] for choice in choices])[0]
    try:
        getattr(model, name)(*arguments)
    except Refused:
        with pytest.raises(UserError):
            real()
    else:
        real()


def history(commit):
    return [(commit.finished, commit.files), *history(commit.parent)] if commit else []


def assert_agreement(store, model):
    db = store.db
    for repo in ("raw", "more", *PIPELINES):
        real = {
            branch.name: [
                (
                    bool(commit.finished),
                    {"/".join(parts): store.read(file) for parts, file in db.trees.files(commit.root)},
                )
                for commit in records.ancestry(db, branch.head)
            ]
            for branch in store.list_branches(repo)
            if branch.head
        }
        assert real == {name: history(head) for (owner, name), head in model.heads.items() if owner == repo and head}
    jobs = [(job.pipeline, job.progress if job.finished else "") for job in store.list_jobs()]
    assert jobs[::-1] == [(job.repo, job.progress) for job in model.ready()]


@pytest.mark.parametrize("seed", seeds(quick=0, in_ci=2, total=10))
def test_the_store_agrees_with_the_model(project, seed):
    chance, model = random.Random(seed), Model()
    with Store(defer=True, quiet=True) as store:
        store.create_repo("raw")
        store.create_repo("more")
        store.create_pipeline(spec("up", COPY, pfs("raw"), output_branch="dev"))
        store.create_pipeline(spec("both", JOIN, {"cross": [pfs("up", "/"), pfs("more", "/")]}))
        for step in range(1, 61):
            if (kind := chance.random()) < 0.1 or step == 60:
                name = "run_jobs" if kind < 0.06 or step == 60 else "garbage_collect"
                getattr(store, name)()
                getattr(model, name)()
            elif kind < 0.3:
                draft = copy.deepcopy(model)
                with contextlib.suppress(InterruptedError), store.transaction():
                    for _ in range(chance.randint(2, 4)):
                        change(chance, store, draft)
                    if kind < 0.15:
                        raise InterruptedError
                    model = draft
            else:
                change(chance, store, model)
            model.propagate()
            assert_agreement(store, model)
            assert step % 10 or store.fsck() == []
