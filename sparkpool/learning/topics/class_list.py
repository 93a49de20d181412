"""Topics as a file of class names, to be edited and given to `train --classes`."""

from collections.abc import Sequence
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location, storage_errors


def class_list(topics: Sequence[dict[str, Any]]) -> bytes:
    """A line for each topic: its name, a tab and its words. Neither holds a tab or a line break."""
    return "".join(f"{topic['name']}\t{', '.join(topic['words'])}\n" for topic in topics).encode()


def check_can_write(file: Location, content: bytes | None) -> None:
    """A file that is there may have been edited. It is accepted only if it holds just the `content`."""
    with storage_errors(f"read {file}"):
        if file.exists() and (file.is_folder() or file.read_bytes() != content):
            raise SparkpoolError(
                f"{file} already exists, and is never overwritten. Write the classes to another file, "
                "or delete that one."
            )


def write_class_list(file: Location, topics: Sequence[dict[str, Any]]) -> None:
    check_can_write(file, content := class_list(topics))
    with storage_errors(f"write to {file}"):
        if not file.exists():
            file.parent.make_folder()
            file.write_bytes(content)
