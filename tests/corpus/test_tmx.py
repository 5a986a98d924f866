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


@pytest.mark.parametrize(
    ("markup", "between"),
    [
        ("<ph>&lt;br/&gt;</ph>", " "),
        (' <ph x="1">&lt;BR class="a"&gt;</ph>', " "),
        ('<ph type="lb"/>', " "),
        ("<ph>\\line </ph><ph>\\tab</ph>", " "),
        ("<ut>&#10;</ut>", " "),
        ("<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>", " "),
        ("<ph>&lt;w:br/&gt;</ph> ", " "),
        ("<br/>", " "),
        ("<bpt>&lt;b&gt;</bpt>", ""),
        ("<bpt>&lt;pre&gt;</bpt>", ""),
    ],
)
def test_markup_that_breaks_a_line_parts_its_words(tmp_path, markup, between):
    found = read(tmp_path, unit(en=f"{markup}Open the{markup}door.{markup}", de="Öffne sie."))
    assert found == [(f"Open the{between}door.", "Öffne sie.")]


@pytest.mark.parametrize(
    ("header", "sources", "first"),
    [
        ("*all*", ["en", "en-GB"], "one"),
        ("*all*", [None, "en"], "one"),
        ("de", ["en", "en"], "one"),
        ("en", ["de", None], "one"),
        ("*all*", [None, "*all*"], "eins"),
        ("*all*", ["en", "de"], None),
    ],
)
def test_a_unit_may_name_its_own_source(tmp_path, header, sources, first):
    plain, head = unit(de="eins", en="one"), HEAD.replace("en-US", header)
    units = [plain.replace("<tu>", f'<tu srclang="{x}">') if x else plain for x in sources]
    assert read(tmp_path, *units, head=head, languages=["de", "en"]) == [("eins", "one")] * 2
    if first is None:
        with pytest.raises(ValueError, match=r"different source languages.*--languages"):
            read(tmp_path, *units, head=head)
    else:
        assert [source for source, _ in read(tmp_path, *units, head=head)] == [first] * 2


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
