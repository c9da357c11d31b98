"""The examples of docs/guides/postgres.md, and the commands of both pages, on real servers."""

import shlex

import pytest

from tests.kv.project import numbered
from tests.support.docs import CHECKOUT, blocks_of, run_page


def test_the_postgres_examples_run(postgres, tmp_path):
    run_page("docs/guides/postgres.md", tmp_path, postgres.environ)
    assert postgres.sql("SELECT value FROM fedify_kv_v2 WHERE key = '{stock,b}'") == [(1,)]


@pytest.mark.parametrize(
    ("page", "source", "target"),
    [("guides/postgres", "db", "blobs"), ("reference/kv-commands", "main", "spare")],
)
def test_a_pages_commands_succeed_in_turn(project, page, source, target):
    project.declare(db={"type": "postgres", "table": project.table}, main={"type": "netlify-blobs"})
    project.fill(source, numbered(3))
    for block in blocks_of(CHECKOUT / f"docs/{page}.md"):
        for line in block.text.splitlines():
            if block.language == "sh" and line.startswith("fedify-netlify kv "):
                result = project.kv(*shlex.split(line.partition(" | ")[0])[2:])
                assert result.status == 0, (line, result)
    assert len(project.contents(target)) >= 3
    assert project.contents(target) == project.contents(source)
