"""Too much input, and too little disk."""

import pytest

from fedify_netlify import KvEntry
from tests.support.limits import full_disk, memory_cap

PG, BLOBS = ("--store", "pg"), ("--store", "blobs")
# More than SQLite's cache, so that staging needs its file.
BULKY = [KvEntry((str(n),), str(n % 10) * 100_000) for n in range(60)]


def run(project, *words, **options):
    with project.start(*words, **options) as process:
        _, err = process.communicate(timeout=120)
    assert "Traceback" not in err
    assert "Exception" not in err
    return process.returncode, err


@pytest.mark.fault("H9")
@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [(("set", "a", "-"), 2, "more than the 32 MiB"), (("import", "-", "-y"), 1, "not a file of")],
)
def test_a_gigabyte_on_stdin_is_refused(project, words, status, cause):
    with open("huge", "w+b") as huge:
        huge.write(b'"' + b"a" * 1000)
        huge.truncate(2**30)
        huge.seek(0)
        result = run(project, *words, *PG, stdin=huge, preexec_fn=memory_cap(400 * 2**20))
    assert result[0] == status
    assert cause in result[1]
    assert project.contents("pg") == {}


@pytest.mark.fault("H11")
def test_a_full_disk_stops_a_transfer_before_any_write(project):
    project.fill("blobs", BULKY)
    assert project.kv("export", "backup", *BLOBS).status == 0
    for words in (("copy", "blobs", "pg"), ("import", "backup", *PG)):
        status, err = run(project, *words, "--yes", preexec_fn=full_disk(100_000))
        assert status == 1
        assert "disk may be full" in err
        assert "malformed" not in err
    assert project.contents("pg") == {}


@pytest.mark.fault("H11")
def test_an_export_that_fills_the_disk_keeps_the_old_backup_and_resumes(project):
    project.fill("pg", [KvEntry((str(n),), "x" * 1000) for n in range(40)])
    backup = project.folder / "backup"
    backup.write_text("older")
    status, err = run(project, "export", "backup", "-y", *PG, preexec_fn=full_disk(20_000))
    assert (status, backup.read_text()) == (1, "older")
    assert "File too large" in err
    assert "--resume" in err
    resumed = project.kv("export", "backup", "-y", "--resume", "--json", *PG).json
    assert (resumed["ok"], resumed["entries"]) == (True, 40)
    assert resumed["resumed"] > 10
