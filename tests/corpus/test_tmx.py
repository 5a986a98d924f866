import pytest

from cover_fast.corpus.pairs import Corpus

HEAD = """<?xml version="1.0" encoding="{}"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="en-US"><note>Not text</note></header><body>
"""
ENGLISH = 'Press <bpt i="1">&lt;b&gt;</bpt>Save<ept i="1">&lt;/b&gt;</ept> <hi>now</hi>.<ph/>'


def unit(**sides):
    tuv = '<tuv xml:lang="{}"><prop type="x">7</prop><seg>{}</seg></tuv>'
    return f"<tu>{''.join(tuv.format(k.replace('_', '-'), x) for k, x in sides.items())}</tu>\n"


def read(tmp_path, *units, languages=None, encoding="UTF-8", head=HEAD):
    text = f"{head.format(encoding)}{''.join(units)}</body></tmx>"
    (tmp_path / "a.tmx").write_bytes(text.encode(encoding))
    return list(Corpus([tmp_path / "a.tmx"], languages=languages))


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "windows-1252"])
def test_a_memory_as_translators_tools_save_it(tmp_path, encoding):
    units = [
        unit(de_DE="Drück &amp; geh.", en_US=ENGLISH),
        unit(EN_US="Alone"),
        unit(en_GB="<![CDATA[a < b]]>", de_AT="&#228;"),
    ]
    pairs = [("Press Save now.", "Drück & geh."), ("Alone", ""), ("a < b", "ä")]
    assert read(tmp_path, *units, encoding=encoding) == pairs
    for languages in ["de", "en"], ["2", "1"]:
        assert read(tmp_path, *units, languages=languages) == [pair[::-1] for pair in pairs]
    assert read(tmp_path, *units, languages=["en-GB", "de"])[2] == pairs[2]


def test_variants_of_one_language_are_sides_if_a_unit_has_both(tmp_path):
    assert read(tmp_path, unit(en_GB="colour", en_US="color")) == [("color", "colour")]


def test_more_than_two_languages_are_a_question(tmp_path):
    units = [unit(en="one", de="eins", fr="un")]
    with pytest.raises(ValueError, match=r"en: 'one', de: 'eins', fr: 'un'.*--languages"):
        read(tmp_path, *units)
    assert read(tmp_path, *units, languages=["fr", "de"]) == [("un", "eins")]
    with pytest.raises(ValueError, match="no unit has both 'en' and 'it'"):
        read(tmp_path, *units, languages=["en", "it"])


@pytest.mark.parametrize("entity", ['"ha ha"', 'SYSTEM "secret.txt"', None])
def test_no_entity_is_expanded(tmp_path, entity):
    head = HEAD.replace('SYSTEM "tmx14.dtd"', f"[<!ENTITY e {entity}>]") if entity else HEAD
    with pytest.raises(ValueError, match=r"a.tmx, line \d: has the entity 'e'"):
        read(tmp_path, unit(en="&e;", de="eins"), head=head)


@pytest.mark.parametrize(
    ("units", "encoding", "message"),
    [
        ([unit(en="one", de="eins"), unit(en="a & b", de="c")], "UTF-8", "line 5: not valid XML"),
        ([unit(en="one" * 1_500_000, de="eins")], "UTF-8", "limit of 4 MB"),
        ([unit(en="one", ja="一")], "shift_jis", "save it as UTF-8"),
        ([], "UTF-8", "no translation units"),
    ],
    ids=range(4),
)
def test_a_fault_is_named(tmp_path, units, encoding, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, *units, encoding=encoding)
