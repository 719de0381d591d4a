"""The tables of a store. A new store is made in format 2 and then upgraded, so that all stores have the same tables."""

FORMAT = 3
OLDEST_FORMAT = 2

FIRST_TABLES = f"""
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA user_version = {OLDEST_FORMAT};
CREATE TABLE objects (digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
CREATE TABLE repos (name TEXT PRIMARY KEY, created REAL NOT NULL, description TEXT NOT NULL);
CREATE TABLE commits (
    serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, repo TEXT NOT NULL REFERENCES repos ON DELETE CASCADE,
    branch TEXT NOT NULL, parent TEXT REFERENCES commits (id), tree TEXT NOT NULL, started REAL NOT NULL,
    finished REAL, description TEXT NOT NULL, epoch TEXT, failure TEXT NOT NULL, code TEXT
);
CREATE INDEX commits_by_repo ON commits (repo);
CREATE INDEX commits_by_parent ON commits (parent);
CREATE TABLE branches (
    repo TEXT NOT NULL REFERENCES repos ON DELETE CASCADE, name TEXT NOT NULL, head TEXT REFERENCES commits (id),
    trigger TEXT, tested TEXT, PRIMARY KEY (repo, name)
);
CREATE TABLE readable_heads (serial INTEGER PRIMARY KEY, repo TEXT NOT NULL, branch TEXT NOT NULL, head TEXT);
CREATE INDEX readable_heads_by_branch ON readable_heads (repo, branch, serial);
CREATE TRIGGER branch_deleted AFTER DELETE ON branches BEGIN
    INSERT INTO readable_heads (repo, branch) VALUES (old.repo, old.name);
END;
CREATE TABLE views (
    run TEXT NOT NULL, repo TEXT NOT NULL, branch TEXT NOT NULL, head TEXT NOT NULL, tree TEXT NOT NULL,
    written REAL NOT NULL, PRIMARY KEY (run, repo, branch)
);
CREATE TABLE provenance (
    output TEXT NOT NULL REFERENCES commits (id) ON DELETE CASCADE, repo TEXT NOT NULL, branch TEXT NOT NULL,
    input TEXT NOT NULL REFERENCES commits (id) ON DELETE CASCADE, PRIMARY KEY (output, repo, branch)
);
CREATE INDEX provenance_by_input ON provenance (input);
CREATE TABLE pipelines (
    name TEXT PRIMARY KEY REFERENCES repos, version INTEGER NOT NULL, spec TEXT NOT NULL, created REAL NOT NULL,
    salt TEXT NOT NULL, epoch TEXT NOT NULL, stopped INTEGER NOT NULL DEFAULT 0, home TEXT NOT NULL
);
CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, pipeline TEXT NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    version INTEGER NOT NULL, output_commit TEXT NOT NULL UNIQUE REFERENCES commits (id) ON DELETE CASCADE,
    state TEXT NOT NULL, reason TEXT NOT NULL DEFAULT '', started REAL, finished REAL, restarts INTEGER DEFAULT 0,
    processed INTEGER DEFAULT 0, skipped INTEGER DEFAULT 0, recovered INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
    total INTEGER DEFAULT 0, bytes_in INTEGER DEFAULT 0, bytes_out INTEGER DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_pipeline ON jobs (pipeline, state);
CREATE TABLE attempted (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE, datum TEXT NOT NULL, state TEXT NOT NULL,
    files TEXT NOT NULL, log TEXT NOT NULL, PRIMARY KEY (job, datum)
);
CREATE TABLE results (
    pipeline TEXT NOT NULL REFERENCES pipelines ON DELETE CASCADE, datum TEXT NOT NULL, tree TEXT NOT NULL,
    job TEXT NOT NULL, PRIMARY KEY (pipeline, datum)
);
CREATE TABLE transactions (id TEXT PRIMARY KEY, started REAL NOT NULL);
CREATE TABLE requests (
    serial INTEGER PRIMARY KEY, within TEXT NOT NULL REFERENCES transactions ON DELETE CASCADE, change TEXT NOT NULL,
    arguments TEXT NOT NULL
);
CREATE TABLE active (client TEXT PRIMARY KEY, within TEXT NOT NULL REFERENCES transactions ON DELETE CASCADE);
COMMIT;
"""

_TAGS = """tags (
    repo TEXT NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL, author TEXT NOT NULL, created REAL NOT NULL,
    description TEXT NOT NULL, deleted INTEGER NOT NULL, PRIMARY KEY (repo, name)
)"""
_IDENTITY = "identity (id TEXT NOT NULL)"
_USES = "uses (id TEXT PRIMARY KEY, items BLOB NOT NULL)"
_JOB_USES = "job_uses (job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE, uses TEXT, PRIMARY KEY (job, uses))"
_NEW_IDENTITY = "INSERT INTO identity VALUES (lower(hex(randomblob(16))))"

UPGRADE = [
    "ALTER TABLE commits ADD COLUMN author TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE commits ADD COLUMN code_tree TEXT",
    "ALTER TABLE results ADD COLUMN uses TEXT NOT NULL DEFAULT ''",
    f"CREATE TABLE {_USES}",
    f"CREATE TABLE {_JOB_USES}",
    f"CREATE TABLE {_TAGS}",
    f"CREATE TABLE {_IDENTITY}",
    _NEW_IDENTITY,
    f"PRAGMA user_version = {FORMAT}",
]
"""These statements run in one transaction, so a kill leaves the old format or the new one."""

READ_AS_UPGRADED = [
    "CREATE TEMP VIEW commits AS SELECT rowid AS rowid, *, '' AS author, NULL AS code_tree FROM main.commits",
    f"CREATE TEMP TABLE {_TAGS}",
    f"CREATE TEMP TABLE {_USES}",
    f"CREATE TEMP TABLE {_JOB_USES}",
]
"""These statements let one connection read an old store that it cannot write."""
