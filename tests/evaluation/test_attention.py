import math
from dataclasses import replace

import pytest
import torch
from toy import NUMBER_MODEL

from cover_fast import Translator, attention_spread, plot_attention


@pytest.fixture(scope="module")
def translation():
    return Translator.load(NUMBER_MODEL).search(["five one"], return_attention=True)[0][0]


def test_even_attention_has_more_entropy_and_coverage_than_a_stare(translation):
    even = replace(translation, attention=torch.full((3, 3), 1 / 3))
    stare = replace(translation, attention=torch.tensor([[1.0, 0, 0]] * 3))
    assert attention_spread([even]) == pytest.approx((math.log(3), 1))
    assert attention_spread([stare]) == (0, 0.5)
    unended = replace(stare, source_pieces=["a", "b", "c"])
    assert attention_spread([unended]).coverage == pytest.approx(1 / 3)


def test_the_figure_shows_each_map_under_its_name_and_tokens(translation):
    flipped = replace(translation, attention=translation.attention.flip(1))
    left, right, _ = plot_attention({"a": translation, "b": flipped}).axes
    assert right.get_title().startswith("b\nentropy")
    assert [label.get_text() for label in left.get_xticklabels()] == ["five", "one", "</s>"]
    assert [label.get_text() for label in left.get_yticklabels()] == ["fünf", "eins", "</s>"]
    assert right.images[0].get_array().tolist() == flipped.attention.tolist()


def test_a_translation_without_attention_is_named(translation):
    with pytest.raises(ValueError, match="b has no attention"):
        plot_attention({"b": replace(translation, attention=None)})
