"""A folder of Parquet files with a manifest, in each of its layouts."""
