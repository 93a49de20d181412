"""A Parquet writer that leaves everything to pyarrow, except the pages of columns of vectors.

pyarrow writes each row group to memory as a file of its own, with empty lists in place of the vectors. Its
column chunks are copied to the output, the real pages take the place of the empty lists, and the row groups'
descriptions are corrected and gathered into one footer.
"""

from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.arrays import as_number_array
from sparkpool.destinations import thrift
from sparkpool.destinations.thrift import I32, I64, LIST, STRUCT, Struct
from sparkpool.destinations.vector_pages import VectorPages
from sparkpool.features.column import FEW_VALUES

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_BYTES, _GROUP_OFFSET, _GROUP_COMPRESSED_BYTES, _ORDINAL = 1, 2, 5, 6, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _BYTES, _COMPRESSED_BYTES = range(1, 8)
_DATA_OFFSET, _DICTIONARY_OFFSET = 9, 11
_UNCOMPRESSED = 0


class ParquetWriter:
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._stream, self._schema, self.size = stream, schema, 0
        self._groups: list[Struct] = []
        self._rows = 0
        self._append(_MAGIC)

    def write(self, table: pa.Table) -> None:
        """Write one row group."""
        if not table.num_rows:
            return
        vectors = {}
        for place, field in enumerate(self._schema):
            if table.field(place).name != field.name:
                continue  # pyarrow will refuse the table.
            pages = VectorPages.of(field, table.column(place), field.metadata == FEW_VALUES)
            if pages and self._schema.names.count(field.name) == 1:  # Chunks are found by their names.
                vectors[field.name.encode()] = pages
                offsets = as_number_array(np.zeros(table.num_rows + 1, np.int32))
                empty = pa.ListArray.from_arrays(offsets, pa.nulls(0, pa.float32()), field.type)
                table = table.set_column(place, field, empty)
        content, footer = self._through_pyarrow(table)
        (group,), start = _elements(footer, _ROW_GROUPS), self.size
        uncompressed = 0
        for chunk in _elements(group, _COLUMNS):
            column = chunk[_CHUNK_METADATA][1]
            pages = vectors.get(_elements(column, _PATH)[0])
            column = self._write_pages(pages, column) if pages else self._copy_chunk(content, column)
            chunk |= {_CHUNK_OFFSET: (I64, 0), _CHUNK_METADATA: (STRUCT, column)}  # The offset is obsolete.
            uncompressed += column[_BYTES][1]
        group |= {_GROUP_OFFSET: (I64, start), _GROUP_COMPRESSED_BYTES: (I64, self.size - start)}
        group |= {_GROUP_BYTES: (I64, uncompressed)}
        group.pop(_ORDINAL, None)  # Only encrypted files need it.
        self._groups.append(group)
        self._rows += table.num_rows

    def close(self) -> None:
        footer = self._through_pyarrow(None)[1]
        footer |= {_FILE_ROWS: (I64, self._rows), _ROW_GROUPS: (LIST, (STRUCT, self._groups))}
        encoded = thrift.encode(footer)
        self._append(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)

    def _append(self, content: bytes | pa.Buffer) -> None:
        if len(content):
            self._stream.write(content)
            self.size += len(content)

    def _through_pyarrow(self, table: pa.Table | None) -> tuple[pa.Buffer, Struct]:
        """The bytes and the footer of a file that holds only this table."""
        # Dictionaries, statistics and compression gain nothing on exact floats, and triple the time.
        flat = [column.name for column in self._schema if not pa.types.is_nested(column.type)]
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink,
            self._schema,
            use_dictionary=flat,
            write_statistics=flat,
            compression=dict.fromkeys(flat, "snappy"),
            write_page_index=False,  # It would hold offsets that nothing here corrects.
            write_batch_size=1 << 18,  # counts numbers, not rows; the default costs a third more time
        ) as writer:
            if table is not None:
                writer.write_table(table, row_group_size=table.num_rows)
        content = sink.getvalue()
        footer_size = int.from_bytes(content[-8:-4], "little")
        return content, thrift.decode(BytesIO(content[-8 - footer_size : -8]))

    def _copy_chunk(self, content: pa.Buffer, column: Struct) -> Struct:
        offsets = {key: column[key][1] for key in (_DATA_OFFSET, _DICTIONARY_OFFSET) if key in column}
        start = min(offsets.values())
        moved = {key: (I64, offset - start + self.size) for key, offset in offsets.items()}
        self._append(content.slice(start, column[_COMPRESSED_BYTES][1]))
        return column | moved

    def _write_pages(self, pages: VectorPages, stand_in: Struct) -> Struct:
        start, column = self.size, {key: stand_in[key] for key in (_TYPE, _PATH)}
        if dictionary := pages.dictionary_page():
            column[_DICTIONARY_OFFSET] = I64, start
            self._append(dictionary)
        column[_DATA_OFFSET] = I64, self.size
        for part in pages.data_pages():
            self._append(part)
        return column | {
            _ENCODINGS: (LIST, (I32, pages.encodings)),
            _CODEC: (I32, _UNCOMPRESSED),
            _VALUES: (I64, pages.values.size),
            _BYTES: (I64, self.size - start),
            _COMPRESSED_BYTES: (I64, self.size - start),
        }


def _elements(struct: Struct, field: int) -> list[Any]:
    """The elements of a field that is a list."""
    return struct[field][1][1]
