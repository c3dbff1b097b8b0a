"""Reading and writing CSV files.

`reader` has the source. It asks `detection` for a file's format, and gives the text to `rows`,
or to `arrow_parser` if the file is large. Under `parallel`, `pieces` cuts it up for the workers.

`writer` has the sink. It formats columns with `cells`, or copies their bytes with `verbatim`.
"""
