import bz2
import gzip
import lzma
import zipfile

import pytest

from cover_fast.corpus.lines import open_output, read_lines
from cover_fast.corpus.pairs import Corpus

MODULES = {"gz": gzip, "xz": lzma, "bz2": bz2}
CSV = "en,de\nfive,fünf\n"


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("suffix", MODULES)
def test_a_compressed_file_is_the_file_inside(tmp_path, suffix):
    with open_output(path := tmp_path / f"a.CSV.{suffix}") as file:
        file.write(CSV)
    assert MODULES[suffix].decompress(path.read_bytes()) == CSV.encode()
    assert list(Corpus([path])) == [("five", "fünf")]


@pytest.mark.parametrize("suffix", [*MODULES, "zip"])
@pytest.mark.parametrize("damage", [lambda data: data[:-12], lambda _: CSV.encode()], ids=range(2))
def test_a_damaged_one_is_named(tmp_path, suffix, damage):
    path = tmp_path / f"a.{suffix}"
    data = zipped(path, {"a": CSV}).read_bytes()
    path.write_bytes(damage(MODULES[suffix].compress(data[:4] * 9) if suffix in MODULES else data))
    with pytest.raises(ValueError, match=f"a.{suffix}: damaged, truncated or not a .{suffix} file"):
        list(read_lines(path))


@pytest.mark.parametrize("suffix", MODULES)
@pytest.mark.parametrize("padding", [0, 4, 200_000])
def test_every_stream_of_a_file_is_read(tmp_path, suffix, padding):
    texts = ["one\ntw", "", "o\n" + "three\n" * 50_000]
    streams = (MODULES[suffix].compress(text.encode()) + bytes(padding) for text in texts)
    (path := tmp_path / f"a.{suffix}").write_bytes(b"".join(streams))
    assert list(read_lines(path)) == "".join(texts).splitlines()


@pytest.mark.parametrize("suffix", MODULES)
def test_no_damage_to_a_later_stream_loses_rows(tmp_path, suffix):
    stream, path = MODULES[suffix].compress(CSV.encode()), tmp_path / f"a.{suffix}"
    flipped = [stream[:i] + bytes([stream[i] ^ 16]) + stream[i + 1 :] for i in range(len(stream))]
    cut = [stream[:i] for i in range(1, len(stream))]
    for rest in [*(damaged + stream for damaged in flipped), *cut, b"more text\n"]:
        path.write_bytes(stream + rest)
        try:
            found = list(read_lines(path))
        except ValueError as error:
            found = str(error)
        assert found == CSV.splitlines() * 3 or f"a.{suffix}" in found


def test_a_zip_is_read_if_it_holds_one_file(tmp_path):
    files = {"data/": "", "data/a.csv": CSV, "__MACOSX/data/._a.csv": "\0", "data/.DS_Store": ""}
    assert list(Corpus([zipped(tmp_path / "a.zip", files)])) == [("five", "fünf")]
    with pytest.raises(ValueError, match=r"holds 2 files: data/a.csv, about.txt; unpack it"):
        read_lines(zipped(tmp_path / "a.zip", files | {"about.txt": ""}))


@pytest.mark.parametrize(
    ("name", "advice"), [("a.tar.gz", "unpack"), ("a.zst", "unpack"), ("a.xlsx", "save it as CSV")]
)
def test_other_containers_are_not_taken_for_text(tmp_path, name, advice):
    with pytest.raises(ValueError, match=f"{name}: .*{advice}"):
        read_lines(zipped(tmp_path / name, {"a": CSV}))


@pytest.mark.parametrize("line", [1, 2, 1025, 20_000])
@pytest.mark.parametrize(
    ("encoding", "bad"), [("utf-8-sig", b"\xe9 "), ("cp1252", b"\x81"), ("utf-16", b"\0\xdc")]
)
def test_a_bad_byte_is_named_by_its_line(tmp_path, line, encoding, bad):
    data = ("fünf Bäume\n" * (line - 1) + "x").encode(encoding) + bad + b"\n\0" * 50
    (tmp_path / "a.gz").write_bytes(gzip.compress(data, 1))
    with pytest.raises(ValueError, match=f"a.gz, line {line}: not .*--encoding"):
        list(read_lines(tmp_path / "a.gz", encoding))
