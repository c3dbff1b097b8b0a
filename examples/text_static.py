"""Clean a line of text with a pipeline that is written in Python."""

import sys

from text_functions import lowercase, remove_spaces, remove_special_chars

from pipekit import Pipeline

clean = Pipeline([remove_spaces, remove_special_chars, lowercase], verbose=True)

if __name__ == "__main__":
    text = input("Enter input string: ")
    if not sys.stdin.isatty():
        print(text, flush=True)  # a terminal would have shown it
    print("output ==>", clean(text))
