from sparkpool.commands.inspect import describe_history, with_falls
from sparkpool.store.formats import total_counts


def test_a_lasting_fall_stays_flagged_and_a_tiny_batch_is_not():
    batches = [(90, 100), (88, 100), (0, 3), (0, 0), *[(60, 100)] * 30, (85, 100)]
    history = with_falls(
        [
            {
                "batch": number,
                "written": "",
                "input_files": 0,
                "counts": total_counts([{"known_tokens": known, "tokens": tokens}]),
            }
            for number, (known, tokens) in enumerate(batches)
        ]
    )
    assert [record["batch"] for record in history if record["coverage_fell"]] == list(range(4, 34))
    assert "first in batch 4: 60.0% of its tokens are known, against 89.0%" in describe_history(history)[-1]
