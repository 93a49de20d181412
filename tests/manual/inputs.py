"""What the manual's examples find when they run. A new example's inputs go here.

Everything is tiny and made of the words w0 to w199, which the `toy` vectors know.
"""

import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
from deltalake import write_deltalake
from safetensors.numpy import save_file

from sparkpool.cli.main import main
from sparkpool.spark.shipping import write_package
from tests.manual.pages import ROOT, shell_commands
from tests.tiny_teacher import ROWS, save_teacher, teacher_vectors

# Text that a reader would replace, and what the tests put in its place. Paths are in the working folder.
PLACEHOLDERS = {
    "/opt/sparkpool/bin/": "",
    "/etc/": "",
    "/var/log/": "",
    "/shared/": "",
    "FILE.toml": "job.toml",
    "COMMAND": "encode",
    "MODEL": "model-b",
    "DIR": "folder",
}
# Text that stands for a server, and the fixture in conftest.py that starts one and returns the text to use
# instead. A fixture may skip the test. An example that has such text is a slow test.
SERVERS = {"spark://HOST:7077": "standalone_master", "sc://HOST:15002": "connect_server"}
# The same for servers that need jars. `make test-cluster` runs the pages that name one.
CLUSTER_SERVERS = {
    "db.posts": "catalog_table",
    "--master yarn": "yarn_master",
    "hdfs:///lake": "hdfs_lake",
    "HOST:9092": "kafka_broker",
    "--packages org.apache.spark:spark-sql-kafka-0-10_2.13:4.1.4": "kafka_connector",
}
SERVERS |= CLUSTER_SERVERS


def command_of(page, ending):
    """Python that runs the first of a page's own commands that ends so."""
    line = next(line for line in shell_commands(ROOT / "docs" / page) if line.endswith(ending))
    return f"from sparkpool.cli.main import main\nassert main({line.split()[1:]}) == 0"


# Code that runs before a Python example which mentions the key, for what cannot be prepared as a file.
PYTHON_SETUP = {
    "arriving_posts": (
        "from pyspark.sql import SparkSession\n"
        "SparkSession.builder.getOrCreate().read.parquet('sample.parquet').write.saveAsTable('arriving_posts')"
    ),
    'filter(crawl, "quality"': command_of("guides/filter.md", "--predictor quality"),
    **{f'parquet("{name}")': command_of("guides/match.md", name) for name in ("links", "alike", "leaked")},
}
# The hub is off, and its cache holds a tiny model under each of these names.
HUB_MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]

JOB = """
model = "model"
input = "posts.csv"
text = "body"
label = "topic"
vectors = "glove.txt"
"""


def write_files(toy):
    """The corpora, vectors and settings that the examples name."""
    count = 120
    posts = pd.DataFrame({"post_id": range(count), "title": toy.texts(count, 1), "body": toy.texts(count, 2)})
    posts = posts.assign(
        text=posts.body,
        topic=["sports", "business"] * (count // 2),
        day=["2024-01-07", "2024-01-31", "2024-01-31"] * (count // 3),
        question=toy.texts(count // 3, 3) * 3,
        answer=posts.body,
        correct=[0, 1] * (count // 2),
    )
    for name in ("posts.csv", "new.csv", "test.csv", "pairs.csv", "posts/a.csv.gz", "inbox/a.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        posts.to_csv(name, index=False)
    posts[["topic", "title", "body"]].to_csv("train.csv", index=False, header=False)
    posts.assign(embedding=list(teacher_vectors(posts.text))).to_parquet("sample.parquet")
    for name in ("rated.jsonl", "crawl/a.jsonl"):
        Path(name).parent.mkdir(exist_ok=True)
        posts[["post_id", "text"]].assign(score=posts.post_id % 5 + 1).to_json(
            name, orient="records", lines=True
        )
    products = posts[["text"]].assign(id=posts.post_id)
    for name in ("shop-a.csv", "shop-b.csv", "training-set.csv"):
        products.to_csv(name, index=False)
    products.assign(text=[*posts.text[:-1], posts.text[0]]).to_csv("articles.csv", index=False)
    products[:10].to_csv("test-set.csv", index=False)
    known = products.assign(match_text=[*posts.text[:60], *posts.title[60:]], same=[1] * 60 + [0] * 60)
    known.to_csv("known-pairs.csv", index=False)
    write_deltalake("lake/posts", posts)
    labels = ["billing", "login", "shipping"] * 10
    tickets = pd.DataFrame(
        {"text": toy.texts(400, 4), "topic": pd.Series(labels, range(30)).reindex(range(400))}
    )
    tickets.to_csv("tickets.csv", index=False)
    Path("classes.txt").write_text("billing\tw1 w2\nlogin\tw3 w4\nshipping\tw5\n")
    Path("leavers.txt").write_text("7\n")
    Path("job.toml").write_text(JOB)
    Path("posts.toml").write_text('model = "model"\ninput = "inbox"\noutput = "streamed"\nonce = true\n')
    shutil.copy(toy.vectors, "glove.txt")
    shutil.copytree(toy.model, "model")


def write_results():
    """The folders that an example takes for granted, without showing the command that makes them."""
    sparkpool("encode --model model --input posts.csv --text body --output features")
    for copy in ("test-features", "train-a"):
        shutil.copytree("features", copy)
    sparkpool("train --features features --label topic --predictor topics --c 1")
    sparkpool("train --input posts.csv --label topic --predictor predictor --model model --precision 0.6")
    sparkpool("predict --predictor predictor --input new.csv --output predictions --keep body")
    sparkpool("fit --vectors glove.txt --method ica+ggd-fv --model model-b")
    sparkpool("encode --model model-b --input posts.csv --text body --output train-b")

    sparkpool("encode --model model --input lake/posts --output lake/features --output-format delta")

    sparkpool("stream --model model --input inbox --output grown --once")
    later = pd.read_csv("posts.csv").assign(post_id=lambda rows: rows.post_id + 1000, language="en")
    later.to_csv("inbox/b.csv", index=False)
    sparkpool("stream --model model --input inbox --output grown --once --add-columns")


def write_hub_cache():
    """Each model is a sentence model in ONNX, together with its table of token vectors."""
    for name in HUB_MODELS:
        repository, commit = Path("huggingface/hub") / f"models--{name.replace('/', '--')}", "0" * 40
        snapshot = save_teacher(repository / "snapshots" / commit)
        save_file({"embeddings.word_embeddings.weight": ROWS}, snapshot / "model.safetensors")
        (snapshot / "README.md").write_text("A tiny model")
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)


def prepare(folder, toy):
    with chdir(folder):
        write_files(toy)
        write_results()
        write_hub_cache()
        for name in ("conf", "jobs"):
            shutil.copytree(ROOT / name, name)
        Path("dist").mkdir()
        write_package(Path("dist/sparkpool.zip"))


def sparkpool(line):
    assert main(line.split()) == 0
