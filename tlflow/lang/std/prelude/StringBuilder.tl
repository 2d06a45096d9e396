struct StringBuilder { pieces: Vec<String> }

impl StringBuilder {
    // An empty text, which grows without being copied. `to_string()` gives it.
    fn new() -> StringBuilder { StringBuilder(Vec::new()) }

    // Adds a value's text, and gives the builder back.
    fn append<T>(self, value: T) -> StringBuilder {
        self.pieces.push(value.to_string());
        self
    }

    // Adds a string.
    fn push_str(self, text: String) { self.append(text); }

    // Adds a character.
    fn push(self, character: Char) { self.append(character); }

    // The number of characters.
    fn len(self) -> i64 { self.pieces.reduce(0, |count, piece| count + piece.len()) }

    // Whether it has no characters.
    fn is_empty(self) -> bool { self.len() == 0 }

    // Takes all the text out.
    fn clear(self) { self.pieces.clear(); }
}

impl Display for StringBuilder {
    fn fmt(self) -> String { self.pieces.join() }
}
