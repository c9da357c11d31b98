import re

import pytest

from tests.support.docs import CHECKOUT, blocks_of, run_page

PAGES = sorted(
    str(path.relative_to(CHECKOUT))
    for pattern in ("*.md", "docs/**/*.md", "examples/*/README.md", "fedify_netlify/*/README.md")
    for path in CHECKOUT.glob(pattern)
)
# Their back ends' own tests run these, with the servers that they need.
RUN_ELSEWHERE = {"docs/guides/postgres.md", "docs/guides/cloudflare.md"}


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.S)


def has_examples(page):
    return any(block.language != "pyi" for block in blocks_of(CHECKOUT / page))


@pytest.mark.parametrize("page", [p for p in PAGES if p not in RUN_ELSEWHERE and has_examples(p)])
def test_examples_run(page, tmp_path):
    run_page(page, tmp_path)


def test_a_broken_example_is_noticed(tmp_path):
    for block in ("python\nassert 1 == 2", "sh\nfedify-netlify export --no-such-flag"):
        (tmp_path / "page.md").write_text(f"```{block}\n```\n")
        with pytest.raises(AssertionError, match="AssertionError|--no-such-flag"):
            run_page(tmp_path / "page.md", tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(CHECKOUT / page)):
        path = (CHECKOUT / page).parent / target if target else CHECKOUT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_contents_list_every_page():
    contents = (CHECKOUT / "docs/index.md").read_text("utf-8")
    pages = [page.removeprefix("docs/") for page in PAGES if page.startswith("docs/")]
    written = [page for page in pages if page != "index.md" and "/api/" not in page]
    assert [page for page in written if f"]({page})" not in contents] == []


def test_every_fault_marker_names_a_described_fault():
    described = re.findall(r"^\| ([A-Z]\d+) \|", (CHECKOUT / "tests/faults.md").read_text(), re.M)
    assert len(described) == len(set(described))
    sources = (path.read_text("utf-8") for path in CHECKOUT.glob("tests/**/test_*.py"))
    markers = [found for text in sources for found in re.findall(r"mark\.fault\((.*?)\)", text)]
    marked = {name.strip('" ') for arguments in markers for name in arguments.split(",")}
    assert marked
    assert marked - set(described) == set()
