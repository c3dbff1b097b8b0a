"""Clean a line of text with the stages that the command line names.

python examples/text_dynamic.py remove_spaces lowercase
"""

import sys

import text_functions

from pipekit import Pipeline, PipelineError

if __name__ == "__main__":
    try:
        clean = Pipeline.from_names(sys.argv[1:], use=text_functions, verbose=True)
    except PipelineError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    text = input("Enter input string: ")
    if not sys.stdin.isatty():
        print(text, flush=True)  # a terminal would have shown it
    print("output ==>", clean(text))
