import re

import pytest

from tests.manual.pages import PAGES, python_blocks, shell_commands

PAGE = """# Title

`sparkpool fit --vectors SOURCE` is a fragment, and `sparkpool inspect
features` is whole.

    sparkpool encode --model m \\
        --output o
    */10 * * * * /opt/bin/sparkpool stream --once

    corpus --fit--> model

```sh
head -n 3 posts.csv
```

```text
$ HOME=. spark-submit jobs/fit.py
Fitted a model.
```

For Airflow (untested):

    sparkpool skipped

## Elsewhere (untested)

### Below it

```python
skipped()
```

## Here again

```python
# A comment is no heading.
found()
```
"""


def test_every_example_is_found_unless_it_is_marked_untested(save):
    page = save("page.md", PAGE)
    assert [" ".join(line.split()) for line in shell_commands(page)] == [
        "sparkpool inspect features",
        "sparkpool encode --model m --output o",
        "/opt/bin/sparkpool stream --once",
        "head -n 3 posts.csv",
        "HOME=. spark-submit jobs/fit.py",
    ]
    assert python_blocks(page) == ["# A comment is no heading.\nfound()\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
