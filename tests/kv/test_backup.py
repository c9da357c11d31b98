"""`kv export` and `kv import`, and their file."""

import gzip
import hashlib
import io
import json
import os
import signal
import stat

import jsonschema
import pytest

from fedify_netlify import MemoryKvStore
from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.core.kv import KvEntry
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.operations.kv import export_store, import_store
from tests.kv.project import as_contents, awkward_entries, numbered, ordering_state
from tests.support.docs import CHECKOUT
from tests.support.processes import wait_until

BLOBS = ("--store", "blobs")
HEADER = '{"format":"fedify-netlify-kv","version":1}\n'


async def backup_of(entries):
    kv, stream = MemoryKvStore(), io.BytesIO()
    for entry in entries:
        await kv.set_entry(entry)
    assert (await export_store(kv, stream)).ok
    return stream.getvalue()


async def restored(data):
    kv = MemoryKvStore()
    assert (await import_store(io.BytesIO(data), kv)).ok
    return as_contents([entry async for entry in kv.list()])


def test_a_backup_is_private_and_follows_its_schema(project):
    entries = awkward_entries()
    project.fill("blobs", entries)
    before = os.umask(0)
    try:
        assert project.kv("export", "backup", *BLOBS).status == 0
    finally:
        os.umask(before)
    [path] = project.folder.glob("backup*")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    lines = path.read_bytes().splitlines(keepends=True)
    schema = json.loads((CHECKOUT / "schemas/kv_backup.schema.json").read_text())
    for line in lines:
        jsonschema.Draft202012Validator(schema).validate(json.loads(line))
    digest = hashlib.sha256(b"".join(lines[1:-1])).hexdigest()
    assert json.loads(lines[-1]) == {"end": True, "entries": len(entries), "sha256": digest}
    assert project.kv("import", "backup", "--store", "pg", "--yes").status == 0
    assert project.contents("pg") == as_contents(entries)


async def test_values_that_only_some_stores_hold_survive():
    deep = json.loads("[" * 250 + "]" * 250)
    values = ["\0\ud800\ufeff\x1a\r", 10**30, 1e20, 5e-324, deep, "x" * 300_000]
    entries = [KvEntry((str(n), "\udfff"), value) for n, value in enumerate(values)]
    assert await restored(await backup_of(entries)) == as_contents(entries)
    assert await restored(await backup_of([])) == {}


async def test_a_file_cut_at_any_byte_is_refused_before_any_write():
    data, kv = await backup_of([KvEntry(("é",), 12), *numbered(1)]), MemoryKvStore()
    for length in range(len(data) - 1):
        with pytest.raises(StoredFormatError, match="truncated|empty"):
            await import_store(io.BytesIO(data[:length]), kv)
    assert [entry async for entry in kv.list()] == []


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\n\n").rstrip().encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(line), indent=2) for line in text.split("\n")[:-1]
        ).encode(),
    ],
)
async def test_a_file_saved_another_way_gives_the_same_entries(resave):
    entries = awkward_entries()
    assert await restored(resave((await backup_of(entries)).decode())) == as_contents(entries)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda data: data.replace(b'{"n":1}', b'{"n":7}'), ":4: .* have been changed"),
        (lambda data: data.replace(b'{"key":["n","0"],"value":{"n":0}}\n', b""), "says 2"),
        (lambda data: data.replace(b'["n","1"]', b'["n","0"]'), ":3: .* same key"),
        (lambda data: data.replace(b'["n","0"]', b'"n"'), ":2: .* damaged .key"),
        (lambda data: data.replace(b'{"n":0}', b"{n:0}"), ":2: .* damaged"),
        (lambda data: data.replace(b'{"n":0}', b"1e999"), ":2: "),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "Upgrade"),
        (lambda data: data + data, ":5: .* one at a time"),
        (lambda data: data.split(b"\n", 1)[1], "not a file of"),
        (gzip.compress, "unpack it"),
    ],
)
async def test_a_damaged_file_is_refused_with_its_place(spoil, said):
    kv = MemoryKvStore()
    with pytest.raises(StoredFormatError, match=said):
        await import_store(io.BytesIO(spoil(await backup_of(numbered(2)))), kv)
    assert [entry async for entry in kv.list()] == []


def test_a_file_made_by_hand_is_imported_without_what_has_expired(project):
    lines = ['{"key":["a"],"value":1,"expiresAt":5}', '{"key":["b"],"value":null}']
    (project.folder / "in").write_text(HEADER + "\n".join([*lines, '{"end":true,"entries":2}']))
    result = project.kv("import", "in", "--yes", *BLOBS)
    assert result[:2] == (0, "wrote 1 of 1 entry, verified 1, 1 expired\n")
    assert project.contents("blobs") == {("b",): (None, None)}


def test_an_older_backup_is_replaced_only_by_a_whole_one(project, netlify):
    project.fill("blobs", numbered(5))
    path = project.folder / "backup"
    path.write_text("older")
    path.chmod(0o644)
    assert project.kv("export", "backup", *BLOBS).status == 2
    netlify.fault("blobs", containing=encode_key(("n", "3")), status=400)
    failed = project.kv("export", "backup", "--yes", *BLOBS)
    assert failed[:2] == (1, "read 4 entries of blobs, and 1 failed\n")
    assert path.read_text() == "older"
    assert "truncated" in project.kv("import", "backup.partial", *BLOBS).err
    assert "other options" in project.kv("export", "backup", "-y", "--resume", "--store", "pg").err

    netlify.take_requests()
    resumed = project.kv("export", "backup", "--yes", "--resume", "--json", *BLOBS).json
    assert (resumed["ok"], resumed["entries"], resumed["resumed"]) == (True, 5, 4)
    assert len(netlify.take_requests()) == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_export_resumes(project, netlify, stop, status):
    entries = [KvEntry((str(n),), "x" * 5000) for n in range(40)]
    project.fill("blobs", entries)
    partial = project.folder / "backup.partial"
    with project.start("export", "backup", "--rate", "240", *BLOBS) as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size > 6000, "some entries")
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == status
    assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert not (project.folder / "backup").exists()
    assert project.kv("export", "backup", "--resume", "--json", *BLOBS).json["resumed"] > 0
    project.kv("import", "backup", "--store", "pg", "--yes")
    assert project.contents("pg") == as_contents(entries)


def test_a_backup_goes_through_a_pipe(project):
    project.fill("pg", awkward_entries())
    with (
        project.start("export", "-", "--store", "pg") as source,
        project.start("import", "-", "--yes", *BLOBS, stdin=source.stdout) as target,
    ):
        assert (source.wait(), target.wait()) == (0, 0)
    assert project.contents("blobs") == project.contents("pg")


def test_a_full_disk_is_a_failure(project):
    project.fill("pg", numbered(1))
    with (
        open("/dev/full", "w") as full,
        project.start("export", "-", "--store", "pg", stdout=full) as process,
    ):
        _, err = process.communicate()
    assert process.returncode == 1
    assert "No space left" in err
    assert "Exception" not in err


def test_an_export_warns_of_undrained_keys_and_takes_a_selection(project):
    cache = KvEntry(("_fedify", "publicKey", "x"), None)
    project.fill("pg", [ordering_state("post/1", next=3, completed=1), cache, *numbered(1)])
    result = project.kv("export", "all", "--exclude-caches", "--store", "pg")
    assert result[:2] == (0, "exported 2 entries of pg to all\n")
    assert "1 ordering key not drained" in result.err
    assert project.kv("import", "all", "--yes", *BLOBS).status == 1
    assert project.kv("import", "all", "--yes", *BLOBS, "--prefix", "n").status == 0
    assert list(project.contents("blobs")) == [("n", "0")]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("export", "no/such"), "No such folder"),
        (("export", "."), "not a regular file"),
        (("import", "missing"), "No such file"),
    ],
)
def test_a_bad_path_is_named(project, words, said):
    result = project.kv(*words, *BLOBS)
    assert result.status == 1
    assert said in result.err


@pytest.mark.fault("L6")
@pytest.mark.parametrize(("times", "said"), [(1, "listed nothing"), (100, "was kept")])
def test_a_listing_that_answers_404_leaves_the_old_backup(project, netlify, times, said):
    project.fill("blobs", numbered(3))
    assert project.kv("export", "backup", *BLOBS).status == 0
    good = (project.folder / "backup").read_bytes()
    netlify.fault("blobs", containing="prefix=", status=404, times=times)
    status, _, errors = project.kv("export", "backup", "--yes", *BLOBS)
    assert (status, (project.folder / "backup").read_bytes()) == (1, good)
    assert said in errors


@pytest.mark.fault("L6")
def test_a_listing_that_answers_404_once_does_not_pass_for_a_finished_copy(project, netlify):
    project.fill("blobs", numbered(3))
    netlify.fault("blobs", containing="prefix=", status=404, times=1)
    assert project.kv("copy", "blobs", "pg", "--yes").status == 1
