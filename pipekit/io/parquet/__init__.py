"""The connector for Parquet files: `read_parquet` and `write_parquet`."""
