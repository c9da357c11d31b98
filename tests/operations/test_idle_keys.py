"""`kv gc --idle-keys`."""

GC = ("kv", "gc", "--idle-keys")


def known_keys(producer):
    return sorted(key[-1] for key in producer.kv.list_keys(producer.state_key("")[:-1]))


def test_only_keys_that_nothing_names_are_removed(platform, producer, app, cli):
    app.broken.add("dies")
    producer.send("first", "second", key="idle")
    producer.send("dies", key="dead letter")
    producer.send("skipped", key="still stored", delay="30d")
    producer.queue.skip_ordering_sequence("still stored", 1)
    producer.reserve("gap")
    producer.reserve("parked")
    producer.send("waits", key="parked")
    platform.drain_blocking(within="1m")
    busy = ["dead letter", "gap", "parked", "still stored"]
    stored = len(list(producer.kv.list_keys()))

    assert "5 ordering keys, of which 1 idle" in cli(*GC).out
    assert cli(*GC, "--remove", "--yes").status == 2
    assert cli(*GC, "--writers-stopped").status == 2
    assert cli(*GC, "--writers-stopped", "--dry-run").status == 0
    assert len(list(producer.kv.list_keys())) == stored

    report = cli(*GC, "--writers-stopped", "--yes", "--json").json
    assert [report[name] for name in ("keys", "idle", "removed")] == [5, 1, 1]
    assert (known_keys(producer), len(list(producer.kv.list_keys()))) == (busy, stored - 2)
    producer.send("third", "fourth", key="idle")
    platform.drain_blocking(within="1m")
    assert (app.ran, producer.completed("idle")) == (["first", "second", "third", "fourth"], 2)


def test_a_key_that_is_used_after_the_count_stops_the_removal(platform, producer, cli, monkeypatch):
    def consent(*arguments, **options):
        producer.reserve("k")
        return True

    producer.send("first", key="k")
    platform.drain_blocking()
    monkeypatch.setattr("fedify_netlify.cli.kv_runs.confirm", consent)
    result = cli(*GC, "--writers-stopped")
    assert (result.status, known_keys(producer)) == (1, ["k"])
    assert "A writer is still running" in result.err
