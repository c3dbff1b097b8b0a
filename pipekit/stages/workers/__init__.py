"""Running part of a pipeline on threads, processes or a cluster.

| File | What it does |
|---|---|
| `parallel.py` | The stage. It decides which of its stages go to the workers. |
| `chunks.py` | Cuts the run's messages into chunks, which are the units of work. |
| `window.py` | Sends a bounded number of chunks out, and turns their results into messages. |
| `worker.py` | Runs the stages on one chunk, in a worker. |
| `pools.py` | Starts and ends the executors. |
| `pickles.py` | Turns what travels between processes into bytes. |
"""
