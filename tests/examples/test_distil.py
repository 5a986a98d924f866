"""recipes/distil.py, with a function in the teacher's place."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

distil = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "recipes/distil.py"))


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("It costs 12,500 euros, or 3.5%.", "Es kostet 12.500 Euro oder 3,5 %.", None),
        ("Hotel", "Hotel", None),
        ("No, no, no!", "Nein, nein, nein!", None),
        ("Please enter your password.", "Please enter your Passwort.", "a copy"),
        (
            "It is the house of the old man.",
            "Es ist das Haus des, Haus des, Haus des Mannes.",
            "a loop",
        ),
        ("I came home late, and went to bed at once.", "Ich kam.", "an odd length"),
        ("Yes.", "", "an odd length"),
        ("Take 20 mg twice.", "Nehmen Sie zweimal mg.", "other numbers"),
        ("She is twenty-seven.", "Sie ist 27 Jahre.", "other numbers"),
    ],
)
def test_the_teachers_failures_are_found(source, target, cause):
    assert distil.failure(source, target) == cause


def test_old_spellings_change_and_no_others():
    new = (
        "dass muss müssten lässt Ausschuss Beschluss Einfluss Prozess Kongress bewusst bisschen "
        "Missbrauch Kompromiss Russland passt umfasst Hass isst Schloss gewiss Anlass Stress"
    )
    assert distil.in_modern_german(re.sub("ss(?!chu)", "ß", new)) == new
    same = (
        "groß Maßnahme gemäß Straße Spaß Fuß Gruß süß Verstoß heißt ließ außer Gefäß Muße saß Ruß"
    )
    assert distil.in_modern_german(same) == same
    phrases = "Im übrigen gilt es in bezug auf ihn im folgenden Jahr."
    assert (
        distil.in_modern_german(phrases) == "Im Übrigen gilt es in Bezug auf ihn im folgenden Jahr."
    )


def test_capital_umlauts_come_back_and_other_unknown_tokens_drop_the_pair(tmp_path):
    right = "Ältere Ärzte in Österreich und Ägypten fordern Öl, Änderungen und Öffentlichkeit."
    source = "Older doctors in Austria and Egypt call for oil, changes and publicity."
    pairs = [(source, re.sub("[ÄÖ]", "<unk>", right)), ("Álvaro is here.", "<unk>lvaro ist hier.")]
    counts = distil.write_pairs(pairs, "de", tmp_path / "pairs.tsv")
    assert counts == {"kept": 1, "dropped for an unknown token": 1}
    assert (tmp_path / "pairs.tsv").read_text("utf-8") == f"{source}\t{right}\n"


def test_a_run_that_was_stopped_goes_on_where_it_was(tmp_path):
    text, asked = tmp_path / "text.txt", []
    text.write_text("".join(f"Take\t{n}.\n\n" for n in range(distil.PART_LINES + 2)))

    def teacher(lines):
        asked.append(len(lines))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return [line.replace("Take", "Faß").replace("2001", "1") for line in lines]

    def run():
        pairs = distil.translated([text], teacher, "name", tmp_path / "parts")
        return distil.write_pairs(pairs, "de", tmp_path / "pairs.tsv")

    with pytest.raises(KeyboardInterrupt):
        run()
    assert not (tmp_path / "pairs.tsv").exists()
    assert run() == {"kept": distil.PART_LINES + 1, "dropped for other numbers": 1}
    assert asked == [distil.PART_LINES, 2, 2]
    assert (tmp_path / "pairs.tsv").read_text().startswith("Take 0.\tFass 0.\nTake 1.\t")
