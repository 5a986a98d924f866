"""The value that a reader of the translation sees is the source's."""

import shutil
from dataclasses import replace

import pytest
from toy import FIXTURES, SENTENCE_MODEL

from cover_fast import Translator, store

KEPT = [
    *["**-5**", "<b>-5</b>", "x=-5", "$-5", "\u20135", "(-7)", "-.5", "p<.05", "<b>.5</b> mg"],
    *["DE89 3704 0044 0532 0130 00", "GB29 NWBK 6016 1331 9268 19", "71 76 04 52 29", "12  34"],
    *["**5** mg", "5  mg", "5 kwh", "5 gb", "10³ m", "5 <i>mg</i>", "<b><i>5</i></b> <u>kg</u>"],
    *["192.168.0.1", "1,2,3", "`3.5`", "https://a.org/1,000/3.5", "v1.2", "802.11n"],
    *["%5.2f kg", "10.30 am", "31.12.2020", '<code class="a">1.5</code>'],
    *["-<b>5</b>", "\u2212**5**", "-**20** kg", "$<b><i>5</i></b>", "[5](a.html) mg"],
    *["3 x 4 m", "030 / 1234 567", "1:23.45"],
]
REWRITTEN = {
    "12,500": "12.500",
    "1.250 kg": "1,250 kg",
    "3.5%": "3,5%",
    "1,200x1,500 mm": "1.200x1.500 mm",
    "EUR1,250": "EUR1.250",
    "USD 12.50": "12,50",
    "1:25,000": "1:25.000",
    "-0.5": "-0,5",
    "$1,234,567.89": "$1.234.567,89",
    "1.5-2.5 kg": "1,5-2,5 kg",
    '<a id="1.5">3.5</a> kg': '<a id="1.5">3,5</a> kg',
}


@pytest.fixture(scope="module")
def translate():
    return Translator.load().translate


@pytest.mark.parametrize("frame", ["I have {} today.", "We need {}.", "{}"])
def test_signs_points_groups_and_units_stay_with_their_number(translate, frame):
    expected = dict(zip(KEPT, KEPT, strict=True)) | REWRITTEN
    found = translate(map(frame.format, expected))
    assert [x for x, text in zip(expected.values(), found, strict=True) if x not in text] == []


@pytest.mark.parametrize(
    ("source", "number"),
    [
        ("About 2.5 million people came.", "2,5"),
        ("It costs 3.50 euros.", "3,50"),
        ("I gave Tom 1.250 euros.", "1,250"),
        ("Install Python 3.11.", "3.11"),
        ("Windows 3.11 is old.", "3.11"),
        ("It is version 2.0.", "2.0"),
        ("They sell it at 1.125 euros.", "1,125"),
        ("Give Tom 2.5 euros.", "2,5"),
        ("It costs Rs.1,250 now.", "1.250"),
        ("It grew from 1.5 to 2.5 million.", "1,5"),
        ("The result is 3.14.", "3,14"),
        ("We test Python 3.10 and 3.11.", "3.11"),
        ("Install numpy 1.26 first.", "1.26"),
        ("Read sections 3.1 and 3.2.", "3.2"),
        ("It is in \u00a7 3.1.", "3.1"),
        ("We have version 0.9.", "0.9"),
        ("It is open from 9.30 to 10.45.", "10.45"),
        ("She was born on 12.05. in Bonn.", "12.05"),
        ("1.2 The garden", "1.2"),
        ("<b>Take 5</b> mg now.", "5</b> mg"),
    ],
)
def test_the_words_around_a_number_say_whether_it_is_an_amount(translate, source, number):
    assert number in translate([source])[0]


@pytest.mark.parametrize(
    ("source", "target", "written"),
    [
        ("en", None, "1,234.5"),
        ("en", "zh", "1,234.5"),
        ("en", "yor", "1,234.5"),
        ("en", "French", "1\u00a0234,5"),
        ("en", "de_CH", "1\u2019234.5"),
        ("de", "en", "1,234.5"),
    ],
)
def test_the_folder_names_the_languages(tmp_path, source, target, written):
    folder = shutil.copytree(SENTENCE_MODEL, tmp_path / "model")
    settings = store.load_settings(folder)
    text = replace(settings.text, language=source, target_language=target)
    store.save_settings(replace(settings, text=text), folder)
    number = "1.234,5" if source == "de" else "1,234.5"
    assert Translator.load(folder).translate([f"One {number} euros."]) == [f"Eins {written} Euro."]


def test_a_folder_of_format_3_opens_whole():
    translator = Translator.load(FIXTURES / "model-v3")
    assert translator.translate(["One 12,500 euros two."]) == ["Eins 12.500 Euro zwei."]
