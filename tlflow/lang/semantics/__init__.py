"""What TL's operations do to its values. Builtins and translated code both rest on this."""
