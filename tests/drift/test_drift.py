"""The pinned packages agree with our schemas, and altered copies of them do not."""

import shutil

import pytest

from tests.drift.__main__ import main
from tests.drift.members import differences
from tests.drift.upstream import PACKAGES
from tests.support.node import peer

WORKLOADS, BLOBS, FEDIFY = PACKAGES
# The package, its files, the text to replace, the new text, and the line that must report it.
ALTERATIONS = [
    (WORKLOADS, "index.d.ts", "status?: 'disabled';", "", "removed  AsyncWorkloadConfig.status"),
    (
        WORKLOADS,
        "index.d.ts",
        "maxRetries?: number;",
        "maxRetries?: string;",
        "retyped  AsyncWorkloadConfig.maxRetries: optional number -> optional string",
    ),
    (
        WORKLOADS,
        "index.d.ts",
        "attempt: number;",
        "attempt: number; queuedAt: Date;",
        "added    AsyncWorkloadEvent.queuedAt: Date",
    ),
    (BLOBS, "dist/main.d.ts", " type EnvironmentContext,", "", "removed  BlobsContext"),
    (
        FEDIFY,
        "dist/context-*.d.ts",
        "readonly taskName: string;",
        "readonly taskName: string; readonly limits?: { cpu: number };",
        "added    TaskMessage.limits: optional object",
    ),
    (
        FEDIFY,
        "dist/context-*.d.ts",
        "readonly actorIds: readonly string[];",
        "readonly actorIds: readonly number[];",
        "retyped  FanoutMessage.inboxes.*.actorIds[]: string -> number",
    ),
    (
        WORKLOADS,
        "index.js",
        "EVENT_CHAIN_LIMIT = 20",
        "EVENT_CHAIN_LIMIT = 10",
        "changed  EVENT_CHAIN_LIMIT: 20 -> 10",
    ),
    (BLOBS, "dist/main.js", "length > 600", "length > 900", "changed  keyBytes: 600 -> 900"),
    (WORKLOADS, "index.js", "&client-context=", "&via=", "added    sendEvents query via"),
    (WORKLOADS, "index.js", "&via=", "&via=", "removed  sendEvents query client-context"),
    (
        WORKLOADS,
        "index.js",
        "baseUrl: this.baseUrl,\n      eventChain",
        "baseUrl: this.baseUrl, shard: 1,\n      eventChain",
        "added    sendEvents_body.shard",
    ),
    (
        WORKLOADS,
        "_internal/chunk-*.js",
        "attemptNumber: persistenceInfo?.attemptNumber || 0,",
        "",
        "removed  NetlifyEvent.attemptNumber",
    ),
]


def test_the_pinned_versions_have_not_drifted(capsys):
    status = main(["--pinned"])
    report = capsys.readouterr().out
    assert (status, report.splitlines()[-1]) == (0, "no drift"), report


def copy_installation(folder):
    """The three packages are copies. The rest are links."""
    source, target = peer("typescript") / "node_modules", folder / "node_modules"
    for package in [*source.glob("[!@.]*"), *source.glob("@*/*")]:
        name = package.relative_to(source).as_posix()
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if name in PACKAGES:
            shutil.copytree(package, target / name, ignore=shutil.ignore_patterns("*.test.*"))
        else:
            (target / name).symlink_to(package)
    return target


def test_each_alteration_is_named_and_nothing_else(tmp_path, capsys):
    installed = copy_installation(tmp_path)
    for package, pattern, old, new, _ in ALTERATIONS:
        texts = {path: path.read_text("utf-8") for path in (installed / package).glob(pattern)}
        assert any(old in text for text in texts.values()), old
        for path, text in texts.items():
            path.write_text(text.replace(old, new), "utf-8")
    assert main(["--installed", str(tmp_path)]) == 1
    lines = capsys.readouterr().out.splitlines()
    reported = [line.strip() for line in lines if line.startswith("  ")]
    assert sorted(reported) == sorted(alteration[-1] for alteration in ALTERATIONS)
    assert lines[lines.index("schemas/workload_config.schema.json") + 1].startswith("  retyped")


def test_a_comparison_that_cannot_be_made_is_no_pass(tmp_path, capsys):
    assert main(["--installed", str(tmp_path)]) == 2
    assert "package.json" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["left-pad@1"])


def test_a_member_that_becomes_required_is_retyped():
    found = differences({"A": "object", "A.b": "optional string"}, {"A": "object", "A.b": "string"})
    assert list(found) == ["retyped  A.b: optional string -> string"]
