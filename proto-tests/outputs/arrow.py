"""Reads and writes Arrow files with pyarrow, for arrow.rs."""

import fcntl
import json
import sys
from typing import Any

import pyarrow as pa  # type: ignore


def shown(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def read(path: str) -> None:
    with open(path, "rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        # With a Python file, its threads may abort the interpreter as that exits.
        reader = pa.ipc.open_file(pa.OSFile(path))
        table = reader.read_all()
    table.validate(full=True)
    report = {
        "batches": reader.num_record_batches,
        "types": [str(field.type) for field in reader.schema],
        "metadata": {
            field.name: {
                key.decode(): text.decode() for key, text in field.metadata.items()
            }
            for field in reader.schema
            if field.metadata
        },
        "rows": table.to_pylist(),
    }
    print(json.dumps(report, default=shown))


def write(path: str) -> None:
    table = pa.table({"n": [0]})
    # The version that PG-Strom's own writer has.
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V4)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table)


{"read": read, "write": write}[sys.argv[1]](sys.argv[2])
