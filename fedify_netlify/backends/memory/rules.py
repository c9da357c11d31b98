"""What the YAML may say of a memory store, and what follows from it."""

from fedify_netlify.backend_api.rules import FedifyStore, StoreRules
from fedify_netlify.generated.models.config import MemoryStoreConfig


class MemoryRules(StoreRules[MemoryStoreConfig]):
    is_shared = False
    is_local_without_url = True

    def loss(self) -> str:
        return "ends with its process: use a netlify-blobs, postgres or cloudflare-d1 store"

    def in_fedify(self) -> FedifyStore:
        imports = ('import { MemoryKvStore } from "@fedify/fedify";',)
        return FedifyStore("once(() => new MemoryKvStore())", imports)


RULES = {"memory": MemoryRules}
