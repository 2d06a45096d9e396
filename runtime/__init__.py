"""What goes into, or beside, every compiled library."""
