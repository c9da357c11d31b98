"""What the YAML may say of a memory store, and what follows from it."""

from fedify_netlify.backend_api.traits import FedifyStore, StoreTraits
from fedify_netlify.generated.models.config import MemoryStoreConfig


class MemoryTraits(StoreTraits[MemoryStoreConfig]):
    is_shared = False
    is_local_without_url = True

    def loss(self) -> str:
        return "ends with its process: use a netlify-blobs, postgres or cloudflare-d1 store"

    def in_fedify(self) -> FedifyStore:
        imports = ('import { MemoryKvStore } from "@fedify/fedify";',)
        return FedifyStore("once(() => new MemoryKvStore())", imports)


TRAITS = {"memory": MemoryTraits}
