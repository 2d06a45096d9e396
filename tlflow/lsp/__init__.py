"""The language server. Only `server` knows the protocol; the other files count lines and columns from 1."""
