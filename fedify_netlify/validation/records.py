"""Streams the records of a payload file: one JSON value, an array, or JSON Lines.

    for record in read_records("messages.jsonl"):   # "-" is stdin
        record.line, record.value, record.error     # error is None unless it is not JSON

Memory is bounded by the largest record, and no error quotes the file's content.
"""

from fedify_netlify.core.records import STDIN, Record, read_records, source_name

__all__ = ["STDIN", "Record", "read_records", "source_name"]
