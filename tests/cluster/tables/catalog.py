"""Tables in Spark's catalogs, changed with SQL and read back without Spark."""

import polars as pl
from pyiceberg.table import StaticTable


class InCatalog:
    def __init__(self, spark, warehouse, table_format, name):
        """A Delta table is named by its path, since other processes do not share the session's catalog."""
        self.spark, self.format, self.short_name = spark, table_format, name
        self.folder = warehouse / ("delta" if table_format == "delta" else "iceberg/db") / name
        self.name = f"delta.`{self.folder}`" if table_format == "delta" else f"ice.db.{name}"

    def sql(self, statement):
        if self.format == "iceberg":  # Another process may have committed.
            self.spark.catalog.refreshTable(self.name)
        return self.spark.sql(statement).collect()

    def _writing(self, rows):
        values = ", ".join(f"({row['post_id']}L, '{row['text']}', '{row['topic']}')" for row in rows)
        return self.spark.sql(f"from values {values} t(post_id, text, topic)").coalesce(1).writeTo(self.name)

    def replace(self, rows):
        self._writing(rows).using(self.format).createOrReplace()

    def insert(self, rows):
        self._writing(rows).append()

    def update(self, ids, column, value):
        self.sql(f"update {self.name} set {column} = '{value}' where post_id in ({ids})")

    def delete(self, ids):
        self.sql(f"delete from {self.name} where post_id in ({ids})")

    def compact(self):
        options = "options => map('rewrite-all', 'true')"
        rewrite = f"call ice.system.rewrite_data_files(table => 'db.{self.short_name}', {options})"
        self.sql(f"optimize {self.name}" if self.format == "delta" else rewrite)

    def restore(self, version):
        set_back = f"call ice.system.set_current_snapshot('db.{self.short_name}', {version})"
        self.sql(f"restore {self.name} version as of {version}" if self.format == "delta" else set_back)

    def vacuum(self):
        expire = f"call ice.system.expire_snapshots('db.{self.short_name}', timestamp '2999-01-01')"
        self.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
        self.sql(f"vacuum {self.name} retain 0 hours" if self.format == "delta" else expire)

    def rows(self):
        if self.format == "delta":
            return pl.read_delta(str(self.folder)).to_dicts()
        version = (self.folder / "metadata/version-hint.text").read_text()
        table = StaticTable.from_metadata(str(self.folder / f"metadata/v{version}.metadata.json"))
        return table.scan().to_arrow().to_pylist()


def posts_of(toy, ids, seed=0):
    ids = list(ids)
    texts = toy.texts(len(ids), seed)
    return [{"post_id": n, "text": text, "topic": "ab"[n % 2]} for n, text in zip(ids, texts, strict=True)]
