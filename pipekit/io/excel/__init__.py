"""The connector for workbooks: `read_excel` and `write_excel`."""
