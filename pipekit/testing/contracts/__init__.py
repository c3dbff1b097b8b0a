"""The laws that every source and every sink keeps, as tests that run under any test runner.

Each law is a method, and its name is what a failure shows and what `skip=` takes.
"""
