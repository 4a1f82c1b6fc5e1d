"""Draws timelines of starts as an SVG."""

from html import escape

COLOURS = ("#9ecae1", "#6baed6", "#3182bd", "#74c476", "#e6550d", "#969696")
WIDTH, LEFT, RIGHT, TOP, ROW = 860, 215, 55, 44, 34


def draw(title, rows):
    """`rows` has, by label, the second at which each phase ended."""
    scale = (WIDTH - LEFT - RIGHT) / max(max(phases.values()) for phases in rows.values())
    height = TOP + ROW * len(rows) + 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        _box(0, 0, WIDTH, height, "white"),
        _text(12, 24, title, 'font-weight="bold"'),
    ]
    for row, (label, phases) in enumerate(rows.items()):
        y, began = TOP + ROW * row, 0
        parts.append(_text(12, y + 16, label))
        for colour, ended in zip(COLOURS, phases.values(), strict=True):
            parts.append(_box(LEFT + began * scale, y, (ended - began) * scale, 22, colour))
            began = ended
        parts.append(_text(LEFT + began * scale + 6, y + 16, f"{began:.0f} s"))
    for index, (colour, phase) in enumerate(zip(COLOURS, phases, strict=True)):
        x = 12 + 140 * index
        parts += [_box(x, height - 26, 12, 12, colour), _text(x + 17, height - 15, phase)]
    return "\n".join([*parts, "</svg>\n"])


def _box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x, y, text, style=""):
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(text)}</text>'
