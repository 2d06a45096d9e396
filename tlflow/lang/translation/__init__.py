"""Translating a checked program to Python functions, once.

Each line number of the generated code is an index into a table of TL places. So Python's own frames are TL's call
stack, which costs nothing until it is read.
"""
