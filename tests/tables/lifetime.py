"""A table of posts lives through random changes and housekeeping, and its features must keep up."""

import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.cluster.machines import environment
from tests.tables.dying import at_step
from tests.tables.lake import POSTS, check_mirrors, vacuum

ROOT = Path(__file__).parents[2]


class DeltaByPath:
    """Changes made with `deltalake`."""

    def __init__(self, folder):
        self.folder = folder

    def replace(self, rows):
        write_deltalake(self.folder, pa.Table.from_pylist(rows, POSTS), mode="overwrite")

    def insert(self, rows):
        write_deltalake(self.folder, pa.Table.from_pylist(rows, POSTS), mode="append")

    def update(self, ids, column, value):
        DeltaTable(self.folder).update(new_values={column: value}, predicate=f"post_id in ({ids})")

    def delete(self, ids):
        DeltaTable(self.folder).delete(f"post_id in ({ids})")

    def compact(self):
        DeltaTable(self.folder).optimize.compact()

    def vacuum(self):
        vacuum(DeltaTable(self.folder))


class Lifetime:
    """`posts` is the plain model: what the source holds, by id. `read_features()` gives the output's rows."""

    def __init__(self, source, output, read_features, toy, seed):
        self.source, self.output, self.read_features, self.toy = source, output, read_features, toy
        self.random, self.posts, self.next_id, self.seen = random.Random(seed), {}, 0, Counter()

    def new_posts(self, count):
        texts, start = self.toy.texts(count, self.random.randrange(10**6)), self.next_id
        self.next_id += count
        return {n: {"post_id": n, "text": text, "topic": "a"} for n, text in enumerate(texts, start)}

    def change(self, event):
        self.seen[event] += 1
        some = self.random.sample(sorted(self.posts), min(len(self.posts) // 8, self.random.randint(1, 4)))
        if event == "insert":
            self.posts |= (new := self.new_posts(self.random.randint(1, 8)))
            self.source.insert(list(new.values()))
        elif event == "update":
            column, value = self.random.choice(["text", "topic"]), f"w{self.random.randrange(200)}"
            self.posts |= {n: self.posts[n] | {column: value} for n in some}
            self.source.update(", ".join(map(str, some)), column, value)
        elif event == "delete":
            self.posts = {n: post for n, post in self.posts.items() if n not in some}
            self.source.delete(", ".join(map(str, some)))
        elif event == "replace":
            self.posts = {n: post for n, post in self.posts.items() if n not in some} | self.new_posts(2)
            self.source.replace(list(self.posts.values()))
        else:
            table, _, chore = event.partition(" ")
            getattr(getattr(self, table), chore)()

    def live(self, rounds, run, interrupted_run):
        """`run()` gives a summary. `interrupted_run(random)` returns whether it was in fact cut short."""
        events = ["insert", "update", "delete", "replace", "insert", "update"]
        events += [f"{table} {chore}" for table in ("source", "output") for chore in ("compact", "vacuum")]
        self.posts, mirrored, waiting = self.new_posts(40), {}, []
        self.source.replace(list(self.posts.values()))
        for _ in range(rounds):
            self.seen["interrupted"] += interrupted_run(self.random)
            if mirrored and not self.mirrors(mirrored):  # Readers find the old rows or the new, never a mix.
                self.check(mirrored := dict(self.posts))
            summary = run()
            if mirrored:
                assert summary["rows"] == sum(post != mirrored.get(n) for n, post in self.posts.items())
            self.check(mirrored := dict(self.posts))
            for _ in range(3):  # Events are drawn without replacement, so that a short life has every kind.
                waiting = waiting or self.random.sample(events, len(events))
                self.change(waiting.pop())
        run()
        self.check(self.posts)
        assert run()["status"] == "up to date"
        print(dict(self.seen))
        assert self.seen["interrupted"]

    def check(self, posts):
        check_mirrors(self.read_features(), posts.values(), self.toy)

    def mirrors(self, posts):
        with suppress(AssertionError):
            self.check(posts)
            return True
        return False


def killed(command, longest_delay, folder, **variables):
    """An `interrupted_run` in a process of its own, which gets SIGKILL at a step or soon after one."""

    def run(random):
        moment = random.randint(1, 6), random.choice([0, random.uniform(0, longest_delay)])
        done = subprocess.run(
            [sys.executable, "-m", "tests.tables.dying", *map(str, [*moment, *command])],
            env=environment(PYTHONPATH=ROOT, **variables),
            cwd=folder,
            start_new_session=True,
            capture_output=True,
            text=True,
        )
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        return done.returncode != 0

    return run


class Death(BaseException):
    pass


def abandoned(cli, command):
    """An `interrupted_run` in this process, which stops at a step. It spares starting a JVM for each."""

    def die():
        raise Death

    def run(random):
        with pytest.MonkeyPatch.context() as patch, suppress(Death):
            at_step(patch, random.randint(1, 6), die, "--output-table" in command)
            assert cli(*command).code == 0
            return False
        return True

    return run
