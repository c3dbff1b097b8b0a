"""The Singer protocol: pipekit as a tap, a target, a transform between them, and their runner.

`reader.py` turns messages into records, and `writer.py` turns records into messages. `tap.py` and
`target.py` do the same through a program that they start.
"""
