"""The built-in stages, other than connectors: text, records, conversions, streams and flow."""

from pipekit.core.catalogue import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__)
