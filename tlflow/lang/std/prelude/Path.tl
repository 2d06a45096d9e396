struct Path { text: String }

impl Path {
    // The name of a file or a folder. `to_string()` gives it back.
    fn new(text: String) -> Path { Path(text) }

    // Whether there is such a file or folder.
    fn exists(self) -> bool { File::exists(self.text) }

    // Whether there is such a folder.
    fn is_dir(self) -> bool { File::is_dir(self.text) }

    // Whether there is such a file.
    fn is_file(self) -> bool { self.exists() && !self.is_dir() }

    // A name inside this folder. One that starts with `/` stands alone.
    fn join(self, name: String) -> Path {
        if name.starts_with("/") || self.text.is_empty() { return Path(name); }
        Path(if self.text.ends_with("/") { self.text + name } else { self.text + "/" + name })
    }

    // Without its last part, if it has one.
    fn parent(self) -> Option<Path> {
        let parts = parts_of(self);
        parts.pop()?;
        Some(Path(if self.text.starts_with("/") { "/" + parts.join("/") } else { parts.join("/") }))
    }

    // Its last part, unless that is `..`.
    fn file_name(self) -> Option<String> {
        let name = parts_of(self).pop()?;
        if name == "." || name == ".." { None } else { Some(name) }
    }

    // What follows the last dot of that, unless the dot comes first.
    fn extension(self) -> Option<String> {
        let pieces = self.file_name()?.split(".");
        if pieces.len() > 2 || (pieces.len() == 2 && pieces[0] != "") { pieces.pop() } else { None }
    }
}

impl Display for Path {
    fn fmt(self) -> String { self.text }
}

// Only a first `.` counts as a part.
fn parts_of(path: Path) -> Vec<String> {
    let parts = path.text.split("/").enumerate();
    parts.filter(|part| part.1 != "" && (part.1 != "." || part.0 == 0)).map(|part| part.1)
}
