"""Compiling a running program's hot scalar code to machine code.

Python starts every program, and counts the work of each loop and recursive function (`entries`). Once one is hot, it is
lowered with all that it calls (`lowering`) to a small typed IR (`ir`), which LLVM compiles (`emitter`). Its variables
are copied into native memory, and copied back when it ends (`boundary`).

Native code does only the usual case of each operation. For an error, or to print, it asks Python to do that one
operation, at the same place and under the same calls. So each message exists once.
"""
