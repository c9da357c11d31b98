"""The `memory` store as a back end. MemoryKvStore itself is in core."""
