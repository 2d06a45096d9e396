"""From a schedule to PTX, and to the list of its launches."""
