"""Text from a file, made fit to print."""

_GAP = "..."


def escaped(text: str) -> str:
    """The text as one line, with line breaks and other control characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, length: int) -> str:
    """The text cut to at most `length`. More of its end is kept, where layers' names differ."""
    if len(text) <= length:
        return text
    start = length // 5
    return text[:start] + _GAP + text[start + len(_GAP) - length :]
