"""The part of a header that encodes a table's row from its cells' texts. runtime/library/cells.h reads each cell."""

from __future__ import annotations

from collections.abc import Iterator

from tlflow.data.tables import spelling
from tlflow.data.tables.columns import Column
from tlflow.data.tables.table import Table
from tlflow.data.tables.values import DATE_PARTS
from tlflow.export.library import c_text


def row_encoder_fields(name: str, table: Table) -> dict[str, object]:
    """For runtime/library/row.h. The cells of the raw input `x` come first, and then each bag's texts."""
    cells = [column.name for column in table.columns]
    arrays = {"x": f"float x[{sum(len(column.raw_names) for column in table.columns)}]"} if cells else {}
    body = []
    for number, (argument, bag) in enumerate(table.feeds.bags.items()):
        arrays[f"words{number}"] = f"int64_t words{number}[{bag.length}]"
        body.append(f"{name}_{argument}_from(cells + {len(cells)}, words{number});")
        cells += bag.columns
    result = f"tlflow_encode_cells(workspace, &{name}_table_, {name}_readers_, {name}_cells, cells, x)"
    body.append(f"return {result if table.columns else 'TLFLOW_OK'};")
    return {
        "count": len(cells),
        "names": c_text.strings(f"{name}_cells", cells),
        "tables": "\n".join(_tables(name, table) if table.columns else ()),
        "parameters": ", ".join(arrays.values()),
        "nulls": " || ".join(f"!{array}" for array in arrays),
        "body": "\n".join(f"    {line}" for line in body),
    }


def _tables(name: str, table: Table) -> Iterator[str]:
    numbers = spelling.missing_numbers(table.csv.missing)
    texts = {"missing": ("", *table.csv.missing), "blanks": sorted(spelling.MISSING), "units": table.csv.units}
    yield from (c_text.strings(f"{name}_{role}_", each) for role, each in texts.items())
    yield c_text.array(f"const double {name}_missing_numbers_", [*map(repr, numbers), "0"])
    members = ", ".join(f"{name}_{role}_" for role in (*texts, "missing_numbers"))
    yield f"static const tlflow_table {name}_table_ = {{{members}, {len(numbers)}}};"
    readers = []
    for number, column in enumerate(table.columns):
        definitions, reader = _reader(f"{name}_reader{number}_", column, table.csv.date_format)
        yield from definitions
        readers.append(reader)
    yield c_text.array(f"const tlflow_column {name}_readers_", [*readers, '{0, "", NULL, NULL, 0, 0}'])


def _reader(symbol: str, column: Column, stated_format: str | None) -> tuple[list[str], str]:
    """What a `tlflow_column` refers to, and the column itself."""
    if column.is_indexed:
        found = sorted((text.encode(errors="replace"), text, index) for text, index in column.spellings().items())
        entries = [f"{{{c_text.string(text)}, {index}}}" for _, text, index in found]
        spellings = c_text.array(f"const tlflow_spelling {symbol}", [*entries, '{"", 0}'])
        return [spellings], f"{{'c', \"\", {symbol}, NULL, {len(found)}, {len(column.values)}}}"
    if column.kind == "number":
        return [], f"{{'n', {c_text.string(column.notation)}, NULL, NULL, 0, 0}}"
    offsets, notation = column.offsets or [], c_text.string(column.notation or stated_format or "")
    parts = sum(1 << bit for bit, part in enumerate(DATE_PARTS) if part in column.scales)
    zones = c_text.array(f"const int {symbol}", [*map(str, offsets), "0"])
    return [zones], f"{{'d', {notation}, NULL, {symbol}, {len(offsets)}, {parts}}}"
