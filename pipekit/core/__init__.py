"""The microlibrary: pipelines, stages, calls, streams, traces and the text form."""
