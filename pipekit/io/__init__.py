"""The built-in sources and sinks. Each loads, with what it needs, when it is first used."""

from pipekit.core.catalogue import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__)
