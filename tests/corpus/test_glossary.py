import pytest

from cover_fast.corpus.glossary import read_glossary

TERMS = {"station": "Bahnhof", "Smith, Inc.": "Smith AG"}
TABS = "station\tBahnhof\nSmith, Inc.\tSmith AG\n"


def read(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_glossary(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"# Glossary in tab-separated format -*- coding: utf-8 -*-\n{TABS}#\n"),
        ("a.tsv", f"en-US\tde-DE\tnotes\n{TABS}"),
        ("a.tsv", f"# mine\nSource\tTarget\n{TABS}"),
        ("a.csv", TABS),
        ("a.csv", '\ufeffen,de\r\nstation,Bahnhof\r\n"Smith, Inc.",Smith AG\r\n'),
        ("a.csv", "Term;Translation;Note\nstation;Bahnhof;m.\nSmith, Inc.;Smith AG;\n"),
        ("a.csv", "Source term;Target term\nstation;Bahnhof\nSmith, Inc.;Smith AG\n"),
        ("a.csv", '# my terms, of May\nstation,Bahnhof\n"Smith, Inc.",Smith AG\n'),
    ],
    ids=range(8),
)
def test_glossaries_as_their_tools_save_them(tmp_path, caplog, name, text):
    assert read(tmp_path, name, text) == TERMS
    assert not caplog.messages


@pytest.mark.parametrize(
    "row", [("#tag", "#Marke"), ("source", "Quelle"), ("German", "Deutsch"), ("it", "es")], ids=str
)
def test_a_first_term_is_no_comment_and_no_header(tmp_path, caplog, row):
    assert read(tmp_path, "a.tsv", "\t".join(row) + f"\n{TABS}") == dict([row]) | TERMS
    assert ("is read as a term" in caplog.text) == (row[0] in ("German", "it"))


def test_the_first_translation_is_kept_with_one_warning(tmp_path, caplog):
    text = f"{TABS}station\tStation\nStation\tHalt\nstation\tBahnhof\n"
    assert read(tmp_path, "a.tsv", text) == TERMS
    [warning] = caplog.messages
    assert "line 3: 'station' already has the translation 'Bahnhof', which is kept" in warning


@pytest.mark.parametrize(
    ("name", "text", "encoding", "remedy"),
    [
        ("a.txt", TABS, "utf-16", "Save the file as UTF-8"),
        ("a.txt", "station,Bahnhof\n", "utf-8", "a name that ends in .csv"),
        ("a.tbx", "<martif/>", "utf-8", "export it as CSV"),
    ],
)
def test_other_forms_get_a_remedy(tmp_path, name, text, encoding, remedy):
    with pytest.raises(ValueError, match=f"{name}.*{remedy}"):
        read(tmp_path, name, text, encoding)


def test_terms_are_the_same_if_they_are_found_in_the_same_places(tmp_path):
    text = "Tom's\ta\nTom\u2019s\tb\nWHO report\tc\nwho report\td\n"
    assert read(tmp_path, "a.tsv", text) == {"Tom's": "a", "WHO report": "c", "who report": "d"}


@pytest.mark.parametrize("languages", [["en", "de"], ["en"]], ids=len)
@pytest.mark.parametrize(
    "text",
    [
        "German,English\nBahnhof,station\n",
        "Deutsch,Englisch\nBahnhof,station\n",
        "id,de-DE,note,en_US\n1,Bahnhof,,station\n",
        "English term,German term,French term\nstation,Bahnhof,gare\n",
        "id,English,Translation\n1,station,Bahnhof\n",
        "id,source,target\n1,station,Bahnhof\n",
        "target,source\nBahnhof,station\n",
    ],
    ids=range(7),
)
def test_columns_are_read_by_their_languages(tmp_path, languages, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_glossary(tmp_path / "a.csv", languages=languages) == {"station": "Bahnhof"}


def test_the_target_is_found_among_several_languages(tmp_path):
    (tmp_path / "a.tsv").write_text("fr\tde\ten\ngare\tBahnhof\tstation\n")
    assert read_glossary(tmp_path / "a.tsv", languages=["en", "de"]) == {"station": "Bahnhof"}
