"""Matching as the operation of a job. The driver indexes the searched corpus, and ships the index."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import pyarrow as pa

from sparkpool.destinations.destination import Exclusion
from sparkpool.engine.interface import Batches, Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.portable import portable_type
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.matching.erasure import check_erased_stay_out
from sparkpool.matching.index import TextIndex, write_index
from sparkpool.matching.match_columns import MATCH_FILE, MATCH_ID, MATCH_TEXT, TEXT
from sparkpool.matching.matching import Matching, MatchOptions
from sparkpool.matching.searched_rows import SMALLER_CORPUS, SearchedColumns, SearchedRows
from sparkpool.matching.vector_index import write_vector_index
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.job import Operation
from sparkpool.pipeline.plan import text_columns
from sparkpool.progress import advance
from sparkpool.sources.source import TRACE_COLUMNS, Selection, Source, Tally, column_named
from sparkpool.store.formats import Recipe
from sparkpool.store.location import storage_errors
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.texts import TextJoin

# Up to both of these, comparing a query with every text is about as quick as the approximate search.
EXACT_TEXTS, EXACT_BYTES = 20_000, 10_000_000
MAX_EXACT_BYTES = 200_000_000  # An exact index takes about twenty times the room of its texts.
MAX_VECTOR_BYTES = 3_000_000 * 768  # one for each dimension of each text


@dataclass
class SearchedCorpus:
    """It is opened, and its embedding table is fitted, only once the job turns out to have work to do."""

    open_source: Callable[[], Source]
    text: Sequence[str]
    id: str | None
    table: TableOptions
    join: TextJoin
    check_tally: Callable[[Tally], None] | None = None  # raises if too many of its rows are bad

    @cached_property
    def source(self) -> Source:
        return self.open_source()

    @cached_property
    def key_columns(self) -> dict[str, str]:
        """Their names in the output, and in the source."""
        if self.id:
            column = column_named(self.id, self.source, "--against-id")
            if pa.types.is_nested(kind := self.source.schema.field(column).type):
                raise SparkpoolError(f"The key {column!r} holds {kind}. Choose a column of single values.")
            return {MATCH_ID: column}
        if not set(TRACE_COLUMNS.values()) <= set(self.source.schema.names):
            raise SparkpoolError("The searched rows have no file and row number. Name their key with --id.")
        return dict(zip((MATCH_FILE, MATCH_ID), TRACE_COLUMNS.values(), strict=True))

    @property
    def keys(self) -> pa.Schema:
        """The key columns of the output, in types that both writers take."""
        kinds = (self.source.schema.field(column).type for column in self.key_columns.values())
        plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds)
        return pa.schema(zip(self.key_columns, (portable_type(kind, True) for kind in plain), strict=True))

    @property
    def rows(self) -> Batches:
        return Selection(self.source, [*text_columns(self.source, self.text), *self.key_columns.values()])

    @cached_property
    def encoder(self) -> Encoder:
        return self.table.fit(self.source, text_columns(self.source, self.text), self.join)

    @cached_property
    def scratch(self) -> Scratch:
        """Holds the index for as long as the operation lives."""
        return Scratch()


@dataclass(frozen=True)
class _PlannedMatching(Computation):
    """Stands for a `Matching` until the columns are checked and the erased rows are known."""

    searched: SearchedCorpus
    options: MatchOptions
    engine: Engine
    join: TextJoin
    rules: Sequence[Exclusion] = ()

    @property
    def fields(self) -> pa.Schema:
        return self.options.fields(self.searched.keys)

    def avoiding(self, rules: Sequence[Exclusion]) -> Computation:
        return replace(self, rules=rules)

    def prepared_for(self, rows: Batches, key_width: int) -> Matching:
        """Only a corpus that searches itself reads its key, and then `rows` are the searched ones."""
        searched, keys = self.searched, self.searched.keys
        known = {*keys.names, MATCH_TEXT, *([TEXT] if key_width else [])}
        choice = SearchedColumns(
            searched.join, keys, [rule for rule in self.rules if set(rule.columns) <= known]
        )
        found = SearchedRows.read(rows if key_width else searched.rows, choice)
        if searched.check_tally:
            searched.check_tally(searched.source.tally)
        counts = {
            "searched_rows": len(found.key_hashes),
            "searched_texts": len(found.texts),
            "searched_bytes": found.text_bytes,
            "searched_bad_rows": searched.source.tally.bad_rows + searched.source.tally.bad_files,
        }
        exact = self._is_exact(found)
        model, folder, share = searched.encoder.model, searched.scratch.path, self.engine.share
        if len(found.texts) * model.width > MAX_VECTOR_BYTES:
            raise SparkpoolError(
                f"With a model of {model.width:,} dimensions, the searched corpus may have "
                f"{MAX_VECTOR_BYTES // model.width:,} different texts. Use a narrower model. {SMALLER_CORPUS}"
            )
        advance("Indexing the texts", 0)
        index = TextIndex.of(found.texts, model, exact)
        with storage_errors(f"build the index in {folder.parent} (TMPDIR)"):
            file = share(write_index(found, index, folder))
            vector_file = None if exact else share(write_vector_index(index.vectors, folder))
        table = share(searched.encoder.file)
        return Matching(table, file, vector_file, keys, self.join, self.options, counts, key_width)

    def _is_exact(self, rows: SearchedRows) -> bool:
        if self.options.exact and rows.text_bytes > MAX_EXACT_BYTES:
            raise SparkpoolError(
                f"--exact can search {MAX_EXACT_BYTES // 10**6} MB of text, and this corpus has "
                f"{rows.text_bytes // 10**6} MB. Leave it out."
            )
        return self.options.exact or (len(rows.texts) <= EXACT_TEXTS and rows.text_bytes <= EXACT_BYTES)

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        raise TypeError("A plan runs the computation that `prepared_for` returns.")


def matching_operation(searched: SearchedCorpus, options: MatchOptions, against: Recipe | None) -> Operation:
    """`against` identifies the searched corpus. None means that it is the input itself."""
    table = searched.table
    teaching = {name: getattr(table, name) for name in ("teacher_prefix", "teacher_column", "teacher_rows")}
    return Operation(
        "matches",
        "Matching",
        lambda: searched.encoder,
        lambda engine, join: _PlannedMatching(searched, options, engine, join),
        {"match": asdict(options), "against": against, "embedding_table": table.stamps() | teaching},
        reads_key=against is None,
        check_erasures=check_erased_stay_out,
    )
