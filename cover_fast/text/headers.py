"""Whether a table's first row names its sides, or is already a pair of sentences."""

import re

_ISO_639_1 = (
    "af|am|ar|az|be|bg|bn|br|bs|ca|cs|cy|da|de|el|en|eo|es|et|eu|fa|fi|fr|ga|gd|gl|gu|ha|he|hi|hr"
    "|hu|hy|id|ig|is|it|ja|ka|kk|km|kn|ko|ku|ky|la|lb|lo|lt|lv|mk|ml|mn|mr|ms|mt|my|nb|ne|nl|nn|no"
    "|pa|pl|ps|pt|ro|ru|si|sk|sl|so|sq|sr|sv|sw|ta|te|th|tl|tr|uk|ur|uz|vi|xh|yi|yo|zh|zu"
)
# In one case throughout, since "No" and "Hi" are sentences.
_CODE = re.compile(rf"({_ISO_639_1}|{_ISO_639_1.upper()})([-_][A-Za-z]{{2,4}})?")
_NAME = re.compile(
    r"source|src|text|original|target|tgt|trg|translation|[a-z]{3}_[a-z]{4}"
    r"|eng|deu|ger|fra|spa|ita|por|nld|rus|ces|pol|tur|ara|hin|zho|cmn|jpn|kor"
    r"|arabic|bengali|bulgarian|catalan|chinese|croatian|czech|danish|deutsch|dutch|english"
    r"|estonian|finnish|french|german|greek|hebrew|hindi|hungarian|icelandic|indonesian|italian"
    r"|japanese|korean|latvian|lithuanian|norwegian|persian|polish|portuguese|romanian|russian"
    r"|serbian|slovak|slovenian|spanish|swahili|swedish|tamil|thai|turkish|ukrainian|vietnamese",
    re.IGNORECASE,
)


def named_sides(cells: list[str]) -> list[str] | None:
    """The first two cells that name a language or a side, in lower case; or None for a pair."""
    found = (cell.lower() for cell in cells if _CODE.fullmatch(cell) or _NAME.fullmatch(cell))
    names = list(dict.fromkeys(found))
    if len(names) > 2 and "id" in names:  # an identifier, then, and not Indonesian
        names.remove("id")
    return names[:2] if len(names) > 1 else None
