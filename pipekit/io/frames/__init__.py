"""The connector for DataFrames: `read_frame`."""
