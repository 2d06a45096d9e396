"""How soon `tlflow lsp` answers on the shipped models, through a real client. The target is 200 ms.

    python -m benchmarks.editor

Each request directly follows a keystroke, so it includes checking the new text. The figures are medians.
"""

import re
import statistics
import time
from pathlib import Path

from tests.lsp.editor import Editor

MODELS = Path(__file__).parents[1] / "models"
KEYSTROKES = 7
REQUESTS = ("hover", "definition", "completions", "signatures", "hints", "diagnostics")


def milliseconds(editor, path, request):
    source = path.read_text(encoding="utf-8")
    at = [*re.finditer(r"\.\w+\(", source)][-1]
    cursor = at.end() if request == "signatures" else at.start() + 1
    times = []
    for keystroke in range(KEYSTROKES):
        started = time.perf_counter()
        getattr(editor.type(path, f"{source[:cursor]}${source[cursor:]}// {keystroke}"), request)()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main():
    editor = Editor()
    print(f"{'':<14}" + "".join(f"{request:>13}" for request in REQUESTS))
    for path in sorted(MODELS.glob("*.tl")):
        print(f"{path.name:<14}" + "".join(f"{milliseconds(editor, path, request):>10.0f} ms" for request in REQUESTS))
        editor.close_all()
    editor.quit()


if __name__ == "__main__":
    main()
