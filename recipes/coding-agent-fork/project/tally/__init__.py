"""Counts a word in a file that is too large to read at once."""

CHUNK = 65536


def count(path: str, word: bytes) -> int:
    found = 0
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            found += chunk.count(word)
    return found
