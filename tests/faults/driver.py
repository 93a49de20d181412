"""The process that the fault run kills. It runs one job for each line of its input, all on one session."""

import json
import os
import sys
import time
from contextlib import redirect_stdout
from functools import cache

from sparkpool.cli.main import main
from sparkpool.store.location import Location

steps_left = None  # a step is the moment before or after a rename


def say(**message):
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def step():
    """Publishing takes milliseconds, so a kill by the clock would never land in it."""
    global steps_left
    if steps_left == 0:
        say(paused=True)
        time.sleep(3600)
    if steps_left:
        steps_left -= 1


def move_in_steps(self, target, move=Location.move_to):
    step()
    move(self, target)
    step()


@cache
def session():
    from sparkpool.spark.session import start_session

    return start_session(sys.argv[1])


def write_stream(model, source, output, writer):
    from sparkpool.spark import write_stream

    frame = (
        session().readStream.options(header=True, maxFilesPerTrigger=1).csv(source, "id string, text string")
    )
    try:
        write_stream(frame, model, output, id="id", writer=writer, once=True).awaitTermination()
    except Exception as error:
        print(str(error)[:2000], file=sys.stderr)
        return getattr(error, "exit_code", 1)
    return 0


if __name__ == "__main__":
    Location.move_to = move_in_steps
    for line in os.fdopen(os.dup(0)):
        job = json.loads(line)
        command, steps_left = job["command"], job["pause_at"]
        with redirect_stdout(sys.stderr):
            print(*command)
            if command[0] != "compact":
                session()
            say(
                code=write_stream(*command[1:])
                if command[0] == "write_stream"
                else main(command, on_spark=True)
            )
