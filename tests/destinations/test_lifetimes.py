"""Random lives of a stream and of a partitioned folder, beside models of what a user expects of each.

The models know what the producers did, and nothing of how sparkpool recognises files. `make lifetimes` runs
10,000 events.
"""

import gzip
import itertools
import json
import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sparkpool import SparkpoolError, read_features
from sparkpool.cli.commands import COMMANDS
from sparkpool.commands.common.context import Context
from sparkpool.errors import WaitingError
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher
from tests.feeds import text_of

EVENTS = int(os.environ.get("SPARKPOOL_EVENTS", 200))
STEPS = 30
# None lets a command run. Otherwise its n-th change to the storage kills it, or its n-th access fails.
FATES = st.none() | st.tuples(st.sampled_from(["crash", "fault"]), st.integers(0, 24))
LATER = FATES | st.just("not now")  # The stream need not run after every event.
SHARES, PICKS = st.just(1.0) | st.floats(0.4, 0.99), st.integers(0, 99)
SPELLINGS = st.sampled_from([str, int, float, "{}.0".format, "{}.00".format])
CHANGES = ("move_to", "swap_with", "write_bytes", "delete", "create")


class Killed(BaseException):
    pass


def attempt(fate, command, **values):
    """The command's summary, or None if its fate stopped it."""
    kind, left = fate or (None, 0)

    def fated(method):
        def call(*arguments):
            nonlocal left
            left -= 1
            if left < 0 and kind == "crash":  # Every later change fails too, since the dead tidy nothing.
                raise Killed
            if left == -1:
                raise OSError("503 Service Unavailable")
            return method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, Context() as context:
        for name in {"crash": CHANGES, "fault": ["open", "create", "move_to"], None: []}[kind]:
            patch.setattr(Location, name, fated(getattr(Location, name)))
        context.cores = 1
        with suppress(*[Killed, SparkpoolError] if fate else []):
            try:
                return COMMANDS[command].run(context.settle(COMMANDS[command].settings, values), context)
            except WaitingError as error:
                return context.so_far | error.facts
    assert left < 0, "it failed, and not by its fate"
    return None


class Life(RuleBasedStateMachine):
    """What both models share: rows, their files' formats, and a look at the output."""

    toy, events = None, Counter()

    def __init__(self):
        super().__init__()
        self.home, self.numbers = Path(tempfile.mkdtemp()), itertools.count(1000)
        self.input, self.output, self.erased = self.home / "in", self.home / "out", set()

    def teardown(self):
        shutil.rmtree(self.home)

    def new_rows(self, count):
        return {str(id): text_of(id) + " w1" * 12 for id in itertools.islice(self.numbers, count)}

    def lines(self, rows, stars=1):
        if self.format == "csv":
            return "".join(f"{id},{stars},{text}\n" for id, text in rows.items()).encode()
        objects = ({"id": id, "stars": stars, "text": text} for id, text in rows.items())
        return "".join(json.dumps(each) + "\n" for each in objects).encode()

    def content_of(self, rows):
        return b"id,stars,text\n" * (self.format == "csv") + self.lines(rows)

    def erased_row(self, pick, spelling):
        return {spelling(sorted(self.erased)[pick % len(self.erased)]): text_of(next(self.numbers))}

    def is_erased(self, id):
        return float(id) in map(float, self.erased)

    def command(self, fate, name, **flags):
        places = {"model": str(self.toy.model), "input": str(self.input), "output": str(self.output)}
        return attempt(fate, name, **places, id="id" if self.has_id else None, **flags)

    def published(self):
        with Publisher(self.output, "features"):  # It tidies up after a dead job, as the next job would.
            pass
        return read_features(self.output)

    def is_vector_of(self, vector, text):
        return np.allclose(vector, self.toy.means([text])[0], atol=1e-5)

    def delete(self, column, value, fate):
        (self.home / "values.txt").write_text(f"{value}\n")
        values = {"path": str(self.output), "column": column, "values": str(self.home / "values.txt")}
        if not attempt(fate, "delete", **values):
            self.published()
            attempt(None, "delete", **values)


@dataclass(eq=False)
class Upload:
    """One producer's file, under whatever name."""

    path: Path | None
    whole: bytes
    sent: int = 0  # How much of `whole` is there.
    seen: bytes = b""  # What the stream has had the chance to read.
    is_short: bool = False  # It began with a row or two, which another file may begin with as well.
    is_archived: bool = False  # It was rotated or corrected, and nobody writes to it any more.
    is_disguised: bool = False  # It was renamed or compressed since the stream last ran.
    had_backup: bool = False  # The user has been asked about a copy of it, and need not be asked again.

    @property
    def is_packed(self):
        return self.path.suffix == ".gz"

    @property
    def is_cut(self):
        return self.sent < len(self.whole)

    @property
    def is_open(self):
        return not (self.is_packed or self.is_archived)

    def write(self, path, share=1.0):
        self.path, self.sent = path, max(self.sent, round(share * len(self.whole)))
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.is_packed:
            path.write_bytes(gzip.compress(self.whole, mtime=0)[: -10 if self.is_cut else None])
        else:
            path.write_bytes(self.whole[: self.sent])

    @property
    def readable(self):
        return self.seen if self.path is None or (self.is_packed and self.is_cut) else self.whole[: self.sent]


class StreamLife(Life):
    """The user expects each row that a producer wrote once, and a question only about her own odd doings."""

    def rows_in(self, content):
        """The model's reader. A row whose stars are no whole number does not fit the first file's column."""
        lines = content.decode().splitlines()
        if self.format == "csv":
            return [(cells[0], cells[2]) for line in lines[1:] if len(cells := line.split(",")) == 3]
        rows = [json.loads(line) for line in lines if line.endswith("}")]
        return [(row["id"], row["text"]) for row in rows if row["stars"] in (1, 2, None)]

    def expected(self, content_of):
        rows = (row for upload in self.uploads for row in self.rows_in(content_of(upload)))
        return [(id, text) for id, text in rows if not self.is_erased(id)]

    def run(self, fate, **flags):
        summary = self.command(fate, "stream", once=True, max_files=2, **flags)
        self.is_synced = summary is not None
        return summary

    def after(self, event, fate="not now"):
        self.events[event] += 1
        if fate != "not now" and (summary := self.run(fate)):
            assert summary["changed_files"] == [], event
            for upload in self.uploads:
                upload.seen, upload.is_disguised = upload.readable, False
        matrix, columns = self.published()
        ids = Counter(columns.id)
        if self.is_synced:
            due = self.expected(lambda upload: upload.seen)
            assert ids == Counter(id for id, _ in due), event
        else:  # A run that died published some batches, and may have withdrawn a row that was cut short.
            due = self.expected(lambda upload: upload.seen.rpartition(b"\n")[0])
            assert Counter(id for id, _ in due) <= ids, event
            assert ids <= Counter(id for id, _ in self.expected(lambda upload: upload.whole)), event
        vectors = dict(zip(columns.id, matrix, strict=True))
        assert all(self.is_vector_of(vectors[id], text) for id, text in due if ids[id] == 1), event

    def answer(self, path, flag, fate, must_ask=True):
        """The user reads the stream's question about `path`, and answers it truthfully."""
        name = str(path.relative_to(self.input))
        assert self.run(None)["changed_files"] in [[name]] + [[]] * (not must_ask)
        if not self.run(fate, **{flag: [name]}):
            self.run(None, **{flag: [name]})

    def pick(self, pick, suits=bool):
        found = [upload for upload in self.uploads if upload.path and suits(upload)]
        return found[pick % len(found)] if found else None

    def new_path(self, packed=False):
        return self.input / f"{next(self.numbers)}.{self.format}{'.gz' * packed}"

    def add(self, path, rows, share=1.0):
        self.uploads.append(upload := Upload(None, self.content_of(self.new_rows(rows)), is_short=rows < 12))
        upload.write(path, 1.0 if upload.is_short else share)
        return upload

    SIZES = st.integers(12, 20) | st.integers(1, 2)

    @initialize(format=st.sampled_from(["csv", "jsonl"]), has_id=st.booleans())
    def begin(self, format, has_id):
        self.format, self.has_id, self.uploads, self.freed = format, has_id, [], []
        self.deliver(12, False, 1.0, None)
        self.deliver(1, False, 1.0, None)

    @rule(rows=SIZES, packed=st.booleans(), share=SHARES, fate=LATER)
    def deliver(self, rows, packed, share, fate):
        upload = self.add(self.new_path(packed), rows, share)
        self.after("deliver cut off" if upload.is_cut else "deliver", fate)

    @rule(pick=PICKS, anew=st.booleans(), fate=LATER)
    def resend(self, pick, anew, fate):
        if upload := self.pick(pick, lambda upload: upload.is_cut):
            # Under a new name, only a cut within a line tells an unfinished plain file from a finished one.
            at_break = b"\n" in upload.whole[upload.sent - 1 : upload.sent + 1]
            looks_cut = not (at_break or upload.is_short or upload.is_disguised or upload.is_archived)
            anew = anew and (upload.is_packed or (looks_cut and upload.seen == upload.readable))
            upload.write(self.new_path(upload.is_packed) if anew else upload.path)
            self.after("resend", fate)

    @rule(pick=PICKS, stars=st.sampled_from([1, 1, 2.0, None, 1.5, "five"]), share=SHARES, fate=LATER)
    def append(self, pick, stars, share, fate):
        if upload := self.pick(pick, lambda upload: upload.is_open):
            upload.whole += self.lines(self.new_rows(3), stars)
            upload.write(upload.path, max(share, 0.9))
            self.after("append" if stars == 1 else "change a type", fate)

    @rule(pick=PICKS, copies=st.booleans(), packs=st.booleans(), rows=SIZES, fate=LATER)
    def rotate(self, pick, copies, packs, rows, fate):
        """As logrotate does it, with or without `copytruncate` and `compress`."""
        if not (upload := self.pick(pick, lambda upload: upload.is_open and not upload.is_cut)):
            return
        log = upload.path
        for older in (each for each in self.uploads if each.path and str(each.path).startswith(f"{log}.")):
            if older.is_archived and older.path.name.count(".") > 1 + older.is_packed:
                number = int(older.path.name.split(".")[2])
                older.path = older.path.rename(f"{log}.{number + 1}{'.gz' * older.is_packed}")
        upload.whole += self.lines(self.new_rows(pick % 3))
        upload.write(log)
        if copies or packs:
            upload.write(Path(f"{log}.1{'.gz' * packs}"))
        else:
            upload.path = log.rename(f"{log}.1")
        if not copies:
            log.unlink(missing_ok=True)
        upload.is_archived = True
        self.add(log, rows)
        self.after("copy and truncate" if copies else "rename and create", fate)

    @rule(pick=PICKS, rename=st.booleans(), fate=LATER)
    def move(self, pick, rename, fate):
        upload = self.pick(pick, lambda upload: not (upload.is_short and upload.is_archived))
        if upload and upload.is_short:
            # Nobody could tell a short file that is both changed and moved from one that looks like it.
            self.after("run", fate := None)
        if upload:
            (folder := self.input / f"done{next(self.numbers)}").mkdir()
            target = self.new_path(upload.is_packed) if rename else folder / upload.path.name
            upload.path, upload.is_disguised = upload.path.rename(target), True
            self.after("move", fate)

    @rule(pick=PICKS, fate=LATER)
    def compress(self, pick, fate):
        if upload := self.pick(pick, lambda upload: upload.is_open and not upload.is_cut):
            plain, upload.is_disguised = upload.path, True
            upload.write(plain.with_name(f"{plain.name}.gz"))
            shutil.copystat(plain, upload.path)
            plain.unlink()
            self.after("compress", fate)

    @rule(pick=PICKS, fate=LATER)
    def delete_input(self, pick, fate):
        if upload := self.pick(pick):
            self.after("run", None)  # Rows that are deleted before the stream has run are lost to anyone.
            self.freed += [upload.path] * (not upload.is_archived)
            upload.path.unlink()
            upload.path = None
            self.after("delete", fate)

    @precondition(lambda self: self.freed)
    @rule(rows=SIZES, share=SHARES, fate=LATER)
    def use_a_name_again(self, rows, share, fate):
        self.add(self.freed.pop(), rows, share)
        self.after("use a name again", fate)

    @rule(pick=PICKS, rows=st.integers(1, 3), fate=FATES)
    def deliver_a_look_alike(self, pick, rows, fate):
        """Another producer happens to begin with the same row, as with "ok". The first file may be gone."""
        self.after("run", None)
        if models := [upload for upload in self.uploads if len(self.rows_in(upload.whole)) == 1]:
            first = self.content_of(dict(self.rows_in(models[pick % len(models)].whole)))
            self.uploads.append(
                upload := Upload(None, first + self.lines(self.new_rows(rows)), is_short=True)
            )
            upload.write(self.new_path())
            if self.has_id:  # An id that comes twice is worth a question.
                self.answer(upload.path, "take", fate, must_ask=False)
            self.after("look alike", None)

    @rule(pick=PICKS, keeps=st.booleans(), fate=FATES)
    def make_a_backup(self, pick, keeps, fate):
        if upload := self.pick(pick, lambda upload: not (upload.is_short or upload.is_cut)):
            self.after("run", None)
            copy = shutil.copy(upload.path, self.new_path(upload.is_packed))
            self.answer(copy, "skip", fate, must_ask=not upload.had_backup)
            upload.had_backup = True
            if not keeps:
                copy.unlink()
            self.after("copy", None)

    @rule(pick=PICKS, fate=FATES)
    def export_all_again_and_more(self, pick, fate):
        if upload := self.pick(pick, lambda each: each.is_open and not (each.is_short or each.is_cut)):
            self.after("run", None)
            upload.whole += self.lines(self.new_rows(2))
            upload.write(self.new_path())
            self.answer(upload.path, "take_rest", fate, must_ask=not upload.had_backup)
            self.after("export all again", None)

    @precondition(lambda self: self.erased)
    @rule(pick=PICKS, spelling=SPELLINGS, fate=LATER)
    def bring_back_an_erased_id(self, pick, spelling, fate):
        rows = self.new_rows(2) | self.erased_row(pick, spelling)
        self.uploads.append(upload := Upload(None, self.content_of(rows), is_short=True))
        upload.write(self.new_path())
        self.after("bring back an erased id", fate)

    @rule(pick=PICKS, sorts=st.booleans(), fate=FATES)
    def correct_in_place(self, pick, sorts, fate):
        """The rows are published already, so the user wants them neither again nor withdrawn."""
        if upload := self.pick(pick, lambda each: each.is_open and not (each.is_short or each.is_cut)):
            self.after("run", None)
            rows = self.rows_in(upload.whole)
            rows = rows[::-1] if sorts else [(rows[0][0], "w2"), *rows[1:]]
            upload.path.write_bytes(self.content_of(dict(rows)))
            self.answer(upload.path, "skip", fate)
            upload.path = None
            self.after("correct in place", None)

    @rule(fate=FATES)
    def look(self, fate):
        self.after(fate[0] if fate else "run", fate)

    @rule(fate=FATES)
    def compact(self, fate):
        attempt(fate, "compact", path=str(self.output))
        self.after("compact")

    @rule(pick=PICKS, fate=FATES)
    def erase(self, pick, fate):
        ids = sorted(id for id, _ in self.expected(lambda upload: upload.whole)) or ["0"]
        self.delete("id", id := ids[pick % len(ids)], fate)
        self.erased.add(id)
        self.after("erase")


class NightlyLife(Life):
    """The user runs one line with --changed-only each night.

    She expects to find every row of the input, to lose no published row unless she allows it, and to be asked
    only about a day that has new input and that she could not get without losing or doubling a row.
    """

    def held(self):
        matrix, columns = self.published()
        assert columns.id.is_unique, "a row is doubled"
        return {id: (day, vector) for id, day, vector in zip(columns.id, columns.day, matrix, strict=True)}

    def in_input(self):
        rows = {id: (day, text) for (day, _), own in self.files.items() for id, text in own.items()}
        return {id: row for id, row in rows.items() if not self.is_erased(id) and row[0] not in self.dropped}

    def write(self, day, part, rows, share=1.0):
        self.files[day, part] = rows if share == 1 else {}
        self.has_news |= {day} if self.files[day, part] else set()
        Upload(None, self.content_of(rows)).write(self.path_of(day, part), share)

    def path_of(self, day, part):
        return self.input / f"day={day}/{part}.{self.format}.gz"

    def run(self, fate, **flags):
        flags |= {"partition_by": "day", "changed_only": True, "bad_rows": "quarantine"}
        if not (summary := self.command(fate, "encode", **flags)):
            self.held()
            summary = self.command(None, "encode", **flags)
        return set(summary["partitions"]["waiting"]) if summary["status"] == "waiting" else set()

    def night(self, event, fate, allows=False):
        self.events[event] += 1
        waiting, due = self.run(fate), self.in_input()
        before, held = self.days, self.held()
        assert all(id in held and held[id][0] == day for id, day in before.items()), "a row is lost"
        for day in waiting:
            would_lose = any(was == day and due.get(id, [None])[0] != day for id, was in before.items())
            would_double = any(now == day != before.get(id, day) for id, (now, _) in due.items())
            assert day in self.has_news and (would_lose or would_double), "it asks for no reason"
        if waiting and allows:
            self.events["allow shrinking"] += 1
            assert not self.run(fate, allow_shrink=True)
            held = self.held()
            assert all(day in waiting for id, day in before.items() if id not in held), "another day shrank"
            waiting = set()
        for id, (day, text) in due.items():
            assert day in waiting or (held[id][0] == day and self.is_vector_of(held[id][1], text))
        assert held.keys() <= before.keys() | due.keys(), "a row has come back"
        self.days, self.has_news = {id: day for id, (day, _) in held.items()}, waiting

    def pick(self, pick):
        """A file with rows. The first file stays, so that the input is never empty."""
        found = [place for place, rows in self.files.items() if rows and place != ("0", "first")]
        return found[pick % len(found)] if found else None

    @initialize(format=st.sampled_from(["csv", "jsonl"]), has_id=st.booleans())
    def begin(self, format, has_id):
        self.format, self.has_id = format, has_id
        self.files, self.days, self.dropped, self.has_news = {}, {}, set(), set()
        self.write("0", "first", self.new_rows(2))
        self.night("add a file", None)

    @rule(
        pick=PICKS,
        rows=st.integers(1, 5),
        share=st.sampled_from([1, 1, 0.5]),
        fate=FATES,
        allows=st.booleans(),
    )
    def add_a_file(self, pick, rows, share, fate, allows):
        self.write(str(pick % 4), next(self.numbers), self.new_rows(rows), share)
        self.night("add a file", fate, allows)

    @rule(pick=PICKS, how=st.sampled_from(["remove", "empty", "damage", "shorten"]), fate=FATES)
    def remove_input_in_part(self, pick, how, fate):
        if place := self.pick(pick):
            rows = dict(list(self.files[place].items())[1:]) if how == "shorten" else {}
            self.write(*place, rows, 0.5 if how == "damage" else 1)
            if how == "remove":
                self.path_of(*place).unlink()
            self.night(f"{how} a file", fate)

    @rule(pick=PICKS, fate=FATES, allows=st.booleans())
    def correct_a_text(self, pick, fate, allows):
        if place := self.pick(pick):
            self.write(
                *place, self.files[place] | {next(iter(self.files[place])): text_of(next(self.numbers))}
            )
            self.night("correct a text", fate, allows)

    @precondition(lambda self: self.has_id)  # With no id, nothing says that it is the same row.
    @rule(pick=PICKS, day=st.integers(0, 3), fate=FATES, allows=st.booleans())
    def correct_a_day(self, pick, day, fate, allows):
        if (place := self.pick(pick)) and str(day) not in self.dropped:
            (id, text), *others = self.files[place].items()
            self.write(*place, dict(others))
            self.write(str(day), next(self.numbers), {id: text})
            self.night("correct a day", fate, allows)

    @precondition(lambda self: self.erased)
    @rule(pick=PICKS, spelling=SPELLINGS, fate=FATES)
    def bring_back_an_erased_id(self, pick, spelling, fate):
        self.write(str(pick % 4), next(self.numbers), self.erased_row(pick, spelling))
        self.night("bring back an erased id", fate)

    @rule(copies=st.booleans(), fate=FATES)
    def move_the_input(self, copies, fate):
        before, self.input = self.input, self.home / f"in{next(self.numbers)}"
        shutil.copytree(before, self.input, copy_function=shutil.copy if copies else shutil.copy2)
        shutil.rmtree(before)
        self.night("move the input", fate)

    @rule(pick=PICKS, whole_day=st.sampled_from([False, False, True]), fate=FATES)
    def erase(self, pick, whole_day, fate):
        ids = sorted(self.days) or ["0"]
        column, value = ("day", str(1 + pick % 3)) if whole_day else ("id", ids[pick % len(ids)])
        self.delete(column, value, fate)
        (self.dropped if whole_day else self.erased).add(value)
        self.days = {id: day for id, day in self.days.items() if value not in (id, day)}
        self.night("drop a day" if whole_day else "erase from days", None)


@pytest.mark.parametrize(("life", "events"), [(StreamLife, EVENTS * 3 // 4), (NightlyLife, EVENTS // 4)])
def test_the_output_is_what_a_user_expects_after_every_event(toy, monkeypatch, life, events):
    monkeypatch.setattr("sparkpool.sources.taken.settling.QUIET_SECONDS", 0)
    monkeypatch.setattr("sparkpool.sources.taken.resume_points.OVERLAP_BYTES", 200)
    monkeypatch.setattr("sparkpool.sources.files.splits.MIN_SPLIT_BYTES", 100)
    monkeypatch.setattr("os.fsync", lambda _: None)  # No power is cut here.
    monkeypatch.setattr(life, "toy", toy)
    monkeypatch.setattr(life, "events", Counter())
    # After ten lives, Hypothesis mostly varies those that it has drawn. Many short runs mix events better.
    limits = settings(max_examples=9, stateful_step_count=STEPS, phases=[Phase.generate])
    seeds = itertools.count()
    while life.events.total() < events:
        run_state_machine_as_test(seed(next(seeds))(lambda: life()), settings=limits)
    print(life.events.total(), "events:", dict(life.events))
