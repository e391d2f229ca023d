"""When two texts are the same label or level."""

import unicodedata
from itertools import groupby

# Unicode's compatibility form would also make 10² into 102, ① into 1, and an accent into a space.
VISIBLE = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>", "<square>", "<compat> 0020 ")


def one_spelling(text: str) -> str:
    """One form for texts that read alike, such as with a combining accent or a no-break space."""
    if text.isascii():
        return text
    runs = groupby(text, lambda letter: unicodedata.decomposition(letter).startswith(VISIBLE))
    return "".join(
        unicodedata.normalize("NFC" if is_visible else "NFKC", "".join(run))
        for is_visible, run in runs
    )


def plain_text(text: str) -> str:
    """The spelling by which labels are compared. As in a table's cells, padding does not count."""
    return one_spelling(text).strip()
