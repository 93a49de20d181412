"""The headings under which `--help` lists a command's flags."""

from collections.abc import Collection, Iterable

_COMMON = "common flags"
_OTHER = "more settings"  # for the flags that no task lists, so that a new flag needs no entry here
_TASKS = {
    "choosing the input": "input table features text id where",
    "what to write": "output output_table output_format keep keep_texts bits top explain partition_by writer",
    "labels": "label label_separator exact_labels weight class_weights",
    "few labels, or none": "classes spread no_spread review review_rows corrections",
    "tuning the learner": "learner precision dev c k epochs keep_length dense_only memory",
    "the embedding table": "model vectors counts method dimensions sif_a remove_components normalize "
    "keep_case unescape_html max_words corpus_words ica_rounds seed tfidf",
    "teaching the table": "teacher teacher_prefix teacher_column teacher_rows",
    "pairs, ranking and ensembles": "pair_text pair_features similarities group blend log_blend stack",
    "which rows to keep": "keep_share min_score score_class",
    "what to search, and how": "against against_text against_id min_similarity exact",
    "reading Kafka": "kafka topic kafka_config max_messages skip_lost_messages",
    "running again": "overwrite changed_only every max_files add_columns allow_shrink take take_rest skip",
    "checks before publishing": "max_bad_share min_known_share max_unfamiliar_share min_rows",
    "reading files": "format columns encoding delimiter quote escape rows_at escaped_newlines bad_rows",
}


def grouped(names: Collection[str], common: Iterable[str]) -> dict[str, list[str]]:
    """The settings' names under each heading, in the order in which they are shown."""
    groups = {_COMMON: list(dict.fromkeys(common)), _OTHER: []}
    for title, listed in _TASKS.items():
        members = [name for name in listed.split() if name in names and name not in groups[_COMMON]]
        if len(members) > 1:  # One flag alone is no task, and may mean something else to this command.
            groups[title] = members
    groups[_OTHER] = [name for name in names if not any(name in members for members in groups.values())]
    return groups
