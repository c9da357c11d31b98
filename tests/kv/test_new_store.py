"""A store needs no admin code of its own, and a plain read or write loads none."""

import subprocess
import sys

from fedify_netlify import KvEntry, KvStore, MemoryKvStore
from fedify_netlify.operations.kv import collect_garbage, copy_store, delete_prefix


class Plain(KvStore):
    def __init__(self):
        super().__init__()
        self.inner = MemoryKvStore()

    async def _get(self, key):
        return await self.inner._get(key)

    async def _set(self, key, text, expiry):
        await self.inner._set(key, text, expiry)

    async def _delete(self, key):
        await self.inner._delete(key)

    def _list(self, prefix):
        return self.inner._list(prefix)


async def test_the_operations_work_on_a_store_with_only_the_contract():
    source, target = MemoryKvStore(), Plain()
    await source.set(("a", "b"), 1)
    assert (await copy_store(source, target)).verified == 1
    assert [entry async for entry in target.list()] == [KvEntry(("a", "b"), 1)]
    assert (await collect_garbage(target, "remove")).expired is None
    assert (await delete_prefix(target, ("a",))).deleted == 1


def test_a_get_and_a_set_import_no_admin(project):
    script = """
import sys
from fedify_netlify import blocking
with blocking.load() as site:
    for kv in site.stores.values():
        kv.set(["k"], 1)
        assert kv.get(["k"]) == 1
print([name for name in sys.modules if "kv_admin" in name or "operations" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
