"""Arbitrary text in a LaTeX table."""

import re

import pytest

from tagrec_cli.reporting.display_table import DisplayCell, DisplayColumn, DisplayTable
from tagrec_cli.reporting.latex_text import escape_latex
from tagrec_cli.reporting.table_formats import format_latex

LABELS = [
    "k ≤ 50, σ=1",  # noqa: RUF001
    "Łódź, Dąbrowa, Þór, «Ștefan»",
    "Việt",
    "模型",
    "模式",
    "6A21578B",
    "Модель",
    "🚀",
    "🎯",
    "x⁴⁵ ∈ ℝ²",
    r"\tagrecchar{a}{b} \input{absent} ^^5c",
]


def build_document(body, preamble=""):
    # The last setting makes a missing glyph an error.
    header = r"\documentclass{article}\usepackage{booktabs,graphicx}\tracinglostchars=3"
    return "\n".join([header, preamble, r"\begin{document}\listoftables", body, r"\end{document}"])


def build_table(labels, heading="AUC", group="", legend="Legend."):
    return DisplayTable(
        labels,
        [[DisplayColumn(heading, [DisplayCell("0.5000", "± 0.01")] * len(labels), group)]],
        legend,
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a_b] & \\c --\n5%", r"{[}a\_b{]} \& \textbackslash{}c -{}- 5\%"),
        (LABELS[0], r"k {\ensuremath{\leq}} 50, {\ensuremath{\sigma}}=1"),
        ("e\N{COMBINING ACUTE ACCENT}", r"{\'e}"),
        ("模🚀", r"\tagrecchar{模}{6A21}\tagrecchar{🚀}{1F680}"),
    ],
)
def test_escape_latex(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}\usepackage{amsmath,hyperref}"])
def test_text_compiles_in_every_position_and_fits_the_page(compile_latex, preamble):
    table = build_table(LABELS, heading=LABELS[3] * 10, group=LABELS[0], legend=" ".join(LABELS))
    document = build_document(format_latex(table, LABELS[3], "key"), preamble)
    compile_latex(document)
    # The second pass reads the captions in the list of tables.
    assert "Overfull" not in compile_latex(document)


def test_every_alphabet_and_symbol_compiles(compile_latex):
    """LaTeX and pylatexenc define no other character, so all others use the same fallback."""
    ranges = [range(0x3100), range(0xFB00, 0xFF00), range(0x1D400, 0x1D800)]
    characters = "".join(chr(code_point) for code_points in ranges for code_point in code_points)
    chunks = [characters[start : start + 32] for start in range(0, len(characters), 32)]
    body = [
        format_latex(build_table([chunk]), chunk, f"key{index}")
        for index, chunk in enumerate(chunks)
    ]
    assert "Output written" in compile_latex(build_document("\\clearpage\n".join(body)))


def test_a_character_that_the_preamble_declares_is_typeset_as_declared(compile_latex):
    table = format_latex(build_table(["模"]), "Title", "key")
    log = compile_latex(
        build_document(table, r"\DeclareUnicodeCharacter{6A21}{\typeout{DECLARED}}")
    )
    assert "DECLARED" in log


def test_a_long_caption_compiles(compile_latex):
    table = build_table(["A"], legend="A long label also differs from another. " * 120)
    assert "Output written" in compile_latex(build_document(format_latex(table, "Title", "key")))


def test_a_character_without_a_glyph_is_typeset_as_its_code_point(compile_latex):
    table = format_latex(build_table(["模", "🚀", "Ș"]), "Title", "key")
    log = compile_latex(build_document(table, r"\showoutput"))
    small_glyphs = "".join(re.findall(r"\\OT1/cmr/m/n/5 (\w)$", log, re.MULTILINE))
    assert small_glyphs == "6A21" + "1F680"  # LaTeX itself declares the third label
