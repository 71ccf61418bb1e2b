"""Writes a study's tables as a Word file, ruled as journals have them. It needs the extra docx."""

from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING

from copac.common.phrases import joined, printable
from copac.reports.baseline import Cell
from copac.reports.data import Report
from copac.reports.manuscript import ManuscriptTable, manuscript_tables
from copac.reports.near_analyses import near_warnings

if TYPE_CHECKING:
    from docx.document import Document
    from docx.table import _Cell, _Row

FONT = "Times New Roman"
TABLE_POINTS = 9
NOTE_POINTS = 8
MARGIN_CM = 2
PAGE_CM = (21.0, 29.7)  # A4
LETTER_CM = 0.17  # about, at that size
PADDING_CM = 0.4  # of a cell
TITLES_CM = 3.5  # the least that is left for the rows' titles


def can_write_word() -> bool:
    return find_spec("docx") is not None


def word_file(study: Report) -> bytes:
    """Returns the content of `tables.docx`."""
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Cm

    tables = manuscript_tables(study)
    document = docx.Document()
    _set_styles(document)
    title = printable(study["title"] or "Tables")
    document.core_properties.title = title[:255]
    document.core_properties.author = document.core_properties.comments = ""

    section = document.sections[0]
    width, height = PAGE_CM
    if any(sum(_figure_widths(table)) + TITLES_CM > width - 2 * MARGIN_CM for table in tables):
        section.orientation = WD_ORIENT.LANDSCAPE
        width, height = height, width
    section.page_width, section.page_height = Cm(width), Cm(height)
    section.left_margin = section.right_margin = Cm(MARGIN_CM)

    document.add_heading(title, level=1)
    for name, analysis in study["analyses"].items():
        if analysis["state"] != "done":
            document.add_paragraph(f"Analysis {name} failed, and so has no table here.")
    for warning in near_warnings(study):
        document.add_paragraph().add_run(warning).bold = True
    for number, table in enumerate(tables, 1):
        caption = f"Table {number}. {table.title} ({joined(table.analyses)})"
        document.add_paragraph(printable(caption), style="Caption")
        _add_table(document, table, width - 2 * MARGIN_CM)
        document.add_paragraph(printable(" ".join(table.notes)), style="Table Note")
    content = BytesIO()
    document.save(content)
    return content.getvalue()


def _set_styles(document: "Document") -> None:
    """Puts the look in styles, so that an author can change it in one place."""
    from docx.enum.style import WD_STYLE_TYPE
    from docx.shared import Pt, RGBColor

    styles = document.styles
    styles["Normal"].font.name = FONT
    for name, points, space in (("Table Text", TABLE_POINTS, 1.5), ("Table Note", NOTE_POINTS, 4)):
        style = styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style = styles["Normal"]
        style.font.size = Pt(points)
        style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(space)
        style.paragraph_format.line_spacing = 1
    for name in ("Heading 1", "Caption"):
        styles[name].font.color.rgb = RGBColor(0, 0, 0)
    caption = styles["Caption"]
    caption.font.size = Pt(TABLE_POINTS + 1)
    caption.paragraph_format.space_before = Pt(18)
    caption.paragraph_format.space_after = Pt(4)
    caption.paragraph_format.keep_with_next = True


def _text(cell: Cell) -> str:
    return f"{cell.text} {cell.margin}".strip()


def _figure_widths(table: ManuscriptTable) -> list[float]:
    """Returns each column's centimetres, in which no figure and no word of its heading wraps."""
    widths = []
    for place, heading in enumerate(table.headings[1:]):
        texts = [*heading.split(), *(_text(row.cells[place]) for row in table.rows)]
        widths.append(PADDING_CM + LETTER_CM * (max(map(len, texts)) + 1))
    return widths


def _add_table(document: "Document", table: ManuscriptTable, width_cm: float) -> None:
    from docx.oxml import OxmlElement
    from docx.shared import Cm

    drawn = document.add_table(rows=0, cols=len(table.headings))
    drawn.autofit = False
    wanted = _figure_widths(table)
    shrinking = min(1, (width_cm - TITLES_CM) / sum(wanted))
    widths = [shrinking * each for each in wanted]
    for column, each in zip(drawn.columns, [width_cm - sum(widths), *widths], strict=True):
        column.width = Cm(each)

    style = document.styles["Table Text"].style_id
    last = heading = drawn.add_row()
    _fill(heading, table.headings, style, is_bold=True)
    heading._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeated on each page
    for row in table.rows:
        last = drawn.add_row()
        _fill(last, [row.title, *map(_text, row.cells)], style, is_indented=row.is_indented)
    for cell in heading.cells:
        _rule(cell, "top", "bottom")
    for cell in last.cells:
        _rule(cell, "bottom")


def _fill(
    row: "_Row", texts: list[str], style: str, is_bold: bool = False, is_indented: bool = False
) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.shared import Cm

    row._tr.get_or_add_trPr().append(OxmlElement("w:cantSplit"))
    for place, cell in enumerate(row.cells):
        paragraph = cell.paragraphs[0]
        paragraph._p.style = style  # by its id, as a search by name for each cell is slow
        run = paragraph.add_run(printable(texts[place]))  # XML cannot hold a control character
        run.bold = is_bold or None
        if place:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
        elif is_indented:
            paragraph.paragraph_format.left_indent = Cm(0.4)
        if is_bold or not any(texts[1:]):  # a heading stays with what it heads
            paragraph.paragraph_format.keep_with_next = True


def _rule(cell: "_Cell", *edges: str) -> None:
    """Draws a line along some edges of a cell, for which python-docx has no call."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    borders = OxmlElement("w:tcBorders")
    for edge in edges:
        borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
