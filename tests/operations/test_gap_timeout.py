"""What the commands say of `ordering.gap_timeout`."""

import pytest

from tests.support.operating import CONFIG

TIMED = CONFIG.replace("gap_timeout: false", "gap_timeout: 2h")


@pytest.fixture
def config():
    return TIMED


@pytest.mark.fault("L3")
def test_status_shows_a_gap_until_it_is_released_and_for_a_week_after(platform, producer, app, cli):
    producer.reserve("k", 2)
    producer.send("next", key="k")
    platform.drain_blocking(within="1h")
    waiting = cli("status", "--check")
    assert (waiting.status, "STUCK" in waiting.out) == (0, False)
    assert "gap_timeout will let later messages go on" in waiting.out

    platform.drain_blocking()
    assert app.ran == ["next"]
    assert "k: gap_timeout released sequence 1-2" in cli("status").out
    [queue] = cli("status", "--json").json["queues"]
    assert [(gap["key"], gap["first"], gap["last"]) for gap in queue["released_gaps"]] == [
        ("k", 1, 2)
    ]
    platform.drain_blocking(within="8d")
    assert cli("status", "--json").json["queues"][0]["released_gaps"] == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("2h", "0s", "gap_timeout"),
        (
            'remote, handler: "operated_app:consumer"',
            "fedify",
            "a `fedify` consumer releases no gaps",
        ),
    ],
)
def test_check_refuses_a_timeout_that_cannot_work(tmp_path, monkeypatch, cli, old, new, complaint):
    (tmp_path / "fedify-netlify.yaml").write_text(TIMED.replace(old, new))
    monkeypatch.chdir(tmp_path)
    result = cli("check")
    assert result.status == 1
    assert complaint in result.out + result.err
