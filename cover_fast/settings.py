"""How a model is to be used. Its folder records this beside the `ModelConfig`.

Every default is the behaviour of a folder of version 1, which records none.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """What happens to text on its way to the model and back."""


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """How hypotheses end and are ranked, unless a search says otherwise."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    text: TextSettings = field(default_factory=TextSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
