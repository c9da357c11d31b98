"""Looks into, backs up, moves and cleans stores of any kind."""

from fedify_netlify.generated.models.kv_report import (
    DeleteReport,
    ExportReport,
    Finding,
    Findings,
    GcReport,
    IdleKeysReport,
    TransferReport,
)
from fedify_netlify.operations.kv.cleaning import collect_garbage
from fedify_netlify.operations.kv.entries import delete_prefix, list_entries
from fedify_netlify.operations.kv.exporting import export_store
from fedify_netlify.operations.kv.idle_keys import collect_idle_keys
from fedify_netlify.operations.kv.selection import CACHE_PREFIXES
from fedify_netlify.operations.kv.transfer import TransferOptions, copy_store, import_store

__all__ = [
    "CACHE_PREFIXES",
    "DeleteReport",
    "ExportReport",
    "Finding",
    "Findings",
    "GcReport",
    "IdleKeysReport",
    "TransferOptions",
    "TransferReport",
    "collect_garbage",
    "collect_idle_keys",
    "copy_store",
    "delete_prefix",
    "export_store",
    "import_store",
    "list_entries",
]
