"""Turns a Matplotlib figure into SVG that can sit in the page beside others."""

import io
import re
import warnings
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.figure import Figure

from tuner.report.wording import brief, printable

# Charts are drawn in these stand-ins, which become the style sheet's colours and so follow its theme.
COLOURS = {
    name: f"#0101{number:02x}"
    for number, name in enumerate(("ink", "muted", "rule", "accent", "best", "bad", "card"))
}

_SVG, _XLINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}"
_REFERENCE = re.compile(r"url\(#([^)]+)\)")


def tooltip(text: str) -> str:
    """Give it to Matplotlib as a mark's URL, which is the only text that it keeps for each point."""
    return quote(printable(brief(text)))


def inline_svg(figure: Figure, name: str, description: str) -> Markup:
    """`name` must be unique in the page."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure.savefig(file, format="svg")
    root = ElementTree.fromstring(file.getvalue())
    referenced: set[str] = set()
    for element in list(root.iter()):
        # Matplotlib's own style sheet would apply to the whole page.
        element[:] = [each for each in element if each.tag not in (f"{_SVG}metadata", f"{_SVG}style")]
        referenced.update(_adapt(element, name))
    for element in root.iter():
        if (identifier := element.attrib.pop("id", None)) in referenced:
            element.set("id", f"{name}-{identifier}")
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "chart", "role": "img"}
    root.set("aria-label", description)
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _adapt(element: ElementTree.Element, name: str) -> list[str]:
    """Returns the ids that the element refers to."""
    element.tag, element.tail = element.tag.removeprefix(_SVG), None
    if element.text and element.text.isspace():
        element.text = None
    referenced = _REFERENCE.findall(element.get("clip-path", ""))
    if referenced:
        element.set("clip-path", f"url(#{name}-{referenced[0]})")
    link = element.attrib.pop(f"{_XLINK}href", "")
    if element.tag == "a":
        element.tag, element.attrib = "g", {"class": "point"}
        ElementTree.SubElement(element, "title").text = unquote(link)
    elif link:
        referenced.append(link.removeprefix("#"))
        element.set("href", f"#{name}-{referenced[-1]}")
    if style := element.get("style"):
        for colour, stand_in in COLOURS.items():
            style = style.replace(stand_in, f"var(--{colour})")
        element.set("style", re.sub(r"font-family:[^;]*;? ?", "", style))
    for attribute in element.attrib.keys() & {"d", "x", "y", "transform"}:
        element.set(attribute, re.sub(r"(\.\d\d)\d+", r"\1", " ".join(element.attrib[attribute].split())))
    return referenced
