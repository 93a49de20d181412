"""A folder that `encode` wrote, as a source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Engine
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.sources.files.schema import FieldPath, paths_in
from sparkpool.sources.parts import PartSource
from sparkpool.store.location import storage_errors

_BATCH_ROWS = 2048


@dataclass(frozen=True)
class _FilePart:
    file: FeatureFile
    paths: dict[str, FieldPath]  # where each column of the source lies in the file
    packed_mask: bytes | None  # the rows to read, as `np.packbits` gives them; None reads all

    def __len__(self) -> int:
        return self.file.rows if self.packed_mask is None else int.from_bytes(self.packed_mask).bit_count()

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        mask = None if self.packed_mask is None else self.file.unpack(self.packed_mask)
        paths = [self.paths[name] for name in columns]
        with storage_errors(f"read {self.file.location}"):
            for stored in self.file.batches(sorted({path[0] for path in paths}), _BATCH_ROWS, mask):
                arrays = [
                    pc.struct_field(stored[top], below) if below else stored[top] for top, *below in paths
                ]
                yield pa.record_batch(arrays, list(columns))


class FeatureSource(PartSource):
    """The rows of a feature folder. The field of a struct is a column too, under its dotted name.

    `masks` has a packed bit mask for each file, and limits the source to the rows that it marks.
    """

    def __init__(self, folder: FeatureFolder, engine: Engine, masks: Sequence[bytes] | None = None) -> None:
        types, paths = paths_in(folder.schema, through_lists=False), dict[str, FieldPath]()
        for path in types:
            paths.setdefault(".".join(path), path)
        parts = [_FilePart(file, paths, masks[n] if masks else None) for n, file in enumerate(folder.files)]
        schema = pa.schema([(name, types[path]) for name, path in paths.items()])
        super().__init__(parts, schema, engine, folder.rows * folder.column.row_bytes)
        self.folder, self.own_columns = folder, folder.schema.names
