"""Encoding arbitrary text for LaTeX, so that it compiles with any engine and needs no package."""

import re
import unicodedata

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from tagrec_cli.reporting.text import ABSENT, MINUS, replace_control_characters

FALLBACK_MACRO = r"\tagrecchar"
# Arguments: a character and its code point. The character is typeset if the engine reads Unicode
# (XeLaTeX, LuaLaTeX) or if the document declares it. Otherwise the code point is typeset in a
# frame, which no other text can produce.
FALLBACK_DEFINITION = (
    rf"\providecommand{{{FALLBACK_MACRO}}}[2]{{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1"
    r"\else{\fboxsep=1pt\fbox{\tiny#2}}\allowbreak\fi\fi}"
)
FALLBACK_WIDTH = 4  # of a framed code point, in characters

# Half of pylatexenc's commands need further packages, so only these characters use its commands.
_BASE_LATEX_CHARACTERS = re.compile(
    r"[\u00a0-\u0148\u014a-\u017f\u02db]"  # Latin-1, Latin Extended-A and the ogonek
    r"|[\u0386-\u038f\u0391-\u03ce\u03d1\u03d5\u03d6\u03f1\u03f5]"  # Greek
    r"|[\u2002-\u200a\u2010\u2012-\u2026\u2030\u2039\u203a]"  # spaces and punctuation
    r"|[\u2070-\u20bf]"  # superscripts, subscripts and currencies
    r"|[ℏℓ℘ℵ←→↔↕↖↗↘↙↦⇐⇑⇒⇓⇔∀∂∃∆∇∈∉∋∏∑∓∗∘∙√∝∞∠∣∥∧∨∩∪∫∼≃≅≈≉≔≠≡≢≤≥≪≫≺≻⊂⊃⊆⊇⊕⊖⊗⊘⊙⊢⊤⊥⋅⋆⋈⋯⌈⌉⌊⌋△▽○⟨⟩]"  # noqa: RUF001
)
# The default font encoding, OT1, has no glyphs for these.
_T1_CHARACTERS = "«»ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ˛‚„‹›"  # noqa: RUF001


def _build_replacements() -> dict[str, str]:
    """Return the LaTeX code for each character that has one and is not typeset as itself."""
    commands = {
        chr(code_point): command
        for code_point, command in get_builtin_uni2latex_dict().items()
        if _BASE_LATEX_CHARACTERS.match(chr(code_point))
    }
    commands |= {"Ǫ": r"\k{O}", "ǫ": r"\k{o}"}  # absent from pylatexenc
    for character in _T1_CHARACTERS:
        commands[character] = rf"\fontencoding{{T1}}\selectfont{commands[character]}"
    return (
        {character: f"{{{command}}}" for character, command in commands.items()}
        | {character: f"\\{character}" for character in "#$%&_{}"}
        # Without braces, these would be read as options of a preceding line break.
        | {character: f"{{{character}}}" for character in "[]*"}
        | {
            "\\": r"\textbackslash{}",
            "^": r"\textasciicircum{}",
            "~": r"\textasciitilde{}",
            "<": r"\textless{}",
            ">": r"\textgreater{}",
            "|": r"\textbar{}",
            '"': r"\texttt{\char34}",
            "`": r"\textasciigrave{}",
            "'": r"\textquotesingle{}",
            # Every table has these. Math fonts are always vector fonts; text symbols may be
            # bitmaps.
            "±": r"$\pm$",
            "†": r"$\dagger$",
            "‡": r"$\ddagger$",
            "↑": r"$\uparrow$",
            "↓": r"$\downarrow$",
            MINUS: "$-$",
            ABSENT: r"\textendash{}",
        }
    )


_REPLACEMENTS = _build_replacements()


def escape_latex(text: str) -> str:
    """Return LaTeX code that typesets `text` literally.

    Code that contains `FALLBACK_MACRO` needs `FALLBACK_DEFINITION`.
    """
    # pdfLaTeX has no combining accents.
    composed = unicodedata.normalize("NFC", replace_control_characters(text))
    escaped = "".join(map(_escape_character, composed))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Doubled, these form ligatures.


def estimate_width(text: str) -> int:
    """Return the approximate width of `text` under pdfLaTeX, in characters."""
    fallback_count = escape_latex(text).count(FALLBACK_MACRO)
    return len(text) + (FALLBACK_WIDTH - 1) * fallback_count


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if character.isascii():
        return character
    return f"{FALLBACK_MACRO}{{{character}}}{{{ord(character):04X}}}"
