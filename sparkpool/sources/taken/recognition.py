"""How a stream knows a file. docs/rules.md states these cases for users, in its rules 1 and 2.

1. A file that begins with all that was taken under its own name has grown.
2. Equal content under another name is a move, if the time is the same and the old name no longer holds it.
3. A file that begins with all that was taken of another continues it, if the old name holds other content,
   or is gone and the likeness is no accident.
4. A file that repeats taken rows in any other way, or may do so, waits for a person's decision.
5. Any other file is new.
"""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sparkpool.sources.files import CorpusFile, ReadOptions
from sparkpool.sources.taken.fingerprints import ENOUGH_BYTES, Fingerprint
from sparkpool.sources.taken.log_names import is_rotated_name, uncompressed
from sparkpool.sources.taken.record import Taken, WorkRecord, is_same_time, stamp
from sparkpool.sources.taken.row_samples import hashes_in
from sparkpool.sources.taken.settling import Hashed

_MOST_COMPARED = 20  # Of the entries with a file's name, and of those with its start; the newest ones.


@dataclass(frozen=True)
class Continues:
    """The file holds all that was taken of `earlier`, and perhaps more."""

    earlier: Taken


@dataclass(frozen=True)
class Waits:
    """The file may hold new rows, or those of `earlier` again. `reason` completes "NAME ..."."""

    earlier: Taken
    reason: str


Verdict = Continues | Waits | None  # None is a new file.


@dataclass(frozen=True)
class Recogniser:
    """Judges files against the record. It changes nothing, and serves one look at the input."""

    record: WorkRecord
    listing: dict[str, CorpusFile]
    options: ReadOptions
    has_id: bool
    file_named: Callable[[str], CorpusFile | None]  # It also finds names that the input's pattern leaves out.
    fingerprint: Callable[[CorpusFile], Fingerprint | None]
    find_rows: Callable[[CorpusFile, set[str]], set[str]]

    def judge_all(self, files: Hashed) -> Iterator[tuple[CorpusFile, Fingerprint, Verdict]]:
        """A copy of a waiting file waits with it, or its rows would be taken under the copy's name."""
        judged = [(file, content, self._judge(file, content)) for file, content in files]
        waiting = {c.sha256: verdict for _, c, verdict in judged if c.sha256 and isinstance(verdict, Waits)}
        for file, content, verdict in judged:
            if verdict is None and (same := waiting.get(content.sha256)):
                verdict = Waits(same.earlier, "is a copy of another file that waits")
            yield file, content, verdict

    def _judge(self, file: CorpusFile, content: Fingerprint) -> Verdict:
        if not content.sha256 and file.stored.location.storage.reached_by_tasks:
            return None  # It is damaged, so its batch sets it aside and takes no row.
        verdict = self._by_content(file, content) or self._by_size_and_time(file, content)
        if isinstance(verdict, Continues) and verdict.earlier.row_sample == "":
            # A header alone begins every file of a feed, the corrected ones too.
            return self._by_repeated_rows(file, content) or verdict
        return verdict or self._by_lack_of_evidence(file) or self._by_repeated_rows(file, content)

    def was_left_behind(self, file: CorpusFile, content: Fingerprint) -> bool:
        """Whether it is a file whose rows went on under another name, and which has now been moved."""
        entries = self.record.left_behind_with_content(file, content.sha256)
        return any(_kept_its_time(file, entry) and not self.file_named(entry.name) for entry in entries)

    def is_long_enough(self, length: int, file: CorpusFile, content: Fingerprint) -> bool:
        """Whether the first `length` bytes of `file` hold so many bytes of rows that no other file does."""
        is_table = (self.options.format or file.named_format) in ("csv", "tsv") or self.options.delimiter
        header = content.first_line_length if is_table and not self.options.columns else 0
        return length - header >= ENOUGH_BYTES and not self._reads_documents

    @property
    def _reads_documents(self) -> bool:
        return self.options.format == "documents"

    def _by_content(self, file: CorpusFile, content: Fingerprint) -> Verdict:
        """Cases 1 to 3. If the file begins with several entries, the longest one explains it best."""
        entries = self._entries_within(file, content)
        verdicts = filter(None, (self._compare(file, content, entry) for entry in entries))
        return max(
            verdicts,
            key=lambda verdict: (
                verdict.earlier.length,
                isinstance(verdict, Continues),
                is_same_time(verdict.earlier.modified_ns, file.stored.modified_ns),
                verdict.earlier.name == file.name,
            ),
            default=None,
        )

    def _entries_within(self, file: CorpusFile, content: Fingerprint) -> list[Taken]:
        """The entries whose content is all of `file`, or its beginning."""
        hashes = content.sha256, *content.prefixes
        return [entry for sha256 in hashes for entry in self.record.with_content(file, sha256)]

    def _compare(self, file: CorpusFile, content: Fingerprint, earlier: Taken) -> Verdict:
        """`file` begins with, or is, all that was taken of `earlier`."""
        if _has_name_of(file, earlier):
            return Continues(earlier)
        original = self._state_of_original(earlier)
        if content.sha256 == earlier.sha256 and original != "there" and _kept_its_time(file, earlier):
            return Continues(earlier)
        if self._reads_documents or earlier.row_sample == "":
            return None
        is_long = self.is_long_enough(earlier.length, file, content)
        is_no_accident = is_long or is_rotated_name(file.name, of=earlier.name)
        if original == "replaced" or (original == "gone" and is_no_accident):
            return Continues(earlier)
        if (
            original == "there"
            and is_long
            and content.prefixes.get(earlier.sha256)
            and self._is_stub(earlier)
        ):
            return Continues(earlier)
        if is_no_accident or self.has_id:
            return Waits(earlier, f"begins with the rows that were taken of {earlier.name}")
        return None

    def _is_stub(self, entry: Taken) -> bool:
        """Whether an upload broke off within a line, and has not been touched since."""
        file = self.file_named(entry.name)
        return entry.is_cut and file is not None and stamp(file.stored) == stamp(entry)

    def _state_of_original(self, entry: Taken) -> Literal["there", "replaced", "gone"]:
        """What the entry's name holds now. A name that has a newer entry says nothing about this one."""
        file = None if entry.displaced else self.file_named(entry.name)
        if file is None:
            return "gone"
        if stamp(file.stored) == stamp(entry):
            return "there"
        content = self.fingerprint(file)
        if not (content and content.sha256):  # A damaged file is no sign that a log was rotated.
            return "gone"
        within = self._entries_within(file, content)
        is_best_match = entry in within and entry.length == max(each.length for each in within)
        return "there" if is_best_match else "replaced"

    def _by_size_and_time(self, file: CorpusFile, content: Fingerprint) -> Verdict:
        """Case 2, for entries that have no hash. The content's length finds a file that was compressed."""
        for size in {file.stored.size, content.length or file.stored.size}:
            for entry in self.record.with_size_and_time(file, size):
                if _has_name_of(file, entry) or self._state_of_original(entry) != "there":
                    # The times of storage that cannot be hashed may be so coarse that they agree by chance.
                    is_sure = content.sha256 or _base_name(file.name) == _base_name(entry.name)
                    return Continues(entry) if is_sure else _lacks_evidence(entry)
        return None

    def _by_lack_of_evidence(self, file: CorpusFile) -> Verdict:
        """Case 4, for entries that kept too little to compare a file with."""
        namesakes = self.record.once_named(file.name)
        is_settled = any(entry.row_sample is not None for entry in namesakes)
        for entry in namesakes:
            had_its_name = entry.read_as == file.name and not is_settled
            may_be_rotated = not entry.sha256 and is_rotated_name(file.name, of=entry.name)
            if entry.row_sample is None and (_has_name_of(file, entry) or had_its_name or may_be_rotated):
                return _lacks_evidence(entry)
        for entry in self._replaced_without_hash:  # Some tools rotate app.jsonl to app-1.jsonl.
            if file.name.startswith(posixpath.splitext(entry.name)[0]):
                return _lacks_evidence(entry)
        return None

    @cached_property
    def _replaced_without_hash(self) -> list[Taken]:
        entries = (entry for entry in self.record if not (entry.sha256 or entry.displaced or entry.ignored))
        return [
            e for e in entries if e.name in self.listing and stamp(self.listing[e.name].stored) != stamp(e)
        ]

    def _by_repeated_rows(self, file: CorpusFile, content: Fingerprint) -> Verdict:
        """Case 4: a file that was corrected or sorted anew, or a copy of a part of one."""
        if self._reads_documents:  # Its name is all that identifies a document's row.
            entry = self.record.named(file.name)
            return Waits(entry, "has changed since it was taken") if entry else None
        namesakes, alike = self.record.once_named(file.name), self.record.with_start(file, content.start_hash)
        entries = namesakes[-_MOST_COMPARED:] + alike[-_MOST_COMPARED:]
        samples = {entry: set(hashes_in(entry.row_sample)) for entry in entries if entry.row_sample}
        found = self.find_rows(file, set().union(*samples.values())) if samples else set()
        for entry, sample in samples.items():
            if not (repeated := len(sample & found)):
                continue
            if uncompressed(entry.name) == uncompressed(file.name):
                return Waits(entry, "has changed since it was taken, and repeats some of its rows")
            # Logs repeat a line now and then. So under another name it takes an id, or half of the rows.
            # A copy that stopped early can only repeat the part that it has reached.
            part = min(1, content.length / entry.length) if entry in alike else 1
            if self.has_id or repeated >= part * len(sample) / 2:
                return Waits(entry, f"repeats rows that were taken of {entry.name}")
        return None


def _lacks_evidence(entry: Taken) -> Waits:
    return Waits(entry, f"may repeat rows that were taken of {entry.name}: too little was recorded to tell")


def _has_name_of(file: CorpusFile, entry: Taken) -> bool:
    return not entry.displaced and uncompressed(file.name) == uncompressed(entry.name)


def _kept_its_time(file: CorpusFile, entry: Taken) -> bool:
    """A move keeps the time. On an object store it is a copy with a new time, so the base name stands in."""
    if not file.stored.location.storage.renames and _base_name(file.name) == _base_name(entry.name):
        return True
    return is_same_time(entry.modified_ns, file.stored.modified_ns)


def _base_name(name: str) -> str:
    return posixpath.basename(uncompressed(name))
