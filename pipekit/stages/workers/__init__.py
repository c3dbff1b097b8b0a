"""Running part of a pipeline on threads, processes or a cluster."""
