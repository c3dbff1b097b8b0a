"""Three plain functions. They know nothing of pipekit."""


def remove_spaces(text):
    """Remove all white space."""
    return "".join(text.split())


def remove_special_chars(text):
    """Keep only letters and digits."""
    return "".join(letter for letter in text if letter.isalnum())


def lowercase(text):
    """Put text in lower case."""
    return text.lower()
