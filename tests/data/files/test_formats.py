"""Each of the field's formats gives what its tidy twin gives, or a message with the true cause."""

import gzip
import sys

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import probgm as pg

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

TIDY = "sample,TP53,EGFR,MYC\nliver,1,0,5\nlung,2,7,0\nskin,0,3,4\ngut,9,1,1\n"
GENES = ["TP53\t{}1\t2\t0\t9", "EGFR\t{}0\t7\t3\t1", "MYC\t{}5\t0\t4\t1"]
SAMPLES = "liver\tlung\tskin\tgut\n"


def genes(between=""):
    return "".join(row.format(between) + "\n" for row in GENES)


@pytest.fixture
def tidy(read):
    return read(TIDY, "tidy.csv")


def assert_same(frame, tidy):
    assert (list(frame.index), list(frame.columns)) == (list(tidy.index), list(tidy.columns))
    assert set(frame.dtypes) == {np.dtype(float)}
    np.testing.assert_array_equal(frame, tidy)


GCT = "#1.2\n3\t4\nName\tDescription\t" + SAMPLES + genes("a, b\t")
GEO = (
    '!Series_title\t"A, B and C"\n'
    + '!Series_summary\t"One, two, three, four"\n' * 300
    + "\n!Sample_title\t"
    + SAMPLES
)
WRAPPED = {
    "x.gct": GCT,
    "excel.gct": GCT.replace("#1.2\n3\t4\n", "#1.2\t\t\t\t\t\n3\t4\t\t\t\t\n").replace("\n", "\r\n") + "\r\n",
    "v3.gct": f"#1.3\n3\t4\t2\t1\nid\tchr\tstart\t{SAMPLES}sex\tna\tna\tf\tm\tf\tm\n"
    + genes("17\t7661779\t"),
    "x_series_matrix.txt": f'{GEO}!series_matrix_table_begin\n"ID_REF"\t{SAMPLES}{genes()}'
    "!series_matrix_table_end\n",
    "counts.txt": '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "genes.gtf"\n'
    + f"Geneid\tChr\tStart\tEnd\tStrand\tLength\t{SAMPLES}"
    + genes("1;1\t11869;12613\t12227;12721\t+;+\t1735\t"),
    "counts.csv": (
        f"Geneid\tChr\tStart\tEnd\tStrand\tLength\t{SAMPLES}" + genes("1;1\t1;5\t3;9\t+;+\t8\t")
    ).replace("\t", ","),
    "saf.txt": f"Geneid\tChr\tStart\tEnd\tStrand\tLength\t{SAMPLES}" + genes("1\t11869\t12227\t+\t359\t"),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_formats_with_features_in_rows_need_no_option(read, tidy, name):
    assert_same(read(WRAPPED[name], name), tidy)
    assert_same(read(gzip.compress(WRAPPED[name].encode()), f"{name}.gz", transpose=True), tidy)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (GCT.rsplit("MYC", 1)[0], "x.gct", "2 features of 4 samples, but its second line says 3 and 4"),
        (GCT.replace("3\t4\n", "", 1), "x.gct", "size of its table"),
        (
            GEO + "!series_matrix_table_begin\nID_REF\tGSM1\n!series_matrix_table_end\n",
            "x.txt",
            "has no values",
        ),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "x.txt", "Name it .mtx"),
        ("i,j,x\n1,1,5\n2,1,3\n2,2,1\n", "x.csv", "a sparse matrix's entries"),
        ("text", "x.h5ad", "Cannot read"),
        ("text", "x.h5mu", "Cannot read"),
        ("text", "x.npy", "Cannot read"),
        ("text", "x.nii.gz", "is an image.*read_images"),
        ("text", "x.rds", "In R, save it"),
    ],
)
def test_the_true_cause_is_named(read, content, name, message):
    with pytest.raises(pg.InputError, match=message):
        read(content, name)


@pytest.mark.parametrize("corner", ["", "Name", "ID", "X"])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("TP53 EGFR MYC", "liver lung skin"),
        ("Trp53 Actb Cd19", "WT_1 WT_2 KO_1"),
        ("D_001_1 D_001_2 D_002_1", "H045 H109 H024"),
        ("glucose lactate urea", "GSM101 GSM102 GSM107"),
        ("14-3-3 4E-BP1 Akt_pS473", "A0FJ A13E A0G0"),
        ("7157 1956 4609", "TCGA-A1-A0SB TCGA-A2-A04P TCGA-B6-A0I2"),
    ],
)
def test_features_in_rows_are_not_fitted_as_samples(read, corner, rows, columns):
    frame = pd.DataFrame(np.arange(9).reshape(3, 3) + 0.5, rows.split(), columns.split())
    if rows[0].isdigit() and corner in ("Name", "X"):
        corner = ""  # whole numbers under such a heading are a doubt of their own
    with pytest.raises(pg.InputError, match="rows may be features") as caught:
        read(frame.to_csv(index_label=corner))
    turned, kept = (read(frame.to_csv(index_label=corner), **x.settings) for x in caught.value.remedies)
    assert_same(turned, frame.T)
    assert_same(kept, frame)
    assert_same(read(frame.T.to_csv(index_label=corner)), frame.T)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("Ada Max Eve", "x1 x2 x3"),
        ("DEU FRA ITA", "gdp debt area"),
        ("MCF7 HELA A549", "TP53 EGFR MYC"),
        ("olive corn rape", "400 402 404"),
        ("1 2 3", "A1 A2 A3"),
    ],
)
def test_ordinary_tables_raise_no_doubt(read, rows, columns):
    frame = pd.DataFrame(np.arange(9).reshape(3, 3) + 0.5, rows.split(), columns.split())
    assert_same(read(frame.to_csv(), header=True), frame)


@pytest.mark.parametrize("samples", ["X101 X102 X107", "A549 HeLa MCF7"])
def test_many_genes_in_rows_raise_doubt_whatever_the_samples_are_called(read, samples):
    symbols = "TP53 EGFR MYC CD19 ACTB LYZ NKG7 GNLY IL7R CST3 PPBP MS4A1 FCER1A KRAS BRAF PTEN"
    frame = pd.DataFrame(np.arange(48).reshape(16, 3) + 0.5, symbols.split(), samples.split())
    with pytest.raises(pg.InputError, match="rows may be features"):
        read(frame.to_csv())


def test_a_genes_place_does_not_become_a_sample(read, tidy):
    content, drop = f"gene\tstart\tLength\t{SAMPLES}" + genes("11869\t359\t"), []
    for name in ("start", "Length"):
        with pytest.raises(pg.InputError, match=f"not samples.*drop='{name}'"):
            read(content, transpose=True, drop=drop)
        drop.append(name)
    assert_same(read(content, transpose=True, drop=drop), tidy)


def test_rows_that_are_not_genes_do_not_become_features(read, tidy):
    content = f"gene\t{SAMPLES}N_unmapped\t7\t8\t9\t6\n{genes()}__no_feature\t70\t80\t90\t60\n"
    assert_same(read(content, transpose=True), tidy)
    content += "Total\t6\t9\t7\t11\n"
    with pytest.raises(pg.InputError, match=r"summary of the features.*drop='Total'"):
        read(content, transpose=True)
    assert_same(read(content, transpose=True, drop="Total"), tidy)


def test_a_long_table_may_have_a_line_of_spaces(read, tidy):
    rows = tidy.rename_axis(columns="feature").stack().rename("value").to_csv()
    assert_same(read(rows.replace("lung", "   \nlung", 1)), tidy)


def test_repeated_gene_symbols_are_kept_apart(read):
    content = f"gene\t{SAMPLES}" + genes().replace("EGFR", "TP53").replace("MYC", "TP53-1")
    with pytest.raises(pg.InputError, match="transpose=True"):
        read(content)
    with pytest.warns(pg.FitWarning, match=r"repeated.*'TP53'"):
        assert list(read(content, transpose=True)) == ["TP53", "TP53-2", "TP53-1"]


def test_a_parquet_column_of_lists_is_named(tmp_path, tidy):
    tidy.assign(tags=[[1, 2], [], [3], None]).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(pg.InputError, match=r"'tags' .* lists"):
        pg.read_table(tmp_path / "x.parquet")
    assert_same(pg.read_table(tmp_path / "x.parquet", drop="tags"), tidy)


def test_arrays(tmp_path, tidy):
    np.save(tmp_path / "x.npy", tidy.to_numpy(int).T)
    np.testing.assert_array_equal(pg.read_table(tmp_path / "x.npy", transpose=True), tidy)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(pg.InputError, match="allow_pickle"):
        pg.read_table(tmp_path / "objects.npy")


def test_anndata_and_mudata(tmp_path, tidy):
    data = anndata.AnnData(
        sparse.csr_matrix(tidy.to_numpy(np.float32)), tidy[[]].assign(batch=[1, 1, 2, 2]), tidy.T[[]]
    )
    data.layers["double"], data.var["highly_variable"] = 2 * data.X, [True, False, True]
    data.write_h5ad(tmp_path / "x.h5ad")
    assert_same(pg.read_table(tmp_path / "x.h5ad"), tidy)
    assert pg.read_annotations(tmp_path / "x.h5ad", "batch", text=True)["batch"].tolist() == list("1122")
    mudata.MuData({"rna": data, "adt": anndata.AnnData(tidy[1:].add_prefix("p"))}).write(tmp_path / "x.h5mu")
    views = pg.read_views(tmp_path / "x.h5mu", layer={"rna": "double"})
    assert_same(views["rna"].astype(float), 2 * tidy[["TP53", "MYC"]])
    assert_same(views["adt"], tidy[1:].add_prefix("p"))
    assert pg.read_annotations(tmp_path / "x.h5mu", "batch")["batch"]["gut"] == 2
    with pytest.raises(pg.InputError, match=r"views 'rna', 'adt'.*read_views"):
        pg.read_table(tmp_path / "x.h5mu")


@pytest.mark.parametrize(
    ("module", "extra"), [("anndata", "anndata"), ("mudata", "anndata"), ("nibabel", "images")]
)
def test_an_absent_library_names_its_extra(read, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    readers = {
        "anndata": lambda: read("", "x.h5ad"),
        "mudata": lambda: read("", "x.h5mu"),
        "nibabel": lambda: pg.read_images("x.nii", mask="mask.nii"),
    }
    with pytest.raises(ImportError, match=rf"needs {module}.*probgm\[{extra}\]"):
        readers[module]()


def ten_x(folder, tidy, kinds=None, prefix="", end=".gz"):
    folder.mkdir()
    with (gzip.open if end else open)(folder / f"{prefix}matrix.mtx{end}", "wb") as file:
        io.mmwrite(file, sparse.coo_matrix(tidy.to_numpy(int).T))
    features = pd.DataFrame(
        {"id": ["E1", "E2", "E3"], "symbol": tidy.columns, **({"kind": kinds} if kinds else {})}
    )
    plain = {"sep": "\t", "header": False, "index": False}
    features.to_csv(folder / f"{prefix}{'features' if kinds else 'genes'}.tsv{end}", **plain)
    tidy.index.to_series().to_csv(folder / f"{prefix}barcodes.tsv{end}", **plain)
    return folder


def test_10x_folders(tmp_path, tidy):
    assert_same(pg.read_table(ten_x(tmp_path / "v3", tidy, ["Gene Expression"] * 3)), tidy)
    assert_same(pg.read_table(ten_x(tmp_path / "v2", tidy, end="") / "matrix.mtx"), tidy)
    assert_same(pg.read_table(ten_x(tmp_path / "geo", tidy, prefix="GSM1_")), tidy)
    views = pg.read_views(
        ten_x(tmp_path / "cite", tidy, ["Gene Expression", "Antibody Capture", "Gene Expression"])
    )
    assert_same(views["Gene Expression"].astype(float), tidy[["TP53", "MYC"]])
    assert_same(views["Antibody Capture"].astype(float), tidy[["EGFR"]])


def test_a_matrix_without_its_names_needs_its_orientation(tmp_path, tidy):
    folder = ten_x(tmp_path / "x", tidy, end="")
    (folder / "barcodes.tsv").write_text("a\nb\n")
    with pytest.raises(pg.InputError, match="3 features and 2 barcodes"):
        pg.read_table(folder)
    (folder / "barcodes.tsv").unlink()
    with pytest.raises(pg.InputError, match=r"no barcodes.tsv beside"):
        pg.read_table(folder)
    (folder / "genes.tsv").unlink()
    with pytest.raises(pg.InputError, match=r"transpose=True.*transpose=False"):
        pg.read_table(folder)
    np.testing.assert_array_equal(pg.read_table(folder, transpose=True), tidy)


@pytest.fixture
def long(tidy):
    return tidy.reset_index().melt("sample", var_name="feature")


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.xlsx", "x.parquet", "numbered.csv", "german.csv"])
def test_long_tables(tmp_path, tidy, long, name):
    long, path = long.drop(5).assign(value=long["value"] / 4), tmp_path / name
    if name == "german.csv":
        text = long.to_csv(sep=";", decimal=",", index=False)
        path.write_text(f"\ufeffLiver study\n\n{text};;\n\n", "utf-8", newline="\r\n")
    else:
        write = {".xlsx": long.to_excel, ".parquet": long.to_parquet}.get(path.suffix, long.to_csv)
        write(path, index=name == "numbered.csv")
    assert_same(pg.read_table(path), tidy.mask(tidy == 7) / 4)


def test_mofas_long_table_has_views_and_groups(tmp_path, tidy, long):
    long["view"] = np.where(long["feature"] == "EGFR", "protein", "rna")
    long["group"], long["age"] = long["sample"].str[0], long["sample"].str.len() * 10.5
    long.drop(4).to_csv(tmp_path / "x.csv", index=False)
    views = pg.read_views(tmp_path / "x.csv")
    assert_same(views["rna"], tidy[["TP53", "MYC"]])
    assert_same(views["protein"], tidy[["EGFR"]][1:])
    assert views.obs.to_dict("list") == {"group": list("llsg"), "age": [52.5, 42, 42, 31.5]}


@pytest.mark.parametrize("order", [["sample", "feature", "value"], ["feature", "sample", "value"]])
def test_a_long_table_with_other_headings_is_not_taken_for_one_feature(read, tidy, long, order):
    content = (
        long[order]
        .rename(columns={"sample": "organ", "feature": "what", "value": "level"})
        .to_csv(index=False)
    )
    with pytest.raises(pg.InputError, match="long=") as caught:
        read(content)
    with pytest.raises(pg.InputError, match="long=") as again:
        read(content, **caught.value.remedies[1].settings)  # which drops the second column of names
    assert "drop" not in str(again.value)
    assert_same(read(content, long="organ,what,level"), tidy)


def test_faults_in_a_long_table_are_placed(read, long):
    content = long.to_csv(index=False)
    for line, message in {
        "lung,EGFR,3\n": "Line 14 .* second value of 'EGFR' for 'lung'",
        "lung,KRAS,<0.1\n": "'<0.1' at line 14",
        ",KRAS,1\n": "Line 14 .* no 'sample'",
        "lung,KRAS\n": "Expected 3 columns",
    }.items():
        with pytest.raises(pg.InputError, match=message):
            read(content + line)


def test_a_wide_table_with_such_headings_stays_wide(read):
    assert read("sample,item,value\na,1,0.5\nb,2,1.5\n").to_dict("list") == {
        "item": [1, 2],
        "value": [0.5, 1.5],
    }
