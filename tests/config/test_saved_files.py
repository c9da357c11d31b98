"""However a file was saved or spelled, it means the same, or is refused with the cause."""

import codecs
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedify_netlify import ConfigError, load
from fedify_netlify.backend_api.settings import backoff
from fedify_netlify.config.reading import read_config

CLEAN = """\
version: 1
stores:
  main:
    type: netlify-blobs
    name: café
queues:
  main:
    background: true
    ordering: {store: main}
    retries:
      max: 6
"""
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16-unmarked": CLEAN.encode("utf-16-le"),
    "document-marks": f"%YAML 1.2\n---\n{CLEAN}...\n".encode(),
    "dashes-around": f"---\n{CLEAN}---\n".encode(),
    "no-last-newline": CLEAN.rstrip().encode(),
    "tabs-on-blank-lines": CLEAN.replace("queues:", "\t\n\t# note\nqueues:").encode(),
    "quoted-scalars": CLEAN.replace("6", '"6"').replace("true", "'true'").encode(),
    "ctrl-z": CLEAN.encode() + b"\x1a",
}


def refusal(project, content):
    with pytest.raises(ConfigError) as caught:
        load(project.write("site.yaml", content))
    (problem,) = caught.value.problems
    return problem.line, problem.column, problem.message


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_reads_like_the_clean_file(project, form):
    config = load(project.write("saved.yaml", SAVED[form])).config
    assert config == load(project.write("clean.yaml", CLEAN)).config
    assert config.stores["main"].name == "café"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_places_do_not_depend_on_the_encoding(project, encoding):
    wrong = CLEAN.replace("max:", "maks:").replace("\n", "\r\n")
    assert refusal(project, wrong.encode(encoding))[:2] == (11, 7)


def test_a_legacy_encoding_is_refused_only_where_it_changes_a_value(project):
    line, _, message = refusal(project, CLEAN.encode("cp1252"))
    assert (line, "UTF-8" in message) == (5, True)
    assert load(project.write("site.yaml", "# café\nversion: 1\n".encode("cp1252"))).queues == {}


@pytest.mark.parametrize(
    ("text", "value"),
    [("yes", True), ("On", True), ("TRUE", True), ("off", False), ("no", False), ("False", False)],
)
def test_booleans(project, text, value):
    site = load(project.configure(f"queues: {{main: {{background: {text}}}}}"))
    assert site.queue_configs["main"].background is value


def test_what_looks_like_a_boolean_or_a_number_stays_a_name(project):
    site = load(
        project.configure("""
            stores:
              no: {type: memory, ttls: [{prefix: [on, 010, 1:30, 2026-01-02], ttl: 1s}]}
        """)
    )
    assert site.store_configs["no"].ttls[0].prefix == ["on", "010", "1:30", "2026-01-02"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5s", 5), ("5 seconds", 5), ("PT5S", 5), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25)],
)
def test_durations(project, text, seconds):
    site = load(project.configure(f"queues: {{main: {{retries: {{backoff: [{text}]}}}}}}"))
    assert backoff(site.queue_configs["main"]).before(1) == timedelta(seconds=seconds)


def test_anchors_and_merge_keys(project):
    queues = load(
        project.configure("""
            x-patient: &patient {retries: {max: 9}, batch_size: 2}
            x-urgent: &urgent {priority: 5, batch_size: 3}
            queues:
              a: {<<: [*patient, *urgent], event: a}
              b: {batch_size: 4, <<: *patient, event: b}
        """)
    ).queue_configs
    assert (queues["a"].retries.max, queues["a"].batch_size, queues["a"].priority) == (9, 2, 5)
    assert (queues["b"].retries.max, queues["b"].batch_size) == (9, 4)


def test_an_anchors_name_may_be_used_again(project):
    text = "x-a: &n 2\nx-b: &n 3\nqueues: {main: {batch_size: *n}}"
    assert load(project.configure(text)).queue_configs["main"].batch_size == 3


def test_a_mistake_under_an_anchor_is_told_once_at_the_anchor(project):
    text = "version: 1\nx-a: &a {max: -1}\nqueues: {a: {retries: *a}, b: {retries: *a}}"
    assert refusal(project, text)[:2] == (2, 15)


ALIAS_BOMB = "version: 1\nx-0: &a0 [x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
ALIAS_LADDER = "version: 1\nx-0: &a0 []\n" + "".join(
    f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version: 1\n" + "#" * 1_000_000, "over 1 MB"),
        ("version: 1\nx-a: " + "[" * 200_000, "levels deep"),
        (ALIAS_LADDER, "levels deep"),
        (ALIAS_BOMB, "over 50,000 values"),
        ("version: 1\nx-a: &a [*a]", "no anchor"),
        ("version: !!python/name:os.getcwd", "tags are not supported"),
        ("", "empty"),
        ("version: 1\n---\nversion: 1", "second document"),
        ("version: 1\0", "U+0000"),
        ("```yaml\nversion: 1\n```", "Markdown fence"),
        ("version:\xa01\nqueues:\n  main:", "no-break space"),
        ("version:\xa0 1\n\nqueues:\n  main:", "no-break space"),
    ],
    ids=lambda value: value[:20],
)
def test_refused_outright(project, content, cause):
    assert cause in refusal(project, content.encode())[2]


PIECES = st.sampled_from([*":-[]{},&*!|>'\"#?\t\n \xa0é", "<<: ", "null", "main", "9" * 5000])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 8), PIECES), max_size=3))
def test_no_slip_of_the_hand_gives_a_traceback(tmp_path_factory, edits):
    text = CLEAN
    for start, removed, piece in edits:
        text = text[:start] + piece + text[start + removed :]
    file = tmp_path_factory.getbasetemp() / "slip.yaml"
    file.write_bytes(text.encode())
    try:
        lines = [read_config(file).version]
    except ConfigError as error:
        lines = [problem.line for problem in error.problems]
    assert 1 <= min(lines) <= max(lines) <= text.count("\n") + 2
