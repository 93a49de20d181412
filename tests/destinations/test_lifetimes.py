"""Random lives of a stream and of a partitioned folder, beside a plain model of what each should hold.

`make lifetimes` runs 10,000 events.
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
from hypothesis import Phase, settings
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
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher
from tests.feeds import text_of

EVENTS = int(os.environ.get("SPARKPOOL_EVENTS", 120))
STEPS = 30
# None lets a command run. Else its n-th change to the storage is its death, or its n-th access fails.
FATES = st.none() | st.tuples(st.sampled_from(["crash", "fault"]), st.integers(0, 24))
SHARES, PICKS = st.floats(0.3, 0.99), st.integers(0, 99)
CHANGES = ("move_to", "swap_with", "write_bytes", "delete", "create")


class Killed(BaseException):
    pass


def survives(fate, command, **values):
    """Whether the command ran to its end."""
    kind, left = fate or (None, 0)

    def fated(method):
        def call(*arguments):
            nonlocal left
            left -= 1
            if left < 0 and kind == "crash":  # and so does every change after it: the dead tidy nothing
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
            return bool(COMMANDS[command].run(context.settle(COMMANDS[command].settings, values), context))
    assert left < 0, "it failed, and not by its fate"
    return False


@dataclass
class Upload:
    """One producer's file, under whatever name."""

    path: Path | None
    whole: bytes
    sent: int = 0  # how much of `whole` is there
    seen: bytes = b""  # what the stream has been able to read
    disguised: bool = (
        False  # renamed or compressed since then; with both, nothing would tell that it has grown
    )

    @property
    def is_packed(self):
        return self.path.suffix == ".gz"

    @property
    def is_cut(self):
        return self.sent < len(self.whole)

    def write(self, path, share=1.0):
        self.path, before = path, self.sent
        self.sent = max(before, round(share * len(self.whole)))
        packed = gzip.compress(self.whole, mtime=0)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            packed[: -10 if self.is_cut else None] if self.is_packed else self.whole[: self.sent]
        )

    @property
    def readable(self):
        return self.seen if self.path is None or (self.is_packed and self.is_cut) else self.whole[: self.sent]


class Lives(RuleBasedStateMachine):
    toy, events = None, Counter()

    def __init__(self):
        super().__init__()
        self.home, self.numbers = Path(tempfile.mkdtemp()), itertools.count(1000)
        self.uploads, self.erased, self.is_synced = [], set(), True
        self.day_files, self.days, self.dropped, self.erased_from_days = {}, {}, set(), set()

    def teardown(self):
        shutil.rmtree(self.home)

    def lines(self, count, stars=1):
        rows = [(id, stars, text_of(id) + " w1" * 12) for id in itertools.islice(self.numbers, count)]
        if self.format == "csv":
            return "".join(f"{id},{stars},{text}\n" for id, stars, text in rows).encode()
        return "".join(json.dumps({"id": str(a), "stars": b, "text": c}) + "\n" for a, b, c in rows).encode()

    def new_content(self, count):
        return b"id,stars,text\n" * (self.format == "csv") + self.lines(count)

    def rows_in(self, content):
        """The model's reader. A row whose stars are no whole number does not fit the first file's column."""
        lines = content.decode().splitlines()
        if self.format == "csv":
            return {cells[0]: cells[2] for line in lines[1:] if len(cells := line.split(",")) == 3}
        rows = [json.loads(line) for line in lines if line.endswith("}")]
        return {row["id"]: row["text"] for row in rows if row["stars"] in (1, 2, None)}

    def new_path(self, packed=False):
        return self.home / "in" / f"{next(self.numbers)}.{self.format}{'.gz' * packed}"

    def held(self, name):
        with Publisher(self.home / name, "features"):  # as the next job would, it tidies up after a dead one
            pass
        matrix, columns = read_features(self.home / name)
        assert columns.id.is_unique, "a row is doubled"
        return dict(zip(columns.id, matrix, strict=True))

    def matches(self, held, expected):
        vectors = self.toy.means(expected.values())
        return held.keys() == expected.keys() and all(
            np.allclose(held[id], vector, atol=1e-5) for id, vector in zip(expected, vectors, strict=True)
        )

    def streamed(self, content_of):
        rows = {id: text for upload in self.uploads for id, text in self.rows_in(content_of(upload)).items()}
        return {id: text for id, text in rows.items() if id not in self.erased}

    def stream(self, event, fate="not now"):
        self.events[event] += 1
        places = {
            "model": str(self.toy.model),
            "input": str(self.home / "in"),
            "output": str(self.home / "stream"),
        }
        if fate != "not now":
            self.is_synced = survives(fate, "stream", **places, id="id", once=True, max_files=2)
        if fate != "not now" and self.is_synced:
            for upload in self.uploads:
                upload.seen, upload.disguised = upload.readable, False
        held, before = self.held("stream"), self.streamed(lambda upload: upload.seen)
        if self.is_synced:
            assert self.matches(held, before), (sorted(held.keys() ^ before.keys()), event)
        else:  # some batches of a run that died, and perhaps no longer a row that was cut short
            firm = self.streamed(lambda upload: upload.seen.rpartition(b"\n")[0])
            assert firm.keys() <= held.keys() <= self.streamed(lambda upload: upload.whole).keys()
            assert self.matches({id: held[id] for id in firm}, firm)

    def pick(self, pick, suits):
        found = [upload for upload in self.uploads if upload.path and suits(upload)]
        return found[pick % len(found)] if found else None

    @initialize(format=st.sampled_from(["csv", "jsonl"]))
    def begin(self, format):
        self.format = format
        self.deliver(12, False, 1.0, None)
        self.change_day(0, False, None)

    LATER = FATES | st.just("not now")

    @rule(rows=st.integers(12, 20), packed=st.booleans(), share=st.just(1.0) | SHARES, fate=LATER)
    def deliver(self, rows, packed, share, fate):
        self.uploads.append(upload := Upload(None, self.new_content(rows)))
        upload.write(self.new_path(packed), share)
        self.stream("deliver cut off" if upload.is_cut else "deliver", fate)

    @rule(pick=PICKS, anew=st.booleans(), fate=LATER)
    def resend(self, pick, anew, fate):
        if upload := self.pick(pick, lambda upload: upload.is_cut):
            at_break = b"\n" in upload.whole[upload.sent - 1 : upload.sent + 1]
            # Under a new name, only a cut within a line tells a plain file from a short one.
            is_told = upload.is_packed or (not at_break and upload.sent >= 200 and not upload.disguised)
            anew = anew and is_told and (upload.is_packed or upload.seen in (b"", upload.readable))
            upload.write(self.new_path(upload.is_packed) if anew else upload.path)
            self.stream("resend", fate)

    @rule(
        pick=PICKS,
        stars=st.sampled_from([1, 1, 2.0, None, 1.5, "five"]),
        share=st.just(1.0) | SHARES,
        fate=LATER,
    )
    def append(self, pick, stars, share, fate):
        if upload := self.pick(pick, lambda upload: not upload.is_packed):
            upload.whole += self.lines(3, stars)
            upload.write(upload.path, max(share, 0.9))
            self.stream("append" if stars == 1 else "change a type", fate)

    @rule(pick=PICKS, rename=st.booleans(), fate=LATER)
    def move(self, pick, rename, fate):
        if upload := self.pick(pick, lambda upload: not upload.disguised):
            (folder := self.home / "in" / f"done{next(self.numbers)}").mkdir()
            upload.path = upload.path.rename(
                self.new_path(upload.is_packed) if rename else folder / upload.path.name
            )
            upload.disguised = rename
            self.stream("move", fate)

    @rule(pick=PICKS, fate=LATER)
    def compress(self, pick, fate):
        if upload := self.pick(
            pick, lambda upload: not (upload.is_packed or upload.is_cut or upload.disguised)
        ):
            plain, upload.disguised = upload.path, True
            upload.write(plain.with_name(f"{plain.name}.gz"))
            shutil.copystat(plain, upload.path)
            plain.unlink()
            self.stream("compress", fate)

    @precondition(lambda self: self.is_synced)
    @rule(pick=PICKS, fate=LATER)
    def delete_input(self, pick, fate):
        if upload := self.pick(pick, bool):
            upload.path, _ = None, upload.path.unlink()
            self.stream("delete", fate)

    @rule(fate=FATES)
    def run(self, fate):
        self.stream(fate[0] if fate else "run", fate)

    @rule(fate=FATES)
    def compact(self, fate):
        survives(fate, "compact", path=str(self.home / "stream"))
        self.stream("compact")

    def erased_by(self, name, column, value, fate):
        (self.home / "values.txt").write_text(f"{value}\n")
        values = {"path": str(self.home / name), "column": column, "values": str(self.home / "values.txt")}
        if not survives(fate, "delete", **values):
            self.held(name)
            survives(None, "delete", **values)

    @rule(pick=PICKS, fate=FATES)
    def erase(self, pick, fate):
        ids = sorted(self.streamed(lambda upload: upload.whole)) or ["0"]
        self.erased_by("stream", "id", id := ids[pick % len(ids)], fate)
        self.erased.add(id)
        self.stream("erase")

    def by_day(self, event, fate):
        """The one line that cron would run."""
        self.events[event] += 1
        places = {
            "model": str(self.toy.model),
            "input": str(self.home / "days"),
            "output": str(self.home / "by day"),
        }
        flags = {"id": "id", "partition_by": "day", "changed_only": True, "bad_rows": "quarantine"}
        new = {day: {} for day, _ in self.day_files}
        for (day, _), rows in self.day_files.items():
            new[day] |= rows
        while not (done := survives(fate, "encode", **places, **flags)):
            held, fate = self.held("by day"), None
            assert any(self.matches(held, self.of_days(days)) for days in (self.days, self.days | new))
        self.days |= new
        assert done and self.matches(self.held("by day"), self.of_days(self.days))

    def of_days(self, days):
        rows = {id: text for day, own in days.items() if day not in self.dropped for id, text in own.items()}
        return {id: text for id, text in rows.items() if id not in self.erased_from_days}

    @rule(pick=PICKS, cut=st.booleans(), fate=FATES)
    def change_day(self, pick, cut, fate):
        """A new file, or new content in an old one. A file that is cut off gives nothing."""
        day, part, content = pick % 5, pick % 2, self.new_content(3)
        cut = cut and (day, part) not in self.day_files and any(day == known for known, _ in self.day_files)
        Upload(None, content).write(self.home / f"days/day={day}/{part}.{self.format}.gz", 0.5 if cut else 1)
        self.day_files[day, part] = {} if cut else self.rows_in(content)
        self.by_day("change a day", fate)

    @rule(pick=PICKS, whole_day=st.booleans(), fate=FATES)
    def erase_from_days(self, pick, whole_day, fate):
        ids = sorted(self.of_days(self.days)) or ["0"]
        column, value = ("day", 1 + pick % 4) if whole_day else ("id", ids[pick % len(ids)])
        self.erased_by("by day", column, value, fate)
        (self.dropped if whole_day else self.erased_from_days).add(value)
        self.by_day("drop a day" if whole_day else "erase from days", None)


def test_ids_and_vectors_match_the_model_after_every_event(toy, monkeypatch):
    monkeypatch.setattr("sparkpool.sources.taken.arrivals.QUIET_SECONDS", 0)
    monkeypatch.setattr("sparkpool.sources.files.splits.MIN_SPLIT_BYTES", 100)
    monkeypatch.setattr("os.fsync", lambda _: None)  # no power is cut here
    monkeypatch.setattr(Lives, "toy", toy)
    run_state_machine_as_test(
        Lives,
        settings=settings(
            max_examples=EVENTS // STEPS * 3 // 2, stateful_step_count=STEPS, phases=[Phase.generate]
        ),
    )
    print(Lives.events.total(), "events:", dict(Lives.events))
    assert Lives.events.total() >= EVENTS
