import gzip

import pytest

import probgm as pg

CLEAN = "hypoxia\thttp://x\tPGK1\tPDK1\tGBE1\nDNA repair (GO:1)\t\tBRCA1\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sets.gmt", CLEAN.encode()),
        ("sets.gmt.gz", gzip.compress(CLEAN.encode())),
        ("windows.gmt", CLEAN.replace("\n", "\t\t\r\n\r\n").encode("utf-8-sig")),
        ("weights.gmt", CLEAN.replace("K1", "K1,1.0").replace("GBE1", "GBE1 \tPGK1").encode()),
        ("twice.gmt", f"# from a paper\n{CLEAN}{CLEAN}".encode()),
        ("sheet.csv", b"hypoxia,na,PGK1,PDK1,GBE1\nDNA repair (GO:1),na,BRCA1,,\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_as_people_save_it_gives_the_clean_sets(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    expected = {"hypoxia": ["PGK1", "PDK1", "GBE1"], "DNA repair (GO:1)": ["BRCA1"]}
    assert pg.read_gene_sets(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("hypoxia na PGK1\n", "Line 1 .* tabs"),
        ("", "no gene sets"),
        (CLEAN + "hypoxia\t\tTP53\n", "two different"),
        (None, "Cannot read"),
    ],
)
def test_what_is_no_gmt_file_is_refused(tmp_path, content, words):
    if content is not None:
        (tmp_path / "sets.gmt").write_text(content)
    with pytest.raises(pg.InputError, match=words):
        pg.read_gene_sets(tmp_path / "sets.gmt")
