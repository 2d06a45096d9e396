// It keeps nothing open and holds nothing back, so a file that is never closed loses nothing.
struct File { path: String, mode: String, is_open: bool }

impl File {
    // A text file to read (`"r"`), to write anew (`"w"`) or to add to (`"a"`). A failure is an error.
    fn open(path: String, mode: String = "r") -> File {
        match mode {
            "r" => if !File::exists(path) { panic("cannot read {}: there is no such file", path); },
            "w" => { File::write(path, ""); }
            "a" => File::append(path, ""),
            _ => panic("a file's mode is \"r\", \"w\" or \"a\", not \"{}\"", mode),
        }
        File(path, mode, true)
    }

    // All of its text.
    fn read_string(self) -> String {
        if !self.is_open || self.mode != "r" { panic("{} is not open for reading", self.path); }
        File::read(self.path)
    }

    // Adds text at its end.
    fn write_string(self, text: String) {
        if !self.is_open || self.mode == "r" { panic("{} is not open for writing", self.path); }
        File::append(self.path, text);
    }

    // Ends its use.
    fn close(self) { self.is_open = false; }
}
